"""Which run a span goes to, and when."""

import json
import random
from collections import Counter

import pytest

from tests.integrations.assembling import Arrivals, raising, scoped
from tests.integrations.support import TRACE, chat, counts, of_type, span, span_id, types

NESTED = (
    chat(2, 1, 1, 2),
    chat(5, 4, 5, 6),
    span(4, 3, "invoke_agent", 4, 7),
    span(3, 1, "execute_tool", 3, 8),
    chat(6, 1, 9, 10),
    span(1, None, "invoke_agent", 0, 11, user__id="ann"),
)


def test_each_call_shows_within_a_second_and_the_root_names_the_run():
    trace = Arrivals()
    for number in range(2, 6):
        trace.send(chat(number, 1, number, number + 1)).wait(1)
        assert counts(trace.events)[0] == number - 1
    trace.send(NESTED[-1]).wait(1)
    assert trace.data("run.completed") == [{"name": "n1", "user_id": "ann"}]


def test_a_nested_agent_waits_for_its_tool_and_a_slow_one_is_shown_without_it():
    quick, slow = Arrivals(), Arrivals()
    for each in NESTED:
        quick.send(each).wait(1)
    parents = {event["event_id"]: event["parent_event_id"] for event in quick.events}
    assert (parents[span_id(5)], parents[span_id(4)]) == (span_id(4), span_id(3))
    slow.send(NESTED[0]).wait(1).send(NESTED[1]).wait(6)
    assert counts(slow.events)[0] == 2
    slow.send(*NESTED[2:]).wait(1)
    assert Counter(types(slow.events)) == Counter(types(quick.events))


@pytest.mark.parametrize("pause", [0, 1, 7, 40])
@pytest.mark.parametrize("is_at_once", [False, True])
def test_two_agents_under_a_web_span_stay_two_runs(pause, is_at_once):
    one = chat(2, 1, 1, 3), span(1, 9, "invoke_agent", 1, 4)
    start = 2 if is_at_once else 5
    other = chat(4, 3, start, 7), raising(span(3, 9, "invoke_agent", start, 8), "Boom")
    order = (one[0], other[0], one[1], other[1]) if is_at_once else (*one, *other)
    trace = Arrivals()
    for each in (*order, span(9, None, None, 0, 9)):
        trace.send(each).wait(pause)
    outcomes = [(counts(events)[0], types(events)[-1]) for events in trace.wait(1).runs.values()]
    assert outcomes == [(1, "run.completed"), (1, "run.failed")]


@pytest.mark.parametrize("pause", [1, 7, 40])
def test_the_agents_of_a_frameworks_workflow_stay_one_run(pause):
    spans = (
        *(chat(3, 2, 1, 2), span(2, 1, "invoke_agent", 1, 3, gen_ai__agent__name="triage")),
        *(chat(5, 4, 4, 5), span(4, 1, "invoke_agent", 4, 6, gen_ai__agent__name="billing")),
        span(1, None, "invoke_workflow", 0, 7),
    )
    trace = Arrivals()
    for each in scoped("genai.openai_agents", *spans):
        trace.send(each).wait(pause)
    assert [data["agent_name"] for data in trace.data("agent.started")] == ["triage", "billing"]
    assert types(trace.events).count("run.completed") == 1


def test_a_root_that_overtakes_its_last_call_does_not_end_the_run_before_it():
    trace = Arrivals().send(NESTED[0]).wait(3).send(NESTED[-1]).wait(0.01).send(NESTED[4]).wait(1)
    assert types(trace.events)[-2:] == ["llm.responded", "run.completed"]


@pytest.mark.parametrize("seed", range(60))
def test_no_batching_order_repeat_or_restart_changes_the_totals(seed):
    chance = random.Random(seed)
    spans = [chat(7, 2, 1, 2), *NESTED]  # the first is a client's span of the same call
    if seed % 2:
        chance.shuffle(spans)
    trace = Arrivals()
    for index, each in enumerate(spans):
        trace.send(each, *chance.sample(spans[: index + 1], chance.randrange(2)))
        trace.wait(chance.choice([0, 0, 0.1, 1, 7, 40]))
        if chance.random() < 0.3:
            trace.restart()
    runs = trace.wait(100).runs.values()
    events = [event for run in runs for event in run]
    assert Counter(types(events))["llm.responded"] == 3
    assert len(of_type(events, "tool.completed")) == 1
    assert seed % 2 or len(runs) == 1
    for run in runs:
        ids = [event["event_id"] for event in run]
        assert len(set(ids)) == len(ids)
        assert all(e["parent_event_id"] in (None, *ids[:at]) for at, e in enumerate(run))
        assert types(run).count("run.started") == types(run).count("run.completed")


def test_each_message_is_stored_once_across_batches():
    trace = Arrivals(capture=True)
    history = []
    for turn in range(20):
        history.append({"role": "user", "parts": [{"type": "text", "content": f"ask {turn}."}]})
        answer = {"role": "assistant", "parts": [{"type": "text", "content": f"say {turn}."}]}
        content = {"gen_ai.input.messages": history, "gen_ai.output.messages": [answer]}
        texts = {key: json.dumps(value) for key, value in content.items()}
        trace.send(chat(turn + 2, 1, turn, turn + 1, **texts)).wait(5)
        history.append(answer)
    log = json.dumps(trace.events)
    assert {log.count(f"{word} {turn}.") for word in ("ask", "say") for turn in range(20)} == {1}


def test_a_first_format_trace_goes_on_in_its_run_with_its_content_as_messages():
    run_id = f"otlp-{TRACE}"

    def node(number, **more):
        step = {"kind": "llm", "id": span_id(number), "started": 1.0, "ended": 2.0}
        return span_id(number), {"step": step | more.pop("step", {}), "parent": span_id(1), **more}

    nodes = dict([node(2, run_id=run_id, is_shown=True), node(6, step={"input": "hello"})])
    stored = {"format": 1, "nodes": nodes, "held_since": 990, "due": 1020}
    trace = Arrivals(stored=stored | {"turns": 1, "is_running": True})
    trace.send(NESTED[0], NESTED[-1]).wait(1)
    assert types(trace.runs[run_id]) == ["llm.requested", "llm.responded", "run.completed"]
    prompt = [{"role": "user", "parts": [{"type": "text", "content": "hello"}]}]
    assert trace.data("llm.requested") == [{"prompt": prompt}]
