"""Deltas, long texts and cancellations in alerts."""

import json

from tests.alerts.test_engine import call, fire, sequences
from tests.support.conversations import delta, said
from tests.support.events import step

WRITING = [(0, "llm.requested", {}), *[(1, "llm.delta", {"kind": "text", "text": "a"})] * 5]


def test_only_a_rule_that_names_deltas_matches_them():
    assert sequences(fire(WRITING, on="llm.*")) == sequences(fire(WRITING, on="*")) == [1]
    assert fire(WRITING, on="llm.*", count=3, within="1m") == []
    assert len(fire(WRITING, on="llm.delta")) == 5


def test_a_model_that_writes_is_not_silent_until_it_stops():
    steps = [(second, "llm.delta", {"characters": second}) for second in range(0, 1000, 100)]
    (firing,) = fire(steps, stalled_for="5m")
    assert firing.event["sequence"] == 10
    assert firing.summary == "The run has been silent for 5 min in the middle of a model's answer"


def test_a_budget_counts_failed_and_cancelled_calls_and_no_deltas():
    spent = {"usage": {"input_tokens": 40}}
    steps = [
        (0, f"llm.{ending}", spent) for ending in ("delta", "responded", "failed", "cancelled")
    ]
    assert sequences(fire(steps, tokens_over=100)) == [4]


def test_a_cancellation_is_no_failure_and_leaves_no_silence():
    steps = [call(0, "tool.cancelled", "c1"), (1, "llm.cancelled", {}), (2, "run.cancelled", {})]
    assert fire(steps, on=["tool.failed", "llm.failed", "run.failed"]) == []
    assert fire(steps, stalled_for="5m") == []
    assert fire(steps, on="run.cancelled")[0].summary == "The run was cancelled"


async def test_an_alert_about_a_long_call_is_short_and_keeps_its_context(server, receiver):
    text = "first " + "word " * 50_000 + "last"
    async with server({"name": "hook", "on": "llm.failed"}) as api:
        events = [
            step("llm.requested", "ask", prompt=[said("system", text), said("user", text)]),
            *[delta("ask", "word ")] * 150,
            step("llm.failed", None, "ask", response=[said("assistant", text)]),
        ]
        await api.bus.publish_batch("run", events)
        (body,) = await receiver.bodies(1)
    assert [event["event_id"] for event in body["context"]] == ["ask"]
    answer = body["event"]["data"]["response"][0]["parts"][0]["content"]
    assert answer.startswith("first ") and answer.endswith(" last") and "[TRUNCATED" in answer
    assert len(json.dumps(body)) < 20_000
