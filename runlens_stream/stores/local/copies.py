"""Sanitized copies of other writers' blocks, which are ten times cheaper to read than to check."""

import threading
from collections.abc import Sequence

from runlens_stream._support.cache import Cache
from runlens_stream.events.entries import Entry, Record, split_records
from runlens_stream.events.limits import MIB
from runlens_stream.stores.local.scan import Block

_BUDGET_BYTES = 48 * MIB


class Copies:
    """The most recent ones, in memory. Any thread may use it."""

    def __init__(self) -> None:
        self._cache = Cache(_BUDGET_BYTES)
        self._lock = threading.Lock()

    def keep(self, run_id: str, block: Block, entries: Sequence[Entry]) -> None:
        """`entries` must be all of the block's. One with a problem or a gap is not kept."""
        lines = [entry.encoded for entry in entries if isinstance(entry, Record)]
        if block.verbatim or not lines:
            return
        numbered = entries[-1].position.sequence - block.start.position.sequence
        if len(lines) == len(entries) == numbered:
            copy = b"\n".join(lines)
            with self._lock:
                self._cache.put((run_id, block.offset), (block, copy), len(copy) + 1000)

    def find(self, run_id: str, block: Block) -> list[Entry] | None:
        with self._lock:
            copied, lines = self._cache.get((run_id, block.offset)) or (None, b"")
        return list(split_records(lines, block.start.position)) if copied == block else None
