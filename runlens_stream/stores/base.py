"""The interface of an event store, and the values that cross it."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Literal, NamedTuple

from runlens_stream.events.codec import Draft
from runlens_stream.events.entries import Entry, Position, Problem
from runlens_stream.events.limits import KIB
from runlens_stream.events.model import ObservabilityEvent
from runlens_stream.explain.summary import RunSummary

PAGE_BYTES = 64 * KIB

StoredStatus = Literal["running", "waiting", "completed", "failed", "cancelled", "corrupt"]
RunStatus = Literal["running", "waiting", "stalled", "completed", "failed", "cancelled", "corrupt"]


class RunInfo(NamedTuple):
    run_id: str
    head: Position
    summary: RunSummary
    activity: float  # when the log last grew, in seconds since 1970; event times are not trusted
    problems: tuple[Problem, ...] = ()  # the first hundred
    problem_count: int = 0
    legacy_trace: str | None = None  # an old run's only file, relative to its folder

    @property
    def finished(self) -> bool:
        return self.summary.is_finished

    @property
    def stored_status(self) -> StoredStatus:
        return "corrupt" if self.problems else self.summary.outcome


class Page(NamedTuple):
    """Consecutive entries of one run, about PAGE_BYTES of them."""

    entries: Sequence[Entry]
    end: Position
    more: bool  # entries may follow `end`
    finished: bool  # nothing follows, and the run has finished


class Change(NamedTuple):
    """A run's log went from `before` to `end`. A run's changes are announced in order."""

    run_id: str
    before: Position
    end: Position
    entries: Sequence[Entry] | None  # None: read them from the store
    finished: bool
    own: bool = False  # appended through this store object
    problems: int = 0  # how many were found on the way
    replaced: bool = False  # the old log is gone, and `before` is the start of a new one


class JournalRow(NamedTuple):
    """A range of one run, at its place in the order of all runs."""

    number: int
    stamp: int  # random, so that a cursor from another journal is told apart
    run_id: str
    before: Position
    end: Position
    replaced: bool


class RunQuery(NamedTuple):
    """A page of runs, latest activity first, then by descending id."""

    limit: int
    status: StoredStatus | None = None
    active_since: float = 0
    below: tuple[float, str] = (1e18, "")  # only runs whose (activity, run_id) is less

    def matches(self, run: RunInfo) -> bool:
        is_in_range = self.active_since <= run.activity and (run.activity, run.run_id) < self.below
        return is_in_range and self.status in (None, run.stored_status)


class RunList(NamedTuple):
    runs: list[RunInfo]
    unindexed: int = 0  # runs that exist but are not listed yet


class Footprint(NamedTuple):
    run: RunInfo
    size: int  # in bytes, with the run's other files
    archived: bool
    ours: bool


StateChange = tuple[str, str, str | None]
"""(space, key, value). None deletes the key."""


class StateStore(ABC):
    """Small durable facts that cannot be rebuilt from events, shared by all servers of a store."""

    @abstractmethod
    async def get(self, space: str, key: str) -> str | None: ...

    @abstractmethod
    async def items(
        self,
        space: str,
        *,
        after: str | None = None,
        limit: int | None = None,
        reverse: bool = False,
    ) -> list[tuple[str, str]]:
        """Keys and values in key order, starting past `after` in the direction of travel."""

    @abstractmethod
    async def commit(self, changes: Iterable[StateChange]) -> None:
        """Apply all of the changes or none, durably."""

    @abstractmethod
    async def setdefault(self, space: str, key: str, value: str) -> str:
        """Store `value` unless the key has one. Returns the value that stands."""

    @abstractmethod
    def lease(self, name: str, *, wait: bool = True) -> AbstractAsyncContextManager[asyncio.Event]:
        """Wait to be the only holder of `name` among all servers.

        The event is set if the lease is lost; the holder must then stop. A holder that dies
        frees it. Without `wait`, raises LeaseHeldError if another holds it.
        """


class EventStore(ABC):
    """Runs and their events. One event loop uses a store; no method blocks it."""

    state: StateStore

    def __init__(self) -> None:
        self._listeners: tuple[Callable[[Change], None], ...] = ()

    def add_listener(self, listener: Callable[[Change], None]) -> None:
        """Call `listener`, which must be quick and not raise, once each change is durable."""
        self._listeners += (listener,)

    def remove_listener(self, listener: Callable[[Change], None]) -> None:
        self._listeners = tuple(other for other in self._listeners if other != listener)

    def _announce(self, change: Change) -> None:
        for listener in self._listeners:
            listener(change)

    @abstractmethod
    def append(
        self, run_id: str, drafts: Sequence[Draft]
    ) -> asyncio.Future[list[ObservabilityEvent]]:
        """Store all of the drafts or none, in the order of the calls, and announce them.

        Only the bus calls this. A known `event_id` gives the stored event, or EventConflictError.
        Cancelling the future does not cancel the append.
        """

    @abstractmethod
    async def read(self, run_id: str, after: Position) -> Page:
        """The entries that follow `after`. An unknown run reads as empty.

        Raises StaleCursorError if the log does not pass through `after`, and RunUnreadableError.
        """

    @abstractmethod
    async def run(self, run_id: str) -> RunInfo | None:
        """The run as it is now."""

    @abstractmethod
    async def runs(self, query: RunQuery) -> RunList: ...

    async def wait_until_indexed(self) -> None:  # noqa: B027 - not every store needs it
        """Return once `runs` lists every run."""

    @abstractmethod
    async def heads(self) -> dict[str, Position]:
        """Where every run ends. Waits until all runs are known."""

    @abstractmethod
    async def journal_head(self) -> JournalRow:
        """The last row, covering all that is announced. The first row is an empty one."""

    @abstractmethod
    async def journal(self, first: int, limit: int) -> list[JournalRow]:
        """Rows from number `first` on. Numbers are consecutive, but for what `tidy` removed."""

    @abstractmethod
    async def watch(self) -> None:
        """From now on, announce what other processes write too. Safe to call again."""

    @abstractmethod
    async def footprints(self) -> list[Footprint]:
        """Every run, and the room that it takes."""

    @abstractmethod
    async def archive(self, run_id: str, head: Position) -> int | None:
        """Compress the run, if it still ends at `head`. Returns the bytes freed, or else None."""

    @abstractmethod
    async def delete(self, run_id: str, head: Position) -> bool:
        """Remove the run for good, if it still ends at `head`."""

    @abstractmethod
    async def tidy(self) -> None:
        """Clear away what earlier deletions left.

        That includes deleted runs' journal rows, wherever they are. The last of several in a row
        stays, since a cursor at it has missed nothing.
        """

    async def compact(self) -> None:  # noqa: B027 - a database server does this by itself
        """Leave nothing of deleted runs and state in the store's files, and free their room."""

    @abstractmethod
    def run_dir(self, run_id: str) -> Path:
        """The absolute folder for the run's files on this machine, which may not exist."""

    @abstractmethod
    async def check_health(self) -> None:
        """Raise StoreUnavailableError if the store cannot be reached, or has no room."""

    @abstractmethod
    async def close(self) -> None:
        """Finish the appends under way and release everything."""
