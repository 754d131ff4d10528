"""Keeping the derived files of our finished runs current, with or without a server."""

import asyncio
import contextlib
import logging
import os
import re
import time
from pathlib import Path

from runlens_stream._support.files import lock_file, unlock_file
from runlens_stream._support.tasks import Tasks, wait_until
from runlens_stream._support.threads import Workers
from runlens_stream.errors import RunLensError, RunNotFoundError, storage_errors
from runlens_stream.events.entries import Record
from runlens_stream.events.limits import KIB
from runlens_stream.explain.derived import STAMP, DerivedFiles, Stamp
from runlens_stream.explain.documents import our_manifest
from runlens_stream.stores.base import Change
from runlens_stream.stores.local.layout import MARKER, is_ours, list_run_ids, locate
from runlens_stream.stores.local.lines import RewrittenError
from runlens_stream.stores.local.log import RunLog
from runlens_stream.stores.local.tracker import Tracker

logger = logging.getLogger("runlens_stream")

_ENDING = re.compile(rb'"run\.(?:completed|failed)"')
_TAIL_BYTES = 640 * KIB  # holds the largest event
# Finalizing reads the whole run, so a stream of late events gets a share of the time, not all.
_REST_FACTOR = 4
_OTHERS_GRACE_SECONDS = 2
_START_UP_SECONDS = 0.5  # a server has better things to do at first


def finalize_in_place(log: RunLog, sync: bool) -> list[str] | None:
    """Returns the files left alone as not ours, or None if the log has moved on meanwhile."""
    info, signature, folder = log.info, log.scan.signature, Path(log.identity.folder)
    assert info and signature
    if info.problems:
        raise info.problems[0].error()
    lock = lock_file(folder / "runtime", os.O_RDONLY)  # not the writers': they need not wait
    try:
        if locate(str(folder)) != signature or log.info is not info:
            return None
        # An archived run's views would take more room than the archive saves.
        with DerivedFiles(folder, sync=sync, views=not signature.name.endswith(".gz")) as files:
            records = (entry for entry in log.entries() if isinstance(entry, Record))
            files.add(record for record in records if record.sequence <= info.head.sequence)
            return files.commit(our_manifest(folder, info.run_id, info.summary), signature.size)
    finally:
        unlock_file(lock)


def _may_be_unfinalized(path: str) -> bool:
    """A guess from `stat` and the log's end, cheap enough to make for every run at start-up."""
    if not os.path.exists(f"{path}/{MARKER}"):
        return False
    if not is_ours(folder := Path(path)) or not (signature := locate(path)):
        return False
    if (folder / STAMP).exists():
        return Stamp.read(folder).log_size != signature.size
    with contextlib.suppress(OSError), (folder / signature.name).open("rb") as log:
        log.seek(max(0, signature.size - _TAIL_BYTES))
        return _ENDING.search(log.read(_TAIL_BYTES)) is not None
    return False


class Finalizer:
    def __init__(self, root: Path, tracker: Tracker, workers: Workers, *, fsync: bool) -> None:
        self._root = root
        self._tracker = tracker
        self._workers = workers
        self._fsync = fsync
        self._due: dict[str, None] = {}
        self._tasks = Tasks()
        self._finished_by_others: set[str] = set()
        self._working = False
        self._has_looked = False
        self._hurry = asyncio.Event()

    def on_change(self, change: Change) -> None:
        if change.finished and change.own:
            self._add(change.run_id)
        elif change.finished and self._has_looked:
            # Another process finalizes what it writes, unless it dies first.
            if not self._finished_by_others:
                self._tasks.start(self._look_after_others())
            self._finished_by_others.add(change.run_id)

    def look_for_unfinalized(self) -> None:
        if not self._has_looked:
            self._has_looked = True
            self._tasks.start(self._look_at_all())

    async def wait(self) -> None:
        self._hurry.set()
        try:
            await self._tasks.wait()
        finally:
            self._hurry.clear()

    async def finalize_now(self, run_id: str) -> list[str]:
        while True:
            log = await self._tracker.look(run_id)
            if log.info is None:
                raise RunNotFoundError
            with storage_errors("the derived files could not be written"):
                left_alone = await self._workers.run(finalize_in_place, log, self._fsync)
            if left_alone is not None:
                return left_alone

    async def close(self) -> None:
        await self._tasks.cancel()

    async def _look_at_all(self) -> None:
        await wait_until(self._hurry, _START_UP_SECONDS)
        await self._look(None)

    async def _look_after_others(self) -> None:
        await wait_until(self._hurry, _OTHERS_GRACE_SECONDS)
        run_ids, self._finished_by_others = self._finished_by_others, set()
        await self._look(run_ids)

    async def _look(self, run_ids: set[str] | None) -> None:
        def find() -> list[str]:
            candidates = list_run_ids(self._root) if run_ids is None else run_ids
            return [
                run_id for run_id in candidates if _may_be_unfinalized(f"{self._root}/{run_id}")
            ]

        with contextlib.suppress(OSError):  # a root that cannot be listed fails elsewhere, aloud
            for run_id in await self._workers.run(find):
                self._add(run_id)

    def _add(self, run_id: str) -> None:
        self._due[run_id] = None
        if not self._working:
            self._working = True
            self._tasks.start(self._work())

    async def _work(self) -> None:
        try:
            while self._due:
                run_id = next(iter(self._due))
                del self._due[run_id]
                began = time.monotonic()
                await self._finalize(run_id)
                await wait_until(self._hurry, (time.monotonic() - began) * _REST_FACTOR)
        finally:
            self._working = False

    async def _finalize(self, run_id: str) -> None:
        try:
            log = await self._tracker.look(run_id)
            is_due = log.info and log.info.finished and not log.info.problems
            if is_due and await self._workers.run(finalize_in_place, log, self._fsync) is None:
                self._due[run_id] = None
        except (RunLensError, OSError, RewrittenError) as error:
            logger.warning("cannot finalize run %r: %s", run_id, getattr(error, "strerror", error))
