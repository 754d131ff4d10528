"""Folding events into calls.

An event joins the call of its parent. Without a usable parent it joins by `call_id` or name.
Any `x.requested` or `x.started` opens a call, so nested agents and a user's own steps fold too.
"""

from bisect import bisect_right, insort
from datetime import datetime
from itertools import islice
from operator import attrgetter
from typing import Literal

from pydantic import BaseModel, Field

from runlens_stream._support.cache import LruCache
from runlens_stream.explain.failures import REASON_KEYS, is_failure
from runlens_stream.explain.metrics import Fields
from runlens_stream.explain.usage import token_counts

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
    kind: str = Field(description="`llm`, `tool`, `hook`, `recovery`, `agent`, ... or `event`.")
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


class Call:
    __slots__ = (
        *("arguments", "call_id", "depth", "duration_ms", "end_sequence", "ended_at", "error"),
        *("index", "kind", "name", "orphan", "parent", "span_id", "started_at", "status", "steps"),
        *("children", "detail", "path", "tokens"),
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
        self.arguments: int | None = None  # a hash, to tell a corrected call from a repeated one
        self.end_sequence: int | None = None
        self.ended_at: str | None = None
        self.duration_ms: float | None = None
        self.error: str | None = None
        self.tokens: tuple[int | None, int | None] = (None, None)

    @property
    def start_sequence(self) -> int:
        return self.steps[0][0]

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
            input_tokens=self.tokens[0],
            output_tokens=self.tokens[1],
            events=[SpanEvent(sequence=n, event_type=kind) for n, kind in self.steps],
        )


_COPIED = (
    *("index", "span_id", "depth", "kind", "name", "call_id", "status", "orphan"),
    *("start_sequence", "end_sequence", "started_at", "ended_at", "error"),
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
        call = None
        if kind == "permission":
            call = self._find("tool", parent, call_id, data)
        elif kind not in ("run", "") and (action in _ENDINGS or action in _OPENINGS):
            if action != "requested":
                call = self._find(kind, parent, call_id, data, starting=action == "started")
            call = call or self._open(kind, event, parent, call_id, is_ending=action in _ENDINGS)
        if call is None:
            call = self._new_call("event", event, parent)
            call.status, call.duration_ms = "instant", event["duration_ms"]
            call.name, call.error = text_of(data, _INSTANT_KEYS), text_of(data, REASON_KEYS)
            call.detail = None if call.name else _detail(data)
        elif action in _ENDINGS or action == "denied":
            self._close(call, _ENDINGS.get(action, "denied"), event)
        if len(call.steps) == _LISTED_STEPS:
            call.steps.pop()
        call.steps.append((event["sequence"], event_type))
        self._by_event[event["event_id"]] = call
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
        if (arguments := data.get("arguments_digest") or data.get("arguments")) is not None:
            call.arguments = hash(repr(arguments))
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
        if call.kind == "llm":
            call.tokens, call.name = token_counts(data), call.name or text_of(data, ("model",))
        if status != "succeeded":
            call.error = call.error or text_of(data, REASON_KEYS)


class CallTree(CallMatcher):
    """All of a run's calls."""

    def __init__(self) -> None:
        super().__init__({})
        self.calls: list[Call] = []
        self.nested: list[Call] = []  # the same calls, each under its parent
        self._by_sequence: list[Call] = []

    def add(self, event: Fields) -> Call:
        call = super().add(event)
        if call.index == len(self.calls):
            self._place(call)
        self._by_sequence.append(call)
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
        return self._by_sequence[sequence - 1].index


def _key(call: Call) -> tuple[str, str | None]:
    return call.kind, call.call_id or (None if call.kind in ("llm", "recovery") else call.name)


def _awaits_start(call: Call) -> bool:
    return call.status == "open" and not any(kind.endswith(".started") for _, kind in call.steps)
