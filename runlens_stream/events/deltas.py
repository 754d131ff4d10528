"""Sanitizing the `llm.delta` events of others, each with the end of its call's earlier text.

What has gone out cannot be taken back, so the start of a secret may pass before it can be known
for one. Our own deltas hold that back, and come through here unchanged.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from runlens_stream._support.cache import LruCache
from runlens_stream.events.catalog import DELTA
from runlens_stream.events.limits import MIB
from runlens_stream.events.sanitizing.context import Context
from runlens_stream.events.sanitizing.paths import EXTERNAL_PATH
from runlens_stream.events.sanitizing.values import REDACTED

_KINDS = ("text", "reasoning")
_ENDINGS = ("llm.responded", "llm.failed", "llm.cancelled")
_RUN_CHARACTERS = MIB
_OVERHEAD = 512

Stream = tuple[str, str, str]
"""One text that is being written: its call's event, a `call_id` if it has one, and its kind."""


class Chunk(NamedTuple):
    """A delta's text as it came. It may hold secrets, so it is never stored."""

    stream: Stream
    text: str
    characters: int | None


def chunk_of(fields: Mapping[str, Any]) -> Chunk | None:
    """None unless the event, which need not have been checked, is a delta with some text."""
    if fields.get("event_type") != DELTA or not isinstance(data := fields.get("data"), Mapping):
        return None
    text = data.get("text")
    if not isinstance(text, str) or not text:
        return None
    stream = _stream(fields.get("parent_event_id"), data.get("call_id"), data.get("kind"))
    characters = data.get("characters")
    return Chunk(stream, text, characters if type(characters) is int else None)


def _stream(parent: object, call_id: object, kind: object) -> Stream:
    return _label(parent), _label(call_id), _label(kind) or _KINDS[0]


def _label(value: object) -> str:
    return str(value)[:1024] if isinstance(value, str | int) else ""


def weight_of(stream: Stream, context: Context) -> int:
    return sum(map(len, (*stream, *context))) + _OVERHEAD


def may_be_left_of(stored: Mapping[str, Any], repeat: Mapping[str, Any], chunk: Chunk) -> bool:
    """Whether a delta that is sent again could have been stored so, in the context it had then."""
    text = stored.get("text")
    if not isinstance(text, str) or {**stored, "text": None} != {**repeat, "text": None}:
        return False
    return REDACTED in text or EXTERNAL_PATH in text or chunk.text.endswith(text)


class DeltaContexts:
    """For the calls of one run that are being answered. The least recent go first."""

    def __init__(self, folders: tuple[str, ...]) -> None:
        self._folders = folders
        self._contexts = LruCache[Stream, Context](_RUN_CHARACTERS)

    def follow(self, chunk: Chunk) -> str:
        """What may be shown of the chunk."""
        context = self._contexts.get(chunk.stream) or Context()
        text, context = context.follow(chunk.text, self._folders)
        self._contexts.put(chunk.stream, context, weight_of(chunk.stream, context))
        return text

    def note(self, event_type: str, parent_event_id: str | None) -> None:
        """Forget a call that this event ends."""
        if event_type in _ENDINGS and self._contexts:
            for kind in _KINDS:
                self._contexts.pop(_stream(parent_event_id, None, kind))

    def sanitized(self, fields: dict[str, Any]) -> dict[str, Any]:
        """The same event, if it is no delta."""
        if chunk := chunk_of(fields):
            return fields | {"data": {**fields["data"], "text": self.follow(chunk)}}
        return fields
