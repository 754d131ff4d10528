"""Following and reading one run's log. Everything here blocks, so the store calls it in threads.

`catch_up` and appending change the scan and take turns. Reading may happen at any time.
"""

import contextlib
import json
import threading
from collections.abc import Iterator
from pathlib import Path

from runlens_stream.errors import StaleCursorError, StoreUnavailableError
from runlens_stream.events.entries import START, Entry, Position, Record
from runlens_stream.events.limits import MIB
from runlens_stream.explain.summary import RunSummary
from runlens_stream.stores.base import Change, Page, RunInfo
from runlens_stream.stores.local.copies import Copies
from runlens_stream.stores.local.ids import EventIds
from runlens_stream.stores.local.layout import LEGACY_TRACES, LOG, Signature, locate, stays_inside
from runlens_stream.stores.local.lines import LogIdentity, RewrittenError
from runlens_stream.stores.local.scan import Block, Scan
from runlens_stream.stores.local.segments import Archives, LogBytes

# Up to this much news travels with its announcement; more is read back in pages.
_ANNOUNCED_BYTES = MIB

Announced = Position | Signature
"""How far listeners know a run: a position, or the file as it was when watching began."""


class RunLog:
    def __init__(
        self, identity: LogIdentity, archives: Archives, copies: Copies, closing: threading.Event
    ) -> None:
        self.identity = identity
        self.scan = Scan()
        self.info: RunInfo | None = None
        self.suspect = False  # a read found changed bytes, whatever `stat` says
        self._archives = archives
        self._copies = copies
        self._closing = closing
        self._ids: EventIds | None = None
        self._name = LOG

    def restore(self, scan: Scan) -> None:
        """Go on from a saved scan. The next `catch_up` checks it against the file."""
        self.scan, self._ids = scan, None
        self._name = scan.signature.log if scan.signature else LOG

    @property
    def head(self) -> Position:
        return self.info.head if self.info else START

    @property
    def is_closing(self) -> bool:
        return self._closing.is_set()

    def open(self) -> LogBytes:
        return LogBytes(self.identity.folder, self._name, self._archives)

    def catch_up(self, announced: Announced | None = None) -> Change | None:
        """Check what is new in the file, and say how the log differs from `announced`."""
        signature = locate(self.identity.folder)
        scan, before = self.scan, self.scan.end.position
        known_problems = scan.problem_count
        entries: list[Entry] | None = []
        if signature != scan.signature or self.suspect:
            entries = self._follow(signature)
            self.suspect = False
            before = before if self.scan is scan else START
        elif self.info is None:
            self.describe()
        if isinstance(announced, Signature):
            announced = self.position_when(announced)
        if announced is None or announced == self.head:
            return None
        replaced = announced != before and not self.holds(announced)
        start = START if replaced else announced
        finished = self.info is not None and self.info.finished
        known = entries if start == before else None
        found = self.scan.problem_count - (known_problems if self.scan is scan else 0)
        run_id = self.identity.run_id
        return Change(run_id, start, self.head, known, finished, problems=found, replaced=replaced)

    def _follow(self, signature: Signature | None) -> list[Entry] | None:
        entries: list[Entry] | None = []
        if signature is None or signature.name in LEGACY_TRACES or not self._is_safe(signature):
            self.restore(Scan())
        else:
            self._name = signature.log
            with self.open() as source:
                try:
                    self._verify(source, signature)
                    entries = self._extend(source)
                except RewrittenError:
                    self.scan, self._ids = Scan(), EventIds()
                    entries = self._extend(source)
        self.scan.signature = signature
        self.describe()
        return entries

    def _is_safe(self, signature: Signature) -> bool:
        return stays_inside(self.identity.folder, signature.name)

    def _verify(self, source: LogBytes, now: Signature) -> None:
        was, blocks = self.scan.signature, self.scan.blocks
        # A file that only grew is checked at both ends; reading checks the blocks between.
        grew = was is not None and was.lives_on_in(now) and was.size != now.size
        for block in {blocks[0], *blocks[-2:]} if grew and not self.suspect else blocks:
            if not block.is_intact(source):
                raise RewrittenError

    def _extend(self, source: LogBytes) -> list[Entry] | None:
        if source.size == self.scan.size:
            return []
        keep = source.size - self.scan.size <= _ANNOUNCED_BYTES
        entries: list[Entry] = []
        checked = self.scan.size
        try:
            for found in self.scan.extend(source, self.identity, self.ids()):
                if (block := self.scan.blocks[-1]).offset >= checked:
                    self._copies.keep(self.identity.run_id, block, found)
                self._stop_if_closing(keep)
                entries += found if keep else ()
        except OSError:
            self._ids = None  # it may hold ids of lines that the scan does not
            raise
        return entries if keep else None

    def _stop_if_closing(self, is_short_job: bool) -> None:
        if self.is_closing and not is_short_job:
            raise StoreUnavailableError("the store is closing")

    def describe(self) -> None:
        """Publish the scan's state as `info`, which readers can trust as one moment."""
        scan, signature, run_id = self.scan, self.scan.signature, self.identity.run_id
        if signature is None or not (scan.size or self._is_safe(signature)):
            self.info = None
            return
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

    def _entries_of(self, block: Block, source: LogBytes) -> list[Entry]:
        entries = self._copies.find(self.identity.run_id, block)
        if entries is None or not block.is_intact(source):
            entries = block.entries(source, self.identity)
            self._copies.keep(self.identity.run_id, block, entries)
        return entries

    def read(self, after: Position) -> Page:
        """Raises StaleCursorError, or RewrittenError if the file is no longer what was checked."""
        info, scan = self.info, self.scan
        head = info.head if info else START
        finished = info is not None and info.finished
        if after in (head, Position(head.sequence)) and after.line == head.line:
            return Page((), head, more=False, finished=finished)
        block = scan.blocks[scan.block_after(after)]
        entries: list[Entry] = []
        if block.length:
            with self.open() as source:
                entries = self._entries_of(block, source)
        passed, end = 0, block.start.position
        while passed < len(entries) and not after.is_before(entries[passed].position):
            end = entries[passed].position
            passed += 1
        if passed == len(entries) and end.is_before(after):
            raise StaleCursorError
        if after.checksum not in (None, end.checksum):
            raise StaleCursorError
        end = entries[-1].position if entries else end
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
            offset = source.size - source.live_size
            offset += signature.size if signature.name == self._name else 0
            if offset >= self.scan.size:
                return self.head
            block = next(b for b in reversed(self.scan.blocks) if b.offset <= offset)
            return block.check_again(source, self.identity, offset)[1].checkpoint().position


def _legacy_summary(folder: Path) -> RunSummary:
    """An old run has no events; only its manifest can say that it failed."""
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError, RecursionError):
        manifest = folder / "manifest.json"
        if manifest.is_file() and json.loads(manifest.read_bytes())["status"] == "failed":
            return RunSummary(outcome="failed")
    return RunSummary(outcome="completed")
