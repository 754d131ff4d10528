"""Taking turns on each run's log, and keeping listeners and the index up with it.

Invariants:
- At most one task works on a run, in steps. A step takes all the appends and refreshes that are
  waiting, does them in a thread, announces the changes, and only then answers the callers. A
  caller that is cancelled therefore cannot come between storing and announcing.
- A run is in `_active` while it has such a task, and only idle runs are evicted, so one file
  never has two `RunLog`s at work.
- `_announced` is how far listeners know each run. Every change starts there, so changes neither
  overlap nor leave a gap. Until `attach_index`, only our own appends are announced.
- `seen` is the file as the index has it, or soon will. The watcher reports what differs from it.
"""

import asyncio
import errno
import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from runlens_stream._support.cache import LruCache
from runlens_stream._support.tasks import Tasks, settle
from runlens_stream._support.threads import Workers
from runlens_stream.errors import (
    RunLensError,
    RunUnreadableError,
    StorageError,
    StoreUnavailableError,
)
from runlens_stream.events.codec import Draft
from runlens_stream.events.entries import START, Position
from runlens_stream.events.model import ObservabilityEvent, check_run_id
from runlens_stream.stores.appends import Append, Outcome
from runlens_stream.stores.base import Change, RunInfo
from runlens_stream.stores.local.copies import Copies
from runlens_stream.stores.local.index import Index, RunUpdate
from runlens_stream.stores.local.layout import Signature
from runlens_stream.stores.local.lines import LogIdentity, RewrittenError
from runlens_stream.stores.local.log import Announced, RunLog
from runlens_stream.stores.local.segments import Archives
from runlens_stream.stores.local.writer import LogWriter

logger = logging.getLogger("runlens_stream")

_IDLE_LOGS_IN_MEMORY = 2048
_INDEX_DELAY_SECONDS = 0.25
_BLOCKS_WORTH_SAVING = 4
# These are about one file. Others, such as too many open files, pass by themselves.
_UNREADABLE = (errno.EACCES, errno.EPERM, errno.EIO, errno.EISDIR, errno.ELOOP)

UNSEEN = Signature("", 0, 0, 0)
"""Differs from every file and from no file, so the run's next step reaches the index."""


@dataclass(slots=True)
class _Step:
    """What one step is asked for, and what came of it."""

    appends: list[Append] = field(default_factory=list)
    refreshes: list[asyncio.Future[RunLog]] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    was_suspect: bool = False
    grew_from: Position | None = None  # None if the log had to be checked anew


@dataclass(slots=True)
class _Run:
    log: RunLog
    writer: LogWriter
    next_step: _Step | None = None
    is_restored: bool = False  # the index was asked for its saved scan
    last_error: str | None = None


class Tracker:
    def __init__(
        self,
        root: Path,
        workers: Workers,
        announce: Callable[[Change], None],
        *,
        fsync: bool,
        max_line_bytes: int,
    ) -> None:
        self.seen: dict[str, Signature] = {}
        self._root = root
        self._workers = workers
        self._announce = announce
        self._fsync = fsync
        self._max_line_bytes = max_line_bytes
        self._active: dict[str, _Run] = {}
        self._idle = LruCache[str, _Run](_IDLE_LOGS_IN_MEMORY)
        self._archives = Archives()
        self._copies = Copies()
        self._closing = threading.Event()
        self._steps = Tasks()
        self._timers = Tasks()
        self._index: Index | None = None
        self._announced: dict[str, Announced] = {}
        self._unsaved: dict[str, RunUpdate] = {}
        self._saving = asyncio.Lock()
        self._is_index_behind = False

    def attach_index(
        self, index: Index, announced: dict[str, Announced], seen: dict[str, Signature]
    ) -> None:
        """Start to feed `index`, and to announce what lies past `announced`."""
        self._index = index
        self._announced = announced
        self.seen = seen
        # What we appended while the root was being surveyed is announced already.
        for run_id, run in (*self._idle.items(), *self._active.items()):
            ours = run.log.scan.signature
            surveyed = announced.get(run_id)
            if ours is None:
                continue
            if surveyed is None or (isinstance(surveyed, Signature) and ours.size > surveyed.size):
                announced[run_id] = run.log.head

    def append(
        self, run_id: str, drafts: Sequence[Draft]
    ) -> asyncio.Future[list[ObservabilityEvent]]:
        append = Append(drafts, asyncio.get_running_loop().create_future())
        self._next_step(run_id).appends.append(append)
        return append.future

    def refresh(self, run_id: str) -> asyncio.Future[RunLog]:
        """The run's log, caught up with its file."""
        future: asyncio.Future[RunLog] = asyncio.get_running_loop().create_future()
        self._next_step(run_id).refreshes.append(future)
        return future

    def refresh_soon(self, run_id: str) -> None:
        """Like `refresh`, for a caller that does not wait."""
        self._next_step(run_id)

    def unsaved(self) -> dict[str, RunInfo | None]:
        """After `save` has failed: the runs that the index lacks. None for one that is gone."""
        return {run_id: update.info for run_id, update in self._unsaved.items()}

    async def save(self) -> None:
        """Bring the index up with all that has been announced."""
        async with self._saving:
            if not (self._unsaved and self._index):
                return
            updates = self._unsaved
            self._unsaved = {}
            try:
                outdated = await self._index.update(updates.values())
            except BaseException:
                again = {run_id: run._replace(grew_from=None) for run_id, run in updates.items()}
                self._unsaved = again | self._unsaved
                self._save_soon()
                raise
        for run_id in outdated:
            self.seen[run_id] = UNSEEN
            if not self._closing.is_set():
                self.refresh_soon(run_id)

    async def close(self) -> None:
        self._closing.set()
        await self._steps.wait()
        await self._timers.cancel()
        for run_id, run in self._idle.items():
            # A long run's scan is saved only now and then. The next start need not check the rest.
            is_indexed = self._index and run.log.scan.signature == self.seen.get(run_id)
            is_long = len(run.log.scan.blocks) > _BLOCKS_WORTH_SAVING
            if is_indexed and is_long and run_id not in self._unsaved:
                self._queue_for_index(run_id, run.log, None)
        await self._try_to_save()
        self._archives.close()

    def _next_step(self, run_id: str) -> _Step:
        if self._closing.is_set():
            raise StoreUnavailableError("the store is closed")
        run = self._active.get(run_id) or self._idle.pop(run_id) or self._new_run(run_id)
        self._active[run_id] = run
        if run.next_step is None:
            run.next_step = _Step()
            self._steps.ensure_running(self._take_steps, run_id)
        return run.next_step

    def _new_run(self, run_id: str) -> _Run:
        identity = LogIdentity(run_id, f"{self._root}/{check_run_id(run_id)}", self._max_line_bytes)
        log = RunLog(identity, self._archives, self._copies, self._closing)
        return _Run(log, LogWriter(log, fsync=self._fsync))

    async def _take_steps(self, run_id: str) -> None:
        run = self._active[run_id]
        try:
            while step := run.next_step:
                run.next_step = None
                await self._take_step(run_id, run, step)
        finally:
            self._idle.put(run_id, self._active.pop(run_id))

    async def _take_step(self, run_id: str, run: _Run, step: _Step) -> None:
        announced = self._announced.get(run_id, START) if self._index else None
        failure = None
        try:
            outcomes = await self._workers.run(self._work_on_files, run, step, announced)
        except Exception as error:  # noqa: BLE001 - every waiting caller is told
            failure = as_store_error(error)
            outcomes = [failure] * len(step.appends)
            self._log_once(run_id, run, failure)
        if self._index and (step.changes or failure is None):
            self._record_progress(run_id, run.log, step)
        for change in step.changes:
            self._announce(change)
        for append, outcome in zip(step.appends, outcomes, strict=True):
            settle(append.future, outcome)
        for refresh in step.refreshes:
            settle(refresh, failure or run.log)

    def _work_on_files(self, run: _Run, step: _Step, announced: Announced | None) -> list[Outcome]:
        """The part of a step that runs in a thread. Returns each append's outcome."""
        log = run.log
        if not run.is_restored and self._index:
            saved = self._index.saved_scan(log.identity.run_id)
            if saved:
                log.restore(saved)
        run.is_restored = True
        scan = log.scan
        before = scan.end.position
        step.was_suspect = log.suspect
        try:
            return _append_or_catch_up(run, step, announced)
        finally:
            if log.scan is scan and not step.was_suspect:
                step.grew_from = before

    def _log_once(self, run_id: str, run: _Run, failure: Exception) -> None:
        """The sweep tries again and again."""
        if str(failure) != run.last_error and not self._closing.is_set():
            run.last_error = str(failure)
            logger.warning("cannot read run %r: %s", run_id, failure)

    def _record_progress(self, run_id: str, log: RunLog, step: _Step) -> None:
        if log.info is None:
            self._announced.pop(run_id, None)
        else:
            self._announced[run_id] = log.head
        if step.was_suspect or log.scan.signature != self.seen.get(run_id):
            self._queue_for_index(run_id, log, step.grew_from)

    def _queue_for_index(self, run_id: str, log: RunLog, grew_from: Position | None) -> None:
        if log.scan.signature:
            self.seen[run_id] = log.scan.signature
        else:
            self.seen.pop(run_id, None)
        if grew_from and run_id in self._unsaved:
            grew_from = self._unsaved[run_id].grew_from
        self._unsaved[run_id] = RunUpdate.of(log, grew_from)
        self._save_soon()

    def _save_soon(self) -> None:
        if not self._closing.is_set():
            self._timers.ensure_running(self._keep_saving)

    async def _keep_saving(self) -> None:
        while self._unsaved:
            await asyncio.sleep(_INDEX_DELAY_SECONDS)
            await self._try_to_save()

    async def _try_to_save(self) -> None:
        try:
            await self.save()
        except RunLensError as error:
            if not self._is_index_behind:
                logger.warning("the index is behind: %s", error)
            self._is_index_behind = True
        else:
            self._is_index_behind = False


def _append_or_catch_up(run: _Run, step: _Step, announced: Announced | None) -> list[Outcome]:
    """Appending catches up too. If it is refused, what others wrote must still be announced."""
    outcomes: list[Outcome] = []
    if step.appends:
        batches = [append.drafts for append in step.appends]
        try:
            return run.writer.append(batches, announced, step.changes.append)
        except (RunLensError, OSError, RewrittenError) as error:
            if isinstance(error, RewrittenError):
                run.log.suspect = step.was_suspect = True
            outcomes = [as_store_error(error)] * len(batches)
    change = run.log.catch_up(step.changes[-1].end if step.changes else announced)
    if change:
        step.changes.append(change)
    return outcomes


def as_store_error(error: Exception) -> Exception:
    """What a caller is told of a failure on a log's files."""
    if isinstance(error, OSError):
        kind = RunUnreadableError if error.errno in _UNREADABLE else StorageError
        return kind(f"the run's log could not be read or written: {error.strerror}")
    if isinstance(error, RewrittenError):
        return StoreUnavailableError("the run's log was rewritten meanwhile; try again")
    return error
