"""Tokens and call times over a run, in few enough points to draw whatever its size."""

from pydantic import BaseModel, Field

from runlens_stream.explain.call_tree import CallTree
from runlens_stream.explain.calls import Call

_POINTS = 60
_KINDS = ("llm", "tool", "hook", "retrieval")


class Point(BaseModel):
    """A group of consecutive calls, shown by the slowest of them."""

    sequence: int = Field(description="Where the slowest call starts.")
    kind: str
    name: str | None
    duration_ms: float
    failures: int = Field(description="Failed calls in the whole group.")
    tokens: int = Field(description="Input and output, from the run's start to the group's end.")


class Plot(BaseModel):
    calls_per_point: int
    points: list[Point]


def plot_calls(tree: CallTree) -> Plot:
    """Covers the model, tool, hook and retrieval calls that have ended, in order of start."""
    calls = [call for call in tree.calls if call.kind in _KINDS and call.status != "open"]
    size = max(1, -(-len(calls) // _POINTS))
    points: list[Point] = []
    for first in range(0, len(calls), size):
        points.append(_point(calls[first : first + size], points[-1].tokens if points else 0))
    return Plot(calls_per_point=size, points=points)


def _point(group: list[Call], tokens_before: int) -> Point:
    slowest = max(group, key=lambda call: call.took_ms or 0)
    return Point(
        sequence=slowest.start_sequence,
        kind=slowest.kind,
        name=slowest.name,
        duration_ms=slowest.took_ms or 0,
        failures=sum(call.failures for call in group),
        tokens=tokens_before + sum(call.usage.spent for call in group),
    )
