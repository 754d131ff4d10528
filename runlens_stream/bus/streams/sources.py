"""The two orders that can be followed: one run's log, and the journal of all runs."""

import re
from collections.abc import Hashable
from typing import NamedTuple, Protocol, TypeVar

from runlens_stream.bus.streams.batch import Item, Notice, NoticeType, as_item
from runlens_stream.bus.streams.pages import Pages
from runlens_stream.errors import InvalidRequestError, StaleCursorError
from runlens_stream.events.entries import START, Position, Record, entry_size
from runlens_stream.stores.base import PAGE_BYTES, EventStore, JournalRow, Page

Cursor = TypeVar("Cursor", bound=Hashable)

_JOURNAL_CURSOR = re.compile(r"j([0-9]{1,16})-([0-9a-f]{1,8})-(.+)")
_ROWS_A_READ = 256


class Stretch(NamedTuple):
    """About a page of items, not filtered yet."""

    items: list[Item]
    end: Hashable
    more: bool
    finished: bool = False

    @property
    def size(self) -> int:
        return sum(len(item.encoded) for _, item in self.items if isinstance(item, Record))


class Source(Protocol[Cursor]):
    reads_from_memory: bool  # when near the head

    def generation(self) -> Hashable:
        """Changes when what was read before no longer holds."""

    def recall(self, after: Cursor) -> Stretch | None:
        """`read`, if it takes no waiting."""

    async def read(self, after: Cursor) -> Stretch:
        """Raises StaleCursorError."""

    async def restart(self) -> Cursor:
        """Where a subscriber with a stale cursor goes on."""


class RunSource:
    reads_from_memory = True

    def __init__(self, run_id: str, pages: Pages) -> None:
        self._run_id = run_id
        self._pages = pages

    def generation(self) -> Hashable:
        return self._pages.generation(self._run_id)

    def recall(self, after: Position) -> Stretch | None:
        page = self._pages.recall(self._run_id, after)
        return page and self._stretch(page)

    async def read(self, after: Position) -> Stretch:
        return self._stretch(await self._pages.read(self._run_id, after))

    async def restart(self) -> Position:
        return START

    def _stretch(self, page: Page) -> Stretch:
        items = [(str(entry.position), as_item(self._run_id, entry)) for entry in page.entries]
        return Stretch(items, page.end, page.more, page.finished)


class JournalCursor(NamedTuple):
    """A journal row, and how far into its run's log the subscriber is."""

    number: int
    stamp: int
    position: Position

    @staticmethod
    def parse(cursor: str) -> "JournalCursor":
        match = _JOURNAL_CURSOR.fullmatch(cursor)
        if not match:
            raise InvalidRequestError(
                "cursor is not one that the all-runs stream gave out", field="cursor"
            )
        return JournalCursor(int(match[1]), int(match[2], 16), Position.parse(match[3]))

    @staticmethod
    def at(row: JournalRow, position: Position) -> "JournalCursor":
        return JournalCursor(row.number, row.stamp, position)

    def __str__(self) -> str:
        return f"j{self.number}-{self.stamp:x}-{self.position}"


class JournalSource:
    reads_from_memory = False

    def __init__(self, store: EventStore, pages: Pages) -> None:
        self._store = store
        self._pages = pages

    def generation(self) -> Hashable:
        return None

    def recall(self, after: JournalCursor) -> None:
        return None

    async def restart(self) -> JournalCursor:
        row = await self._store.journal_head()
        return JournalCursor.at(row, row.end)

    async def read(self, after: JournalCursor) -> Stretch:
        rows = await self._store.journal(after.number, _ROWS_A_READ)
        if not rows or rows[0][:2] != after[:2] or rows[0].end.is_before(after.position):
            raise StaleCursorError
        items: list[Item] = []
        size = 0
        for row in rows:
            if row.number != after.number:
                after = JournalCursor.at(row, row.before)
                if row.replaced:
                    await self._store.run(row.run_id)  # so that memory forgets the old log too
                    items.append(
                        _notice(after, "stream.reset", row, "the run's log was replaced or removed")
                    )
            while after.position.is_before(row.end):
                if size >= PAGE_BYTES:
                    return Stretch(items, after, more=True)
                try:
                    entries = await self._pages.toward(row.run_id, after.position, row.end)
                except StaleCursorError:
                    lost = f"events {after.position.sequence + 1} to {row.end.sequence} are gone"
                    after = JournalCursor.at(row, row.end)
                    items.append(
                        _notice(
                            after, "stream.problem", row, f"{lost}: the log was replaced or removed"
                        )
                    )
                    break
                for entry in entries:
                    after = JournalCursor.at(row, entry.position)
                    items.append((str(after), as_item(row.run_id, entry)))
                    size += entry_size(entry)
        return Stretch(items, after, more=len(rows) == _ROWS_A_READ)


def _notice(cursor: JournalCursor, kind: NoticeType, row: JournalRow, reason: str) -> Item:
    details = {"line": None} if kind == "stream.problem" else {}
    return str(cursor), Notice(kind, {"run_id": row.run_id, **details, "reason": reason})
