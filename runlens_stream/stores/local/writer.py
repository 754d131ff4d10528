"""Appending to a run's log: one lock, one write and one fsync for a whole group of batches."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from runlens_stream._support.files import atomic_file, lock_file, sync_folder, unlock_file
from runlens_stream.events.codec import Draft
from runlens_stream.events.entries import Position, Record, records_in
from runlens_stream.stores.appends import AppendPlan, Outcome
from runlens_stream.stores.base import Change
from runlens_stream.stores.local.batches import cut_back, remove_batch_note, write_all, write_batch
from runlens_stream.stores.local.layout import LOG, MARKER, Signature, claim
from runlens_stream.stores.local.lines import BLANK
from runlens_stream.stores.local.log import Announced, RunLog

_sync_data = getattr(os, "fdatasync", os.fsync)  # macOS has only fsync
_APPEND_FLAGS = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK


def lock_run(folder: str) -> int:
    """Exclude every other writer of one of our runs."""
    return lock_file(f"{folder}/{MARKER}", os.O_RDWR)


@contextlib.contextmanager
def write_lock(folder: str) -> Iterator[None]:
    lock = lock_run(folder)
    try:
        yield
    finally:
        unlock_file(lock)


class LogWriter:
    def __init__(self, log: RunLog, *, fsync: bool) -> None:
        self._log = log
        self._folder = log.identity.folder
        self._fsync = fsync
        self._claimed = False

    def append(
        self,
        batches: Sequence[Sequence[Draft]],
        announced: Announced | None,
        announce: Callable[[Change], None],
    ) -> list[Outcome]:
        """Store the batches. `announce` hears of other writers' lines, then of ours."""
        log = self._log
        lock, scan = self._lock(), log.scan
        try:
            if change := log.catch_up(announced):
                announce(change)
            if (log.scan is not scan or not log.info) and self._is_outdated(lock):
                return self.append(batches, change.end if change else announced, announce)
            before = log.head
            ids = log.ids()
            damage = log.scan.problems[0].error() if log.scan.problems else None
            plan = AppendPlan(batches, before, self._stored_event_finder(), damage)
            # Also with nothing new: a repeat may match a line that a killed writer never synced.
            signature = self._write(plan.records, any(len(batch) > 1 for batch in batches))
        finally:
            unlock_file(lock)
        if plan.records:
            for event_id, event in plan.events.items():
                ids.add(event_id, event.sequence)
            log.scan.add_own(plan.records, list(plan.events.values()))
            log.scan.signature = signature
            log.update_info()
            finished = log.scan.summary.is_finished
            announce(
                Change(log.identity.run_id, before, log.head, plan.records, finished, own=True)
            )
        return plan.outcomes

    def _lock(self) -> int:
        if not self._claimed:
            claim(Path(self._folder), sync=self._fsync)
            self._claimed = True
        try:
            return lock_run(self._folder)
        except FileNotFoundError:  # the run was deleted: start it anew
            claim(Path(self._folder), sync=self._fsync)
            return lock_run(self._folder)

    def _is_outdated(self, lock: int) -> bool:
        """Whether the run was deleted while we waited for its lock."""
        try:
            return not os.path.samestat(os.fstat(lock), os.stat(f"{self._folder}/{MARKER}"))
        except FileNotFoundError:
            return True

    def _stored_event_finder(self) -> Callable[[str], Record | None]:
        ids = self._log.ids()
        page: dict[int, Record] = {}  # a resent batch repeats neighbours

        def find(event_id: str) -> Record | None:
            sequence = ids.find(event_id)
            if sequence is None:
                return None
            if sequence not in page:
                page.clear()
                after = Position(sequence - 1)
                while not page:  # bad lines may lie between
                    found = self._log.read(after)
                    page.update((record.sequence, record) for record in records_in(found.entries))
                    after = found.end
            return page[sequence]

        return find

    def _write(self, records: Sequence[Record], has_batch: bool) -> Signature:
        scan = self._log.scan
        name = scan.signature.log if scan.signature else LOG
        size = scan.signature.size if scan.signature and scan.signature.name == name else 0
        path = f"{self._folder}/{name}"
        descriptor = os.open(path, _APPEND_FLAGS, 0o666)
        try:
            if size and size != scan.size:
                size -= self._set_aside_torn_tail(descriptor, path)
            ending = b"\n" if scan.end.unended and records else b""
            data = memoryview(ending + b"\n".join([*(record.encoded for record in records), b""]))
            end = size + len(data)
            try:
                if not size:  # a note that outlived its batch must not apply to another file
                    remove_batch_note(self._folder)
                if has_batch and records:
                    write_batch(self._folder, descriptor, size, data)
                else:
                    write_all(descriptor, data)
                if self._fsync:
                    _sync_data(descriptor)
                    if not size:
                        sync_folder(Path(path).parent)
            except OSError:
                cut_back(self._folder, descriptor, size)
                raise
            # With our own idea of the size, so that a line added without the lock is noticed.
            status = os.fstat(descriptor)
            return Signature(name, status.st_ino, end, status.st_mtime_ns)
        finally:
            os.close(descriptor)

    def _set_aside_torn_tail(self, descriptor: int, path: str) -> int:
        """Move out what a crash left of an unacknowledged line or batch. Returns its length."""
        with self._log.open() as source:
            torn = source.at(self._log.scan.size, source.size - self._log.scan.size)
        if torn.strip(BLANK):
            with atomic_file(Path(f"{path}.torn-{time.time_ns()}"), sync=self._fsync) as aside:
                aside.write(torn)
        if torn:
            cut_back(self._folder, descriptor, source.live_size - len(torn))
        return len(torn)
