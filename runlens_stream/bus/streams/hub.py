"""Opening subscriptions, and telling their feeds of each change.

Invariants:
- A feed exists exactly while it has subscribers. A subscription counts only while it is iterated.
- The page cache hears of a change before any feed does, so a woken reader finds it in memory.
- All feeds share one cache, and nothing is queued for a subscriber, so a slow one costs a cursor.
"""

import asyncio
from typing import Any

from runlens_stream._support.cache import LruCache
from runlens_stream._support.tasks import Tasks
from runlens_stream.bus.streams.feed import Feed, StreamStats
from runlens_stream.bus.streams.pages import Pages, StreamCache
from runlens_stream.bus.streams.sources import JournalCursor, JournalSource, RunSource, Source
from runlens_stream.bus.streams.subscription import StreamRequest, Subscription
from runlens_stream.errors import InvalidRequestError
from runlens_stream.events.entries import START, Position
from runlens_stream.events.limits import MIB
from runlens_stream.events.model import ALL_RUNS, check_run_id
from runlens_stream.stores.base import Change, EventStore

_CACHE_BYTES = 32 * MIB


class Hub:
    def __init__(self, store: EventStore) -> None:
        self.heartbeat_seconds = 15.0
        self.stats = StreamStats()
        self.closed = False
        self._store = store
        self._cache: StreamCache = LruCache(_CACHE_BYTES)
        self._pages: Pages | None = None
        self._feeds: dict[str, Feed] = {}
        self._subscriptions: set[Subscription] = set()
        self._feed_tasks = Tasks()
        self._heartbeat = Tasks()

    @property
    def pages(self) -> Pages:
        """Made on first use, so that a process that only publishes keeps nothing in memory."""
        if self._pages is None:
            self._pages = Pages(self._store, self._cache)
        return self._pages

    def on_change(self, change: Change) -> None:
        self.stats.problems += change.problems
        if change.own:
            self.stats.published += change.end.sequence - change.before.sequence
        if self._pages is None:
            return
        self._pages.remember(change)
        for name in (change.run_id, ALL_RUNS):
            if name in self._feeds:
                self._feeds[name].on_change()

    async def open(self, request: StreamRequest) -> Subscription:
        """Check the request and fix where it starts."""
        await self._store.watch()
        if request.run_id == ALL_RUNS:
            return Subscription(self, request, await self._journal_start(request))
        run = await self._store.run(check_run_id(request.run_id))
        if run is None:
            return Subscription(self, request, _run_start(request, START))
        start = _run_start(request, run.head)
        return Subscription(self, request, start, is_over=run.finished and start == run.head)

    def join(self, subscription: Subscription) -> Feed:
        """Count the subscription in. It must `leave` afterwards."""
        run_id = subscription.request.run_id
        if run_id not in self._feeds:
            source = self._source_for(run_id)
            self._feeds[run_id] = Feed(source, self._cache, self._feed_tasks, self.stats)
        self._heartbeat.ensure_running(self._send_heartbeats)
        self._subscriptions.add(subscription)
        self.stats.subscribers += 1
        self._feeds[run_id].subscribers += 1
        return self._feeds[run_id]

    def leave(self, subscription: Subscription, feed: Feed) -> None:
        self._subscriptions.discard(subscription)
        self.stats.subscribers -= 1
        feed.subscribers -= 1
        if not feed.subscribers:
            del self._feeds[subscription.request.run_id]

    async def close(self) -> None:
        self.closed = True
        for subscription in list(self._subscriptions):
            subscription.close()
        await self._heartbeat.cancel()

    async def wait_closed(self) -> None:
        """Call once the store is closed, which ends the reads that are under way."""
        await self._feed_tasks.wait()

    def _source_for(self, run_id: str) -> Source[Any]:
        if run_id == ALL_RUNS:
            return JournalSource(self._store, self.pages)
        return RunSource(run_id, self.pages)

    async def _journal_start(self, request: StreamRequest) -> JournalCursor:
        if request.cursor is not None:
            return JournalCursor.parse(request.cursor)
        if request.after_sequence is not None or request.tail is not None:
            raise InvalidRequestError(
                "after_sequence and tail apply to one run; the all-runs stream resumes from cursor"
            )
        return await JournalSource(self._store, self.pages).restart()

    async def _send_heartbeats(self) -> None:
        while self._feeds:
            await asyncio.sleep(self.heartbeat_seconds)
            for feed in list(self._feeds.values()):
                feed.send_heartbeat()


def _run_start(request: StreamRequest, head: Position) -> Position:
    if request.cursor is not None:
        start = Position.parse(request.cursor)
    elif request.after_sequence is not None:
        start = Position(request.after_sequence)
    elif request.tail is not None:
        start = Position(max(0, head.sequence - request.tail))
    else:
        start = START
    # A bare sequence gets its checksum where we know it, so that it shares others' reads.
    for known in (START, head):
        if start == Position(known.sequence, known.line):
            return known
    return start
