"""Folds of stored runs, made once and then kept up with each question."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from runlens_stream._support.cache import LruCache
from runlens_stream.errors import StaleCursorError
from runlens_stream.events.entries import START, Position, records_in
from runlens_stream.explain.metrics import Fields
from runlens_stream.stores.base import EventStore, RunInfo
from runlens_stream.stores.reading import find_run, read_range

_KEPT_EVENTS = 500_000  # about 150 MiB; the run in use is kept whatever its size
_KEPT_RUNS = 256


class _Folding(Protocol):
    def add(self, event: Fields) -> object: ...


Fold = TypeVar("Fold", bound=_Folding)


@dataclass
class _Kept(Generic[Fold]):
    fold: Fold
    position: Position = START
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Folds(Generic[Fold]):
    def __init__(self, store: EventStore, new_fold: Callable[[], Fold]) -> None:
        self._store = store
        self._new_fold = new_fold
        self._kept = LruCache[str, _Kept[Fold]](_KEPT_EVENTS)

    @asynccontextmanager
    async def current(self, run_id: str) -> AsyncIterator[tuple[RunInfo, Fold]]:
        """The run, and the fold of exactly its events, which stands still inside the block.

        Raises RunNotFoundError, or RunCorruptError for a damaged run.
        """
        run = await find_run(self._store, run_id, whole=True)
        kept = self._kept.get(run_id) or _Kept(self._new_fold())
        self._kept.put(run_id, kept, max(run.head.sequence, _KEPT_EVENTS // _KEPT_RUNS))
        async with kept.lock:
            try:
                run = await self._catch_up(run_id, kept)
            except StaleCursorError:
                kept.fold = self._new_fold()
                kept.position = START
                run = await self._catch_up(run_id, kept)
            yield run, kept.fold

    async def _catch_up(self, run_id: str, kept: _Kept[Fold]) -> RunInfo:
        run = await find_run(self._store, run_id, whole=True)
        # On the loop: a page folds in about a millisecond, and reading the next one yields.
        async for entries in read_range(self._store, run_id, kept.position, run.head):
            for record in records_in(entries):
                kept.fold.add(record.fields())
            kept.position = entries[-1].position
        if kept.position != run.head:
            raise StaleCursorError
        return run
