"""A named, durable reader of all runs: what alerts, export and forwarding are built on.

It keeps a position for each run in the store's state, so it survives restarts and a rebuilt
index. One server at a time leads it. What was handed out but not committed is handed out again.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple

from runlens_stream._support.tasks import wait_until
from runlens_stream.bus.event_bus import EventBus
from runlens_stream.errors import NotFoundError, StaleCursorError, StorageError
from runlens_stream.events.entries import START, Position, Record
from runlens_stream.jobs.leadership import lead
from runlens_stream.stores.base import Change, EventStore, StateChange

_NAMES = "consumers"
_BEGINNINGS = "beginnings"
_UNREADABLE_RUN_SECONDS = 30


class Stretch(NamedTuple):
    """The next valid events of one run; none, if only damage or a removal lay ahead."""

    run_id: str
    records: list[Record]
    before: Position
    end: Position
    replaced: bool  # the run's log is a new one: forget what was kept about the old
    stored_through: int  # events up to this sequence were there before this process listened


class _Mark(NamedTuple):
    position: Position
    newest: float  # the time of the last event handled, or when history was skipped

    @staticmethod
    def parse(text: str) -> "_Mark":
        position, newest = text.split()
        return _Mark(Position.parse(position), float(newest))


async def consumer_names(store: EventStore) -> list[str]:
    """Those that have ever started on this store, running or not."""
    return [name for name, _ in await store.state.items(_NAMES)]


async def has_handled(store: EventStore, name: str, run_id: str, head: Position) -> bool:
    mark = await store.state.get(f"{_NAMES}/{name}", run_id)
    return (_Mark.parse(mark).position if mark else START) == head


async def forget_consumer(store: EventStore, name: str) -> None:
    """If it ever runs again, that is its first start."""
    names = await consumer_names(store)
    if name not in names:
        raise NotFoundError(f"no job has this name; there are: {', '.join(names) or 'none'}")
    space = f"{_NAMES}/{name}"
    marks = [(space, run_id, None) for run_id, _ in await store.state.items(space)]
    await store.state.commit([*marks, (_NAMES, name, None)])


class Consumer:
    """Make it before `store.watch()`, so that it can tell new events from old.

    Without `history`, what is stored before its very first start is never handed out.
    """

    def __init__(self, bus: EventBus, name: str, *, history: bool) -> None:
        self.name = name
        self.surveyed = asyncio.Event()  # every run that is behind is known
        self._bus = bus
        self._store = bus.store
        self._pages = bus.streams.pages
        self._history = history
        self._marks: dict[str, _Mark] = {}
        self._moved: set[str] = set()
        self._behind: dict[str, None] = {}
        self._resting: dict[str, float] = {}
        self._first_change: dict[str, Position] = {}
        self._outdated: dict[str, _Mark] = {}
        self.is_first_start = False
        self._news = asyncio.Event()
        self._store.add_listener(self._on_change)
        bus.consumers.add(name)

    @property
    def is_caught_up(self) -> bool:
        return self.surveyed.is_set() and not (self._behind or self._resting)

    def is_behind(self, run_id: str) -> bool:
        return not self.surveyed.is_set() or run_id in self._behind or run_id in self._resting

    async def lead(self, work: Callable[[], Awaitable[None]]) -> None:
        """Run `work` whenever this process leads, until it returns.

        If it raises or the lead is lost, it starts again from the last commit.
        """
        try:
            await lead(self._bus, self.name, lambda: self._resume(work))
        finally:
            self._store.remove_listener(self._on_change)

    async def next(self, patience: float | None = None) -> Stretch | None:
        """The next stretch of any run, in turns. None after `patience` seconds, or on `wake`."""
        if not self._wake_rested():
            soonest = min(self._resting.values(), default=float("inf")) - time.monotonic()
            self._news.clear()
            await wait_until(self._news, min(soonest, 3600 if patience is None else patience))
        while self._wake_rested():
            run_id = next(iter(self._behind))
            del self._behind[run_id]
            try:
                if run_id not in self._resting and (stretch := await self._read(run_id)):
                    return stretch
            except StorageError as error:
                self._bus.observer_errors.record(self.name, error, run_id)
                self._resting[run_id] = time.monotonic() + _UNREADABLE_RUN_SECONDS
        return None

    def wake(self) -> None:
        self._news.set()

    def put_back(self, stretch: Stretch, seconds: float) -> None:
        """Hand out the stretch again later. Other runs go on meanwhile."""
        self._move(stretch.run_id, stretch.before)
        self._resting[stretch.run_id] = time.monotonic() + seconds

    async def commit(self, changes: Iterable[StateChange] = ()) -> None:
        """Store, in one transaction, `changes` and that all handed out so far is handled."""
        space, moved, self._moved = f"{_NAMES}/{self.name}", self._moved, set()
        marks = [(run_id, self._marks.get(run_id)) for run_id in moved]
        positions = [(space, run_id, mark and f"{mark[0]} {mark[1]}") for run_id, mark in marks]
        await self._store.state.commit([*positions, *changes])

    @property
    def _is_skipping_history(self) -> bool:
        return self.is_first_start and not self._history

    async def _resume(self, work: Callable[[], Awaitable[None]]) -> None:
        await self._store.watch()
        stored = await self._store.state.items(f"{_NAMES}/{self.name}")
        self._marks = {run_id: _Mark.parse(mark) for run_id, mark in stored}
        self.is_first_start = await self._store.state.get(_NAMES, self.name) is None
        self._moved, self._resting = set(), {}
        self.surveyed.clear()
        if self._is_skipping_history:
            await self._recall_beginning()
        async with asyncio.TaskGroup() as group:
            survey = group.create_task(self._survey())
            await work()
            survey.cancel()

    async def _recall_beginning(self) -> None:
        """Marking history can take long. If that was cut short, the journal has what came since."""
        head = await self._store.journal_head()
        now = f"{head.number} {head.stamp}"
        began = await self._store.state.setdefault(_BEGINNINGS, self.name, now)
        number, stamp = map(int, began.split())
        rows = await self._store.journal(number, max(1, head.number - number + 1))
        if rows and rows[0][:2] == (number, stamp):
            self._first_change |= {row.run_id: row.before for row in reversed(rows[1:])}

    async def _survey(self) -> None:
        heads = await self._store.heads()
        if self.is_first_start:
            space, now = f"{_NAMES}/{self.name}", time.time()
            starts = {} if self._history else heads | self._first_change
            starts = {r: at for r, at in starts.items() if at != START}
            # Those that moved meanwhile are stored by `commit`, together with what they caused.
            stored = dict(await self._store.state.items(space))
            baseline = [(space, r, f"{at} {now}") for r, at in starts.items() if r not in stored]
            await self._store.state.commit(
                [*baseline, (_NAMES, self.name, str(now)), (_BEGINNINGS, self.name, None)]
            )
            self._marks = {r: _Mark(at, now) for r, at in starts.items()} | self._marks
            self.is_first_start = False
        for run_id in heads.keys() | self._marks.keys():
            if heads.get(run_id, START) != self._position(run_id):
                self._behind[run_id] = None
        self.surveyed.set()
        self._news.set()

    def _on_change(self, change: Change) -> None:
        if change.replaced or change.run_id not in self._first_change:
            self._first_change[change.run_id] = change.before
        self._behind[change.run_id] = None
        self._news.set()

    def _wake_rested(self) -> bool:
        now = time.monotonic()
        for run_id in [run_id for run_id, until in self._resting.items() if until <= now]:
            del self._resting[run_id]
            self._behind[run_id] = None
        return bool(self._behind)

    def _position(self, run_id: str) -> Position:
        if mark := self._marks.get(run_id):
            return mark.position
        return self._first_change.get(run_id, START) if self._is_skipping_history else START

    def _move(self, run_id: str, position: Position, newest: float = 0) -> None:
        self._moved.add(run_id)
        if last := self._marks.pop(run_id, None):
            newest = max(newest, last.newest)
        if position != START:
            self._marks[run_id] = _Mark(position, newest)

    async def _read(self, run_id: str) -> Stretch | None:
        before, replaced = self._position(run_id), False
        try:
            page = await self._pages.read(run_id, before)
        except StaleCursorError:
            if not self._history and run_id in self._marks:
                self._outdated[run_id] = self._marks[run_id]
            before, replaced = START, True
            page = await self._pages.read(run_id, START)
        if page.more:
            self._behind[run_id] = None
        if not (page.entries or replaced):
            return None
        records = [entry for entry in page.entries if isinstance(entry, Record)]
        # The writer's clock, not ours: we may be reading a log that a rerun has just replaced.
        self._move(run_id, page.end, min(time.time(), _time_of(records[-1])) if records else 0)
        if old := self._outdated.get(run_id):
            # A repaired or restored log holds the old events again; a rerun's are newer.
            records = [r for r in records if not _could_be_handled(r, old)]
            if not page.more:
                del self._outdated[run_id]
        stored_through = self._first_change.get(run_id, page.end).sequence
        return Stretch(run_id, records, before, page.end, replaced, stored_through)


def _could_be_handled(record: Record, old: _Mark) -> bool:
    return record.sequence <= old.position.sequence and _time_of(record) < old.newest


def _time_of(record: Record) -> float:
    return record.event().timestamp.timestamp()
