"""The calls that a run is waiting on, or was when it ended."""

from collections import Counter
from collections.abc import Iterable

from runlens_stream.explain.calls import Call
from runlens_stream.explain.facts import Facts
from runlens_stream.explain.failures import Stage
from runlens_stream.explain.prose import listing

_STAGES: dict[str, Stage] = {
    "llm": "model",
    "tool": "tool",
    "retrieval": "tool",
    "hook": "hook",
    "recovery": "recovery",
    "agent": "agent",
    "node": "agent",
}


def open_calls(facts: Facts) -> list[Call]:
    """Those of the latest attempt that wait on no call inside them, in order of start."""
    return innermost(c for c in facts.tree.open if c.start_sequence > facts.attempt.start)


def last_cancelled(facts: Facts) -> list[Call]:
    """The calls that were cancelled together, if no model was asked after that."""
    cancelled = facts.attempt.cancelled
    asked = facts.model.latest.start_sequence if facts.model.latest else 0
    since = max([asked, *(call.start_sequence for call in cancelled)])
    return innermost(call for call in cancelled if (call.end_sequence or 0) >= since)


def innermost(calls: Iterable[Call]) -> list[Call]:
    ordered = sorted(set(calls), key=lambda call: call.index)
    holders = {holder for call in ordered for holder in call.ancestors()}
    return [call for call in ordered if call not in holders]


def awaits_ruling(call: Call) -> bool:
    return call.kind == "tool" and call.steps[-1][1] == "permission.evaluated"


def stage_of(call: Call) -> Stage:
    if awaits_ruling(call):
        return "permission"
    return _STAGES.get(call.kind, "unknown")


def name_wait(call: Call) -> str:
    if awaits_ruling(call):
        return f"a permission ruling for {call.name or '(unnamed)'}"
    return call.title


def name_waits(calls: list[Call]) -> str:
    names = Counter(map(name_wait, calls))
    return listing([name if n == 1 else f"{name} ({n:,} calls)" for name, n in names.items()])
