"""Reading runs through memory: recent changes and recent reads, chained by position."""

from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from runlens_stream._support.cache import Cache
from runlens_stream.errors import StaleCursorError
from runlens_stream.events.entries import Entry, Position, entry_size
from runlens_stream.stores.base import PAGE_BYTES, Change, EventStore, Page

# What Python spends on an entry, and on a cache slot, beside the bytes themselves.
ENTRY_OVERHEAD = 200
SLOT_OVERHEAD = 600


class _Link(NamedTuple):
    entries: Sequence[Entry]
    size: int


class Pages:
    """A reader near the head is served from memory, and one further back from the store."""

    def __init__(self, store: EventStore, cache: Cache) -> None:
        self._store = store
        self._cache = cache
        self._replacements: dict[str, int] = {}

    def generation(self, run_id: str) -> tuple[str, int]:
        """Part of every cache key, so that nothing of a replaced log is found again."""
        return run_id, self._replacements.get(run_id, 0)

    def remember(self, change: Change) -> None:
        if change.replaced:
            self._replacements[change.run_id] = self._replacements.get(change.run_id, 0) + 1
        run = self.generation(change.run_id)
        self._cache.put(run, (change.end, change.finished), SLOT_OVERHEAD)
        self._link(run, change.before, change.entries or ())

    def recall(self, run_id: str, after: Position) -> Page | None:
        """The page after `after`, if memory has it."""
        run = self.generation(run_id)
        entries, end = self._follow(run, after)
        head, finished = self._cache.get(run) or (None, False)
        if not entries and end != head:
            return None
        return Page(entries, end, more=end != head, finished=finished and end == head)

    async def read(self, run_id: str, after: Position) -> Page:
        """Raises StaleCursorError."""
        return self.recall(run_id, after) or await self._load(run_id, after)

    async def _load(self, run_id: str, after: Position) -> Page:
        run = self.generation(run_id)
        page = await self._store.read(run_id, after)
        if after.checksum is not None:
            self._link(run, after, page.entries)
        return page

    async def toward(self, run_id: str, after: Position, end: Position) -> Sequence[Entry]:
        """The next entries between two positions. Raises StaleCursorError if either is gone."""
        run = self.generation(run_id)
        entries: Sequence[Entry] = self._follow(run, after, end)[0]
        # Not `read`: the journal can be ahead of the head that this server has heard of.
        entries = entries or (await self._load(run_id, after)).entries
        if not entries:
            raise StaleCursorError
        last = entries[-1].position
        if last.is_before(end):
            await self.read(run_id, end)  # or these could be entries of a newer log
        elif last != end:
            count = next((n for n, entry in enumerate(entries, 1) if entry.position == end), 0)
            if not count:
                raise StaleCursorError
            self._link(run, end, entries[count:])
            self._link(run, after, entries := entries[:count])
        return entries

    async def between(
        self, run_id: str, after: Position, end: Position
    ) -> AsyncIterator[Sequence[Entry]]:
        while after.is_before(end):
            entries = await self.toward(run_id, after, end)
            yield entries
            after = entries[-1].position

    def _link(self, run: tuple[str, int], after: Position, entries: Sequence[Entry]) -> None:
        first = size = 0
        for count, entry in enumerate(entries, 1):
            size += entry_size(entry)
            if size >= PAGE_BYTES or count == len(entries):
                cost = size + (count - first) * ENTRY_OVERHEAD + SLOT_OVERHEAD
                self._cache.put((run, after), _Link(entries[first:count], size), cost)
                after, first, size = entry.position, count, 0

    def _follow(
        self, run: tuple[str, int], after: Position, end: Position | None = None
    ) -> tuple[list[Entry], Position]:
        entries: list[Entry] = []
        size = 0
        while size < PAGE_BYTES and after != end and (link := self._cache.get((run, after))):
            entries += link.entries
            size += link.size
            after = entries[-1].position
        return entries, after
