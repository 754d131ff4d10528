"""A call: one step of a run, such as a model's or a tool's. `call_tree.py` folds them."""

from collections.abc import Iterator
from datetime import datetime
from operator import attrgetter
from pprint import saferepr
from typing import Literal

from pydantic import BaseModel, Field

from runlens_stream.explain.failures import is_failure
from runlens_stream.explain.metrics import Fields
from runlens_stream.explain.model_calls import NO_MODEL_CALL
from runlens_stream.explain.reasons import HIDDEN
from runlens_stream.explain.usage import Usage

Status = Literal["open", "succeeded", "failed", "blocked", "denied", "cancelled", "instant"]

_TEXT_CHARACTERS = 300
_NESTED_LEVELS = 16  # or a chain of parents would make every path as long as the run

by_path = attrgetter("path")


class SpanEvent(BaseModel):
    sequence: int
    event_type: str


class Span(BaseModel):
    """A call with the events that belong to it, or one event that belongs to none."""

    index: int = Field(description="Its place among the run's spans, which are in order of start.")
    span_id: str = Field(description="The id of its first event.")
    parent_span_id: str | None
    depth: int
    kind: str = Field(
        description="`llm`, `tool`, `hook`, `recovery`, `agent`, `node`, ... or `event`."
    )
    name: str | None
    call_id: str | None
    status: Status
    orphan: bool = Field(description="Its parent event, or its own start, is not in the run.")
    start_sequence: int
    end_sequence: int | None
    started_at: str
    ended_at: str | None
    duration_ms: float | None
    error: str | None
    input_tokens: int | None
    output_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    reasoning_tokens: int | None
    operation: str | None = Field(description="`embeddings` for a model, `guardrail` for a hook.")
    cached: bool = Field(description="A framework's cache gave the answer.")
    finish_reason: str | None
    attempts: int | None = Field(description="HTTP tries.")
    retried: list[str] = Field(description="What the earlier tries got, such as `429`.")
    time_to_first_token_ms: float | None
    writing: str | None = Field(description="`text` or `reasoning`, while an answer streams.")
    events: list[SpanEvent] = Field(description="At most 50.")


def text_of(data: Fields, keys: tuple[str, ...]) -> str | None:
    for key in keys:
        value = data.get(key)
        if type(value) is str and value:
            return value[:_TEXT_CHARACTERS]
        if type(value) is int:
            return str(value)[:_TEXT_CHARACTERS]
    return None


def comparable_arguments(data: Fields) -> str | None:
    """A text that is equal for equal arguments. Absent or hidden ones equal no others."""
    arguments = data.get("arguments_digest") or data.get("arguments")
    if arguments is None:
        return None
    text = saferepr(arguments)  # which sorts keys
    return None if HIDDEN.search(text) else text


class Call:
    __slots__ = (
        *("arguments", "call_id", "depth", "duration_ms", "end_sequence", "ended_at", "error"),
        *("index", "kind", "name", "orphan", "parent", "span_id", "started_at", "status", "steps"),
        *("children", "detail", "failures", "model", "operation", "path", "writing"),
    )

    def __init__(self, index: int, kind: str, event: Fields, parent: "Call | None") -> None:
        self.index = index
        self.kind = kind
        self.span_id: str = event["event_id"]
        self.started_at: str = event["timestamp"]
        self.parent = parent
        self.depth: int = parent.depth + 1 if parent else 0
        # The indexes of its ancestors and its own. Sorting by them puts a call under its parent.
        self.path: tuple[int, ...] = (
            (*parent.path[: _NESTED_LEVELS - 1], index) if parent else (index,)
        )
        self.children = 0
        self.detail: str | None = None
        self.orphan = parent is None and event["parent_event_id"] is not None
        self.status: Status = "open"
        self.steps: list[tuple[int, str]] = []
        self.name: str | None = None
        self.call_id: str | None = None
        self.arguments: int | None = None  # a hash, by which a repeated call is known
        self.end_sequence: int | None = None
        self.ended_at: str | None = None
        self.duration_ms: float | None = None
        self.error: str | None = None
        self.failures = 0  # as the run's totals count them
        self.operation: str | None = None
        self.model = NO_MODEL_CALL
        self.writing: str | None = None

    @property
    def usage(self) -> Usage:
        return self.model.usage

    @property
    def tokens(self) -> tuple[int | None, int | None]:
        return self.usage[:2]

    @property
    def start_sequence(self) -> int:
        return self.steps[0][0]

    @property
    def title(self) -> str:
        """Such as `tool read_file`."""
        if self.kind == "recovery":
            return "recovery"
        if self.kind == "llm":
            word = "embedding model" if self.operation == "embeddings" else "model"
            return f"{word} {self.name}" if self.name else f"the {word}"
        return f"{self.operation or self.kind} {self.name or '(unnamed)'}"

    def ancestors(self) -> Iterator["Call"]:
        """The nearest first."""
        call = self.parent
        for _ in range(_NESTED_LEVELS):
            if call is None:
                return
            yield call
            call = call.parent

    @property
    def went_wrong(self) -> bool:
        if self.status == "instant":
            return is_failure(self.steps[0][1])
        return is_failure(self.status)

    @property
    def took_ms(self) -> float | None:
        """The reported duration or, failing that, the time between its first and last event."""
        if self.duration_ms is None and self.ended_at and len(self.steps) > 1:
            return max(0, seconds_between(self.started_at, self.ended_at) * 1000)
        return self.duration_ms

    def span(self) -> Span:
        return Span(
            **{name: getattr(self, name) for name in _COPIED},
            parent_span_id=self.parent.span_id if self.parent else None,
            duration_ms=self.took_ms,
            **self.usage._asdict(),
            cached=self.model.is_cached,
            finish_reason=self.model.finish_reason,
            attempts=self.model.attempts,
            retried=list(self.model.retried),
            time_to_first_token_ms=self.model.first_token_ms,
            events=[SpanEvent(sequence=n, event_type=kind) for n, kind in self.steps],
        )


_COPIED = (
    *("index", "span_id", "depth", "kind", "name", "call_id", "status", "orphan"),
    *("start_sequence", "end_sequence", "started_at", "ended_at", "error", "operation", "writing"),
)


def seconds_between(earlier: str, later: str) -> float:
    return (datetime.fromisoformat(later) - datetime.fromisoformat(earlier)).total_seconds()
