"""Following runs' logs, for everything that reads more than one run.

Observers, the all-runs stream, projections and consumers all read through this module, so one
run's trouble means the same to each, and never holds up the other runs:

| the log is…            | a reader that follows it to its head | one that replays a fixed range |
| ---------------------- | ------------------------------------ | ------------------------------ |
| replaced or removed    | starts over, and is told `replaced`  | gets a `Gap`, and goes on      |
| unreadable             | has it reported, and postponed       | gets a `Gap`, and goes on      |
| out of reach for now   | keeps its position and tries again   | keeps it and tries again       |

A position is stale exactly when its log was replaced or removed, so that is the first row too.
"""

import asyncio
import contextlib
import itertools
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from runlens_stream._support.tasks import wait_until
from runlens_stream.bus.observer_errors import ObserverErrors
from runlens_stream.bus.streams.pages import Pages
from runlens_stream.errors import (
    RunUnreadableError,
    StaleCursorError,
    StorageError,
    StoreUnavailableError,
)
from runlens_stream.events.entries import START, Entry, Position, Problem, Record, records_in
from runlens_stream.stores.base import Page

RETRY_SECONDS = 0.25
"""How soon to ask again when the store is out of reach."""

_UNREADABLE_RETRY_SECONDS = 30


class PageReader(Protocol):
    """A store, or the cache in front of it."""

    async def read(self, run_id: str, after: Position) -> Page: ...


class Chunk(NamedTuple):
    """The next entries of one run; none, if only a removal lay ahead."""

    run_id: str
    records: list[Record]
    problems: list[Problem]
    before: Position
    end: Position
    more: bool
    replaced: bool  # the log is a new one: forget what was kept about the old
    old_through: int = 0  # for a consumer: the last sequence stored before this process listened


class Gap(NamedTuple):
    """The rest of a range, which cannot be had."""

    reason: str


async def read_or_skip(
    pages: Pages, run_id: str, after: Position, end: Position
) -> Sequence[Entry] | Gap:
    """The next entries of a fixed range. Raises StoreUnavailableError if it is worth a retry."""
    missed = f"events {after.sequence + 1} to {end.sequence}"
    try:
        return await pages.read_toward(run_id, after, end)
    except StaleCursorError:
        return Gap(f"{missed} are gone: the log was replaced or removed")
    except RunUnreadableError as error:
        return Gap(f"{missed} cannot be read: {error.message}")
    except StorageError as error:  # such as too many open files, which says nothing of this run
        raise StoreUnavailableError(error.message) from error


def runs_behind(heads: Mapping[str, Position], positions: Mapping[str, Position]) -> list[str]:
    """The runs whose position is not their head, removed runs included."""
    return [
        run_id
        for run_id in {**heads, **positions}
        if heads.get(run_id, START) != positions.get(run_id, START)
    ]


class Follower:
    """One reader's backlog of runs, which take turns a page at a time.

    It holds only the runs that are behind. The reader keeps the positions.
    """

    def __init__(self, name: str, reader: PageReader, errors: ObserverErrors) -> None:
        self._name = name
        self._reader = reader
        self._errors = errors
        self._due: dict[str, None] = {}  # in the order of their turns
        self._postponed: dict[str, float] = {}  # until when; no run is in both
        self._soonest = math.inf  # no postponement ends before this
        self._wakeup = asyncio.Event()

    @property
    def has_due_runs(self) -> bool:
        if time.monotonic() >= self._soonest:
            self.resume_postponed(until=time.monotonic())
        return bool(self._due)

    @property
    def is_caught_up(self) -> bool:
        return not (self._due or self._postponed)

    def is_behind(self, run_id: str) -> bool:
        return run_id in self._due or run_id in self._postponed

    def add(self, run_id: str) -> None:
        """Give the run a turn. A postponed one has its turn coming."""
        if run_id not in self._postponed:
            self._due[run_id] = None
            self._wakeup.set()

    def postpone(self, run_id: str, seconds: float) -> None:
        until = time.monotonic() + seconds
        self._due.pop(run_id, None)
        self._postponed[run_id] = until
        if until < self._soonest:
            self._soonest = until
            self._wakeup.set()

    def resume_postponed(self, until: float = math.inf) -> None:
        """Make the postponed runs due: all of them, or those whose time is up by `until`."""
        for run_id, ends in list(self._postponed.items()):
            if ends <= until:
                del self._postponed[run_id]
                self.add(run_id)
        self._soonest = min(self._postponed.values(), default=math.inf)

    def take(self) -> str | None:
        """The run whose turn it is. The caller must read it or add it again."""
        if not self.has_due_runs:
            return None
        run_id = next(iter(self._due))
        del self._due[run_id]
        return run_id

    def peek(self, count: int) -> list[str]:
        """The next runs to have a turn."""
        return list(itertools.islice(self._due, count))

    def discard(self, run_id: str) -> None:
        """Take the run out of turn."""
        self._due.pop(run_id, None)
        self._postponed.pop(run_id, None)

    def clear(self) -> None:
        self._due.clear()
        self._postponed.clear()

    async def wait(self, seconds: float | None = None) -> None:
        """Return when a run may be due, on `wake`, or after `seconds`."""
        if self.has_due_runs:
            return
        timeout = self._soonest - time.monotonic()
        if seconds is not None:
            timeout = min(timeout, seconds)
        self._wakeup.clear()
        await wait_until(self._wakeup, None if timeout == math.inf else timeout)

    def wake(self) -> None:
        self._wakeup.set()

    @contextlib.contextmanager
    def turn(self, run_id: str) -> Iterator[None]:
        """For work on a run that was taken. However that fails, the run comes up again."""
        try:
            yield
        except StorageError as error:
            self._errors.record(self._name, error, run_id)
            self.postpone(run_id, _UNREADABLE_RETRY_SECONDS)
        except StaleCursorError:
            self.add(run_id)
        except BaseException:
            self.add(run_id)
            raise

    async def read(self, run_id: str, after: Position) -> Chunk | None:
        """The page after `after`, or None if there is nothing new or it cannot be read now."""
        with self.turn(run_id):
            replaced = False
            try:
                page = await self._reader.read(run_id, after)
            except StaleCursorError:
                replaced = True
                after = START
                page = await self._reader.read(run_id, START)
            if page.more:
                self.add(run_id)
            if replaced or page.end != after:
                records = records_in(page.entries)
                problems = [entry for entry in page.entries if isinstance(entry, Problem)]
                return Chunk(run_id, records, problems, after, page.end, page.more, replaced)
        return None
