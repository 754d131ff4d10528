"""Metrics, calls and diagnosis, from events alone."""

import pytest

from runlens_stream import ObservabilityEvent, aggregate_metrics
from runlens_stream.explain.diagnosis import diagnose
from tests.explain.runs import answer, events, facts_of, tool


def test_metrics_count_events_tokens_and_durations():
    run = events(
        "llm.requested",
        ("llm.responded", {"usage": {"prompt_tokens": 900, "completion_tokens": 40}}, 1, 800.5),
        "llm.requested",
        ("llm.responded", {"usage": {"input_tokens": 100, "output_tokens": 10}}, 3, 0.25),
        *("tool.requested", "tool.failed", "permission.denied", "hook.blocked", "recovery.started"),
        *("artifact.created", "artifact.created", "artifact.rejected"),
    )
    expected = {
        "total_events": 12,
        "llm_calls": 2,
        "token_usage": {"input_tokens": 1000, "output_tokens": 50, "total_tokens": 1050},
        "llm_outcomes": {"answered": 2, "failed": 0, "cancelled": 0},
        "llm_retries": 0,
        "llm_cache_hits": 0,
        "embedding_calls": 0,
        "finish_reasons": {},
        "time_to_first_token_ms": {"median": None, "max": None},
        "tool_calls": {"requested": 1, "succeeded": 0, "failed": 1},
        "cancelled_tool_calls": 0,
        "handoffs": 0,
        "permission_denials": 1,
        "hook_blocks": 1,
        "recovery_attempts": 1,
        "artifacts": {"created": 2, "validated": 0, "rejected": 1},
        "duration_ms_by_event_type": {"llm.responded": 800.75},
    }
    assert (
        aggregate_metrics(run)
        == aggregate_metrics(ObservabilityEvent(**e) for e in run)
        == expected
    )


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        (["llm.responded", ("llm.responded", {"usage": "[REDACTED]"})], [None, None, None]),
        ([answer(input_tokens="[REDACTED]", output_tokens=5)], [None, 5, None]),
        ([answer(input_tokens="[REDACTED]", output_tokens=5, total_tokens=9)], [None, 5, 9]),
        (
            [answer(input_tokens=0, output_tokens=0), answer(input_tokens=True, output_tokens=-1)],
            [0, 0, 0],
        ),
        ([answer(input_tokens=3, output_tokens=1), answer(output_tokens=5)], [3, 6, 9]),
    ],
)
def test_a_count_that_is_redacted_or_left_out_is_unknown_not_zero(answers, expected):
    assert list(aggregate_metrics(events(*answers))["token_usage"].values()) == expected


def outline(*steps):
    spans = [call.span() for call in facts_of(*steps).tree.calls]
    return [(s.kind, s.status, s.depth, s.orphan, [e.sequence for e in s.events]) for s in spans]


@pytest.mark.parametrize("parents", [True, False])
def test_parallel_calls_fold_by_parent_or_by_call_id(parents):
    first, second = (1, 2) if parents else (None, None)
    assert outline(
        tool("requested", "a"),
        tool("requested", "b"),
        ("permission.allowed", {"call_id": "a"}, first),
        tool("started", "b", parent=second),
        tool("started", "a", parent=first),
        tool("failed", "a", parent=first),
    ) == [("tool", "failed", 0, False, [1, 3, 5, 6]), ("tool", "open", 0, False, [2, 4])]


def test_an_unknown_parent_still_displays_and_the_failure_closes_the_same_call():
    assert outline(
        tool("requested", "a", parent=99),
        tool("started", "a", parent=98),
        tool("failed", "a", parent=1),
    ) == [("tool", "failed", 0, True, [1, 2, 3])]
    assert outline(tool("completed", "a")) == [("tool", "succeeded", 0, True, [1])]


def test_a_reused_call_id_is_a_new_call():
    assert [row[4] for row in outline(*[tool("started", "a"), tool("completed", "a")] * 2)] == [
        [1, 2],
        [3, 4],
    ]


def test_nested_agents_hold_their_own_calls():
    assert outline(
        tool("requested", "a"),
        ("agent.started", {"agent_name": "child"}, 1),
        ("llm.requested", {}, 2),
        ("llm.responded", {}, 3),
        ("agent.started", {"agent_name": "grandchild"}, 2),
        ("note", {}, 5),
        ("agent.completed", {}, 5),
    ) == [
        ("tool", "open", 0, False, [1]),
        ("agent", "open", 1, False, [2]),
        ("llm", "succeeded", 2, False, [3, 4]),
        ("agent", "succeeded", 2, False, [5, 7]),
        ("event", "instant", 3, False, [6]),
    ]


DENIED = [
    tool("requested", "a"),
    ("permission.denied", {"tool_name": "read", "reason": "no"}, 1),
    tool("failed", "a", parent=1),
]
RECOVERED = [
    tool("requested", "a", arguments={"p": 1}),
    tool("failed", "a", error_code="invalid_arguments"),
    tool("requested", "b", arguments={"p": 2}),
    tool("completed", "b"),
]


@pytest.mark.parametrize(
    ("steps", "stage", "cited"),
    [
        (["skill.validation_failed"], "skill", 1),
        (["llm.requested", "llm.failed"], "model", 2),
        (DENIED, "permission", 2),
        ([tool("failed", "a"), "llm.requested", "llm.responded"], "tool", 1),
        ([("hook.blocked", {"hook_name": "Budget"})], "hook", 1),
        ([tool("failed", "a"), "recovery.started", "recovery.failed"], "recovery", 3),
        ([*RECOVERED, ("artifact.rejected", {"path": "a.md"})], "validation", 5),
        (
            [
                ("run.state_changed", {"to_state": "validating"}),
                ("hook.failed", {"hook_name": "X"}),
            ],
            "validation",
            2,
        ),
        ([*RECOVERED, "llm.requested"], "model", 5),
        (RECOVERED, "unknown", 5),
        (["llm.failed", "llm.requested", "llm.responded"], "unknown", 4),
        ([tool("failed", "a"), tool("completed", "b", name="other")], "unknown", 3),
    ],
)
def test_a_failed_runs_cause_is_told_from_what_was_recovered(steps, stage, cited):
    diagnosis = diagnose(facts_of(*steps, "run.failed"), "run", "failed", 0)
    assert (diagnosis.stage, diagnosis.findings[0].kind, diagnosis.findings[0].sequences[0]) == (
        stage,
        "cause",
        cited,
    )
    assert all(finding.sequences for finding in diagnosis.findings)


def test_the_diagnosis_answers_each_question_and_cites_its_events():
    facts = facts_of(
        *RECOVERED,
        "llm.requested",
        ("llm.responded", {"response_type": "content"}, 5),
        ("permission.allowed", {}, 3),
        ("artifact.created", {"path": "a.json"}),
        (
            "run.state_changed",
            {"from_state": "working", "to_state": "validating", "plan_step": 2, "plan_steps": 3},
        ),
        ("artifact.rejected", {"path": "report.md", "reason": "missing"}),
        ("run.failed", {"error_message": "no report"}),
    )
    diagnosis = diagnose(facts, "run", "failed", 0)
    assert diagnosis.summary == "The run failed in final validation: no report."
    assert [(finding.text, finding.sequences) for finding in diagnosis.findings] == [
        ("The cause: report.md was rejected: missing.", [10, 11]),
        ("The provider was called once and answered.", [5, 6]),
        ("The model loop ended: its last answer asked for no tool.", [6]),
        ("2 tool calls, to read (2): 1 succeeded and 1 failed.", [2, 4]),
        (
            "Tool read failed: invalid_arguments. "
            "It was recovered with corrected arguments, so it is not the cause.",
            [2, 4],
        ),
        ("Permissions allowed 1 call and denied none.", [7]),
        ("The last state reached was validating, from working.", [9]),
        ("The plan reached step 2 of 3.", [9]),
        ("a.json exists.", [8]),
        ("report.md is missing.", [10]),
    ]


def test_a_parallel_success_is_no_recovery():
    facts = facts_of(
        tool("started", "a"),
        tool("started", "b"),
        tool("failed", "a"),
        tool("completed", "b"),
        "run.completed",
    )
    assert (
        diagnose(facts, "run", "completed", 0).summary
        == "The run completed, with 1 failure not recovered."
    )


def test_a_live_run_says_what_it_waits_on_and_for_how_long():
    facts = facts_of(tool("requested", "a"), ("permission.evaluated", {}, 1))
    running, stalled = diagnose(facts, "run", "running", 2), diagnose(facts, "run", "stalled", 400)
    assert (running.stage, running.summary) == (
        None,
        "The run is under way and has been waiting on a permission ruling for read for 3 s.",
    )
    assert (stalled.stage, stalled.waiting.seconds, stalled.waiting.sequence) == (
        "permission",
        401,
        1,
    )


@pytest.mark.parametrize("odd", [None, [], {"a": 1}, 1.5, True, ""])
def test_odd_values_in_another_writers_data_break_nothing(odd):
    keys = (
        "tool_name",
        "call_id",
        "usage",
        "path",
        "to_state",
        "plan_step",
        "plan_steps",
        "reason",
        "arguments",
    )
    types = (
        "tool.started",
        "tool.failed",
        "llm.responded",
        "artifact.rejected",
        "run.state_changed",
        "started",
        "run.failed",
    )
    facts = facts_of(*((event_type, dict.fromkeys(keys, odd)) for event_type in types))
    assert diagnose(facts, "run", "failed", 0).summary.startswith("The run failed")
    assert sum(len(call.span().events) for call in facts.tree.calls) == len(types)
