"""Taking turns on each run's log, and keeping listeners and the index up with it.

One task at a time owns a run. It takes all the appends and look-ups that are waiting, does them
in one step in a thread, announces the changes, and only then answers the callers. A caller
that is cancelled therefore cannot come between storing and announcing.
"""

import asyncio
import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from runlens_stream._support.tasks import Tasks
from runlens_stream._support.threads import Workers, settle
from runlens_stream.errors import RunLensError, StorageError, StoreUnavailableError
from runlens_stream.events.codec import Draft
from runlens_stream.events.entries import START, Position
from runlens_stream.events.model import ObservabilityEvent, check_run_id
from runlens_stream.stores.appends import Append, Outcome
from runlens_stream.stores.base import Change
from runlens_stream.stores.local.copies import Copies
from runlens_stream.stores.local.index import Index, RunUpdate
from runlens_stream.stores.local.layout import Signature
from runlens_stream.stores.local.lines import LogIdentity, RewrittenError
from runlens_stream.stores.local.log import Announced, RunLog
from runlens_stream.stores.local.segments import Archives
from runlens_stream.stores.local.writer import LogWriter

logger = logging.getLogger("runlens_stream")

_LOGS_IN_MEMORY = 2048
_INDEX_DELAY_SECONDS = 0.25

UNSEEN = Signature("", 0, 0, 0)
"""Differs from every file and from no file, so the run's next step reaches the index."""


@dataclass(slots=True)
class _Run:
    log: RunLog
    writer: LogWriter
    appends: list[Append] = field(default_factory=list)
    lookers: list[asyncio.Future[RunLog]] = field(default_factory=list)
    wanted: bool = False
    busy: bool = False
    fresh: bool = True
    complaint: str | None = None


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
        self._root = root
        self._workers = workers
        self._announce = announce
        self._fsync = fsync
        self._max_line_bytes = max_line_bytes
        self._runs: dict[str, _Run] = {}  # least recently used first
        self._archives = Archives()
        self._copies = Copies()
        self._closing = threading.Event()
        self._steps = Tasks()
        self._timers = Tasks()
        self._index: Index | None = None
        self._announced: dict[str, Announced] = {}
        self._unsaved: dict[str, RunUpdate] = {}
        self._saving = asyncio.Lock()
        self._save_scheduled = False
        self.seen: dict[str, Signature] = {}

    def follow(
        self, index: Index, announced: dict[str, Announced], seen: dict[str, Signature]
    ) -> None:
        """Start to feed `index`, and to announce what lies past `announced`."""
        self._index, self._announced, self.seen = index, announced, seen
        # What we appended while the root was being surveyed is announced already.
        for run_id, run in self._runs.items():
            ours, surveyed = run.log.scan.signature, announced.get(run_id)
            is_newer = isinstance(surveyed, Signature) and ours and ours.size > surveyed.size
            if ours and (surveyed is None or is_newer):
                announced[run_id] = run.log.head

    def append(
        self, run_id: str, drafts: Sequence[Draft]
    ) -> asyncio.Future[list[ObservabilityEvent]]:
        append = Append(drafts, asyncio.get_running_loop().create_future())
        self.nudge(run_id).appends.append(append)
        return append.future

    def look(self, run_id: str) -> asyncio.Future[RunLog]:
        """The run's log, caught up with its file."""
        future: asyncio.Future[RunLog] = asyncio.get_running_loop().create_future()
        self.nudge(run_id).lookers.append(future)
        return future

    def nudge(self, run_id: str) -> _Run:
        """Have the run take a step soon."""
        if self._closing.is_set():
            raise StoreUnavailableError("the store is closed")
        run = self._runs.pop(run_id) if run_id in self._runs else self._new_run(run_id)
        self._runs[run_id] = run
        run.wanted = True
        if not run.busy:
            run.busy = True
            self._steps.start(self._own(run_id, run))
        return run

    def _new_run(self, run_id: str) -> _Run:
        if len(self._runs) >= _LOGS_IN_MEMORY and (
            idle := next((other for other, run in self._runs.items() if not run.busy), None)
        ):
            del self._runs[idle]
        folder = f"{self._root}/{check_run_id(run_id)}"
        log = RunLog(
            LogIdentity(run_id, folder, self._max_line_bytes),
            self._archives,
            self._copies,
            self._closing,
        )
        return _Run(log, LogWriter(log, fsync=self._fsync))

    async def _own(self, run_id: str, run: _Run) -> None:
        try:
            while run.wanted:
                appends, lookers = run.appends, run.lookers
                run.appends, run.lookers, run.wanted = [], [], False
                await self._take_step(run_id, run, appends, lookers)
        finally:
            run.busy = False

    async def _take_step(
        self, run_id: str, run: _Run, appends: list[Append], lookers: list[asyncio.Future[RunLog]]
    ) -> None:
        log, changes = run.log, list[Change]()
        scan, before, suspect = log.scan, log.scan.end.position, log.suspect
        announced = self._announced.get(run_id, START) if self._index else None
        looked: RunLog | Exception = log
        try:
            outcomes = await self._workers.run(self._step, run, appends, announced, changes)
        except Exception as error:  # noqa: BLE001 - every waiting caller is told
            looked = _explain(error)
            outcomes = [looked] * len(appends)
            if str(looked) != run.complaint and not self._closing.is_set():
                run.complaint = str(looked)  # the sweep tries again and again; say it once
                logger.warning("cannot read run %r: %s", run_id, looked)
        if self._index:
            if changes or not isinstance(looked, Exception):
                self._announced[run_id] = log.head
                if suspect or log.scan.signature != self.seen.get(run_id):
                    self._note(run_id, log, before if log.scan is scan else None)
            if log.info is None:
                self._announced.pop(run_id, None)
        for change in changes:
            self._announce(change)
        for append, outcome in zip(appends, outcomes, strict=True):
            settle(append.future, outcome)
        for looker in lookers:
            settle(looker, looked)

    def _step(
        self, run: _Run, appends: list[Append], announced: Announced | None, changes: list[Change]
    ) -> list[Outcome]:
        log = run.log
        if run.fresh and self._index and (saved := self._index.saved_scan(log.identity.run_id)):
            log.restore(saved)
        run.fresh = False
        outcomes: list[Outcome] = []
        if appends:
            try:
                return run.writer.append([a.drafts for a in appends], announced, changes.append)
            except (RunLensError, OSError, RewrittenError) as error:
                log.suspect |= isinstance(error, RewrittenError)
                outcomes = [_explain(error)] * len(appends)
        if change := log.catch_up(changes[-1].end if changes else announced):
            changes.append(change)
        return outcomes

    def _note(self, run_id: str, log: RunLog, grew_from: Position | None) -> None:
        """Queue the run for the index."""
        if signature := log.scan.signature:
            self.seen[run_id] = signature
        else:
            self.seen.pop(run_id, None)
        if grew_from and run_id in self._unsaved:
            grew_from = self._unsaved[run_id].grew_from
        self._unsaved[run_id] = RunUpdate.of(log, grew_from)
        self._schedule_save()

    def _schedule_save(self) -> None:
        if not self._save_scheduled and not self._closing.is_set():
            self._save_scheduled = True
            self._timers.start(self._save_later())

    async def _save_later(self) -> None:
        await asyncio.sleep(_INDEX_DELAY_SECONDS)
        self._save_scheduled = False
        try:
            await self.save()
        except RunLensError as error:
            logger.warning("the index is behind: %s", error)

    async def save(self) -> None:
        """Bring the index up with all that has been announced."""
        async with self._saving:
            if not (self._unsaved and self._index):
                return
            updates, self._unsaved = self._unsaved, {}
            try:
                outdated = await self._index.update(updates.values())
            except BaseException:
                again = {run_id: run._replace(grew_from=None) for run_id, run in updates.items()}
                self._unsaved = again | self._unsaved
                self._schedule_save()
                raise
        for run_id in outdated:
            self.seen[run_id] = UNSEEN
            if not self._closing.is_set():
                self.nudge(run_id)

    async def close(self) -> None:
        self._closing.set()
        await self._steps.wait()
        await self._timers.cancel()
        for run_id, run in self._runs.items():
            # A long run's scan is saved only now and then. The next start need not check the rest.
            is_indexed = self._index and run.log.scan.signature == self.seen.get(run_id)
            if is_indexed and len(run.log.scan.blocks) > 4 and run_id not in self._unsaved:
                self._note(run_id, run.log, None)
        try:
            await self.save()
        except RunLensError as error:
            logger.warning("the index is behind: %s", error)
        self._archives.close()


def _explain(error: Exception) -> Exception:
    if isinstance(error, OSError):
        return StorageError(f"the run's log could not be read or written: {error.strerror}")
    if isinstance(error, RewrittenError):
        return StoreUnavailableError("the run's log was rewritten meanwhile; try again")
    return error
