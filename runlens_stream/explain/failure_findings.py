"""The diagnosis's sentences about what went wrong without being the cause."""

from collections import Counter
from collections.abc import Iterator

from runlens_stream.explain.evidence import ReportedError
from runlens_stream.explain.facts import Facts
from runlens_stream.explain.failures import because
from runlens_stream.explain.findings import Finding, Kind, finding
from runlens_stream.explain.prose import NAMED, count, listing, times
from runlens_stream.explain.reasons import reason_of
from runlens_stream.explain.recoveries import Failure

_LOOKED_AT = 100


def is_recovered(failure: Failure) -> bool:
    return failure.recovered_by is not None


def tally(failures: list[Failure]) -> str:
    """Such as `2 failures and 1 denial`. The failures are those that the run's totals count."""
    nouns = Counter(failure.noun for failure in failures if failure.noun)
    return listing([count(number, noun) for noun, number in nouns.items()]) if nouns else ""


def later_success(facts: Facts, failure: Failure) -> int | None:
    """Where the tool that failed last succeeded, if that call began afterwards."""
    call = facts.last_success.get(failure.subject)
    if failure.event_type == "tool.failed" and call and call.start_sequence > failure.sequence:
        return call.end_sequence
    return None


def about_attempts(facts: Facts) -> Iterator[Finding]:
    endings = list(facts.earlier_failures)[-NAMED:]
    for ending in endings:
        text = f"An earlier attempt failed{because(reason_of(ending['data']))}."
        yield finding(text, [ending["sequence"]], "problem")
    if facts.earlier_failure_count > len(endings):
        text = f"In all, {facts.earlier_failure_count:,} earlier attempts failed."
        yield finding(text, [ending["sequence"] for ending in facts.earlier_failures], "problem")


def about_failures(facts: Facts, cause: Failure | None) -> Iterator[Finding]:
    """Failures of which the same is said make one finding."""
    error = None
    if facts.ending and facts.ending["event_type"] == "run.failed":
        error = ReportedError(facts.ending["data"])
    recent = facts.failures_since(0, _LOOKED_AT)
    groups: dict[tuple[str, str, Kind], list[Failure]] = {}
    for failure in recent:
        if _is_told_elsewhere(failure, cause):
            continue
        kind: Kind = "recovered" if is_recovered(failure) else "problem"
        key = (failure.describe(), _what_followed(facts, failure, error), kind)
        groups.setdefault(key, []).append(failure)
    for (text, sequel, kind), failures in reversed(list(groups.items())[:NAMED]):
        sequences = [n for f in failures for n in (f.sequence, f.recovered_by)]
        repeats = ""
        if len(failures) > 1:
            is_like_cause = cause is not None and cause.describe() == text
            repeats = f" That happened {times(len(failures))}{' more' * is_like_cause}."
        yield finding(f"{text}.{repeats}{sequel}", sequences, kind)
    if len(groups) > NAMED or len(facts.failures) > len(recent):
        recovered = sum(f.noun is not None and is_recovered(f) for f in facts.failures)
        text = f"Of {tally(facts.failures)} in all, {recovered:,} were recovered."
        yield finding(text, [failure.sequence for failure in recent])


def _is_told_elsewhere(failure: Failure, cause: Failure | None) -> bool:
    if failure.origin is cause or failure.event_type == "artifact.rejected":
        return True
    if failure.passes_on:
        return not failure.is_failed_call or failure.passes_on.call is failure.call
    return failure.is_cancellation and not failure.is_failed_call


def _what_followed(facts: Facts, failure: Failure, error: ReportedError | None) -> str:
    if failure.is_cancellation:
        return ""
    if is_recovered(failure):
        how = " with corrected arguments" if failure.corrected else ""
        is_cleared = error is not None and not error.match(failure).evidence
        return f" It was recovered{how}{', so it is not the cause' if is_cleared else ''}."
    if failure.sequence < facts.attempt.start:
        return " That was in an earlier attempt."
    if failure.passes_on:
        return " It passed on a failure from inside it."
    if later_success(facts, failure):
        return " A later call of that tool succeeded, but nothing shows that it did the same work."
    return " The run went on without it." if _went_on(facts, failure, error) else ""


def _went_on(facts: Facts, failure: Failure, error: ReportedError | None) -> bool:
    """In a run that failed, a later tool call may be no more than its cleaning up."""
    if error and (error.match(failure).evidence or not facts.has_gone_on(failure)):
        return False
    return failure.sequence < facts.attempt.progress
