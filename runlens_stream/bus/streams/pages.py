"""Reading runs through memory: recent changes and recent reads, chained by position.

Everything here may be evicted at any time, so memory is bounded whatever the number of runs.
A run's links are keyed by its `_CachedLog`. A replaced log gets a new one, and so does an evicted
one, which puts all the old links out of reach at once.
"""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from runlens_stream._support.cache import LruCache
from runlens_stream.events.entries import Entry, Position, entry_size
from runlens_stream.stores.base import PAGE_BYTES, Change, EventStore, Page
from runlens_stream.stores.reading import entries_through

# What Python spends on an entry, and on a cache slot, beside the bytes themselves.
ENTRY_OVERHEAD = 200
SLOT_OVERHEAD = 600

StreamCache = LruCache[Hashable, Any]
"""One budget in bytes for all that the streams keep."""


class _CachedLog:
    """One version of a run's log, and where it ended when we last heard."""

    __slots__ = ("finished", "head")

    def __init__(self) -> None:
        self.head: Position | None = None
        self.finished = False


class _Link(NamedTuple):
    """The entries that follow one position."""

    entries: Sequence[Entry]
    size: int


class Pages:
    """A reader near the head is served from memory, and one further back from the store."""

    def __init__(self, store: EventStore, cache: StreamCache) -> None:
        self._store = store
        self._cache = cache

    def generation(self, run_id: str) -> _CachedLog:
        """Part of every cache key, so that nothing of a replaced log is found again."""
        log: _CachedLog | None = self._cache.get(run_id)
        if log is None:
            log = _CachedLog()
            self._cache.put(run_id, log, SLOT_OVERHEAD)
        return log

    def remember(self, change: Change) -> None:
        if change.replaced:
            self._cache.pop(change.run_id)
        log = self.generation(change.run_id)
        log.head = change.end
        log.finished = change.finished
        self._link(log, change.before, change.entries or ())

    def recall(self, run_id: str, after: Position) -> Page | None:
        """The page after `after`, if memory has it."""
        log = self.generation(run_id)
        entries, end = self._follow_links(log, after)
        is_at_head = end == log.head
        if not entries and not is_at_head:
            return None
        return Page(entries, end, more=not is_at_head, finished=log.finished and is_at_head)

    async def read(self, run_id: str, after: Position) -> Page:
        """Like `EventStore.read`."""
        return self.recall(run_id, after) or await self._load(run_id, after)

    async def read_toward(self, run_id: str, after: Position, end: Position) -> Sequence[Entry]:
        """The next entries between two positions. Raises StaleCursorError if either is gone."""
        log = self.generation(run_id)
        page: Sequence[Entry] = self._follow_links(log, after, end)[0]
        if not page:
            # Not `read`: the journal can be ahead of the head that this server has heard of.
            page = (await self._load(run_id, after)).entries
        entries = entries_through(page, end)
        if entries[-1].position != end:
            await self.read(run_id, end)  # or these could be entries of a newer log
        elif len(entries) < len(page):
            # The next range begins at `end`, and should not load this page again.
            self._link(log, after, entries)
            self._link(log, end, page[len(entries) :])
        return entries

    async def _load(self, run_id: str, after: Position) -> Page:
        log = self.generation(run_id)
        page = await self._store.read(run_id, after)
        if after.checksum is not None:
            self._link(log, after, page.entries)
        return page

    def _link(self, log: _CachedLog, after: Position, entries: Sequence[Entry]) -> None:
        """Keep the entries, in links of about a page."""
        first = size = 0
        for count, entry in enumerate(entries, 1):
            size += entry_size(entry)
            if size >= PAGE_BYTES or count == len(entries):
                cost = size + (count - first) * ENTRY_OVERHEAD + SLOT_OVERHEAD
                self._cache.put((log, after), _Link(entries[first:count], size), cost)
                after = entry.position
                first = count
                size = 0

    def _follow_links(
        self, log: _CachedLog, after: Position, end: Position | None = None
    ) -> tuple[list[Entry], Position]:
        """Up to about a page of entries, and the position after them."""
        entries: list[Entry] = []
        size = 0
        while size < PAGE_BYTES and after != end:
            link: _Link | None = self._cache.get((log, after))
            if link is None:
                break
            entries += link.entries
            size += link.size
            after = entries[-1].position
        return entries, after
