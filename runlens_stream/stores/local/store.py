"""The local store: runs in folders under one root."""

import asyncio
import contextlib
import math
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from runlens_stream._support.files import folder_size
from runlens_stream._support.tasks import Tasks, wait_until
from runlens_stream._support.threads import Workers
from runlens_stream.errors import RunLensError, StoreUnavailableError, storage_errors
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
from runlens_stream.stores.local.index import Index, Indexed
from runlens_stream.stores.local.layout import Signature, is_ours, list_run_ids, locate
from runlens_stream.stores.local.lines import RewrittenError
from runlens_stream.stores.local.log import Announced, RunLog
from runlens_stream.stores.local.state import LocalState
from runlens_stream.stores.local.tracker import UNSEEN, Tracker, as_store_error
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
        self._index = Index(self.state_dir / "index.sqlite" if keep_index else None)
        self._workers = Workers("runlens-store", limit=32)
        self._tracker = Tracker(
            self.root, self._workers, self._announce, fsync=fsync, max_line_bytes=max_line_bytes
        )
        self._notifier = notifier
        self._watcher: Watcher | None = None
        self._tasks = Tasks()
        self._opening = asyncio.Lock()
        self._found: dict[str, Signature] | None = None
        self._unindexed: dict[str, Signature] = {}
        self._journal_current = asyncio.Event()
        self._all_indexed = asyncio.Event()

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
        await self._open_index()
        await wait_until(self._all_indexed, _LIST_WAIT_SECONDS)
        await self._sync_index()
        return RunList(await self._index.runs(query), len(self._unindexed))

    async def heads(self) -> dict[str, Position]:
        await self.wait_until_indexed()
        return await self._index.heads()

    async def wait_until_indexed(self) -> None:
        await self._open_index()
        await self._all_indexed.wait()
        await self._sync_index()

    async def journal_head(self) -> JournalRow:
        await self._open_index()
        await self._journal_current.wait()
        await self._sync_index()
        return await self._index.journal_head()

    async def journal(self, first: int, limit: int) -> list[JournalRow]:
        await self._open_index()
        await self._tracker.save()
        return await self._index.journal(first, limit)

    async def watch(self) -> None:
        if self._watcher:
            return
        found = await self._open_index()
        if self._watcher is None:
            loop = asyncio.get_running_loop()

            def on_changed(run_ids: list[str]) -> None:
                with contextlib.suppress(RuntimeError):  # the loop has closed
                    loop.call_soon_threadsafe(self._on_outside_change, run_ids)

            self._watcher = Watcher(self.root, self._seen, on_changed, self._notifier)
            self._watcher.start(found)
            self.add_listener(self._watcher.on_change)

    async def footprints(self) -> list[Footprint]:
        await self.wait_until_indexed()
        runs = await self._index.runs(RunQuery(limit=-1, active_since=-math.inf))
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
        await self._index.trim_journal()

    def run_dir(self, run_id: str) -> Path:
        return self.root / check_run_id(run_id)

    async def check_health(self) -> None:
        if not await self._workers.run(self.root.is_dir):
            raise StoreUnavailableError("the runs folder is missing")

    async def close(self) -> None:
        watcher, self._watcher = self._watcher, None
        if watcher:
            await self._workers.run(watcher.stop)
        await self._tasks.cancel()
        await self._tracker.close()
        await self._index.database.close()
        await self.state.close()
        self._workers.close()

    def _seen(self, run_id: str) -> Signature | None:
        # A run that waits to be indexed has its turn coming, unless it changes meanwhile.
        return self._unindexed.get(run_id) or self._tracker.seen.get(run_id)

    def _on_outside_change(self, run_ids: list[str]) -> None:
        for run_id in run_ids:
            if self._watcher:
                self._unindexed.pop(run_id, None)
                self._watcher.mark_active(run_id)
                self._tracker.refresh_soon(run_id)

    async def _open_index(self) -> dict[str, Signature]:
        """Take stock of the root, and start to index what has changed since last time."""
        async with self._opening:
            if self._found is None:
                found = await self._workers.run(self._survey)
                self._resume_from(await self._index.open(found), found)
                self._found = found
            return self._found

    def _resume_from(self, indexed: dict[str, Indexed], found: dict[str, Signature]) -> None:
        announced: dict[str, Announced] = dict(found)
        seen: dict[str, Signature] = {}
        changed = []
        history = []
        for run_id in indexed.keys() | found.keys():
            stored = indexed.get(run_id)
            seen[run_id] = UNSEEN
            if stored is None or stored.signature != found.get(run_id):
                changed.append(run_id)
            elif stored.head is None:
                history.append(run_id)
            else:
                announced[run_id] = stored.head
                seen[run_id] = stored.signature
        self._tracker.attach_index(self._index, announced, seen)
        self._unindexed = {r: found[r] for r in (*changed, *history) if r in found}
        history.sort(key=lambda run_id: found[run_id].modified_ns, reverse=True)
        self._tasks.start(self._catch_up(changed, history))

    def _survey(self) -> dict[str, Signature]:
        with storage_errors("cannot list the runs folder"):
            signatures = {
                run_id: locate(f"{self.root}/{run_id}") for run_id in list_run_ids(self.root)
            }
        return {run_id: signature for run_id, signature in signatures.items() if signature}

    async def _catch_up(self, changed: list[str], history: list[str]) -> None:
        await self._refresh(changed)
        self._journal_current.set()  # history adds no rows
        await self._refresh(history)
        self._all_indexed.set()

    async def _refresh(self, run_ids: Iterable[str]) -> None:
        for run_id in run_ids:
            with contextlib.suppress(RunLensError):  # the tracker has logged it
                await self._tracker.refresh(run_id)
            self._unindexed.pop(run_id, None)

    async def _sync_index(self) -> None:
        """Make the index show what a caller has just written, by hand too."""
        if self._watcher:
            await self._refresh(await self._workers.run(self._watcher.unseen_arrivals))
        await self._tracker.save()
