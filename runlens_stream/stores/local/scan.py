"""What is known of a log after checking it once, in blocks that can each be read alone."""

import zlib
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from runlens_stream.events.catalog import DELTA
from runlens_stream.events.deltas import DeltaContexts
from runlens_stream.events.entries import Entry, Position, Problem, Record, split_records
from runlens_stream.events.limits import MIB
from runlens_stream.events.model import ObservabilityEvent
from runlens_stream.events.sanitizing.paths import own_folders
from runlens_stream.explain.summary import RunSummary
from runlens_stream.stores.base import PAGE_BYTES
from runlens_stream.stores.local.ids import EventIds
from runlens_stream.stores.local.layout import Signature
from runlens_stream.stores.local.lines import (
    REPEATED_ID,
    Checkpoint,
    LineChecker,
    LogIdentity,
    Rewrite,
    RewrittenError,
)
from runlens_stream.stores.local.segments import LogBytes

_LISTED_PROBLEMS = 100
_BLOCK_LINES = 1024
_CONTEXT_BLOCKS = 4  # a private key, in deltas of a few characters


class Block(NamedTuple):
    offset: int
    start: Checkpoint
    length: int = 0
    crc: int = 0  # of the file's bytes, to notice a change in place
    verbatim: bool = True  # the bytes are the records, so reading needs no parsing
    repeats: tuple[int, ...] = ()  # lines with a repeated id, which one block cannot tell
    checksum: int | None = None  # at its end, if the checker computed that
    rewrites: tuple[Rewrite, ...] = ()  # which one block cannot tell either

    def is_intact(self, source: LogBytes) -> bool:
        crc, end = 0, self.offset + self.length
        for offset in range(self.offset, end, MIB):
            crc = zlib.crc32(source.at(offset, min(MIB, end - offset)), crc)
        return crc == self.crc

    def entries(self, source: LogBytes, log: LogIdentity) -> list[Entry]:
        """Raises RewrittenError unless the bytes are those that were checked."""
        entries: Iterable[Entry]
        if self.verbatim:
            data = source.at(self.offset, self.length)
            crc, entries = zlib.crc32(data), split_records(data, self.start.position)
        else:
            crc, checker = self.check_again(source, log, self.offset + self.length)
            entries = checker.entries
            if self.checksum not in (None, checker.checkpoint().position.checksum):
                raise RewrittenError  # the same bytes no longer read the same
        if crc != self.crc:
            raise RewrittenError
        return list(entries)

    def check_again(
        self, source: LogBytes, log: LogIdentity, end: int, deltas: DeltaContexts | None = None
    ) -> tuple[int, LineChecker]:
        checker = LineChecker(
            log, self.start, lambda _, line: line not in self.repeats, deltas, self.rewrites
        )
        crc = 0
        for piece in source.pieces(self.offset, end, log.max_line_bytes + 1):
            crc = zlib.crc32(piece, crc)
            checker.feed(piece)
        return crc, checker


@dataclass(slots=True)
class Scan:
    """One thread extends it while others read: blocks are only added, or the last replaced."""

    blocks: list[Block] = field(default_factory=lambda: [Block(0, Checkpoint())])
    end: Checkpoint = field(default_factory=Checkpoint)
    summary: RunSummary = field(default_factory=RunSummary)
    problems: tuple[Problem, ...] = ()
    problem_count: int = 0
    signature: Signature | None = None  # of the file, when all of it had been checked
    rules: str = ""  # the `LogIdentity.rules` that it was made under
    covers_served_bytes: bool = True  # as in `LineChecker`

    @property
    def size(self) -> int:
        return self.blocks[-1].offset + self.blocks[-1].length

    @property
    def is_verbatim(self) -> bool:
        return all(block.verbatim for block in self.blocks)

    def snapshot(self) -> Callable[[], "Scan"]:
        """Makes, whenever it is called, a copy of the scan as it is now. Most are never needed."""
        blocks = self.blocks
        closed = len(blocks) - 1
        last = blocks[-1]
        rest = (self.end, self.summary, self.problems, self.problem_count, self.signature)
        reading = (self.rules, self.covers_served_bytes)
        return lambda: Scan([*blocks[:closed], last], *rest, *reading)

    def block_after(self, position: Position) -> int:
        """The index of the block that holds the entry after `position`, or the last."""
        return bisect_right(self.blocks, position[:2], key=lambda b: b.start.position[:2]) - 1

    def delta_contexts(self, source: LogBytes, log: LogIdentity) -> DeltaContexts:
        """As the last blocks leave them, for a scan that was saved in mid-answer."""
        deltas = DeltaContexts(own_folders(log.folder, None))
        for block in self.blocks[-_CONTEXT_BLOCKS:]:
            if DELTA.encode() in source.at(block.offset, min(block.length, MIB)):
                block.check_again(source, log, block.offset + block.length, deltas)
        return deltas

    def extend(
        self, source: LogBytes, end: int, log: LogIdentity, ids: EventIds, deltas: DeltaContexts
    ) -> Iterator[list[Entry]]:
        """Check the new bytes up to `end`, and yield their entries a block at a time."""
        pieces = source.pieces(self.size, end, log.max_line_bytes + 1)
        full = True
        while full:
            block = self._open_block()
            checker = LineChecker(
                log, self.end, lambda event, _: ids.add(event.event_id, event.sequence), deltas
            )
            length, crc, full = block.length, block.crc, False
            for piece in pieces:
                if not checker.feed(piece):
                    break
                length += len(piece)
                crc = zlib.crc32(piece, crc)
                if (
                    length >= PAGE_BYTES or len(checker.entries) >= _BLOCK_LINES
                ) and not checker.unended:
                    full = True
                    break
            problems = [entry for entry in checker.entries if isinstance(entry, Problem)]
            repeats = tuple(p.position.line for p in problems if p.reason == REPEATED_ID)
            self.problems = (*self.problems, *problems)[:_LISTED_PROBLEMS]
            self.problem_count += len(problems)
            self.summary = self.summary.after(checker.events)
            self.end = checker.checkpoint()
            verbatim = block.verbatim and checker.verbatim
            checksum = None if verbatim else self.end.position.checksum
            self.covers_served_bytes &= checker.covers_served_bytes
            self.blocks[-1] = block._replace(
                length=length,
                crc=crc,
                verbatim=verbatim,
                repeats=block.repeats + repeats,
                checksum=checksum,
                rewrites=(*block.rewrites, *checker.rewrites.values()),
            )
            yield checker.entries

    def add_own(self, records: Sequence[Record], events: Sequence[ObservabilityEvent]) -> None:
        """Take note of lines that we wrote ourselves, which need no checking."""
        if self.end.unended:
            self._add_bytes(b"\n")
            self.end = self.end._replace(unended=False)
        lines: list[bytes] = []
        room = PAGE_BYTES - self._open_block().length
        for record in records:
            lines.append(record.encoded)
            room -= len(record.encoded) + 1
            if room <= 0 or record is records[-1]:
                self._add_bytes(b"\n".join(lines) + b"\n")
                self.end = Checkpoint(record.position, self.end.line + len(lines), plain=False)
                self._open_block()
                lines, room = [], PAGE_BYTES
        self.summary = self.summary.after(events)

    def _add_bytes(self, data: bytes) -> None:
        offset, start, length, crc, verbatim, repeats, _, rewrites = self.blocks[-1]
        length, crc = length + len(data), zlib.crc32(data, crc)
        self.blocks[-1] = Block(offset, start, length, crc, verbatim, repeats, None, rewrites)

    def _open_block(self) -> Block:
        last = self.blocks[-1]
        crowded = self.end.line - last.start.line >= _BLOCK_LINES
        if (last.length >= PAGE_BYTES or crowded) and not self.end.unended:
            self.blocks.append(Block(self.size, self.end))
        return self.blocks[-1]
