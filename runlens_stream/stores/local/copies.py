"""Sanitized copies of other writers' blocks, which are ten times cheaper to read than to check."""

from array import array
from collections.abc import Sequence
from typing import NamedTuple

from runlens_stream._support.cache import LruCache
from runlens_stream.events.entries import Entry, Record, records_in
from runlens_stream.events.limits import MIB
from runlens_stream.stores.local.scan import Block

_BUDGET_BYTES = 48 * MIB
_OVERHEAD_BYTES = 1000


class _Copy(NamedTuple):
    block: Block
    lines: bytes
    checksums: Sequence[int]


class Copies:
    """The most recent ones, in memory. Any thread may use it."""

    def __init__(self) -> None:
        self._cache = LruCache[tuple[str, int], _Copy](_BUDGET_BYTES)

    def keep(self, run_id: str, block: Block, entries: Sequence[Entry]) -> None:
        """`entries` must be all of the block's. One with a problem or a gap is not kept."""
        if block.verbatim or not entries:
            return
        records = records_in(entries)
        numbered = entries[-1].position.sequence - block.start.position.sequence
        if len(records) == len(entries) == numbered:
            lines = b"\n".join([record.encoded for record in records])
            checksums = array("L", [record.checksum for record in records])
            size = len(lines) + len(checksums) * checksums.itemsize + _OVERHEAD_BYTES
            self._cache.put((run_id, block.offset), _Copy(block, lines, checksums), size)

    def find(self, run_id: str, block: Block) -> list[Entry] | None:
        copy = self._cache.get((run_id, block.offset))
        if copy is None or copy.block != block:
            return None
        first = block.start.position.sequence + 1
        sequences = range(first, first + len(copy.checksums))
        return list(map(Record.from_encoded, sequences, copy.checksums, copy.lines.splitlines()))
