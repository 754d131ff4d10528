"""What a subscriber is handed: events and notices, each with the cursor that follows it."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from runlens_stream.events.entries import Entry, Record

Encoding = TypeVar("Encoding")

_SHARED_ENCODINGS = 8

NoticeType = Literal["stream.ready", "stream.problem", "stream.reset", "stream.end"]


class Notice(NamedTuple):
    """A control frame."""

    type: NoticeType
    data: dict[str, Any]


Item = tuple[str, Record | Notice]


def as_item(run_id: str, entry: Entry) -> Record | Notice:
    if isinstance(entry, Record):
        return entry
    return Notice("stream.problem", {"run_id": run_id, **entry.describe()})


class Batch:
    """Shared by all subscribers at one cursor with one filter. With no items, a heartbeat."""

    __slots__ = ("_encodings", "cursor", "event_count", "items")

    def __init__(self, items: Sequence[Item], cursor: str) -> None:
        self.items = items
        self.cursor = cursor
        self.event_count = sum(isinstance(item, Record) for _, item in items)
        self._encodings: dict[Hashable, Any] = {}

    @property
    def ends_stream(self) -> bool:
        last = self.items[-1][1] if self.items else None
        return isinstance(last, Notice) and last.type == "stream.end"

    def encoded(self, encode: Callable[["Batch"], Encoding]) -> Encoding:
        """`encode(self)`, computed once for all who use the same function."""
        encoding: Encoding | None = self._encodings.get(encode)
        if encoding is None:
            encoding = encode(self)
            if len(self._encodings) < _SHARED_ENCODINGS:
                self._encodings[encode] = encoding
        return encoding
