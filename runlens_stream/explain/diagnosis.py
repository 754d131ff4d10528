"""Why a run ended as it did, or what it is waiting on. Decided by rules alone."""

from typing import NamedTuple

from pydantic import BaseModel, Field

from runlens_stream._support.durations import format_duration
from runlens_stream.explain import findings
from runlens_stream.explain.calls import Call, seconds_between, text_of
from runlens_stream.explain.facts import Facts
from runlens_stream.explain.failures import (
    PROCESS_GONE,
    TERMINATED,
    Stage,
    because,
    describe_failure,
)
from runlens_stream.explain.findings import Finding, count, finding
from runlens_stream.explain.metrics import Fields
from runlens_stream.explain.recoveries import Failure

_PLACES: dict[Stage, str] = {
    "skill": "while loading a skill",
    "model": "in the model loop, at the provider",
    "permission": "in the model loop, on a permission ruling",
    "tool": "in the model loop, at a tool",
    "hook": "at a hook",
    "recovery": "in the model loop, while recovering",
    "validation": "in final validation",
    "unknown": "for a cause that its events do not show",
}
_CALL_STAGES: dict[str, Stage] = {
    "llm": "model",
    "tool": "tool",
    "hook": "hook",
    "recovery": "recovery",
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


class _Verdict(NamedTuple):
    stage: Stage | None
    summary: str
    lead: Finding | None = None
    cause: Failure | None = None
    waiting: Waiting | None = None


def diagnose(facts: Facts, run_id: str, status: str, silent_seconds: float) -> Diagnosis:
    """`silent_seconds` is the time since the log last grew; it matters only for a live run."""
    if facts.last is None:
        verdict = _Verdict(None, "The run has no events yet.")
    elif facts.ending is None:
        verdict = _while_live(facts, facts.last, status == "stalled", silent_seconds)
    elif facts.ending["event_type"] == "run.failed":
        verdict = _after_failure(facts, facts.ending)
    elif facts.ending["event_type"] == "run.cancelled":
        reason = text_of(facts.ending["data"], ("reason",))
        verdict = _Verdict(None, f"The run was cancelled{because(reason)}.")
    else:
        verdict = _after_completion(facts)
    found = [
        *([verdict.lead] if verdict.lead else []),
        *findings.about_losses(facts),
        *findings.about_model(facts),
        *findings.about_tools(facts),
        *findings.about_failures(facts, verdict.cause),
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


def _innermost_open(facts: Facts) -> tuple[Call, Stage, str] | None:
    call = next(reversed(facts.tree.open), None)
    if call is None:
        return None
    name = call.name or "(unnamed)"
    if call.kind == "tool" and call.steps[-1][1] == "permission.evaluated":
        return call, "permission", f"a permission ruling for {name}"
    if call.kind == "llm":
        return call, "model", f"model {call.name}" if call.name else "the model"
    what = "recovery" if call.kind == "recovery" else f"{call.kind} {name}"
    return call, _CALL_STAGES.get(call.kind, "unknown"), what


def _while_live(facts: Facts, last: Fields, stalled: bool, silent_seconds: float) -> _Verdict:
    stage: Stage = "validation" if facts.validating_since else "unknown"
    what, sequence, seconds = f"whatever follows {last['event_type']}", last["sequence"], 0.0
    if innermost := _innermost_open(facts):
        call, stage, what = innermost
        sequence, seconds = (
            call.start_sequence,
            max(0, seconds_between(call.started_at, last["timestamp"])),
        )
    waiting = Waiting(
        on=what, sequence=sequence, seconds=round(seconds + max(0, silent_seconds), 1)
    )
    text = f"has been waiting on {what} for {format_duration(waiting.seconds)}."
    summary = f"The run is stalled: it {text}" if stalled else f"The run is under way and {text}"
    lead = finding(f"It is waiting on {what}.", [sequence], "waiting")
    return _Verdict(stage if stalled else None, summary, lead, waiting=waiting)


def _after_death(facts: Facts, ending: Fields) -> _Verdict:
    """Neither an open call nor an earlier failure is to blame."""
    said = because(text_of(ending["data"], ("error_message", "error_code")))
    text = f"The cause{said}."
    sequences = [ending["sequence"]]
    if innermost := _innermost_open(facts):
        call, _, what = innermost
        text += f" It was waiting on {what}."
        sequences.insert(0, call.start_sequence)
    return _Verdict("unknown", f"The run failed{said}.", finding(text, sequences, "cause"))


def _after_failure(facts: Facts, ending: Fields) -> _Verdict:
    if ending["data"].get("error_code") in (PROCESS_GONE, TERMINATED):
        return _after_death(facts, ending)
    # What the agent got past, by a retry or by other work, did not end the run.
    since = max(facts.progress, facts.validating_since or 0)
    suspects = (
        failure
        for failure in reversed(facts.failures)
        if not failure.recovered_by
        and failure.sequence < ending["sequence"]
        and (failure.sequence > since or failure.stage == "validation")
    )
    cause = next(suspects, None)
    innermost = _innermost_open(facts)
    said = text_of(ending["data"], ("error_message", "error", "reason"))
    stage: Stage
    if (
        innermost
        and innermost[1] != "unknown"
        and innermost[0].start_sequence > max(since, cause.sequence if cause else 0)
    ):
        (call, stage, what), cause = innermost, None
        text, sequence = f"It ended while waiting on {what}", call.start_sequence
    elif cause:
        stage, text, sequence = (
            cause.stage,
            describe_failure(cause.event_type, cause.subject, cause.reason),
            cause.sequence,
        )
    elif facts.validating_since:
        stage, text, sequence = "validation", "It failed while validating", facts.validating_since
    else:
        stage, text, sequence = "unknown", "No unrecovered failure came just before the end", 0
    summary = (
        f"The run failed {_PLACES[stage]}{because(said or (cause.reason if cause else None))}."
    )
    if stage == "unknown" and said:
        summary = f"The run failed{because(said)}."
    prefix = "" if stage == "unknown" else "The cause: "
    return _Verdict(
        stage, summary, finding(f"{prefix}{text}.", [sequence, ending["sequence"]], "cause"), cause
    )


def _after_completion(facts: Facts) -> _Verdict:
    summary = "The run completed"
    if facts.recovered_count:
        summary += f", after recovering from {count(facts.recovered_count, 'failure')}"
    if left := facts.failure_count - facts.recovered_count:
        summary += f", with {count(left, 'failure')} not recovered"
    lead = None
    if innermost := _innermost_open(facts):
        call, _, what = innermost
        lead = finding(f"It ended while still waiting on {what}.", [call.start_sequence], "problem")
    return _Verdict(None, f"{summary}.", lead)
