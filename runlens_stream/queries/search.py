"""Searching events, and filling the store's search index in the time that delivery leaves over."""

import asyncio
import contextlib
import itertools
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from runlens_stream._support.threads import Workers
from runlens_stream.bus.observers import ObserverErrors
from runlens_stream.errors import InvalidRequestError, RunLensError, StaleCursorError, StorageError
from runlens_stream.events.entries import START, Entry, Position, Record
from runlens_stream.events.filters import TypeFilter
from runlens_stream.events.timestamps import parse_timestamp
from runlens_stream.explain.words import event_words, parse_phrases
from runlens_stream.queries.runs import find_run
from runlens_stream.stores.base import Change, EventStore, SearchQuery, SearchRow, SearchUpdate

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_CURSOR = re.compile(r"(-?[0-9]{1,18})_([0-9]{1,19})")
_RUNS_A_STEP = 100
_EVENTS_A_STEP = 1000
_EVENTS_A_SMALL_STEP = 100
_BUSY_WORK = 5
_QUIET_SECONDS = 0.5
_RETRY_SECONDS = 5


class Found(NamedTuple):
    events: list[bytes]
    next_cursor: str | None
    indexing: bool  # some events are not searched yet


def _microseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(microseconds=1)


def _time_limit(name: str, text: str | None, default: datetime) -> int:
    try:
        return _microseconds(parse_timestamp(text) if text else default.replace(tzinfo=UTC))
    except ValueError as error:
        raise InvalidRequestError(f"{name} {error}", field=name) from None


def _rows(entries: Sequence[Entry]) -> list[SearchRow]:
    rows = []
    for record in entries:
        if isinstance(record, Record):
            event = record.fields()
            moment = _microseconds(datetime.fromisoformat(event["timestamp"]))
            rows.append(
                SearchRow(
                    record.sequence, moment, record.event_type, event_words(event), record.encoded
                )
            )
    return rows


class Searcher:
    def __init__(self, store: EventStore, workers: Workers) -> None:
        self._store = store
        self._workers = workers
        self._behind: dict[str, None] = {}
        self._surveyed = False
        self._changes = 1  # so that start-up, too, gets its quiet
        self._accounted = store.reads
        self._news = asyncio.Event()
        self._stepping = asyncio.Lock()
        store.add_listener(self._on_change)

    async def search(
        self,
        q: str,
        *,
        run_id: str | None,
        types: TypeFilter,
        since: str | None,
        until: str | None,
        limit: int,
        cursor: str | None,
        patience: float | None,
    ) -> Found:
        """Waits up to `patience` seconds for the index to catch up."""
        below = _CURSOR.fullmatch(cursor or "")
        if cursor and not (below and int(below[2]) < 2**63):
            raise InvalidRequestError("cursor is not one that a search gave out", field="cursor")
        query = SearchQuery(
            parse_phrases(q),
            run_id,
            types,
            _time_limit("since", since, datetime.min),
            _time_limit("until", until, datetime.max),
            (int(below[1]), int(below[2])) if below else None,
            limit + 1,
        )
        if run_id is not None:
            await find_run(self._store, run_id, whole=True)
            self._behind[run_id] = None
        indexing = True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(patience):
                await self._catch_up(run_id)
                indexing = False
        hits = await self._store.search.find(query)
        next_cursor = "{}_{}".format(*hits[limit - 1].place) if len(hits) > limit else None
        return Found([hit.encoded for hit in hits[:limit]], next_cursor, indexing)

    async def keep_up(self, errors: ObserverErrors) -> None:
        """Index in the background: freely while quiet, a little under light load, else not."""
        while True:
            try:
                await self._survey()
                self._news.clear()
                if not self._behind:
                    await self._news.wait()
                if not self._others_work():
                    await self._step(None, _EVENTS_A_STEP)
                    continue
                await asyncio.sleep(_QUIET_SECONDS)
                if self._others_work(forget=False) < _BUSY_WORK:
                    await self._step(None, _EVENTS_A_SMALL_STEP)
            except RunLensError as error:
                errors.record("search", error)
                await asyncio.sleep(_RETRY_SECONDS)

    def _others_work(self, *, forget: bool = True) -> int:
        """Changes, and reads that were not ours, since this was last asked."""
        work = self._changes + self._store.reads - self._accounted
        self._accounted += work if forget else 0
        return work

    def _on_change(self, change: Change) -> None:
        self._behind[change.run_id] = None
        self._changes += 1
        self._news.set()

    async def _survey(self) -> None:
        if not self._surveyed:
            heads, indexed = await self._store.heads(), await self._store.search.positions()
            for run_id in heads.keys() | indexed.keys():
                if heads.get(run_id, START) != indexed.get(run_id, START):
                    self._behind[run_id] = None
            self._surveyed = True

    async def _catch_up(self, run_id: str | None) -> None:
        if run_id is None:
            await self._store.journal_head()  # takes in what other writers have just written
            await self._survey()
        while await self._step(run_id, _EVENTS_A_STEP):
            pass

    async def _step(self, only: str | None, budget: int) -> bool:
        """Index about `budget` events. Returns whether it may have left some."""
        async with self._stepping:
            run_ids = [only] if only else list(itertools.islice(self._behind, _RUNS_A_STEP))
            if not run_ids:
                return False
            positions = await self._store.search.positions(run_ids)
            updates: list[SearchUpdate] = []
            taken, left = [], False
            try:
                for run_id in run_ids:
                    taken.append(run_id)
                    self._behind.pop(run_id, None)
                    update, more = await self._read(run_id, positions.get(run_id, START), budget)
                    updates += [update] if update.before != update.end else []
                    if more:
                        self._behind[run_id], left = None, True
                    if (budget := budget - len(update.rows)) <= 0:
                        break
                if updates:
                    await self._store.search.add(updates)
            except BaseException:
                self._behind |= dict.fromkeys(taken)
                raise
            return left if only else bool(self._behind)

    async def _read(self, run_id: str, before: Position, budget: int) -> tuple[SearchUpdate, bool]:
        entries: list[Entry] = []
        end, more = before, True
        try:
            while more and len(entries) < budget:
                self._accounted += 1
                page = await self._store.read(run_id, end)
                entries += page.entries
                end, more = page.end, page.more
        except StaleCursorError:
            await self._store.search.remove(run_id)
            return SearchUpdate(run_id, START, START, ()), True
        except StorageError:  # an unreadable run must not keep the others from being found
            more = False
        rows = await self._workers.run(_rows, entries) if entries else []
        return SearchUpdate(run_id, before, end, rows), more
