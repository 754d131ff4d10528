"""The rules, on made-up time."""

import pytest
from pydantic_core import to_json

from runlens_stream.alerts.engine import Engine
from runlens_stream.alerts.memory import RUN_MEMORY, RunMemory
from runlens_stream.alerts.recovering import RecoveryFold
from runlens_stream.events.entries import Record
from runlens_stream.events.timestamps import format_timestamp
from runlens_stream.settings.alert_rules import AlertRule
from tests.support.events import PAUSE, RESUME
from tests.support.logs import FAILURE, event


def fire(steps, *, catching_up=False, until=10_000, **rule):
    """`steps` are (second, type, data). The memory is stored and loaded again between them."""
    engine = Engine([AlertRule(name="rule", command=["true"], **rule)])
    memory, recoveries, firings = RunMemory(), RecoveryFold(engine.is_held), []
    for sequence, (second, event_type, data) in enumerate(steps, 1):
        fields = event(sequence, event_type, data, timestamp=format_timestamp(second))
        fields |= {"parent_event_id": None, "duration_ms": None}
        records = [Record(sequence, 0, event_type, to_json(fields))]
        now = 5000 if catching_up else second
        firings += engine.on_time(memory, now)
        firings += engine.on_records(memory, records, now)
        engine.on_recoveries(memory, recoveries.add(records))
        memory = RUN_MEMORY.validate_json(RUN_MEMORY.dump_json(memory))
    return firings + engine.on_time(memory, until)


def sequences(firings):
    return [firing.event["sequence"] for firing in firings]


def failed(second, **data):
    return second, "tool.failed", FAILURE | data


def call(second, event_type, call_id, tool="read", **data):
    return second, event_type, {"tool_name": tool, "call_id": call_id} | data


def test_where_is_equality_on_data_and_true_is_not_one():
    steps = [
        failed(0),
        failed(1, retryable=0),
        failed(2, retryable=True),
        failed(3, arguments={"n": 1}),
    ]
    assert sequences(fire(steps, on="tool.*", where={"retryable": False})) == [1, 4]
    assert sequences(
        fire(steps, on="tool.*", where={"status": "failed", "arguments": {"n": 1}})
    ) == [4]
    assert fire(steps, on=["llm.*", "tool.started"]) == []


def test_the_summary_is_one_line_that_gives_the_reason():
    (firing,) = fire([failed(0, error_message="no such\nfile\x1b")], on="tool.failed")
    assert firing.summary == "Tool read failed: no such file"


@pytest.mark.parametrize("catching_up", [False, True])
def test_a_window_counts_by_the_events_own_times(catching_up):
    steps = [failed(second) for second in (0, 50, 100, 105, 106, 107, 108)]
    firings = fire(steps, on="tool.failed", count=3, within="1m", catching_up=catching_up)
    assert sequences(firings) == [4, 7]
    assert firings[0].summary.startswith("3 times within 1 min.")


@pytest.mark.parametrize("catching_up", [False, True])
@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([failed(0)], [1]),
        ([failed(0), call(10, "tool.completed", "c2")], []),
        ([failed(0), call(31, "tool.completed", "c2")], [1]),
        ([failed(0), call(10, "tool.completed", "c2", tool="other")], [1]),
        ([call(0, "tool.started", "c0"), failed(1), call(2, "tool.completed", "c0")], [2]),
        ([failed(0), (5, "recovery.completed", {})], []),
        (
            [
                failed(0),
                (1, "recovery.started", {}),
                failed(2, tool_name="x"),
                (5, "recovery.completed", {}),
            ],
            [3],
        ),
        ([failed(0), (5, "recovery.failed", {})], [1]),
    ],
    ids=[
        "nothing",
        "retry",
        "too late",
        "other tool",
        "parallel call",
        "recovery",
        "one of two",
        "failed",
    ],
)
def test_a_failure_is_held_and_dropped_only_if_it_is_recovered_in_time(
    steps, expected, catching_up
):
    firings = fire(steps, on="tool.failed", unless_recovered_within="30s", catching_up=catching_up)
    assert sequences(firings) == expected


def test_a_held_failure_goes_out_as_soon_as_the_run_fails():
    rule = {"on": "tool.failed", "unless_recovered_within": "30s", "until": 2}
    assert sequences(fire([failed(0)], **rule)) == []
    assert sequences(fire([failed(0), (2, "run.failed", {})], **rule)) == [1]


def test_a_cooldown_folds_repeats_into_one_later_alert():
    firings = fire(
        [failed(second) for second in (0, 10, 20, 30, 70, 500)], on="tool.failed", cooldown="1m"
    )
    assert [(f.event["sequence"], f.suppressed) for f in firings] == [
        (1, 0),
        (4, 3),
        (5, 1),
        (6, 0),
    ]
    assert firings[1].summary.startswith("3 more during the cooldown.")


def test_each_silence_of_an_unfinished_run_alerts_once():
    steps = [
        call(0, "tool.started", "c1"),
        (400, "note", {}),
        (410, "note", {}),
        (900, "run.completed", {}),
    ]
    firings = fire([*steps, (901, "note", {})], stalled_for="5m")
    assert sequences(firings) == [1, 3]
    assert firings[0].summary == "The run has been silent for 5 min since tool.started (read)"


def test_a_wait_for_a_person_is_no_silence():
    pause, resume = ("run.state_changed", PAUSE["data"]), ("run.state_changed", RESUME["data"])
    steps = [(0, "run.started", {}), (1, *pause), (1000, "note", {})]
    assert fire(steps, stalled_for="5m") == []
    assert sequences(fire([*steps, (2000, *resume)], stalled_for="5m")) == [4]
    assert sequences(fire([*steps, call(2000, "tool.started", "c1")], stalled_for="5m")) == [4]


def test_a_token_budget_alerts_once_when_it_is_passed():
    usages = [
        {"prompt_tokens": 60, "completion_tokens": 40},
        {"input_tokens": "[REDACTED]", "output_tokens": 1},
    ]
    firings = fire(
        [(0, "llm.responded", {"usage": usage}) for usage in usages * 2], tokens_over=100
    )
    assert [(f.event["sequence"], f.summary) for f in firings] == [
        (2, "The run has used 101 tokens, over its budget of 100")
    ]


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ([{"arguments": {"a": 1, "b": 2}}, {"arguments": {"b": 2, "a": 1}}] * 2, [3]),
        ([{"arguments_digest": d, "arguments": "[REDACTED]"} for d in "aabaaa"], [6]),
        ([{"arguments": {"path": "[EXTERNAL_PATH]"}}] * 4, []),
        ([{}] * 4, []),
        ([{"arguments": {}, "tool_name": tool} for tool in "aaba"], []),
    ],
    ids=["same", "digest", "hidden", "absent", "other tool"],
)
def test_a_loop_is_the_same_tool_with_the_same_known_arguments(calls, expected):
    assert (
        sequences(fire([call(0, "tool.requested", "c", **data) for data in calls], repeats=3))
        == expected
    )
