"""Comparing a recorded run with what really happened.

What is expected comes only from the scenario, the provider's count, the tools' own count and the
exception that the caller got. Each comparison is (aspect, expected, recorded).
"""

import re
from collections import Counter
from typing import NamedTuple

ASPECTS = {
    "runs": "the number of runs",
    "status": "the run's status",
    "waiting": "the wait for approval",
    "cause": "the cause",
    "diagnosis": "the diagnosis",
    "session": "the session id",
    "model_calls": "model calls and how they end",
    "tokens": "tokens",
    "cache_read_tokens": "cached tokens",
    "cache_write_tokens": "cache-write tokens",
    "reasoning_tokens": "reasoning tokens",
    "finish_reason": "`finish_reason`",
    "attempts": "`attempts`",
    "first_token": "time to first token",
    "tools": "tool calls and how they end",
    "call_ids": "tool calls' ids",
    "tool_error": "a tool's error",
    "live_text": "live text",
    "conversation": "the conversation",
}
_TOKENS = {
    "input_tokens": "tokens",
    "output_tokens": "tokens",
    "cache_read_tokens": "cache_read_tokens",
    "cache_write_tokens": "cache_write_tokens",
    "reasoning_tokens": "reasoning_tokens",
}
_ENDINGS = ("responded", "completed", "failed", "cancelled")


class Call(NamedTuple):
    id: str
    outcome: str  # of _ENDINGS; "open"; or several, joined, if it ended more than once
    data: dict  # of its request and its ending


def calls_of(run, kind):
    calls = []
    for request in run.events:
        if request.event_type != f"{kind}.requested":
            continue
        data = dict(request.data)
        outcomes = []
        for event in run.events:
            family, _, action = event.event_type.partition(".")
            if event.parent_event_id == request.event_id and family == kind and action in _ENDINGS:
                data |= event.data
                outcomes.append(action)
        calls.append(Call(request.event_id, "+".join(outcomes) or "open", data))
    return calls


def true_status(play):
    statuses = play.case.scenario.statuses
    if play.error:
        return "failed"
    return "cancelled" if "cancelled" in statuses else "completed"


def check_play(play):
    """Whether the scenario took place at all. No claim of a stack excuses these."""
    scenario = play.case.scenario
    served = play.case.script.served
    if true_status(play) not in scenario.statuses:
        yield "play", f"a program that ends {scenario.statuses[0]}", play.traceback or "no error"
    if not served or (not play.error and len(served) < len(scenario.turns)):
        yield "play", f"{len(scenario.turns)} requests", len(served)
    if served:
        yield "play", {"streamed": "stream" in play.mode}, {"streamed": served[0].streamed}


def compare(play, run, own_tools):
    yield from _compare_ending(play, run)
    yield from _compare_model_calls(play, run)
    yield from _compare_tokens(play, run)
    yield from _compare_tools(play, run, own_tools)


def _matching(pattern, text):
    """An expected and a recorded value, which are equal if the text has the pattern."""
    wanted = f"text with {pattern!r}"
    return wanted, wanted if text is not None and re.search(pattern, text) else text


def _compare_ending(play, run):
    scenario = play.case.scenario
    status = true_status(play)
    yield "status", status, run.status
    if scenario.needs_approval:
        yield "waiting", ["waiting"], play.statuses_at_pause
    if scenario.session_id:
        yield "session", scenario.session_id, run.events[0].data.get("session_id")
    findings = run.diagnosis["findings"]
    cause = next((one["text"] for one in findings if one["kind"] == "cause"), None)
    if status != "failed":
        yield "cause", None, cause
    elif scenario.cause:
        stage, pattern = scenario.cause
        yield "cause", *_matching(pattern, cause)
        if stage:
            yield "cause", f"stage {stage}", f"stage {run.diagnosis['stage']}"
    if scenario.diagnosis_says:
        text = " ".join([run.diagnosis["summary"], *(one["text"] for one in findings)])
        yield "diagnosis", *_matching(scenario.diagnosis_says, text)


def _compare_model_calls(play, run):
    served = play.case.script.served
    answers = [one for one in served if one.outcome == "answered"]
    calls = calls_of(run, "llm")
    responded = [call.data for call in calls if call.outcome == "responded"]

    recorded = Counter(call.outcome for call in calls)
    expected = Counter(responded=len(answers))
    if true_status(play) == "cancelled":
        expected["cancelled"] = len(served) - len(answers)
    else:
        fewest, most = _failed_calls(served)
        expected["failed"] = min(max(recorded["failed"], fewest), most)
    yield "model_calls", dict(+expected), dict(recorded)
    yield (
        "model_calls",
        f"{len(calls)} in the metrics",
        f"{run.metrics['llm_calls']} in the metrics",
    )

    # Sorted, since calls that overlap may be recorded in either order.
    reasons = sorted(str(data.get("finish_reason")) for data in responded)
    yield "finish_reason", sorted(one.turn.finish_reason for one in answers), reasons
    attempts = [call.data.get("attempts") for call in calls]
    yield "attempts", len(served), attempts if None in attempts else sum(attempts)
    timed = sum(data.get("time_to_first_token_ms") is not None for data in responded)
    yield "first_token", f"{sum(one.streamed for one in answers)} timed", f"{timed} timed"


def _failed_calls(served):
    """The fewest and the most that is true.

    An SDK's retries, which it numbers in a header, are tries of one call. A framework's own
    retries may be told as tries or as calls.
    """
    last_tries = [
        one
        for one, following in zip(served, [*served[1:], None], strict=False)
        if following is None or following.headers.get("x-stainless-retry-count", "0") == "0"
    ]
    most = sum(one.outcome != "answered" for one in last_tries)
    return sum(one.outcome != "answered" for one in served[-1:]), most


def _compare_tokens(play, run):
    billed = [one.usage for one in play.case.script.served]
    recorded = [call.data.get("usage") or {} for call in calls_of(run, "llm")]
    for name, aspect in _TOKENS.items():
        counts = sorted(usage[name] for usage in billed if name in usage)
        yield aspect, {name: counts}, {name: sorted(one[name] for one in recorded if name in one)}
        if aspect == "tokens":
            total = f"total {name}"
            yield aspect, {total: sum(counts) or None}, {total: run.metrics["token_usage"][name]}


def _compare_tools(play, run, own_tools):
    scenario = play.case.scenario
    asked = [
        (call_id, call.name)
        for one in play.case.script.served
        for call_id, call in one.tool_calls
        if one.outcome == "answered" and call.name not in own_tools
    ]
    all_calls = calls_of(run, "tool")
    calls = [call for call in all_calls if call.data["tool_name"] not in own_tools]
    recorded = Counter(f"{call.data['tool_name']} {call.outcome}" for call in calls)
    expected = Counter(f"{name} {scenario.tools[name]}" for _, name in asked)
    if scenario.name == "loop":
        # What was asked for at the limit, and never ran, may be left out or shown as cancelled.
        ran = len(play.case.tools_run)
        cancelled = min(recorded["get_weather cancelled"], len(asked) - ran)
        expected = +Counter({"get_weather completed": ran, "get_weather cancelled": cancelled})
    yield "tools", dict(expected), dict(recorded)

    outcomes = Counter(call.outcome for call in all_calls)
    totals = {"succeeded": outcomes["completed"], "failed": outcomes["failed"]}
    totals["requested"] = len(all_calls)
    yield "tools", totals, {name: run.metrics["tool_calls"][name] for name in totals}

    ids = [(call.data.get("call_id"), call.data["tool_name"]) for call in calls]
    yield "call_ids", [], list((Counter(ids) - Counter(asked)).elements())
    if scenario.tool_error:
        errors = [call.data.get("error_message") for call in calls if call.outcome == "failed"]
        yield "tool_error", *_matching(scenario.tool_error, " ".join(map(str, errors)))
