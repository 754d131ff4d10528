"""Which runs end with this process: those that it has begun, and that wait for nobody."""

import threading
import time

from runlens_stream._support.cache import LruCache
from runlens_stream.integrations.steps import new_event_id
from runlens_stream.stores.local.spool import Entry, Kind, Spool

_REMEMBERED_RUNS = 10_000
_OPEN_RUNS = 100_000  # a framework may never end some


class Claims:
    """Keeps them in the spool, along with the losses that other runs' processes must learn of."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._open: LruCache[str, Entry] = LruCache(_OPEN_RUNS, on_evict=self._withdraw)
        self._begun: LruCache[str, None] = LruCache(_REMEMBERED_RUNS)
        self._losses: LruCache[str, Entry] = LruCache(_REMEMBERED_RUNS, on_evict=self._withdraw)
        self._claiming = threading.RLock()

    def __bool__(self) -> bool:
        return bool(self._open)

    def run_ids(self) -> list[str]:
        return list(self._open)

    def has_begun(self, run_id: str) -> bool:
        return run_id in self._begun

    def claim(self, run_id: str) -> None:
        self._begun[run_id] = None
        claim = Entry(Kind.CLAIM, run_id, f"{time.time_ns():016x}{new_event_id()}".encode())
        with self._claiming:
            if run_id not in self._open:
                self._spool.add(claim)
                self._open[run_id] = claim

    def release(self, run_id: str) -> None:
        if claim := self._open.pop(run_id):
            self._withdraw(claim)

    def note_loss(self, run_id: str) -> None:
        if run_id not in self._begun and run_id not in self._losses:
            loss = Entry(Kind.LOSS, run_id)
            self._losses[run_id] = loss
            self._spool.add(loss)

    def _withdraw(self, entry: Entry) -> None:
        self._spool.remove([entry])
