"""Tiles, plot, list and diagnosis give the same totals, and deltas change none of them."""

import random

import pytest

from runlens_stream import ObservabilityEvent
from runlens_stream.explain.diagnosis import diagnose
from runlens_stream.explain.plot import plot_calls
from runlens_stream.explain.summary import RunSummary
from tests.explain.runs import events, facts_of, tool


def made_up_run(chance):
    """Calls that overlap and lack some events, with the totals that they should have."""
    right = dict.fromkeys(("llm", "tool", "failures", "tokens"), 0)
    steps = []
    for _ in range(chance.randint(1, 8)):
        calls = []
        for _ in range(chance.randint(1, 3)):
            right["tool"] += 1
            openings = chance.choice([["requested", "started"], ["requested"], ["started"], []])
            ending = chance.choice(["completed", "failed", "cancelled"])
            right["failures"] += ending == "failed"
            calls.append([tool(action, f"c{right['tool']}") for action in (*openings, ending)])
        right["llm"] += 1
        ending = chance.choice(["llm.responded", "llm.failed", "llm.cancelled"])
        right["failures"] += ending == "llm.failed"
        usage = {"input_tokens": chance.randrange(900), "output_tokens": chance.randrange(90)}
        right["tokens"] += sum(usage.values())
        usage |= chance.choice([{}, {"total_tokens": 0}, {"total_tokens": 5000}])
        openings = chance.choice([[], ["llm.requested"]]) + ["llm.delta"] * chance.randrange(3)
        calls.append([*openings, (ending, {"usage": usage})])
        while calls := [call for call in calls if call]:
            steps.append(chance.choice(calls).pop(0))
    return steps, right


@pytest.mark.parametrize("seed", range(40))
def test_every_view_has_the_same_totals(seed):
    steps, right = made_up_run(random.Random(seed))
    facts = facts_of(*steps)
    metrics = facts.metrics.result()
    points = plot_calls(facts.tree).points
    listed = RunSummary()
    for event in events(*steps):
        listed = listed.after([ObservabilityEvent(**event)])
    said = " ".join(finding.text for finding in diagnose(facts, "run", "running", 0).findings)

    assert metrics.llm_calls == listed.llm_calls == right["llm"]
    assert metrics.tool_calls.requested == listed.tool_calls == right["tool"]
    assert len(points) == len(facts.tree.calls) == right["llm"] + right["tool"]
    assert sum(point.failures for point in points) == listed.failures == right["failures"]
    assert metrics.token_usage.total_tokens == points[-1].tokens == right["tokens"]
    assert listed.input_tokens + listed.output_tokens == right["tokens"]
    times = {1: "once", 2: "twice"}.get(right["llm"], f"{right['llm']} times")
    assert f"The provider was called {times}" in said
    assert f" {right['tool']} tool call" in said


def test_a_model_calls_details_reach_its_span_and_the_metrics():
    parts = {"cache_read_tokens": 60, "cache_write_tokens": 30, "reasoning_tokens": 7}
    details = {"finish_reason": "stop", "attempts": 2, "time_to_first_token_ms": 120.5}
    usage = {"input_tokens": 100, "output_tokens": 10, **parts}
    facts = facts_of("llm.requested", ("llm.responded", {"usage": usage, **details}))
    metrics = facts.metrics.result().model_dump()
    assert facts.tree.calls[0].span().model_dump().items() >= (usage | details).items()
    assert metrics["token_usage"] == usage | {"total_tokens": 110}
    assert (metrics["finish_reasons"], metrics["llm_retries"]) == ({"stop": 1}, 1)
    assert metrics["time_to_first_token_ms"] == {"median": 120.5, "max": 120.5}


def test_a_delta_is_no_row_and_no_step_but_leads_to_its_call():
    deltas = [("llm.delta", {"kind": "reasoning", "text": "hm"}, 2)] * 100
    tree = facts_of("note", "llm.requested", *deltas).tree
    span = tree.calls[-1].span()
    assert (len(tree.calls), len(span.events), span.writing) == (2, 1, "reasoning")
    assert tree.index_of(50) == span.index
