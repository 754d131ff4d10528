"""Why a run ended as it did, or what it is waiting on. Decided by rules alone.

Every sentence must be true of the events. Where they do not tell, it says so.
"""

from dataclasses import dataclass, field

from pydantic import BaseModel, Field

from runlens_stream._support.durations import format_duration
from runlens_stream.events.catalog import DELTA
from runlens_stream.explain import findings
from runlens_stream.explain.calls import Call, seconds_between, text_of
from runlens_stream.explain.causes import Cause, find_cause
from runlens_stream.explain.facts import Facts
from runlens_stream.explain.failure_findings import (
    about_attempts,
    about_failures,
    is_recovered,
    later_success,
    tally,
)
from runlens_stream.explain.failures import PROCESS_GONE, TERMINATED, Stage, because
from runlens_stream.explain.findings import Finding, finding
from runlens_stream.explain.metrics import Fields
from runlens_stream.explain.model_facts import CUTS
from runlens_stream.explain.model_findings import about_model
from runlens_stream.explain.prose import NAMED, listing
from runlens_stream.explain.reasons import reason_of
from runlens_stream.explain.waits import (
    awaits_ruling,
    last_cancelled,
    name_wait,
    name_waits,
    open_calls,
    stage_of,
)

_PLACES: dict[Stage, str] = {
    "skill": "while loading a skill",
    "model": "at a model call",
    "permission": "on a permission ruling",
    "tool": "at a tool",
    "hook": "at a hook",
    "recovery": "while recovering",
    "validation": "in final validation",
}
_CANCELLATIONS = {
    "GeneratorExit": "its reader stopped before the end",
    "KeyboardInterrupt": "it was interrupted, as by Ctrl-C",
    "CancelledError": "it was told to stop",
}


class Waiting(BaseModel):
    on: str = Field(description="Such as `tool read_file`.")
    sequence: int = Field(description="The event that began the wait.")
    seconds: float


class Diagnosis(BaseModel):
    run_id: str
    status: str
    stage: Stage | None = Field(description="Where it failed or is stuck.")
    summary: str
    findings: list[Finding]
    waiting: Waiting | None = None


@dataclass
class _Verdict:
    summary: str
    stage: Stage | None = None
    leads: list[Finding] = field(default_factory=list)
    cause: Cause | None = None
    waiting: Waiting | None = None


def diagnose(facts: Facts, run_id: str, status: str, silent_seconds: float) -> Diagnosis:
    """`silent_seconds` is the time since the log last grew; it matters only for a live run."""
    verdict = _verdict(facts, status, max(0, silent_seconds))
    cause = verdict.cause
    found = [
        *verdict.leads,
        *findings.about_losses(facts),
        *about_attempts(facts),
        *about_model(facts),
        *findings.about_tools(facts),
        *([] if cause and cause.is_loop else findings.about_repeats(facts)),
        *findings.about_steps(facts),
        *about_failures(facts, cause.failure if cause else None),
        *findings.about_recovery(facts),
        *findings.about_permissions(facts),
        *findings.about_progress(facts),
        *findings.about_artifacts(facts),
    ]
    return Diagnosis(
        run_id=run_id,
        status=status,
        stage=verdict.stage,
        summary=verdict.summary,
        findings=found,
        waiting=verdict.waiting,
    )


def _verdict(facts: Facts, status: str, silent_seconds: float) -> _Verdict:
    last = facts.last
    ending = facts.ending
    if last is None:
        return _Verdict("The run has no events yet.")
    if ending is None and status == "waiting":
        return _while_paused(facts, last, silent_seconds)
    if ending is None:
        return _while_live(facts, last, silent_seconds, is_stalled=status == "stalled")
    if ending["event_type"] == "run.completed":
        return _after_completion(facts)
    if ending["event_type"] == "run.cancelled":
        return _after_cancellation(facts, ending)
    if ending["data"].get("error_code") in (PROCESS_GONE, TERMINATED):
        return _after_death(facts, ending)
    return _after_failure(facts, ending)


def _age(started_at: str, last: Fields, silent_seconds: float) -> float:
    """By the run's own clock up to its last event, and by ours since."""
    return round(max(0, seconds_between(started_at, last["timestamp"])) + silent_seconds, 1)


def _while_paused(facts: Facts, last: Fields, silent_seconds: float) -> _Verdict:
    pause = facts.state_change or last
    asking = [call for call in open_calls(facts) if awaits_ruling(call)]
    titles = list(dict.fromkeys(call.title for call in asking))
    waiting = Waiting(
        on=f"approval of {listing(titles)}" if asking else "a person",
        sequence=pause["sequence"],
        seconds=_age(pause["timestamp"], last, silent_seconds),
    )
    what = f" to approve {listing(titles)}" if asking else ""
    sequences = [pause["sequence"], *(call.start_sequence for call in asking)]
    lead = finding(f"It is waiting on {waiting.on}.", sequences, "waiting")
    summary = f"The run is waiting for a person{what}."
    if waiting.seconds >= 1:
        summary = f"The run has been waiting {format_duration(waiting.seconds)} for a person{what}."
    return _Verdict(summary, leads=[lead], waiting=waiting)


def _while_live(facts: Facts, last: Fields, silent_seconds: float, *, is_stalled: bool) -> _Verdict:
    calls = open_calls(facts)
    stage: Stage = "validation" if facts.attempt.validating_since else "unknown"
    if calls:
        stage = stage_of(calls[-1])
        seconds = _age(calls[-1].started_at, last, silent_seconds)
        waiting = Waiting(on=name_waits(calls), sequence=calls[-1].start_sequence, seconds=seconds)
        leads = [_about_wait(c, last, silent_seconds, is_stalled=is_stalled) for c in calls[:NAMED]]
    else:
        what = "a model's text" if last["event_type"] == DELTA else last["event_type"]
        seconds = round(silent_seconds, 1)
        waiting = Waiting(on=f"whatever follows {what}", sequence=last["sequence"], seconds=seconds)
        leads = [
            finding(f"No call is open. The last event is {what}.", [waiting.sequence], "waiting")
        ]
    text = f"has been waiting on {waiting.on} for {format_duration(waiting.seconds)}"
    if is_stalled:
        return _Verdict(f"The run is stalled: it {text}.", stage, leads, waiting=waiting)
    summary = f"The run is under way and {text}."
    if len(calls) == 1 and calls[0].writing:
        summary = f"The run is under way, and {calls[0].title} is {_activity(calls[0])}."
    return _Verdict(summary, leads=leads, waiting=waiting)


def _activity(call: Call) -> str:
    return "reasoning" if call.writing == "reasoning" else "writing its answer"


def _about_wait(call: Call, last: Fields, silent_seconds: float, *, is_stalled: bool) -> Finding:
    age = format_duration(_age(call.started_at, last, silent_seconds))
    text = f"It is waiting on {name_wait(call)}, called {age} ago"
    if call.writing:
        text += f", which {'fell silent while' if is_stalled else 'is'} {_activity(call)}"
    return finding(f"{text}.", [call.start_sequence], "waiting")


def _after_death(facts: Facts, ending: Fields) -> _Verdict:
    """Neither an open call nor an earlier failure is to blame."""
    said = because(reason_of(ending["data"]))
    text = f"The cause{said}."
    if calls := open_calls(facts):
        text += f" It was waiting on {name_waits(calls)}."
    sequences = [*(call.start_sequence for call in calls), ending["sequence"]]
    return _Verdict(f"The run failed{said}.", "unknown", [finding(text, sequences, "cause")])


def _after_failure(facts: Facts, ending: Fields) -> _Verdict:
    cause = find_cause(facts, ending)
    said = reason_of(ending["data"])
    if said is None and cause.failure:
        said = cause.failure.reason
    place = cause.place or _PLACES.get(cause.stage)
    where = ""
    if place and not cause.is_likely:
        where = f" {place}"
    elif not place and not said:
        where = " for a cause that its events do not show"
    leads = [finding(cause.text, [*cause.sequences, ending["sequence"]], "cause")]
    cancelled = [call for call in last_cancelled(facts) if call.end_sequence not in cause.sequences]
    if cancelled := [call for call in cancelled if call.status == "cancelled"]:
        text = f"Cancelled before the end, which is no failure: {name_waits(cancelled)}."
        leads.append(finding(text, [call.end_sequence for call in cancelled]))
    return _Verdict(f"The run failed{where}{because(said)}.", cause.stage, leads, cause)


def _after_cancellation(facts: Facts, ending: Fields) -> _Verdict:
    reason = reason_of(ending["data"])
    code = text_of(ending["data"], ("error_code",))
    if code and reason == code:
        reason = _CANCELLATIONS.get(code, code)
    leads = []
    if calls := last_cancelled(facts) or open_calls(facts):
        sequences = [*(call.start_sequence for call in calls), ending["sequence"]]
        leads.append(finding(f"It was waiting on {name_waits(calls)}.", sequences))
    return _Verdict(f"The run was cancelled{because(reason)}.", leads=leads)


def _after_completion(facts: Facts) -> _Verdict:
    earlier = facts.earlier_failures[-1] if facts.earlier_failures else None
    # What went wrong in an attempt that failed is summed up by that.
    since = earlier["sequence"] if earlier else 0
    failures = facts.failures_since(since, len(facts.failures))[::-1]
    clauses = ["The run completed"]
    if recovered := tally(list(filter(is_recovered, failures))):
        clauses.append(f"after recovering from {recovered}")
    left = [failure for failure in failures if failure.noun and not is_recovered(failure)]
    if others := tally(left):
        # Another call may have made up for one, and a refusal is nothing to recover from.
        is_known = all(f.is_failed_call and not later_success(facts, f) for f in left)
        clauses.append(f"with {others} not recovered" if is_known else f"despite {others}")
    if cut := facts.model.last_cut(facts.attempt.start):
        clauses.append(f"but its last answer was {CUTS[cut.model.finish_reason or '']}")
    summary = f"{', '.join(clauses)}."
    if earlier:
        summary += f" An earlier attempt failed{because(reason_of(earlier['data']))}."
    leads = []
    if calls := open_calls(facts):
        text = f"It ended with no end recorded for {name_waits(calls)}."
        leads.append(finding(text, [call.start_sequence for call in calls], "problem"))
    return _Verdict(summary, leads=leads)
