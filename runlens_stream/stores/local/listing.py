"""Answers about all runs, and bringing the index up to the root so that it can give them.

The index may be behind at start-up, empty after damage, or unable to write on a full disk. Each
answer waits for what it needs, and adds what the tracker could not save.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable, Mapping
from pathlib import Path

from runlens_stream._support.tasks import Tasks, wait_until
from runlens_stream._support.threads import Workers
from runlens_stream.errors import EmptiedError, RunLensError, StorageError, storage_errors
from runlens_stream.events.entries import Position
from runlens_stream.stores.base import JournalRow, RunInfo, RunList, RunQuery
from runlens_stream.stores.local.index import Index, Indexed
from runlens_stream.stores.local.layout import Signature, list_run_ids, locate
from runlens_stream.stores.local.log import Announced
from runlens_stream.stores.local.tracker import UNSEEN, Tracker
from runlens_stream.stores.reading import again_if_emptied

_Unsaved = Mapping[str, RunInfo | None]


class Listing:
    """`arrivals` gives the runs that came or went, and that the tracker has yet to see."""

    def __init__(
        self,
        root: Path,
        index_path: Path | None,
        tracker: Tracker,
        workers: Workers,
        arrivals: Callable[[], Awaitable[list[str]]],
    ) -> None:
        self.index = Index(index_path, self._known_files, self._index_all_again)
        self._root = root
        self._tracker = tracker
        self._workers = workers
        self._arrivals = arrivals
        self._tasks = Tasks()
        self._opening = asyncio.Lock()
        self._found: dict[str, Signature] | None = None  # at start-up
        self._unindexed: dict[str, Signature] = {}  # those whose turn is coming
        self._changed: list[str] = []
        self._history: list[str] = []  # the newest last
        self._journal_current = asyncio.Event()
        self._all_indexed = asyncio.Event()

    async def open(self) -> dict[str, Signature]:
        """Take stock of the root, and start to index what has changed since last time."""
        async with self._opening:
            if self._found is None:
                found = self._unindexed = await self._workers.run(self._survey)
                self._resume_from(await again_if_emptied(self.index.load), found)
                self._found = found
            return self._found

    def seen(self, run_id: str) -> Signature | None:
        """For the watcher: a run that waits its turn needs no report, unless it changes."""
        return self._unindexed.get(run_id) or self._tracker.seen.get(run_id)

    def refresh_soon(self, run_id: str) -> None:
        self._unindexed.pop(run_id, None)
        self._tracker.refresh_soon(run_id)

    async def runs(self, query: RunQuery, wait_seconds: float | None) -> RunList:
        async def ask() -> RunList:
            unsaved = await self.wait_until_indexed(wait_seconds)
            limit = query.limit + len(unsaved) if query.limit >= 0 else -1
            runs = await self.index.runs(query._replace(limit=limit))
            return RunList(_with_unsaved(runs, unsaved, query), len(self._unindexed))

        return await again_if_emptied(ask)

    async def heads(self) -> dict[str, Position]:
        async def ask() -> dict[str, Position]:
            unsaved = await self.wait_until_indexed()
            heads = {r: head for r, head in (await self.index.heads()).items() if r not in unsaved}
            return heads | {run_id: run.head for run_id, run in unsaved.items() if run}

        return await again_if_emptied(ask)

    async def journal_head(self) -> JournalRow:
        async def ask() -> JournalRow:
            await self.open()
            await self._journal_current.wait()
            await self._save()
            return await self.index.journal_head()

        return await again_if_emptied(ask)

    async def journal(self, first: int, limit: int) -> list[JournalRow]:
        async def ask() -> list[JournalRow]:
            await self.open()
            await self._tracker.save()
            return await self.index.journal(first, limit)

        return await again_if_emptied(ask)

    async def wait_until_indexed(self, seconds: float | None = None) -> _Unsaved:
        """Returns the runs that the index could not take, with None for those that are gone."""
        await self.open()
        await wait_until(self._all_indexed, seconds)
        try:
            await self._save()
        except StorageError:
            return self._tracker.unsaved()
        except EmptiedError:
            return await self.wait_until_indexed(seconds)
        return {}

    async def stop(self) -> None:
        await self._tasks.cancel()

    async def _save(self) -> None:
        """Make the index show what a caller has just written, by hand too."""
        await self._refresh(await self._arrivals())
        await self._tracker.save()

    def _survey(self) -> dict[str, Signature]:
        with storage_errors("cannot list the runs folder"):
            signatures = {r: locate(f"{self._root}/{r}") for r in list_run_ids(self._root)}
        return {run_id: signature for run_id, signature in signatures.items() if signature}

    def _known_files(self) -> dict[str, Signature]:
        known = self._tracker.seen.copy() | self._unindexed.copy()  # copied, for another thread
        return {run_id: file for run_id, file in known.items() if file is not UNSEEN}

    def _resume_from(self, indexed: dict[str, Indexed], found: dict[str, Signature]) -> None:
        announced: dict[str, Announced] = dict(found)
        seen: dict[str, Signature] = {}
        history = {}
        for run_id in indexed.keys() | found.keys():
            stored = indexed.get(run_id)
            seen[run_id] = UNSEEN
            if stored is None or stored.signature != found.get(run_id):
                self._changed.append(run_id)
                continue
            if stored.head is not None:
                announced[run_id] = stored.head
            if stored.is_listed:
                seen[run_id] = stored.signature
            else:
                history[run_id] = stored.signature
        self._tracker.attach_index(self.index, announced, seen)
        self._unindexed = {run_id: found[run_id] for run_id in self._changed if run_id in found}
        self._index_history(history)

    def _index_all_again(self) -> None:
        if self._found is not None:  # or `open` is about to
            files = self._known_files()
            self._tracker.seen.update(dict.fromkeys(files, UNSEEN))
            self._index_history(files)

    def _index_history(self, files: dict[str, Signature]) -> None:
        self._unindexed = self._unindexed | files
        self._history = sorted(files, key=lambda run_id: files[run_id].modified_ns)
        self._all_indexed.clear()
        self._tasks.ensure_running(self._catch_up)

    async def _catch_up(self) -> None:
        while self._changed:
            await self._refresh([self._changed.pop()])
        self._journal_current.set()  # history adds no rows
        while self._history:
            await self._refresh([self._history.pop()])
        self._all_indexed.set()

    async def _refresh(self, run_ids: Iterable[str]) -> None:
        for run_id in run_ids:
            with contextlib.suppress(RunLensError):  # the tracker has logged it
                await self._tracker.refresh(run_id)
            self._unindexed.pop(run_id, None)


def _with_unsaved(indexed: list[RunInfo], unsaved: _Unsaved, query: RunQuery) -> list[RunInfo]:
    if not unsaved:
        return indexed
    runs = [run for run in indexed if run.run_id not in unsaved]
    runs += [run for run in unsaved.values() if run and query.matches(run)]
    runs.sort(key=lambda run: (run.activity, run.run_id), reverse=True)
    return runs[: query.limit] if query.limit >= 0 else runs
