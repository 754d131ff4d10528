"""Following and reading one run's log. Everything here blocks, so the store calls it in threads.

Invariants:
- `scan` describes a prefix of the file that has been checked. It only grows. When that prefix
  changes, the log takes a new `Scan` object, so `is` tells whether it was replaced.
- `catch_up` and appending change the scan, and the tracker has them take turns. Reading may
  happen in any thread at any time, so it goes by `info`, which is replaced whole.
- Every read checks the bytes against the scan. A mismatch raises RewrittenError, and the caller
  sets `suspect`, which makes the next `catch_up` check everything.
"""

import contextlib
import json
import threading
from bisect import bisect_right
from collections.abc import Iterator
from pathlib import Path

from runlens_stream.errors import StaleCursorError, StoreUnavailableError
from runlens_stream.events.deltas import DeltaContexts
from runlens_stream.events.entries import START, Entry, Position, Record, extend_checksum
from runlens_stream.events.limits import MIB
from runlens_stream.explain.summary import RunSummary
from runlens_stream.stores.base import Change, Page, RunInfo
from runlens_stream.stores.local.batches import unfinished_batch_bytes
from runlens_stream.stores.local.copies import Copies
from runlens_stream.stores.local.ids import EventIds
from runlens_stream.stores.local.layout import (
    LEGACY_TRACES,
    LOG,
    Signature,
    is_ours,
    locate,
    stays_inside,
)
from runlens_stream.stores.local.lines import PROBLEM_BYTES, LogIdentity, RewrittenError
from runlens_stream.stores.local.scan import Block, Scan
from runlens_stream.stores.local.segments import Archives, LogBytes

# Up to this many new bytes travel with their announcement; more are read back in pages.
_ANNOUNCED_BYTES = MIB

Announced = Position | Signature
"""How far listeners know a run: a position, or the file as it was when watching began."""


class RunLog:
    def __init__(
        self, identity: LogIdentity, archives: Archives, copies: Copies, closing: threading.Event
    ) -> None:
        self.identity = identity
        self.scan = Scan(rules=identity.rules)
        self.info: RunInfo | None = None  # None: there is no such run
        self.suspect = False  # the scan may not hold, whatever `stat` says
        self._archives = archives
        self._copies = copies
        self._closing = closing
        self._ids: EventIds | None = None
        self._deltas: DeltaContexts | None = None
        self._name = LOG

    @property
    def head(self) -> Position:
        return self.info.head if self.info else START

    @property
    def is_closing(self) -> bool:
        return self._closing.is_set()

    def restore(self, saved: Scan) -> None:
        """Go on from a saved scan. The next `catch_up` checks it against the file."""
        if saved.rules != self.identity.rules and not saved.is_verbatim:
            self.suspect = True  # its lines may read differently now, so they are checked anew
            return
        saved.rules = self.identity.rules
        self.scan = saved
        self._ids = self._deltas = None
        self._name = saved.signature.log if saved.signature else LOG

    def open(self) -> LogBytes:
        return LogBytes(self.identity.folder, self._name, self._archives)

    def end_of_whole_batches(self, source: LogBytes) -> int:
        return source.size - unfinished_batch_bytes(self.identity.folder, source.live_size)

    def catch_up(self, announced: Announced | None = None) -> Change | None:
        """Check what is new in the file, and say how the log differs from `announced`."""
        scan = self.scan
        scanned_to = scan.end.position
        known_problems = scan.problem_count
        new_entries = self._scan_file()
        if self.scan is not scan:
            scanned_to = START
            known_problems = 0
        if isinstance(announced, Signature):
            announced = self.position_when(announced)
        if announced is None or announced == self.head:
            return None
        replaced = announced != scanned_to and not self.holds(announced)
        before = START if replaced else announced
        return Change(
            self.identity.run_id,
            before,
            self.head,
            entries=new_entries if before == scanned_to else None,
            finished=self.info is not None and self.info.finished,
            problems=self.scan.problem_count - known_problems,
            replaced=replaced,
        )

    def update_info(self) -> None:
        """Publish the scan's state as `info`, which readers can trust as one moment."""
        scan = self.scan
        signature = scan.signature
        if signature is None or not (scan.size or self._is_safe(signature)):
            self.info = None
            return
        run_id = self.identity.run_id
        activity = signature.modified_ns / 1e9
        if signature.name in LEGACY_TRACES:
            summary = _legacy_summary(Path(self.identity.folder))
            self.info = RunInfo(run_id, START, summary, activity, legacy_trace=signature.name)
        else:
            self.info = RunInfo(
                run_id, scan.end.position, scan.summary, activity, scan.problems, scan.problem_count
            )

    def ids(self) -> EventIds:
        """Collected only when the log grows, which a finished run never does."""
        if self._ids is None:
            ids = EventIds()
            for entry in self.entries():
                if isinstance(entry, Record):
                    ids.add(entry.fields()["event_id"], entry.sequence)
            self._ids = ids
        return self._ids

    def entries(self) -> Iterator[Entry]:
        if not self.scan.size:
            return
        with self.open() as source:
            for block in self.scan.blocks:
                self._stop_if_closing(is_short_job=block.offset < _ANNOUNCED_BYTES)
                yield from self._entries_of(block, source)

    def read(self, after: Position) -> Page:
        """Raises StaleCursorError, or RewrittenError if the file is no longer what was checked."""
        info = self.info
        head = info.head if info else START
        finished = info is not None and info.finished
        if after in (head, head._replace(checksum=None)):
            return Page((), head, more=False, finished=finished)
        scan = self.scan
        block = scan.blocks[scan.block_after(after)]
        entries: list[Entry] = []
        if block.length:
            with self.open() as source:
                entries = self._entries_of(block, source)
        passed = bisect_right(entries, after[:2], key=lambda entry: entry.position[:2])
        reached = entries[passed - 1].position if passed else block.start.position
        if passed == len(entries) and reached.is_before(after):
            raise StaleCursorError
        if after.checksum not in (None, reached.checksum) and not self._is_format_1_cursor(after):
            raise StaleCursorError
        end = entries[-1].position if entries else reached
        return Page(entries[passed:], end, more=end != head, finished=finished and end == head)

    def holds(self, position: Position) -> bool:
        try:
            return position == START or bool(self.read(position))
        except StaleCursorError:
            return False

    def position_when(self, signature: Signature) -> Position:
        """Where the log ended when its file looked like `signature`."""
        if signature == self.scan.signature or not self.scan.size:
            return self.head
        with self.open() as source:
            offset = self._offset_when(source, signature)
            if offset >= self.scan.size:
                return self.head
            block = next(b for b in reversed(self.scan.blocks) if b.offset <= offset)
            _, checker = block.check_again(source, self.identity, offset)
            return checker.checkpoint().position

    def _offset_when(self, source: LogBytes, signature: Signature) -> int:
        older_files = source.size - source.live_size
        return older_files + signature.size if signature.name == self._name else older_files

    def _scan_file(self) -> list[Entry] | None:
        """Bring the scan up to the file. Returns the new entries, or None if they are too many."""
        signature = locate(self.identity.folder)
        if signature == self.scan.signature and not self.suspect:
            if self.info is None:  # the scan was restored
                self.update_info()
            return []
        entries: list[Entry] | None = []
        if signature is None or signature.name in LEGACY_TRACES or not self._is_safe(signature):
            self._name = LOG
            self._start_over()
        else:
            self._name = signature.log
            with self.open() as source:
                try:
                    self._verify(source, signature)
                    entries = self._extend(source, signature)
                except RewrittenError:
                    self._start_over()
                    entries = self._extend(source, signature)
        self.scan.signature = signature
        self.suspect = False
        self.update_info()
        return entries

    def _start_over(self) -> None:
        self.scan = Scan(rules=self.identity.rules)
        self._ids = self._deltas = None
        self.identity = self.identity._replace(is_known_ours=False)

    def _is_safe(self, signature: Signature) -> bool:
        return stays_inside(self.identity.folder, signature.name)

    def _verify(self, source: LogBytes, now: Signature) -> None:
        """Raise RewrittenError unless the scan still holds for the file."""
        blocks = self.scan.blocks
        if self.suspect:
            for block in blocks:
                self._stop_if_closing(is_short_job=block.offset < _ANNOUNCED_BYTES)
                block.entries(source, self.identity)
            return
        was = self.scan.signature
        if was is not None and was.lives_on_in(now) and was.size != now.size:
            # A file that only grew is checked at both ends; reading checks the blocks between.
            # Our own writers only append, many times a second, so there the last lines will do.
            last = [block for block in blocks[-2:] if block.length][-1:]
            blocks = last if self.identity.is_known_ours else list({blocks[0], *blocks[-2:]})
        if not all(block.is_intact(source) for block in blocks):
            raise RewrittenError

    def _extend(self, source: LogBytes, signature: Signature) -> list[Entry] | None:
        checked = self.scan.size
        if source.size == checked:
            return []
        # The file may have grown since `signature`, but the scan must match that moment.
        end = min(self.end_of_whole_batches(source), self._offset_when(source, signature))
        is_small = end - checked <= _ANNOUNCED_BYTES
        entries: list[Entry] = []
        is_like_ours = checked and self.scan.blocks[-1].verbatim
        if is_like_ours and not self.identity.is_known_ours and is_ours(Path(self.identity.folder)):
            self.identity = self.identity._replace(is_known_ours=True)
        try:
            self._deltas = self._deltas or self.scan.delta_contexts(source, self.identity)
            for found in self.scan.extend(source, end, self.identity, self.ids(), self._deltas):
                block = self.scan.blocks[-1]
                if block.offset >= checked:  # so `found` is the whole block
                    self._copies.keep(self.identity.run_id, block, found)
                self._stop_if_closing(is_short_job=is_small)
                if is_small:
                    entries += found
        except OSError:
            self._ids = self._deltas = None  # they may know lines that the scan does not
            raise
        return entries if is_small else None

    def _stop_if_closing(self, *, is_short_job: bool) -> None:
        if self.is_closing and not is_short_job:
            raise StoreUnavailableError("the store is closing")

    def _entries_of(self, block: Block, source: LogBytes) -> list[Entry]:
        entries = self._copies.find(self.identity.run_id, block)
        if entries is None or not block.is_intact(source):
            entries = block.entries(source, self.identity)
            self._copies.keep(self.identity.run_id, block, entries)
        return entries

    def _is_format_1_cursor(self, position: Position) -> bool:
        """Version 1 of the stored formats covered every event as it is served."""
        if self.scan.covers_served_bytes:
            return False
        checksum = 0
        for entry in self.entries():
            if position.is_before(entry.position):
                break
            served = entry.encoded if isinstance(entry, Record) else PROBLEM_BYTES
            checksum = extend_checksum(served, checksum)
        return checksum == position.checksum


def _legacy_summary(folder: Path) -> RunSummary:
    """An old run has no events; only its manifest can say that it failed."""
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError, RecursionError):
        manifest = folder / "manifest.json"
        if manifest.is_file() and json.loads(manifest.read_bytes())["status"] == "failed":
            return RunSummary(outcome="failed")
    return RunSummary(outcome="completed")
