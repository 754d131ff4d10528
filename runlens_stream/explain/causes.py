"""Why a run failed.

The run's own error decides. In this order, the cause is:
1. The failed call whose error is the run's, followed inwards to where it began.
2. What the error says of the whole run: time ran out, it reached a limit, or an answer was cut.
3. The agent or node whose error is the run's, or else a failure that the error names.
4. For want of evidence, what came last: an open call, a failure or a cut answer. If the run has an
   error that says nothing of it, it is only the likely cause.
Otherwise the events do not tell, and the diagnosis says so.
"""

import re
from typing import NamedTuple

from runlens_stream._support.durations import format_duration
from runlens_stream.explain.calls import Call
from runlens_stream.explain.evidence import Evidence, Match, ReportedError
from runlens_stream.explain.facts import Facts
from runlens_stream.explain.failures import FAILURE_TYPES, Stage
from runlens_stream.explain.loops import busiest, find_loop
from runlens_stream.explain.metrics import Fields
from runlens_stream.explain.model_facts import CUTS
from runlens_stream.explain.prose import listing
from runlens_stream.explain.recoveries import Failure
from runlens_stream.explain.waits import last_cancelled, name_waits, open_calls, stage_of

_SUSPECTS = 200
_TIMEOUT = re.compile(r"time[d ]{0,2}out|deadline", re.IGNORECASE)
_LIMIT = re.compile(
    r"recursion ?(?:limit|error)"
    r"|max(?:imum)?[ _]?(?:number of )?(?:turns|iterations?|steps|llm calls)"
    r"|UsageLimitExceeded|CallsLimit|(?:step|turn|iteration|request_|call)[ _]?limit",
    re.IGNORECASE,
)
_CUT = re.compile(
    r"finish_?reason|length limit|token limit|max_\w*tokens|content_? ?filter|truncat|incomplete",
    re.IGNORECASE,
)


class Cause(NamedTuple):
    stage: Stage
    text: str
    sequences: list[int]
    failure: Failure | None = None
    place: str | None = None  # where it failed, if the stage does not say it well
    is_likely: bool = False  # and no more than that
    is_loop: bool = False


def find_cause(facts: Facts, ending: Fields) -> Cause:
    error = ReportedError(ending["data"])
    recent = facts.failures_since(facts.attempt.start, _SUSPECTS)
    suspects = [failure for failure in recent if failure.sequence < ending["sequence"]]
    matches = error.matches(suspects)
    same = matches[0] if matches and matches[0].evidence >= Evidence.ALIKE else None
    # An agent or a tool that ran out of time or turns: what it was doing says more than its error.
    whole = _timeout(facts, error, same) or _limit(facts, error, same)
    if whole:
        return whole
    if same and same.failure.origin.event_type in FAILURE_TYPES:
        return _matched(same, matches)
    cut = _cut_answer(facts, error)
    if cut and not cut.is_likely:
        return cut._replace(failure=same.failure.origin if same else None)
    if matches:
        return _matched(matches[0], matches)
    return _by_position(facts, error, suspects, cut)


def _matched(best: Match, matches: list[Match]) -> Cause:
    rivals = [
        match.failure.origin
        for match in matches
        if match.evidence == best.evidence and _is_rival(match.failure.origin, best)
    ]
    candidates = sorted({best.failure.origin, *rivals}, key=lambda failure: failure.sequence)
    # Of calls that run side by side, it is the first error that is raised.
    failure = candidates[0] if best.evidence is Evidence.SAME else candidates[-1]
    remark = ""
    if others := sorted({f.call.title for f in candidates if f is not failure}):
        remark = (
            f" Another call, of {listing(others)}, failed in the same words, "
            "so the events do not show which of them ended the run."
        )
    elif best.evidence is Evidence.ALIKE:
        remark = " The run's error reads the same, but a part of both is hidden."
    elif best.shared:
        remark = f" The run's error names {best.shared}."
    is_likely = len(candidates) > 1 or best.evidence is Evidence.ALIKE
    if failure.stage == "validation" and not is_likely:
        remark = ""
    return _blame(failure, remark, is_likely=is_likely)


def _is_rival(other: Failure, best: Match) -> bool:
    """Whether the run's error may as well be this other failure's."""
    failure = best.failure.origin
    if other is failure or other.recovered_by or other.reason != failure.reason:
        return False
    work = (failure.call.kind, failure.call.name, failure.call.arguments)
    if (other.call.kind, other.call.name, other.call.arguments) == work:
        return False
    if best.evidence is Evidence.ALIKE:
        return True
    return best.evidence is Evidence.SAME and other.sequence > failure.call.start_sequence


def _blame(failure: Failure, remark: str = "", *, is_likely: bool = False) -> Cause:
    prefix = "The likely cause" if is_likely else "The cause"
    text = f"{prefix}: {failure.describe()}.{_inside(failure.call)}{remark}"
    place = None
    if failure.is_guardrail:
        place = f"at {failure.call.title}"
    elif failure.call.kind == "retrieval":
        place = "at a retrieval"
    elif failure.event_type not in FAILURE_TYPES and failure.call.kind != "event":
        place = f"in {failure.call.title}"
    return Cause(failure.stage, text, [failure.sequence], failure, place, is_likely)


def _inside(call: Call) -> str:
    holders = [
        holder.title
        for holder in call.ancestors()
        if holder.kind in ("agent", "node", "tool")
        and (holder.end_sequence is None or holder.end_sequence > call.start_sequence)
    ]
    return f" That was inside {', in '.join(holders[:4])}." if holders else ""


def _timeout(facts: Facts, error: ReportedError, same: Match | None) -> Cause | None:
    if not error.says(_TIMEOUT):
        return None
    calls = last_cancelled(facts) or open_calls(facts)
    failure = same.failure.origin if same else None
    if failure:
        # Beside a call that raised this very error, they were only its siblings.
        inside = [call for call in calls if failure.call in call.ancestors()]
        is_another_timeout = failure.reason == failure.code and facts.has_gone_on(failure)
        if not is_another_timeout:
            calls = inside
    if not calls:
        return None
    text = f"The cause: Time ran out while it was waiting on {name_waits(calls)}"
    if len(calls) == 1 and calls[0].took_ms is not None:
        text += f", which was cancelled after {format_duration(calls[0].took_ms / 1000)}"
    elif calls[0].status != "open":
        text += f", which {'was' if len(calls) == 1 else 'were'} cancelled"
    if failure and failure.sequence < calls[-1].start_sequence:
        failure = None
    sequences = [call.end_sequence or call.start_sequence for call in calls]
    text = f"{text}.{_inside(calls[-1])}"
    return Cause(
        stage_of(calls[-1]), text, sequences, failure, f"while waiting on {name_waits(calls)}"
    )


def _limit(facts: Facts, error: ReportedError, same: Match | None) -> Cause | None:
    failure = same.failure.origin if same else None
    if not error.says(_LIMIT) or (failure and failure.event_type in FAILURE_TYPES):
        return None
    where = f" That was inside {failure.call.title}." if failure else ""
    if loop := find_loop(facts.attempt):
        text = f"The cause: A loop. {loop.text}, until the run reached its limit.{where}"
        return Cause("tool", text, loop.sequences, failure, "in a loop", is_loop=True)
    work = busiest(facts.attempt)
    text = f"The cause: It reached its limit{f', after {work}' if work else ''}.{where}"
    return Cause("agent", text, [], failure, "at its limit")


def _cut_answer(facts: Facts, error: ReportedError) -> Cause | None:
    call = facts.model.last_cut(facts.attempt.start)
    if call is None or call.start_sequence < facts.attempt.progress:
        return None
    is_likely = not error.says(_CUT)
    prefix = "The likely cause" if is_likely else "The cause"
    text = f"{prefix}: The model's last answer was {CUTS[call.model.finish_reason or '']}."
    sequence = call.end_sequence or call.start_sequence
    return Cause("model", text, [sequence], None, "at the model's answer", is_likely)


def _by_position(
    facts: Facts, error: ReportedError, suspects: list[Failure], cut: Cause | None
) -> Cause:
    validating_since = facts.attempt.validating_since
    # What the agent got past, by a retry or by other work, did not end the run.
    since = max(facts.attempt.progress, validating_since or 0)
    if error.is_exception and facts.model.latest:
        since = max(since, facts.model.latest.start_sequence)
    last = next((f for f in suspects if _may_have_ended_it(f, since)), None)
    latest = max(since, last.sequence if last else 0)
    calls = open_calls(facts)
    if calls and calls[-1].start_sequence >= latest and stage_of(calls[-1]) != "unknown":
        what = name_waits(calls)
        sequences = [call.start_sequence for call in calls]
        text = f"It ended while waiting on {what}."
        return Cause(stage_of(calls[-1]), text, sequences, place=f"while waiting on {what}")
    if cut and (last is None or last.sequence < cut.sequences[0]):
        return cut
    if last and not error.is_bug:
        if error.reason is None or error.is_group or last.origin.stage == "validation":
            return _blame(last.origin)
        remark = " It was the last failure before the end, but the run's error does not tell of it."
        return _blame(last.origin, remark, is_likely=True)
    if validating_since:
        return Cause("validation", "It failed while validating.", [validating_since])
    if error.reason is None:
        return Cause("unknown", "The events do not show the cause: the run gave no error.", [])
    text = "The events do not show where the run's error began: no failed call explains it."
    return Cause("unknown", text, [])


def _may_have_ended_it(failure: Failure, since: int) -> bool:
    if failure.recovered_by or failure.is_cancellation:
        return False
    return failure.sequence > since or failure.stage == "validation"
