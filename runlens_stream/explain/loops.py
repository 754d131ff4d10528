"""Calls that a run makes over and over."""

from collections import Counter
from typing import NamedTuple

from runlens_stream.explain.facts import Attempt
from runlens_stream.explain.prose import capitalized, count, listing, times

_FEWEST_REPEATS = 3
_LONGEST_CYCLE = 4


class Loop(NamedTuple):
    text: str
    sequences: list[int]


def find_loop(attempt: Attempt, fewest: int = _FEWEST_REPEATS) -> Loop | None:
    """The equal tool calls with which an attempt ends. Several may take turns."""
    recent = [(call.name, call.arguments) for call in attempt.tool_calls]
    cycle = dict.fromkeys(recent[-_LONGEST_CYCLE:])
    looping = [key for key in cycle if attempt.repeats[key] >= fewest]
    latest = recent[-2 * _LONGEST_CYCLE :]
    if 2 * sum(key in looping for key in latest) <= len(latest):
        return None  # a call that comes up now and then, among other work
    parts = [f"tool {key[0]} was called {times(attempt.repeats[key])}" for key in looping]
    each = ", each" if len(parts) > 1 else ""
    return Loop(
        f"{capitalized(listing(parts))}{each} with the same arguments",
        [c.start_sequence for c in attempt.tool_calls if (c.name, c.arguments) in looping],
    )


def busiest(attempt: Attempt) -> str | None:
    """What an attempt spent its turns on, such as `9 model calls and 8 calls of tool search`."""
    by_kind: dict[str, Counter[str | None]] = {}
    for (kind, name), number in attempt.calls.items():
        by_kind.setdefault(kind, Counter())[name] = number
    parts = []
    if "llm" in by_kind:
        parts.append(count(by_kind["llm"].total(), "model call"))
    for kind, noun in (("tool", "call"), ("node", "run")):
        if kind in by_kind:
            for name, number in by_kind[kind].most_common(2):
                parts.append(f"{count(number, noun)} of {kind} {name or '(unnamed)'}")
            break
    return listing(parts) if parts else None
