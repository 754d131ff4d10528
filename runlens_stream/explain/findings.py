"""The diagnosis's sentences about each part of a run but its model calls and failures."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal

from pydantic import BaseModel, Field

from runlens_stream.explain.calls import text_of
from runlens_stream.explain.facts import CITED, Artifact, Facts
from runlens_stream.explain.failures import because
from runlens_stream.explain.loops import find_loop
from runlens_stream.explain.outcomes import WAITING
from runlens_stream.explain.prose import NAMED, count, listing, times

_NOTED_REPEATS = 5

Kind = Literal["cause", "waiting", "problem", "recovered", "fact"]


class Finding(BaseModel):
    text: str
    sequences: list[int] = Field(description="The events behind it; of many, the latest 20.")
    kind: Kind


def finding(text: str, sequences: Iterable[int | None], kind: Kind = "fact") -> Finding:
    return Finding(text=text, sequences=sorted(filter(None, set(sequences)))[-CITED:], kind=kind)


def cite(facts: Facts, *event_types: str) -> list[int]:
    return [sequence for name in event_types for sequence in facts.cited.get(name, ())]


def _by_name(names: Counter[str]) -> str:
    return listing([name if n == 1 else f"{name} ({n:,})" for name, n in names.most_common()])


def about_losses(facts: Facts) -> Iterator[Finding]:
    if places := facts.metrics.counts["log.damaged"]:
        text = (
            f"This is a copy of a log that is damaged in {count(places, 'place')}, "
            "so events may be missing and the figures low."
        )
        yield finding(text, cite(facts, "log.damaged"), "problem")


def about_tools(facts: Facts) -> Iterator[Finding]:
    called = facts.metrics.totals.tool_calls
    if not called:
        return
    counts = facts.metrics.counts
    outcomes = [f"{counts['tool.completed']:,} succeeded", f"{counts['tool.failed']:,} failed"]
    if cancelled := counts["tool.cancelled"]:
        outcomes.append(f"{count(cancelled, 'was', 'were')} cancelled")
    if unfinished := sum(call.kind == "tool" for call in facts.tree.open):
        verb = "never ended" if facts.ending else "not ended yet"
        outcomes.append(f"{unfinished:,} {verb}")
    names = facts.names.get("tool")
    to = f", to {_by_name(names)}" if names else ""
    yield finding(
        f"{count(called, 'tool call')}{to}: {listing(outcomes)}.",
        cite(facts, "tool.completed", "tool.failed", "tool.cancelled")
        or cite(facts, "tool.requested", "tool.started"),
    )


def about_repeats(facts: Facts) -> Iterator[Finding]:
    if loop := find_loop(facts.attempt, _NOTED_REPEATS):
        yield finding(f"{loop.text}.", loop.sequences, "problem")


def about_steps(facts: Facts) -> Iterator[Finding]:
    for kind in ("agent", "node", "retrieval"):
        if names := facts.names.get(kind):
            endings = (f"{kind}.{word}" for word in ("completed", "failed", "cancelled"))
            cited = cite(facts, f"{kind}.started", f"{kind}.requested") or cite(facts, *endings)
            if cited:
                yield finding(f"{kind.title()}s that ran: {_by_name(names)}.", cited)
    if facts.handoffs:
        moves = Counter(
            " ".join(filter(None, [call.detail, f"to {call.name or '(unnamed)'}"]))
            for call in facts.handoffs
        )
        total = facts.metrics.counts["agent.handoff"]
        which = ", most recently" if total > moves.total() else ""
        text = f"It was handed off {times(total)}{which}: {_by_name(moves)}."
        yield finding(text, cite(facts, "agent.handoff"))


def about_recovery(facts: Facts) -> Iterator[Finding]:
    counts = facts.metrics.counts
    if tried := counts["recovery.started"]:
        worked = counts["recovery.completed"]
        if worked >= tried:
            outcome = "worked"
        elif worked:
            outcome = f"worked {times(worked)}"
        elif counts["recovery.failed"]:
            outcome = "failed"
        else:
            outcome = "did not finish" if facts.ending else "has not finished"
        cited = cite(facts, "recovery.started", "recovery.completed", "recovery.failed")
        yield finding(f"Recovery was tried {times(tried)} and {outcome}.", cited)


def about_permissions(facts: Facts) -> Iterator[Finding]:
    allowed = facts.metrics.counts["permission.allowed"]
    denied = facts.metrics.counts["permission.denied"]
    cited = cite(facts, "permission.denied") or cite(facts, "permission.allowed")
    if allowed:
        text = f"Permissions allowed {count(allowed, 'call')} and denied {denied or 'none'}."
        yield finding(text, cited)
    elif denied:  # a writer may record no ruling but a denial
        yield finding(f"Permissions denied {count(denied, 'call')}.", cited)


def about_progress(facts: Facts) -> Iterator[Finding]:
    if change := facts.state_change:
        to_state = text_of(change["data"], ("to_state",))
        from_state = text_of(change["data"], ("from_state",))
        if WAITING in (to_state, from_state):
            text = f"It paused {times(facts.pauses or 1)} to wait for a person."
            yield finding(text, cite(facts, change["event_type"]))
        elif to_state:
            origin = f", from {from_state}" if from_state else ""
            yield finding(f"The last state reached was {to_state}{origin}.", [change["sequence"]])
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
    def those(*states: str) -> list[Artifact]:
        return [artifact for artifact in facts.artifacts.values() if artifact.state in states]

    def paths(artifacts: list[Artifact]) -> str:
        return listing(list(dict.fromkeys(artifact.path for artifact in artifacts)))

    if present := those("created", "validated"):
        valid = "" if those("created") else " and passed validation"
        verb = "exists" if len({artifact.path for artifact in present}) == 1 else "exist"
        yield finding(f"{paths(present)} {verb}{valid}.", [a.sequence for a in present])
    if missing := those("missing"):
        verb = "is" if len({artifact.path for artifact in missing}) == 1 else "are"
        yield finding(f"{paths(missing)} {verb} missing.", [a.sequence for a in missing], "problem")
    for artifact in those("rejected")[:NAMED]:
        text = f"{artifact.path} was rejected{because(artifact.reason)}."
        yield finding(text, [artifact.sequence], "problem")
