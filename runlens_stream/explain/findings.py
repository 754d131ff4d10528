"""The diagnosis's sentences about each part of a run."""

from collections.abc import Iterable, Iterator
from typing import Literal

from pydantic import BaseModel, Field

from runlens_stream.explain.calls import text_of
from runlens_stream.explain.facts import CITED, Facts
from runlens_stream.explain.failures import because, describe_failure
from runlens_stream.explain.recoveries import Failure

_NAMED = 8

Kind = Literal["cause", "waiting", "problem", "recovered", "fact"]


class Finding(BaseModel):
    text: str
    sequences: list[int] = Field(description="The events behind it; of many, the latest 20.")
    kind: Kind


def finding(text: str, sequences: Iterable[int | None], kind: Kind = "fact") -> Finding:
    return Finding(text=text, sequences=sorted(filter(None, set(sequences)))[-CITED:], kind=kind)


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def _times(number: int) -> str:
    return {1: "once", 2: "twice"}.get(number, f"{number:,} times")


def _listing(names: list[str]) -> str:
    if len(names) > _NAMED:
        names = [*names[:_NAMED], f"{len(names) - _NAMED:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _cite(facts: Facts, *event_types: str) -> list[int]:
    return [sequence for name in event_types for sequence in facts.cited.get(name, ())]


def about_losses(facts: Facts) -> Iterator[Finding]:
    if places := facts.metrics.counts["log.damaged"]:
        text = (
            f"This is a copy of a log that is damaged in {count(places, 'place')}, "
            "so events may be missing and the figures low."
        )
        yield finding(text, _cite(facts, "log.damaged"), "problem")


def about_model(facts: Facts) -> Iterator[Finding]:
    counts = facts.metrics.counts
    answered, failed = counts["llm.responded"], counts["llm.failed"]
    called = max(counts["llm.requested"], answered + failed)
    if not called:
        if facts.last:
            yield finding("No call to a model provider was recorded.", [facts.last["sequence"]])
        return
    if answered == called:
        outcome = " and answered" + (" every time" if called > 1 else "")
    elif not answered:
        outcome = " and has not answered" if not failed else " and never answered"
    else:
        parts = (
            (answered, "answered"),
            (failed, "failed"),
            (called - answered - failed, "unanswered"),
        )
        outcome = ": " + _listing([f"{number:,} {word}" for number, word in parts if number])
    cited = _cite(facts, "llm.requested", "llm.responded", "llm.failed")
    yield finding(f"The provider was called {_times(called)}{outcome}.", cited)
    last = facts.latest.get("llm.responded")
    if last and last["sequence"] == max(cited) and last["data"].get("response_type") == "content":
        yield finding(
            "The model loop ended: its last answer asked for no tool.", [last["sequence"]]
        )
    if 0 < facts.answers_without_usage < answered:
        unknown = count(facts.answers_without_usage, "answer")
        yield finding(
            f"The token totals are low: {unknown} lacked a count.", _cite(facts, "llm.responded")
        )


def about_tools(facts: Facts) -> Iterator[Finding]:
    if facts.tools:
        counts = facts.metrics.counts
        names = [name if n == 1 else f"{name} ({n:,})" for name, n in facts.tools.most_common()]
        outcome = f"{counts['tool.completed']:,} succeeded and {counts['tool.failed']:,} failed"
        text = f"{count(facts.tools.total(), 'tool call')}, to {_listing(names)}: {outcome}."
        yield finding(
            text,
            _cite(facts, "tool.completed", "tool.failed")
            or _cite(facts, "tool.requested", "tool.started"),
        )


def about_failures(facts: Facts, cause: Failure | None) -> Iterator[Finding]:
    # Rejected artifacts have findings of their own.
    others = [f for f in facts.failures if f is not cause and f.event_type != "artifact.rejected"]
    for failure in others[-_NAMED:]:
        text = f"{describe_failure(failure.event_type, failure.subject, failure.reason)}."
        if failure.recovered_by:
            how = " with corrected arguments" if failure.corrected else ""
            aside = (
                ", so it is not the cause"
                if facts.ending and facts.ending["event_type"] == "run.failed"
                else ""
            )
            yield finding(
                f"{text} It was recovered{how}{aside}.",
                [failure.sequence, failure.recovered_by],
                "recovered",
            )
        else:
            went_on = " The run went on without it." if failure.sequence < facts.progress else ""
            yield finding(text + went_on, [failure.sequence], "problem")
    if facts.failure_count > _NAMED:
        text = (
            f"Of {facts.failure_count:,} failures in all, {facts.recovered_count:,} were recovered."
        )
        yield finding(text, [failure.sequence for failure in facts.failures])


def about_recovery(facts: Facts) -> Iterator[Finding]:
    counts = facts.metrics.counts
    if tried := counts["recovery.started"]:
        worked = counts["recovery.completed"]
        if worked >= tried:
            outcome = "worked"
        elif worked:
            outcome = f"worked {_times(worked)}"
        else:
            outcome = "failed" if counts["recovery.failed"] else "has not finished"
        cited = _cite(facts, "recovery.started", "recovery.completed", "recovery.failed")
        yield finding(f"Recovery was tried {_times(tried)} and {outcome}.", cited)


def about_permissions(facts: Facts) -> Iterator[Finding]:
    allowed, denied = (facts.metrics.counts[f"permission.{word}"] for word in ("allowed", "denied"))
    if allowed or denied:
        text = f"Permissions allowed {count(allowed, 'call')} and denied {denied or 'none'}."
        yield finding(text, _cite(facts, "permission.denied") or _cite(facts, "permission.allowed"))


def about_progress(facts: Facts) -> Iterator[Finding]:
    if change := facts.latest.get("run.state_changed"):
        to_state, from_state = (
            text_of(change["data"], (key,)) for key in ("to_state", "from_state")
        )
        text = f"The last state reached was {to_state}" + (
            f", from {from_state}." if from_state else "."
        )
        yield finding(text, [change["sequence"]])
    if facts.plan and (step := text_of(facts.plan["data"], ("plan_step",))):
        steps = facts.plan["data"].get("plan_steps")
        total = (
            len(steps) if isinstance(steps, list) else text_of(facts.plan["data"], ("plan_steps",))
        )
        yield finding(
            f"The plan reached step {step}{f' of {total}' if total else ''}.",
            [facts.plan["sequence"]],
        )


def about_artifacts(facts: Facts) -> Iterator[Finding]:
    present = {path: a for path, a in facts.artifacts.items() if a.state != "rejected"}
    missing = {path: a for path, a in facts.artifacts.items() if not a.exists}
    rejected = {
        path: a for path, a in facts.artifacts.items() if a.state == "rejected" and a.exists
    }
    if present:
        valid = " and passed validation" * all(a.state == "validated" for a in present.values())
        text = f"{_listing(list(present))} {'exists' if len(present) == 1 else 'exist'}{valid}."
        yield finding(text, [artifact.sequence for artifact in present.values()])
    if missing:
        text = f"{_listing(list(missing))} {'is' if len(missing) == 1 else 'are'} missing."
        yield finding(text, [artifact.sequence for artifact in missing.values()], "problem")
    for path, artifact in list(rejected.items())[:_NAMED]:
        yield finding(
            f"{path} was rejected{because(artifact.reason)}.", [artifact.sequence], "problem"
        )
