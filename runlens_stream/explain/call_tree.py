"""Folding events into calls.

An event joins the call of its parent. Without a usable parent it joins by `call_id` or name.
Any `x.requested` or `x.started` opens a call, so nested agents and a user's own steps fold too.
A piece of a model's text, such as an `llm.delta`, is no row and no step: nothing is kept of it.
"""

from bisect import bisect_right, insort
from itertools import islice

from runlens_stream._support.cache import LruCache
from runlens_stream.events.catalog import DELTA, PIECES
from runlens_stream.explain.calls import Call, Status, by_path, comparable_arguments, text_of
from runlens_stream.explain.failures import FAILED_CALL_TYPES
from runlens_stream.explain.metrics import Fields
from runlens_stream.explain.model_calls import NO_MODEL_CALL, ModelCall
from runlens_stream.explain.reasons import reason_of
from runlens_stream.explain.usage import MODEL_ENDINGS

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
_DETAIL_CHARACTERS = 120
_DETAIL_KEYS = 4
_NO_ROW = -1  # the index of a piece that belongs to no call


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


def _detail(value: object) -> str | None:
    """The start of some arguments or data, on one line."""
    if isinstance(value, dict):
        pairs = islice(value.items(), _DETAIL_KEYS)
        value = "  ".join(f"{key}={item}"[:_DETAIL_CHARACTERS] for key, item in pairs)
    return str(value)[:_DETAIL_CHARACTERS] if value else None


def _operation(kind: str, data: Fields) -> str | None:
    if kind == "llm":
        return text_of(data, ("operation",))
    if kind == "hook" and data.get("kind") == "guardrail":
        return "guardrail"
    return None
