"""One subscriber: the one loop that serves replay, live delivery and a slow client.

| state     | the subscriber's task…                     | then                                 |
| --------- | ------------------------------------------ | ------------------------------------ |
| READING   | reads what follows its cursor              | SENDING                              |
| SENDING   | yields that, at the client's pace          | READING if more follows; CAUGHT_UP   |
| CAUGHT_UP | says `stream.ready`, once                  | LIVE, unless the run is over         |
| LIVE      | sleeps while the feed writes to its socket | SENDING what the feed could not      |

Only the holder of the cursor moves it: the feed while LIVE, and this task otherwise. The cursor
comes back with the update, so nothing falls between replay and live delivery.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Hashable
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NamedTuple

from runlens_stream.bus.follower import RETRY_SECONDS
from runlens_stream.bus.streams.batch import Batch, Notice, NoticeType
from runlens_stream.bus.streams.feed import NO_DIRECT_WRITER, DirectWriter, Feed, Member, Update
from runlens_stream.errors import StaleCursorError, StoreUnavailableError
from runlens_stream.events.entries import Position
from runlens_stream.events.filters import EVERY_TYPE, TypeFilter

if TYPE_CHECKING:
    from runlens_stream.bus.streams.hub import Hub


class StreamRequest(NamedTuple):
    """What to follow. `cursor` beats `after_sequence`, which beats `tail`."""

    run_id: str
    types: TypeFilter = EVERY_TYPE
    cursor: str | None = None
    after_sequence: int | None = None
    tail: int | None = None
    follow: bool = False


class _State(Enum):
    READING = auto()
    SENDING = auto()
    CAUGHT_UP = auto()
    LIVE = auto()


class Subscription:
    """One subscriber's cursor. It holds nothing until `batches` is iterated."""

    __slots__ = (
        "_closed",
        "_cursor",
        "_feed",
        "_has_said_ready",
        "_hub",
        "_member",
        "is_over",
        "request",
    )

    def __init__(
        self, hub: "Hub", request: StreamRequest, start: Hashable, *, is_over: bool = False
    ) -> None:
        self.request = request
        self.is_over = is_over and not request.follow
        self._hub = hub
        self._cursor = start
        self._closed = False
        self._has_said_ready = False
        self._feed: Feed | None = None
        self._member: Member | None = None

    def close(self) -> None:
        """Make `batches` end, with no `stream.end`: the subscriber may resume."""
        self._closed = True
        if self._feed and self._member:
            self._feed.hand_back(self._member)

    async def batches(self, writer: DirectWriter = NO_DIRECT_WRITER) -> AsyncGenerator[Batch, None]:
        """Every matching event after the cursor, once and in order, with the control frames.

        While the subscriber is caught up, batches go to `writer` for as long as it takes them.
        """
        hub = self._hub
        feed = self._feed = hub.join(self)
        state = _State.READING
        last_sent_at = time.monotonic()
        update: Update
        try:
            while not (self._closed or hub.closed):
                if state is _State.READING:
                    # A long replay that matches nothing must not look like a dead connection.
                    if time.monotonic() - last_sent_at > hub.heartbeat_seconds:
                        yield Batch((), str(self._cursor))
                        last_sent_at = time.monotonic()
                    try:
                        update = await self._read(feed)
                        state = _State.SENDING
                    except StoreUnavailableError:
                        await asyncio.sleep(RETRY_SECONDS)

                elif state is _State.SENDING:
                    self._cursor = update.end
                    if update.batch:
                        hub.stats.deliveries += update.batch.event_count
                        yield update.batch
                        last_sent_at = time.monotonic()
                    if update.more:
                        await asyncio.sleep(0)  # a send does not yield while the socket has room
                        state = _State.READING
                    else:
                        state = _State.CAUGHT_UP

                elif state is _State.CAUGHT_UP:
                    if not self._has_said_ready:
                        self._has_said_ready = True
                        yield self._notice("stream.ready", self._cursor)
                    is_run_over = update.finished and update.version == feed.version
                    if is_run_over and not self.request.follow:
                        yield self._notice("stream.end", self._cursor)
                        return
                    state = _State.LIVE

                else:
                    self._member = feed.attach(update, self.request.types, writer)
                    del update  # an idle subscriber must not keep its last batch alive
                    update = await self._member.handed_back
                    self._member = None
                    last_sent_at = time.monotonic()
                    state = _State.SENDING
        finally:
            if self._member:
                feed.detach(self._member)
            hub.leave(self, feed)

    async def _read(self, feed: Feed) -> Update:
        """What follows the cursor or, if that is stale, a `stream.reset` to where it goes on."""
        try:
            return await feed.read(self._cursor, self.request.types)
        except StaleCursorError as stale:
            start = await feed.source.restart()
            self._has_said_ready = False
            reset = self._notice("stream.reset", start, reason=stale.message)
            return Update(reset, start, more=True, finished=False, version=feed.version)

    def _notice(self, kind: NoticeType, cursor: Hashable, **details: str) -> Batch:
        data: dict[str, Any] = {"run_id": self.request.run_id, **details}
        if isinstance(cursor, Position):
            data["last_sequence"] = cursor.sequence
        return Batch([(str(cursor), Notice(kind, data))], str(cursor))
