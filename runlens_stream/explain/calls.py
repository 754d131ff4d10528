"""Folding events into calls.

An event joins the call of its parent. Without a usable parent it joins by `call_id` or name.
Any `x.requested` or `x.started` opens a call, so nested agents and a user's own steps fold too.
A piece of a model's text, such as an `llm.delta`, is no row and no step: nothing is kept of it.
"""

from bisect import bisect_right, insort
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from operator import attrgetter
from pprint import saferepr
from typing import Literal

from pydantic import BaseModel, Field

from runlens_stream._support.cache import LruCache
from runlens_stream.events.catalog import DELTA, PIECES
from runlens_stream.explain.failures import FAILED_CALL_TYPES, is_failure
from runlens_stream.explain.metrics import Fields
from runlens_stream.explain.model_calls import NO_MODEL_CALL, ModelCall
from runlens_stream.explain.reasons import HIDDEN, reason_of
from runlens_stream.explain.usage import MODEL_ENDINGS, Usage

Status = Literal["open", "succeeded", "failed", "blocked", "denied", "cancelled", "instant"]

_ENDINGS: dict[str, Status] = {
    "completed": "succeeded",
    "responded": "succeeded",
    "failed": "failed",
    "blocked": "blocked",
    "cancelled": "cancelled",
}
_OPENINGS = ("requested", "started")
_NAME_KEYS = ("tool_name", "hook_name", "model", "agent_name", "name", "strategy")
_INSTANT_KEYS = ("to_state", "path", "skill_name", *_NAME_KEYS)
_LISTED_STEPS = 50
_TEXT_CHARACTERS = 300
_DETAIL_CHARACTERS = 120
_DETAIL_KEYS = 4
_NO_ROW = -1  # the index of a piece that belongs to no call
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


def _detail(value: object) -> str | None:
    """The start of some arguments or data, on one line."""
    if isinstance(value, dict):
        pairs = islice(value.items(), _DETAIL_KEYS)
        value = "  ".join(f"{key}={item}"[:_DETAIL_CHARACTERS] for key, item in pairs)
    return str(value)[:_DETAIL_CHARACTERS] if value else None


def comparable_arguments(data: Fields) -> str | None:
    """A text that is equal for equal arguments. Absent or hidden ones equal no others."""
    arguments = data.get("arguments_digest") or data.get("arguments")
    if arguments is None:
        return None
    text = saferepr(arguments)  # which sorts keys
    return None if HIDDEN.search(text) else text


def _operation(kind: str, data: Fields) -> str | None:
    if kind == "llm":
        return text_of(data, ("operation",))
    if kind == "hook" and data.get("kind") == "guardrail":
        return "guardrail"
    return None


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


class CallMatcher:
    """Says which call each event belongs to. It keeps the open calls, and what `by_event` does."""

    def __init__(self, by_event: dict[str, Call] | LruCache[str, Call]) -> None:
        self.open: dict[Call, None] = {}
        self._call_count = 0
        self._by_event = by_event
        self._joinable: dict[tuple[str, str | None], dict[Call, None]] = {}

    def add(self, event: Fields) -> Call:
        """Returns the call that the event went into."""
        event_type, data = event["event_type"], event["data"]
        kind, _, action = event_type.rpartition(".")
        parent = self._by_event.get(event["parent_event_id"])
        call_id = text_of(data, ("call_id",))
        if event_type in PIECES:
            return self._note_piece(event, self._find(kind, parent, call_id, data))
        call = None
        if kind == "permission":
            call = self._find("tool", parent, call_id, data)
        elif kind not in ("run", "") and (action in _ENDINGS or action in _OPENINGS):
            if action != "requested":
                call = self._find(kind, parent, call_id, data, starting=action == "started")
            call = call or self._open(kind, event, parent, call_id, is_ending=action in _ENDINGS)
        if call is None:
            call = self._instant(event, parent)
        elif action in _ENDINGS or action == "denied":
            self._close(call, _ENDINGS.get(action, "denied"), event)
        if len(call.steps) == _LISTED_STEPS:
            call.steps.pop()
        call.steps.append((event["sequence"], event_type))
        self._by_event[event["event_id"]] = call
        return call

    def _note_piece(self, event: Fields, call: Call | None) -> Call:
        if call is None:
            call = Call(_NO_ROW, "event", event, None)
            call.status = "instant"
            call.steps.append((event["sequence"], event["event_type"]))
        elif call.status == "open" and event["event_type"] == DELTA:
            call.writing = "reasoning" if event["data"].get("kind") == "reasoning" else "text"
        return call

    def _instant(self, event: Fields, parent: Call | None) -> Call:
        data = event["data"]
        call = self._new_call("event", event, parent)
        call.status = "instant"
        call.duration_ms = event["duration_ms"]
        call.name = text_of(data, _INSTANT_KEYS)
        call.error = reason_of(data)
        if event["event_type"] == "agent.handoff":
            call.name = call.name or text_of(data, ("to_agent",))
            if source := text_of(data, ("from_agent",)):
                call.detail = f"from {source}"
        elif not call.name:
            call.detail = _detail(data)
        return call

    def _find(
        self,
        kind: str,
        parent: Call | None,
        call_id: str | None,
        data: Fields,
        *,
        starting: bool = False,
    ) -> Call | None:
        """The call that a later event of it belongs to."""
        if parent and parent.kind == kind and parent.call_id in (call_id or parent.call_id, None):
            return parent if not starting or _awaits_start(parent) else None
        key = (
            kind,
            call_id or (None if kind in ("llm", "recovery") else text_of(data, _NAME_KEYS)),
        )
        candidates = self._joinable.get(key, ())
        return next((call for call in candidates if not starting or _awaits_start(call)), None)

    def _open(
        self, kind: str, event: Fields, parent: Call | None, call_id: str | None, *, is_ending: bool
    ) -> Call:
        data = event["data"]
        call = self._new_call(kind, event, parent)
        call.call_id, call.name = call_id, text_of(data, _NAME_KEYS)
        call.orphan |= is_ending
        if (arguments := comparable_arguments(data)) is not None:
            call.arguments = hash(arguments)
        elif data.get("arguments") is not None:
            call.arguments = hash(call)  # hidden, so they equal no others
        call.operation = _operation(kind, data)
        call.detail = _detail(data.get("arguments"))
        self.open[call] = None
        siblings = self._joinable.setdefault(_key(call), {})
        if call_id and siblings and next(iter(siblings)).status == "denied":
            siblings.clear()
        siblings[call] = None
        return call

    def _new_call(self, kind: str, event: Fields, parent: Call | None) -> Call:
        self._call_count += 1
        return Call(self._call_count - 1, kind, event, parent)

    def _close(self, call: Call, status: Status, event: Fields) -> None:
        data = event["data"]
        self.open.pop(call, None)
        # A denied call stays within reach: its `tool.failed` often follows.
        if status != "denied" and (siblings := self._joinable.get(key := _key(call))):
            siblings.pop(call, None)
            if not siblings:
                del self._joinable[key]
        if not (call.status == "denied" and status == "failed"):
            call.status = status
        call.end_sequence, call.ended_at = event["sequence"], event["timestamp"]
        call.duration_ms = event["duration_ms"]
        call.failures += event["event_type"] in FAILED_CALL_TYPES
        call.operation = call.operation or _operation(call.kind, data)
        if event["event_type"] in MODEL_ENDINGS:
            ended = ModelCall.ended_with(data)
            if call.model is not NO_MODEL_CALL:  # a writer ended it twice, and both count
                ended = ended._replace(usage=call.usage.plus(ended.usage))
            call.model = ended
            call.name = call.name or text_of(data, ("model",))
        call.writing = None
        if status != "succeeded":
            call.error = call.error or reason_of(data)


class CallTree(CallMatcher):
    """All of a run's calls."""

    def __init__(self) -> None:
        super().__init__({})
        self.calls: list[Call] = []
        self.nested: list[Call] = []  # the same calls, each under its parent
        self._by_sequence: list[Call | None] = []

    def add(self, event: Fields) -> Call:
        call = super().add(event)
        if call.index == len(self.calls):
            self._place(call)
        self._by_sequence.append(None if call.index == _NO_ROW else call)
        return call

    def _place(self, call: Call) -> None:
        self.calls.append(call)
        if call.parent:
            self.calls[call.path[-2]].children += 1
            insort(self.nested, call, key=by_path)
        else:
            self.nested.append(call)

    def index_after(self, sequence: int) -> int:
        """The first call that starts after the event."""
        return bisect_right(self.calls, sequence, key=lambda call: call.start_sequence)

    def index_of(self, sequence: int) -> int:
        """The call that holds the event. A whole run's sequences have no gap."""
        if not 1 <= sequence <= len(self._by_sequence):
            return len(self.calls)
        call = self._by_sequence[sequence - 1]
        return len(self.calls) if call is None else call.index


def _key(call: Call) -> tuple[str, str | None]:
    return call.kind, call.call_id or (None if call.kind in ("llm", "recovery") else call.name)


def _awaits_start(call: Call) -> bool:
    return call.status == "open" and not any(kind.endswith(".started") for _, kind in call.steps)
