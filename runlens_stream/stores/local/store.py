"""The local store: runs in folders under one root."""

import asyncio
import contextlib
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from runlens_stream._support.files import folder_size, is_full
from runlens_stream._support.threads import Workers
from runlens_stream.errors import EmptiedError, StorageError, StoreUnavailableError, storage_errors
from runlens_stream.events.codec import Draft
from runlens_stream.events.entries import Position
from runlens_stream.events.limits import MIB
from runlens_stream.events.model import ObservabilityEvent, check_run_id
from runlens_stream.stores.base import (
    EventStore,
    Footprint,
    JournalRow,
    Page,
    RunInfo,
    RunList,
    RunQuery,
)
from runlens_stream.stores.local import retiring
from runlens_stream.stores.local.layout import is_ours, locate
from runlens_stream.stores.local.lines import RewrittenError
from runlens_stream.stores.local.listing import Listing
from runlens_stream.stores.local.log import RunLog
from runlens_stream.stores.local.state import LocalState
from runlens_stream.stores.local.tracker import Tracker, as_store_error
from runlens_stream.stores.local.watcher import Notifier, Watcher, notify_with_watchfiles

STATE_FOLDER = ".runlens"
_READ_ATTEMPTS = 5
_LIST_WAIT_SECONDS = 0.5


class LocalEventStore(EventStore):
    """Keeps each run in `<root>/<run_id>/runtime/events.jsonl`.

    Any number of processes may append and read at once. `fsync=False` gives up only the
    guarantee against power loss. `state_dir` moves the index and the server's state out of
    `<root>/.runlens`; `keep_index=False` holds the index in memory instead.
    """

    state: LocalState

    def __init__(
        self,
        root: str | os.PathLike[str] = "runs",
        *,
        state_dir: str | os.PathLike[str] | None = None,
        fsync: bool = True,
        max_line_bytes: int = 16 * MIB,
        keep_index: bool = True,
        notifier: Notifier = notify_with_watchfiles,
    ) -> None:
        super().__init__()
        self.root = Path(root).expanduser().resolve()
        self.state_dir = Path(state_dir).resolve() if state_dir else self.root / STATE_FOLDER
        self.fsync = fsync
        self.keeps_index = keep_index
        self.state = LocalState(self.state_dir)
        self._workers = Workers("runlens-store", limit=32)
        self._tracker = Tracker(
            self.root, self._workers, self._announce, fsync=fsync, max_line_bytes=max_line_bytes
        )
        self._notifier = notifier
        self._watcher: Watcher | None = None
        index_path = self.state_dir / "index.sqlite" if keep_index else None
        self._listing = Listing(
            self.root, index_path, self._tracker, self._workers, self._unseen_arrivals
        )

    def append(
        self, run_id: str, drafts: Sequence[Draft]
    ) -> asyncio.Future[list[ObservabilityEvent]]:
        return self._tracker.append(run_id, drafts)

    async def read(self, run_id: str, after: Position) -> Page:
        for _ in range(_READ_ATTEMPTS):
            log = await self._tracker.refresh(run_id)
            try:
                if after == log.head:  # which touches no file
                    page = log.read(after)
                else:
                    page = await self._workers.run(log.read, after)
            except RewrittenError:
                log.suspect = True
            except OSError as error:
                raise as_store_error(error) from error
            else:
                if self._watcher and not (page.more or page.finished):
                    self._watcher.mark_active(run_id)
                return page
        raise StoreUnavailableError("the run's log keeps being rewritten; try again")

    async def run(self, run_id: str) -> RunInfo | None:
        return (await self._tracker.refresh(run_id)).info

    async def runs(self, query: RunQuery) -> RunList:
        return await self._listing.runs(query, _LIST_WAIT_SECONDS)

    async def heads(self) -> dict[str, Position]:
        return await self._listing.heads()

    async def wait_until_indexed(self) -> None:
        await self._listing.wait_until_indexed()

    async def journal_head(self) -> JournalRow:
        return await self._listing.journal_head()

    async def journal(self, first: int, limit: int) -> list[JournalRow]:
        return await self._listing.journal(first, limit)

    async def watch(self) -> None:
        if self._watcher:
            return
        found = await self._listing.open()
        if self._watcher is None:
            loop = asyncio.get_running_loop()

            def on_changed(run_ids: list[str]) -> None:
                with contextlib.suppress(RuntimeError):  # the loop has closed
                    loop.call_soon_threadsafe(self._on_outside_change, run_ids)

            self._watcher = Watcher(self.root, self._listing.seen, on_changed, self._notifier)
            self._watcher.start(found)
            self.add_listener(self._watcher.on_change)

    async def footprints(self) -> list[Footprint]:
        runs, _ = await self._listing.runs(RunQuery(limit=-1, active_since=-math.inf), None)
        return await self._workers.run(lambda: [self._footprint(run) for run in runs])

    def _footprint(self, run: RunInfo) -> Footprint:
        folder = self.root / run.run_id
        signature = locate(str(folder))
        archived = signature is not None and signature.is_archive
        return Footprint(run, folder_size(folder), archived, is_ours(folder))

    async def archive(self, run_id: str, head: Position) -> int | None:
        folder = self.run_dir(run_id)
        size = await self._workers.run(folder_size, folder)
        if not await self._retire(retiring.archive, run_id, head):
            return None
        return size - await self._workers.run(folder_size, folder)

    async def delete(self, run_id: str, head: Position) -> bool:
        return await self._retire(retiring.delete, run_id, head)

    async def _retire(
        self, action: Callable[[RunLog, Position], bool], run_id: str, head: Position
    ) -> bool:
        with storage_errors("the run's files could not be changed"):
            done = await self._workers.run(action, await self._tracker.refresh(run_id), head)
        await self._tracker.refresh(run_id)
        return done

    async def tidy(self) -> None:
        await self.wait_until_indexed()
        await self._workers.run(retiring.finish_deletions, self.root)
        with contextlib.suppress(
            StorageError, EmptiedError
        ):  # it must not keep room from being freed
            await self._listing.index.trim_journal()

    async def compact(self) -> None:
        await self.wait_until_indexed()  # which removes the deleted runs' rows
        await self._listing.index.database.compact()
        await self.state.compact()

    def run_dir(self, run_id: str) -> Path:
        return self.root / check_run_id(run_id)

    async def check_health(self) -> None:
        if not await self._workers.run(self.root.is_dir):
            raise StoreUnavailableError("the runs folder is missing")
        for folder in (self.root, self.state_dir):
            if await self._workers.run(is_full, folder):
                raise StoreUnavailableError("the disk is full, so no event can be stored")

    async def close(self) -> None:
        watcher = self._watcher
        self._watcher = None
        if watcher:
            await self._workers.run(watcher.stop)
        await self._listing.stop()
        await self._tracker.close()
        await self._listing.index.database.close()
        await self.state.close()
        self._workers.close()

    def _on_outside_change(self, run_ids: list[str]) -> None:
        for run_id in run_ids:
            if self._watcher:
                self._watcher.mark_active(run_id)
                self._listing.refresh_soon(run_id)

    async def _unseen_arrivals(self) -> list[str]:
        return await self._workers.run(self._watcher.unseen_arrivals) if self._watcher else []
