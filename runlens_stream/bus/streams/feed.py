"""Fan-out: one pass hands what is new to every subscriber that is caught up.

A subscriber is either reading for itself, or parked here in a group with the same cursor and
filter. It is never both, so nothing can overtake or repeat. A parked subscriber whose socket
takes the bytes at once stays parked, and its task is not even woken.
"""

import asyncio
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

from runlens_stream._support.cache import Cache
from runlens_stream._support.tasks import Tasks
from runlens_stream._support.threads import settle
from runlens_stream.bus.streams.batch import Batch
from runlens_stream.bus.streams.loads import SharedLoads
from runlens_stream.bus.streams.pacer import Pacer
from runlens_stream.bus.streams.pages import ENTRY_OVERHEAD, SLOT_OVERHEAD
from runlens_stream.bus.streams.sources import Source, Stretch
from runlens_stream.events.entries import Record
from runlens_stream.events.filters import EVERY_TYPE, TypeFilter

Outlet = tuple[Callable[[Batch], bytes], Callable[[bytes], bool]]
"""How to encode a batch for a socket, and how to write to it without waiting.

A write that returns False leaves the batch to the subscriber's task.
"""

NO_OUTLET: Outlet = (lambda _: b"", lambda _: False)

# Small enough that a group's turn does not hold up a publisher for long.
_GROUP_SEATS = 250


@dataclass(slots=True)
class StreamStats:
    subscribers: int = 0
    parked: int = 0
    published: int = 0
    problems: int = 0
    deliveries: int = 0
    lag_seconds: float = 0  # from a change to the end of its pass, the last time


class Step(NamedTuple):
    """What follows a cursor, as of one version of the feed."""

    batch: Batch | None
    end: Hashable
    more: bool
    finished: bool
    version: int


class _Group:
    __slots__ = ("cursor", "seats", "types")

    def __init__(self, cursor: Hashable, types: TypeFilter) -> None:
        self.cursor = cursor
        self.types = types
        self.seats: dict[Seat, Outlet] = {}


class Seat:
    """A parked subscriber. `woken` gets the step that its task has to take over from."""

    __slots__ = ("group", "woken")

    def __init__(self, group: _Group) -> None:
        self.group = group
        self.woken: asyncio.Future[Step] = asyncio.get_running_loop().create_future()


class Feed:
    def __init__(self, source: Source[Any], cache: Cache, tasks: Tasks, stats: StreamStats) -> None:
        self.source = source
        self.version = 0
        self.subscribers = 0
        self._cache = cache
        self._tasks = tasks
        self._stats = stats
        self._identity = object()
        self._loads = SharedLoads[Stretch](tasks)
        self._groups: dict[_Group, None] = {}  # in the order of their turns
        self._joinable: dict[tuple[Hashable, TypeFilter], _Group] = {}
        self._pacer = Pacer()
        self._at_head: list[Hashable] = []  # cache keys that the next change outdates
        self._due_since: float | None = None
        self._pumping = False

    def changed(self) -> None:
        self.version += 1
        while self._at_head:
            self._cache.drop(self._at_head.pop())
        self._ask_for_pass()

    async def step(self, cursor: Hashable, types: TypeFilter) -> Step:
        """Raises StaleCursorError."""
        version = self.version
        place = (self._identity, self.source.generation(), cursor)
        if step := self._cache.get((place, types)):
            return step  # type: ignore[no-any-return]
        stretch = self._cache.get(place)
        if stretch is None:
            stretch = self.source.recall(cursor) or await self._loads.get(
                (place, version), lambda: self.source.read(cursor)
            )
            if step := self._cache.get((place, types)):  # another waiter on the same load
                return step  # type: ignore[no-any-return]
            self._keep(place, stretch, stretch, version)
        items = stretch.items
        if types != EVERY_TYPE:
            items = [
                i for i in items if not isinstance(i[1], Record) or types.matches(i[1].event_type)
            ]
        batch = Batch(items, str(stretch.end)) if items else None
        step = Step(batch, stretch.end, stretch.more, stretch.finished, version)
        self._keep((place, types), step, stretch._replace(items=items), version)
        return step

    def _keep(self, key: Hashable, value: object, stretch: Stretch, version: int) -> None:
        if not stretch.more:
            if version != self.version:
                return
            self._at_head.append(key)
        # Counted twice, for its encodings.
        cost = 2 * (stretch.size + len(stretch.items) * ENTRY_OVERHEAD) + SLOT_OVERHEAD
        self._cache.put(key, value, cost)

    def park(self, step: Step, types: TypeFilter, outlet: Outlet) -> Seat:
        """Wait at the end of `step`. The caller must `leave` afterwards."""
        group = self._group_with_room(step.end, types, 1)
        if group is None:
            group = self._joinable[step.end, types] = _Group(step.end, types)
            self._groups[group] = None
        seat = Seat(group)
        group.seats[seat] = outlet
        self._stats.parked += 1
        if step.version != self.version:
            self._ask_for_pass()
        return seat

    def leave(self, seat: Seat) -> None:
        group = seat.group
        if group.seats.pop(seat, None):
            self._stats.parked -= 1
            if not group.seats:
                self._close_to_joining(group)
                self._groups.pop(group, None)

    def wake(self, seat: Seat, step: Step | None = None) -> None:
        """Hand the subscriber back to its task: with `step`, or to read for itself."""
        self.leave(seat)
        settle(seat.woken, step or Step(None, seat.group.cursor, True, False, self.version))

    def heartbeat(self) -> None:
        for group in list(self._groups):
            batch = Batch((), str(group.cursor))
            self._deliver(group, Step(batch, group.cursor, True, False, self.version))

    def _ask_for_pass(self) -> None:
        if self._groups:
            self._due_since = self._due_since or time.monotonic()
            if not self._pumping:
                self._pumping = True
                self._tasks.start(self._pump())

    async def _pump(self) -> None:
        try:
            while due_since := self._due_since:
                self._due_since = None
                self._pacer.begin_pass()
                for group in list(self._groups):
                    await self._advance(group)
                    # A later group then reads afresh, which only memory makes affordable.
                    if self.source.reads_from_memory:
                        await self._pacer.rest()
                await asyncio.sleep(0)  # the woken tasks are part of the pass
                self._stats.lag_seconds = time.monotonic() - due_since
                await self._pacer.end_pass()
        finally:
            self._pumping = False

    async def _advance(self, group: _Group) -> None:
        if not group.seats:
            return
        try:
            step = await self.step(group.cursor, group.types)
        except Exception:  # noqa: BLE001 - each subscriber meets it again, and deals with it
            for seat in list(group.seats):
                self.wake(seat)
            return
        if not self.source.reads_from_memory:
            self._pacer.resume()
        if not group.seats:
            return
        self._close_to_joining(group)
        group.cursor = step.end
        if step.finished:
            for seat in list(group.seats):
                self.wake(seat, step)
        elif step.batch:
            self._deliver(group, step)
        if group.seats:
            self._merge(group)
        if step.more or step.version != self.version:
            self._ask_for_pass()

    def _deliver(self, group: _Group, step: Step) -> None:
        batch = step.batch
        assert batch
        behind, last_encode, encoded = [], None, b""
        # This loop is the cost of a delivery, and most of it is cache misses: touch little.
        for seat, (encode, write) in group.seats.items():
            if encode is not last_encode:
                last_encode, encoded = encode, batch.encoded(encode)
            if not write(encoded):
                behind.append(seat)
        for seat in behind:
            self.wake(seat, step)
        self._stats.deliveries += batch.event_count * len(group.seats)

    def _merge(self, group: _Group) -> None:
        other = self._group_with_room(group.cursor, group.types, len(group.seats))
        if other is None:
            self._joinable[group.cursor, group.types] = group
            return
        other.seats |= group.seats
        for seat in group.seats:
            seat.group = other
        group.seats = {}
        del self._groups[group]

    def _group_with_room(self, cursor: Hashable, types: TypeFilter, seats: int) -> _Group | None:
        group = self._joinable.get((cursor, types))
        is_full = (
            group and self.source.reads_from_memory and len(group.seats) + seats > _GROUP_SEATS
        )
        return None if is_full else group

    def _close_to_joining(self, group: _Group) -> None:
        if self._joinable.get((group.cursor, group.types)) is group:
            del self._joinable[group.cursor, group.types]
