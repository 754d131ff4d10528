"""What the run list says of a run, on every store."""

import pytest

from tests.support.conversations import delta, result, said
from tests.support.events import send, step


@pytest.fixture
def listed(any_api):
    async def after(*events):
        await send(any_api, list(events))
        (run,) = (await any_api.get("/api/runs")).json()["runs"]
        return run

    return after


async def test_a_run_has_its_session_user_and_tags(listed):
    run = await listed(step("run.created", session_id="s", user_id=7, tags=["a", {}, "b", "a"]))
    assert (run["session_id"], run["user_id"], run["tags"]) == ("s", "7", ["a", "b"])
    assert (run["question"], run["has_content"]) == (None, False)
    run = await listed(step("run.started", tags=[str(number) for number in range(1000)]))
    assert (run["session_id"], len(run["tags"])) == ("s", 50)


HISTORY = [said("system", "Be brief."), said("user", "Earlier"), said("assistant", "Yes")]
QUESTION = said("user", "Why  is\nit so?")


@pytest.mark.parametrize(
    "events",
    [
        [step("llm.requested", prompt=[*HISTORY, QUESTION, result("c1", "42")])],
        [step("llm.requested", "ask"), step("llm.responded", None, "ask", prompt=[QUESTION])],
        [
            step("llm.requested", operation="embeddings", prompt="A document"),
            step("llm.requested", "ask", prompt=HISTORY),
            step("llm.content", None, "ask", prompt=[QUESTION]),
        ],
        [step("llm.requested", prompt=[{"role": "user", "content": "Why is it so?"}])],
        [step("prompt.assembled", prompt="Why is it so?")],
    ],
    ids=["history", "known-late", "overflowing", "old-shape", "hook"],
)
async def test_the_question_is_the_first_prompts_last_user_message(listed, events):
    run = await listed(*events, step("llm.requested", prompt=[said("user", "Try again")]))
    assert (run["question"], run["has_content"]) == ("Why is it so?", True)


async def test_a_long_question_is_shortened(listed):
    run = await listed(step("llm.requested", prompt=[said("user", "word " * 50_000)]))
    assert run["question"] == " ".join(["word"] * 40) + "…"


async def test_deltas_are_activity_but_never_the_last_event(listed):
    before = await listed(step("llm.requested", "ask", model="m"))
    last = delta("ask", "b") | {"timestamp": "2031-01-01T00:00:00Z"}
    run = await listed(delta("ask", "a"), last)
    assert (run["last_event_type"], run["last_event_subject"]) == ("llm.requested", "m")
    assert (run["is_writing"], run["delta_count"], run["event_count"]) == (True, 2, 3)
    assert run["last_event_at"].startswith("2031") and run["stalls_at"] >= before["stalls_at"]
    run = await listed(step("agent.handoff", name="billing"))
    assert (run["is_writing"], run["last_event_subject"]) == (False, "billing")


async def test_its_totals_are_those_of_the_metrics(listed, any_api):
    def used(tokens, **more):
        return {"input_tokens": tokens, "output_tokens": 1, **more}

    for event in (
        step("llm.responded", usage=used(100, total_tokens=9)),
        step("llm.requested"),
        step("llm.failed", usage=used(20)),
        step("llm.cancelled", usage=used(3)),
        step("tool.requested", tool_name="a", call_id="1"),
        step("tool.completed", tool_name="b", call_id="2"),
        step("tool.cancelled", tool_name="a", call_id="1"),
    ):
        run = await listed(event)  # one at a time, so that the summary is stored in between
    metrics = (await any_api.get("/api/runs/run/metrics")).json()
    tokens = {"input_tokens": 123, "output_tokens": 3, "total_tokens": 126}
    assert {name: run[name] for name in tokens} == metrics["token_usage"] == tokens
    assert run["llm_calls"] == metrics["llm_calls"] == 3
    assert run["tool_calls"] == metrics["tool_calls"]["requested"] == 2
    assert run["failures"] == 1
