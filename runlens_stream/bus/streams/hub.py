"""Opening subscriptions, and the one loop that serves replay, live delivery and slow clients."""

import asyncio
import time
from collections.abc import AsyncGenerator, Hashable
from typing import Any, NamedTuple

from runlens_stream._support.cache import Cache
from runlens_stream._support.tasks import Tasks
from runlens_stream.bus.streams.batch import Batch, Notice, NoticeType
from runlens_stream.bus.streams.feed import NO_OUTLET, Feed, Outlet, Seat, Step, StreamStats
from runlens_stream.bus.streams.pages import Pages
from runlens_stream.bus.streams.sources import JournalCursor, JournalSource, RunSource, Source
from runlens_stream.errors import InvalidRequestError, StaleCursorError, StoreUnavailableError
from runlens_stream.events.entries import START, Position
from runlens_stream.events.filters import EVERY_TYPE, TypeFilter
from runlens_stream.events.limits import MIB
from runlens_stream.events.model import ALL_RUNS, check_run_id
from runlens_stream.stores.base import Change, EventStore

_CACHE_BYTES = 32 * MIB
_RETRY_SECONDS = 0.25


class StreamRequest(NamedTuple):
    """What to follow. `cursor` beats `after_sequence`, which beats `tail`."""

    run_id: str
    types: TypeFilter = EVERY_TYPE
    cursor: str | None = None
    after_sequence: int | None = None
    tail: int | None = None
    follow: bool = False


class Hub:
    def __init__(self, store: EventStore) -> None:
        self.heartbeat_seconds = 15.0
        self.stats = StreamStats()
        self.closed = False
        self._store = store
        self._cache = Cache(_CACHE_BYTES)
        self._pages: Pages | None = None
        self._feeds: dict[str, Feed] = {}
        self._subscriptions: set[Subscription] = set()
        self._tasks = Tasks()
        self._beating = Tasks()
        self._is_beating = False

    @property
    def pages(self) -> Pages:
        """Made on first use, so that a process that only publishes keeps nothing in memory."""
        self._pages = self._pages or Pages(self._store, self._cache)
        return self._pages

    def on_change(self, change: Change) -> None:
        self.stats.problems += change.problems
        if change.own:
            self.stats.published += change.end.sequence - change.before.sequence
        if self._pages:
            self._pages.remember(change)
            for name in (change.run_id, ALL_RUNS):
                if feed := self._feeds.get(name):
                    feed.changed()

    async def open(self, request: StreamRequest) -> "Subscription":
        """Check the request and fix where it starts."""
        await self._store.watch()
        if request.run_id == ALL_RUNS:
            return Subscription(self, request, await self._journal_start(request))
        start = None
        if request.cursor is not None:
            start = Position.parse(request.cursor)
        elif request.after_sequence is not None:
            start = Position(request.after_sequence)
        run = await self._store.run(check_run_id(request.run_id))
        head = run.head if run else START
        if start is None:
            start = (
                START if request.tail is None else Position(max(0, head.sequence - request.tail))
            )
        for known in (START, head):
            if start == Position(known.sequence, known.line):
                start = known
        return Subscription(
            self, request, start, is_over=bool(run and run.finished and start == head)
        )

    async def _journal_start(self, request: StreamRequest) -> JournalCursor:
        if request.cursor is not None:
            return JournalCursor.parse(request.cursor)
        if request.after_sequence is not None or request.tail is not None:
            raise InvalidRequestError(
                "after_sequence and tail apply to one run; the all-runs stream resumes from cursor"
            )
        return await JournalSource(self._store, self.pages).restart()

    def join(self, subscription: "Subscription") -> Feed:
        run_id = subscription.request.run_id
        if run_id not in self._feeds:
            source: Source[Any] = (
                JournalSource(self._store, self.pages)
                if run_id == ALL_RUNS
                else RunSource(run_id, self.pages)
            )
            self._feeds[run_id] = Feed(source, self._cache, self._tasks, self.stats)
        if not self._is_beating:
            self._is_beating = True
            self._beating.start(self._beat())
        self._subscriptions.add(subscription)
        self.stats.subscribers += 1
        self._feeds[run_id].subscribers += 1
        return self._feeds[run_id]

    def part(self, subscription: "Subscription", feed: Feed) -> None:
        self._subscriptions.discard(subscription)
        self.stats.subscribers -= 1
        feed.subscribers -= 1
        if not feed.subscribers:
            del self._feeds[subscription.request.run_id]

    async def close(self) -> None:
        self.closed = True
        for subscription in list(self._subscriptions):
            subscription.close()
        await self._beating.cancel()

    async def wait_closed(self) -> None:
        """Call once the store is closed, which ends the reads that are under way."""
        await self._tasks.wait()

    async def _beat(self) -> None:
        while self._feeds:
            await asyncio.sleep(self.heartbeat_seconds)
            for feed in list(self._feeds.values()):
                feed.heartbeat()
        self._is_beating = False


class Subscription:
    """One subscriber's cursor. It holds nothing until `batches` is iterated."""

    __slots__ = ("_closed", "_feed", "_hub", "_seat", "_start", "is_over", "request")

    def __init__(
        self, hub: Hub, request: StreamRequest, start: Hashable, *, is_over: bool = False
    ) -> None:
        self.request = request
        self.is_over = is_over and not request.follow
        self._hub = hub
        self._start = start
        self._closed = hub.closed
        self._feed: Feed | None = None
        self._seat: Seat | None = None

    def close(self) -> None:
        """Make `batches` end, with no `stream.end`: the subscriber may resume."""
        self._closed = True
        if self._feed and self._seat:
            self._feed.wake(self._seat)

    async def batches(self, outlet: Outlet = NO_OUTLET) -> AsyncGenerator[Batch, None]:
        """Every matching event after the cursor, once and in order, with the control frames.

        While the subscriber is caught up, batches go to `outlet` for as long as it takes them.
        """
        hub, types = self._hub, self.request.types
        feed = self._feed = hub.join(self)
        cursor, ready, spoke_at = self._start, False, time.monotonic()
        step: Step | None = None
        try:
            while not (self._closed or hub.closed):
                if time.monotonic() - spoke_at > hub.heartbeat_seconds and not step:
                    yield Batch((), str(cursor))
                    spoke_at = time.monotonic()
                try:
                    if not step:
                        step, was_reset = await self._read(feed, cursor)
                        ready &= not was_reset
                except StoreUnavailableError:
                    await asyncio.sleep(_RETRY_SECONDS)
                    continue
                cursor = step.end
                if step.batch:
                    hub.stats.deliveries += step.batch.event_count
                    yield step.batch
                    spoke_at = time.monotonic()
                if step.more:
                    step = None
                    await asyncio.sleep(0)  # a send does not yield while the socket has room
                    continue
                if not ready:
                    ready = True
                    yield self._notice("stream.ready", cursor)
                if step.finished and step.version == feed.version and not self.request.follow:
                    yield self._notice("stream.end", cursor)
                    return
                if not self._closed:
                    self._seat, step = feed.park(step, types, outlet), None
                    step = await self._seat.woken
                    self._seat, spoke_at = None, time.monotonic()
        finally:
            if self._seat:
                feed.leave(self._seat)
            hub.part(self, feed)

    async def _read(self, feed: Feed, cursor: Hashable) -> tuple[Step, bool]:
        """The next step, and whether it is a reset."""
        try:
            return await feed.step(cursor, self.request.types), False
        except StaleCursorError as stale:
            start = await feed.source.restart()
            reset = self._notice("stream.reset", start, reason=stale.message)
            return Step(reset, start, more=True, finished=False, version=feed.version), True

    def _notice(self, kind: NoticeType, cursor: Hashable, **details: str) -> Batch:
        data: dict[str, Any] = {"run_id": self.request.run_id, **details}
        if isinstance(cursor, Position):
            data["last_sequence"] = cursor.sequence
        return Batch([(str(cursor), Notice(kind, data))], str(cursor))
