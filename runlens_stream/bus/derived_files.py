"""The projection that keeps our finished runs' metrics, views and manifest current.

It belongs to the bus, so that an agent with no server gets these files too. A run's stamp holds
the size of the log that its files were made from, so any process can tell that they are behind.
"""

import contextlib
import os
from collections.abc import AsyncIterator
from pathlib import Path

from runlens_stream._support.files import folder_size, lock_file, unlock_file
from runlens_stream._support.threads import Workers
from runlens_stream.bus.observer_errors import ObserverErrors
from runlens_stream.bus.projection import Projection
from runlens_stream.errors import (
    NotFoundError,
    RunNotFoundError,
    RunReadOnlyError,
    storage_errors,
)
from runlens_stream.events.catalog import RUN_ENDINGS
from runlens_stream.events.entries import START, records_in
from runlens_stream.events.limits import MIB
from runlens_stream.explain.derived import STAMP, DerivedFiles, Stamp
from runlens_stream.explain.documents import our_manifest
from runlens_stream.stores.base import Change, EventStore
from runlens_stream.stores.local.layout import MARKER, Signature, is_ours, list_run_ids, locate
from runlens_stream.stores.local.store import LocalEventStore
from runlens_stream.stores.reading import find_run, read_range

_TAIL_BYTES = MIB  # holds the largest event
_OTHERS_GRACE_SECONDS = 2


class Finalizer(Projection):
    """Does nothing by itself on a database, where a run's files stay with its agent."""

    name = "derived-files"
    least_share = 0.2

    def __init__(self, store: EventStore, errors: ObserverErrors) -> None:
        super().__init__(store, errors)
        self._local = store if isinstance(store, LocalEventStore) else None
        # One thread, so that tidying up after a cancelled step waits for the step's own work.
        self._thread = Workers("runlens-derived-files", limit=1)
        # Until `start`, this process answers only for the runs that it finishes itself.
        self._covers_others = False
        self._is_started = self._is_surveyed = True
        if self._local:
            store.add_listener(self._on_change)

    def start(self) -> None:
        if self._local and not self._covers_others:
            self._covers_others = True
            self._is_surveyed = False
            super().start()

    async def catch_up(self) -> None:
        self._follower.resume_postponed()
        await super().catch_up()

    async def close(self) -> None:
        await super().close()
        self._thread.close()

    async def finalize(self, run_id: str, out: Path | None = None) -> list[str]:
        """Write a run's files now, in place or into `out`. Returns those left alone as not ours."""
        folder = self._store.run_dir(run_id)
        if (await find_run(self._store, run_id, whole=True)).legacy_trace:
            raise NotFoundError("an old run has no events to derive files from")
        if out is None and self._local and is_ours(folder):
            async with self._exclusively():
                return await self._write_in_place(run_id)
        if out is None or out.resolve().is_relative_to(folder):
            raise RunReadOnlyError(
                "only our own local runs are finalized in place; name another folder with --out"
            )
        async with self._exclusively(), self._resources() as resources:
            return await self._write(resources, run_id, out, log=None)

    async def shrink_after_archiving(self, run_id: str) -> int:
        """Remove the views, which take more room than an archive saves. Returns the bytes freed."""
        folder = self._store.run_dir(run_id)
        if not (self._local and is_ours(folder)):
            return 0
        size = await self._thread.run(folder_size, folder)
        await self.finalize(run_id)
        return size - await self._thread.run(folder_size, folder)

    def _on_change(self, change: Change) -> None:
        if change.finished and change.own:
            self._schedule(change.run_id)
        elif change.finished and self._covers_others:
            # Another process finalizes what it writes, unless it dies first.
            self._schedule(change.run_id, _OTHERS_GRACE_SECONDS)

    async def _survey(self) -> list[str]:
        assert self._local
        return await self._thread.run(_find_unfinalized, self._local.root)

    async def _step(self, *, small: bool) -> bool:
        run_id = self._follower.take()
        assert run_id is not None
        with self._follower.turn(run_id):
            if await self._thread.run(_is_outdated, self._store.run_dir(run_id)):
                run = await self._store.run(run_id)
                if run and run.finished and not run.problems:
                    with contextlib.suppress(RunNotFoundError):  # deleted meanwhile
                        await self._write_in_place(run_id)
        return self._follower.has_due_runs

    async def _write_in_place(self, run_id: str) -> list[str]:
        folder = self._store.run_dir(run_id)
        async with self._resources() as resources:
            log = await self._thread.run(_lock_files, resources, folder)
            return await self._write(resources, run_id, folder, log)

    async def _write(
        self, resources: contextlib.ExitStack, run_id: str, out: Path, log: Signature | None
    ) -> list[str]:
        """`log` was seen before the run is read, so the stamp never claims more than was read."""
        run = await find_run(self._store, run_id, whole=True)
        is_archived = log is not None and log.is_archive
        sync = self._local.fsync if self._local else True
        files = DerivedFiles(out, sync=sync, views=not is_archived)
        await self._thread.run(resources.enter_context, files)
        async for entries in read_range(self._store, run_id, START, run.head):
            await self._thread.run(files.add, records_in(entries))

        def commit() -> list[str]:
            manifest = our_manifest(self._store.run_dir(run_id), run_id, run.summary)
            return files.commit(manifest, log.size if log else 0)

        return await self._thread.run(commit)

    @contextlib.asynccontextmanager
    async def _resources(self) -> AsyncIterator[contextlib.ExitStack]:
        resources = contextlib.ExitStack()
        with storage_errors("the derived files could not be written"):
            try:
                yield resources
            finally:
                await self._thread.run(resources.close)


def _lock_files(resources: contextlib.ExitStack, folder: Path) -> Signature:
    """Keep other processes' finalizers out, but not writers. Returns the log as it is now."""
    with contextlib.suppress(FileNotFoundError):
        resources.callback(unlock_file, lock_file(folder / "runtime", os.O_RDONLY))
        if log := locate(str(folder)):
            return log
    raise RunNotFoundError


def _is_outdated(folder: Path) -> bool:
    log = locate(str(folder))
    with contextlib.suppress(OSError):  # what we may not even read is not ours to write
        return log is not None and is_ours(folder) and Stamp.read(folder).log_size != log.size
    return False


def _find_unfinalized(root: Path) -> list[str]:
    """A guess from `stat` and the logs' ends, cheap enough to make for every run at start-up."""
    try:
        run_ids = list_run_ids(root)
    except OSError:  # a root that cannot be listed fails elsewhere, aloud
        return []
    marked = [run_id for run_id in run_ids if os.path.exists(f"{root}/{run_id}/{MARKER}")]
    return [r for r in marked if _is_outdated(root / r) and _may_have_finished(root / r)]


def _may_have_finished(folder: Path) -> bool:
    if (folder / STAMP).exists():
        return True
    log = locate(str(folder))
    if log is None:
        return False
    with contextlib.suppress(OSError), (folder / log.name).open("rb") as file:
        file.seek(max(0, log.size - _TAIL_BYTES))
        tail = file.read(_TAIL_BYTES)
        return any(f'"{ending}"'.encode() in tail for ending in RUN_ENDINGS)
    return False
