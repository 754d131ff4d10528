"""The two orders that can be followed: one run's log, and the journal of all runs."""

import contextlib
import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple, Protocol, TypeVar

from runlens_stream.bus.follower import Gap, read_or_skip
from runlens_stream.bus.streams.batch import Item, Notice, as_item
from runlens_stream.bus.streams.pages import Pages
from runlens_stream.errors import InvalidRequestError, StaleCursorError, StorageError
from runlens_stream.events.entries import START, Position, Record, entry_size
from runlens_stream.events.model import ALL_RUNS
from runlens_stream.stores.base import PAGE_BYTES, EventStore, JournalRow, Page

Cursor = TypeVar("Cursor", bound=Hashable)

_JOURNAL_CURSOR = re.compile(r"j([0-9]{1,16})-([0-9a-f]{1,8})-(.+)")
_ROWS_A_READ = 256


class ItemPage(NamedTuple):
    """About a page of items, not filtered yet."""

    items: Sequence[Item]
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

    def recall(self, after: Cursor) -> ItemPage | None:
        """`read`, if it takes no waiting."""

    async def read(self, after: Cursor) -> ItemPage:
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

    def recall(self, after: Position) -> ItemPage | None:
        page = self._pages.recall(self._run_id, after)
        return page and self._as_items(page)

    async def read(self, after: Position) -> ItemPage:
        return self._as_items(await self._pages.read(self._run_id, after))

    async def restart(self) -> Position:
        return START

    def _as_items(self, page: Page) -> ItemPage:
        items = [(str(entry.position), as_item(self._run_id, entry)) for entry in page.entries]
        return ItemPage(items, page.end, page.more, page.finished)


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

    async def read(self, after: JournalCursor) -> ItemPage:
        rows = await self._store.journal(after.number, _ROWS_A_READ)
        await self._check_cursor(after, rows)
        page = _JournalPage(after)
        for row in rows:
            if row.number != after.number:
                await self._enter(page, row)
            while page.cursor.position.is_before(row.end):
                if page.size >= PAGE_BYTES:
                    return ItemPage(page.items, page.cursor, more=True)
                await self._read_on(page, row)
        return ItemPage(page.items, page.cursor, more=len(rows) == _ROWS_A_READ)

    async def _check_cursor(self, after: JournalCursor, rows: list[JournalRow]) -> None:
        """Raise StaleCursorError unless it is in this journal, if only between surviving rows."""
        if not rows:
            raise StaleCursorError
        row = rows[0]
        if row.number != after.number:
            (first,) = await self._store.journal(0, 1)
            if first.number > after.number:
                raise StaleCursorError
        elif row.stamp != after.stamp or row.end.is_before(after.position):
            raise StaleCursorError

    async def _enter(self, page: "_JournalPage", row: JournalRow) -> None:
        """Move to the start of the next row, and say what lies before its events."""
        has_skipped_rows = row.number > page.cursor.number + 1
        start = JournalCursor.at(row, row.before)
        if has_skipped_rows:
            page.add(start, _gap(ALL_RUNS, "events of runs that were deleted are gone"))
        if row.replaced:
            with contextlib.suppress(StorageError):  # reading it will tell
                await self._store.run(row.run_id)  # so that memory forgets the old log too
            reason = "the run's log was replaced or removed"
            page.add(start, Notice("stream.reset", {"run_id": row.run_id, "reason": reason}))
        page.cursor = start

    async def _read_on(self, page: "_JournalPage", row: JournalRow) -> None:
        entries = await read_or_skip(self._pages, row.run_id, page.cursor.position, row.end)
        if isinstance(entries, Gap):
            page.add(JournalCursor.at(row, row.end), _gap(row.run_id, entries.reason))
            return
        for entry in entries:
            page.add(JournalCursor.at(row, entry.position), as_item(row.run_id, entry))
            page.size += entry_size(entry)


class _JournalPage:
    """A page of the all-runs stream, while it is being put together."""

    def __init__(self, cursor: JournalCursor) -> None:
        self.cursor = cursor
        self.items: list[Item] = []
        self.size = 0

    def add(self, cursor: JournalCursor, item: Record | Notice) -> None:
        self.cursor = cursor
        self.items.append((str(cursor), item))


def _gap(run_id: str, reason: str) -> Notice:
    return Notice("stream.problem", {"run_id": run_id, "line": None, "reason": reason})
