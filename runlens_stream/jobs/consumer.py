"""A named, durable follower of all runs: what alerts, export and forwarding are built on.

Unlike a projection's, a consumer's work cannot be done again for free. So:
- Its position in each run is in the store's state, which outlives a rebuilt index.
- One server at a time leads it.
- A position is committed together with whatever handling the events caused. What was handed
  out but not committed is handed out again.
- Memory holds the runs that are behind or recently active, never all of them.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple

from runlens_stream._support.cache import LruCache
from runlens_stream.bus.event_bus import EventBus
from runlens_stream.bus.follower import Chunk, Follower, runs_behind
from runlens_stream.errors import NotFoundError
from runlens_stream.events.entries import START, Position, Record
from runlens_stream.jobs.leadership import lead
from runlens_stream.jobs.repeats import CLOCK_SKEW_SECONDS, Repeats, forgetting
from runlens_stream.stores.base import Change, EventStore, StateChange, StateStore

_NAMES = "consumers"
_BEGINNINGS = "beginnings"
_REMEMBERED_RUNS = 4096

RunFilter = Callable[[str], Awaitable[bool]]


class _Offset(NamedTuple):
    """How far a run is handled."""

    position: Position
    newest: float  # the time of the last event handled, or one that is surely history

    @staticmethod
    def parse(text: str | None) -> "_Offset":
        if text is None:
            return _UNHANDLED
        position, newest = text.split()
        return _Offset(Position.parse(position), float(newest))

    def encode(self) -> str | None:
        return None if self.position == START else f"{self.position} {self.newest}"


_UNHANDLED = _Offset(START, 0)


def _offsets_space(name: str) -> str:
    return f"{_NAMES}/{name}"


async def consumer_names(state: StateStore) -> list[str]:
    """Those that have ever started on this store, running or not."""
    return [name for name, _ in await state.items(_NAMES)]


async def has_handled(state: StateStore, name: str, run_id: str, head: Position) -> bool:
    return _Offset.parse(await state.get(_offsets_space(name), run_id)).position == head


async def unhandled_runs(store: EventStore, name: str) -> list[str]:
    return runs_behind(await store.heads(), await _positions(store.state, name))


async def _positions(state: StateStore, name: str) -> dict[str, Position]:
    offsets = await state.items(_offsets_space(name))
    return {run_id: _Offset.parse(text).position for run_id, text in offsets}


async def forget_consumer(state: StateStore, name: str) -> None:
    """If it ever runs again, that is its first start."""
    names = await consumer_names(state)
    if name not in names:
        raise NotFoundError(f"no job has this name; there are: {', '.join(names) or 'none'}")
    space = _offsets_space(name)
    offsets = [(space, run_id, None) for run_id, _ in await state.items(space)]
    digests = await forgetting(state, name, (run_id for _, run_id, _ in offsets))
    await state.commit([*offsets, *digests, (_NAMES, name, None)])


class Consumer:
    """Make it before `store.watch()`, so that it can tell new events from old.

    Without `history`, what is stored before its very first start is never handed out, nor is an
    event a second time when its log is replaced. Runs that `only` turns down count as handled.
    """

    def __init__(
        self, bus: EventBus, name: str, *, history: bool, only: RunFilter | None = None
    ) -> None:
        self.name = name
        self.is_first_start = False
        self.surveyed = asyncio.Event()  # every run that is behind is known
        self._bus = bus
        self._store = bus.store
        self._state = bus.store.state
        self._space = _offsets_space(name)
        self._wants_history = history
        self._only = only
        self._follower = Follower(name, bus.streams.pages, bus.observer_errors)
        self._is_leading = False
        self._committed = LruCache[str, _Offset](_REMEMBERED_RUNS)
        self._uncommitted: dict[str, _Offset] = {}
        self._committing = asyncio.Lock()
        # Until the survey: where each run stood when this process first heard it change.
        self._first_heard = LruCache[str, Position](_REMEMBERED_RUNS)
        # From the survey on: the same as a sequence, for each run that is still behind.
        self._old_through: dict[str, int] = {}
        self._repeats = Repeats(self._store, name)
        self._store.add_listener(self._on_change)
        bus.consumers.add(name)

    @property
    def is_caught_up(self) -> bool:
        return self.surveyed.is_set() and self._follower.is_caught_up

    def is_behind(self, run_id: str) -> bool:
        return not self.surveyed.is_set() or self._follower.is_behind(run_id)

    async def first_started_at(self) -> float | None:
        text = await self._state.get(_NAMES, self.name)
        return float(text) if text else None

    async def lead(self, work: Callable[[], Awaitable[None]]) -> None:
        """Run `work` whenever this process leads, until it returns.

        If it raises or the lead is lost, it starts again from the last commit.
        """
        try:
            await lead(self._bus, self.name, lambda: self._run_term(work))
        finally:
            self._store.remove_listener(self._on_change)

    async def next(self, seconds: float | None = None) -> Chunk | None:
        """The next chunk of any run, in turns. Waits at most `seconds`, and may then have none."""
        await self._follower.wait(seconds)
        while (run_id := self._follower.take()) is not None:
            chunk = await (
                self._read_if_wanted(run_id, self._only) if self._only else self._read(run_id)
            )
            if chunk:
                return chunk
        return None

    def put_back(self, chunk: Chunk, seconds: float) -> None:
        """Hand out the latest chunk again later. Other runs go on meanwhile."""
        offset = self._uncommitted[chunk.run_id]
        self._uncommitted[chunk.run_id] = offset._replace(position=chunk.before)
        self._follower.postpone(chunk.run_id, seconds)

    async def handled_runs(self) -> set[str]:
        """Those of which anything has been handed out."""
        return {run_id for run_id, _ in await self._state.items(self._space)} | {*self._uncommitted}

    def rewind(self, run_ids: Iterable[str]) -> None:
        """Hand these runs out again from their starts."""
        for run_id in run_ids:
            self._uncommitted[run_id] = _UNHANDLED
            self._follower.add(run_id)

    async def commit(self, changes: Iterable[StateChange] = ()) -> None:
        """Store, in one transaction, `changes` and that all handed out so far is handled."""
        offsets = [(self._space, r, offset.encode()) for r, offset in self._uncommitted.items()]
        async with self._committing:
            await self._state.commit([*offsets, *self._repeats.take_changes(), *changes])
            for run_id, offset in self._uncommitted.items():
                self._committed.put(run_id, offset)
            self._uncommitted = {}

    @property
    def _is_skipping_history(self) -> bool:
        return self.is_first_start and not self._wants_history

    def _on_change(self, change: Change) -> None:
        if change.replaced:
            self._old_through.pop(change.run_id, None)
        if not self.surveyed.is_set() and (
            change.replaced or change.run_id not in self._first_heard
        ):
            self._first_heard.put(change.run_id, change.before)
        if self._is_leading:  # or the survey will find it, should we ever lead
            self._follower.add(change.run_id)

    async def _run_term(self, work: Callable[[], Awaitable[None]]) -> None:
        """Lead, beginning from what is stored."""
        self._is_leading = True
        self._first_heard.capacity = math.inf  # the survey needs all of it, and then drops it
        try:
            await self._store.watch()
            self.is_first_start = await self._state.get(_NAMES, self.name) is None
            if self._is_skipping_history:
                await self._recall_beginning()
            for run_id in self._first_heard:  # live runs need not wait for the survey
                self._follower.add(run_id)
            async with asyncio.TaskGroup() as group:
                survey = group.create_task(self._survey())
                await work()
                survey.cancel()
        finally:
            self._is_leading = False
            self._first_heard.capacity = _REMEMBERED_RUNS
            self.surveyed.clear()
            self._follower.clear()
            self._uncommitted = {}
            self._committed = LruCache(_REMEMBERED_RUNS)  # another leader may move them
            self._repeats = Repeats(self._store, self.name)

    async def _recall_beginning(self) -> None:
        """If an earlier first start was cut short, the journal has what came since."""
        head = await self._store.journal_head()
        began = await self._state.setdefault(_BEGINNINGS, self.name, f"{head.number} {head.stamp}")
        number, stamp = map(int, began.split())
        rows = await self._store.journal(number, max(1, head.number - number + 1))
        if rows and (rows[0].number, rows[0].stamp) == (number, stamp):
            for row in reversed(rows[1:]):  # so that each run's earliest row stands
                self._first_heard.put(row.run_id, row.before)

    async def _survey(self) -> None:
        """Find the runs that changed while nobody led. `work` already handles those that change."""
        heads = await self._store.heads()
        stored = await _positions(self._state, self.name)
        if self.is_first_start:
            stored |= await self._register(heads, stored)
        starts = heads | dict(self._first_heard.items())
        for run_id in runs_behind(heads, stored):
            self._follower.add(run_id)
        for run_id, start in starts.items():
            if self._follower.is_behind(run_id):
                self._old_through.setdefault(run_id, start.sequence)
        self._first_heard = LruCache(_REMEMBERED_RUNS)
        has_skipped = self._is_skipping_history
        self.is_first_start = False
        self.surveyed.set()
        self._follower.wake()
        if has_skipped:
            await self._repeats.note_skipped(starts, time.time() - CLOCK_SKEW_SECONDS)

    async def _register(
        self, heads: dict[str, Position], stored: dict[str, Position]
    ) -> dict[str, Position]:
        """Store that this consumer exists, and the history that it skips, which is returned."""
        now = time.time()
        async with self._committing:  # so that no offset is put back to where its run began
            starts = heads | dict(self._first_heard.items()) if self._is_skipping_history else {}
            skipped = {
                run_id: start
                for run_id, start in starts.items()
                if start != START and run_id not in stored and run_id not in self._committed
            }
            old = now - CLOCK_SKEW_SECONDS
            offsets = [(self._space, r, _Offset(at, old).encode()) for r, at in skipped.items()]
            registration = [(_NAMES, self.name, str(now)), (_BEGINNINGS, self.name, None)]
            await self._state.commit([*offsets, *registration])
        return skipped

    async def _offset(self, run_id: str) -> _Offset:
        offset = self._uncommitted.get(run_id) or self._committed.get(run_id)
        if offset:
            return offset
        # Taken before the await, during which the survey may end.
        skipped = self._first_heard.get(run_id) if self._is_skipping_history else None
        text = await self._state.get(self._space, run_id)
        if text is None and skipped:
            return _Offset(skipped, 0)
        return _Offset.parse(text)

    async def _read_if_wanted(self, run_id: str, is_wanted: RunFilter) -> Chunk | None:
        """An unwanted run gives an empty chunk that reaches to its head."""
        with self._follower.turn(run_id):
            run = await self._store.run(run_id)  # first, so that nothing wanted is passed over
            if await is_wanted(run_id):
                return await self._read(run_id)
            head = run.head if run else START
            self._old_through.pop(run_id, None)
            self._uncommitted[run_id] = _Offset(head, 0)
            return Chunk(run_id, [], [], head, head, more=False, replaced=False)
        return None

    async def _read(self, run_id: str) -> Chunk | None:
        old_through = self._old_through.get(run_id, 0)
        if first_heard := self._first_heard.get(run_id):
            old_through = first_heard.sequence
        offset = await self._offset(run_id)
        chunk = await self._follower.read(run_id, offset.position)
        if not self._follower.is_behind(run_id) or (chunk and chunk.end.sequence >= old_through):
            self._old_through.pop(run_id, None)
        if chunk is None:
            return None
        newest = offset.newest
        if chunk.records:
            # The writer's clock, not ours: we may be reading a log that a rerun has just replaced.
            newest = max(newest, min(time.time(), _time_of(chunk.records[-1])))
        self._uncommitted[run_id] = _Offset(chunk.end, newest)
        if not self._wants_history:
            chunk = await self._repeats.leave_out(chunk, offset.position, offset.newest)
        return chunk._replace(old_through=old_through)


def _time_of(record: Record) -> float:
    return record.event().timestamp.timestamp()
