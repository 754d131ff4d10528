"""The projection that fills the search index."""

from collections.abc import Sequence
from datetime import datetime

from runlens_stream._support.threads import Workers
from runlens_stream.bus.follower import runs_behind
from runlens_stream.bus.observer_errors import ObserverErrors
from runlens_stream.bus.projection import Projection
from runlens_stream.events.catalog import DELTA
from runlens_stream.events.entries import START, Position, Record
from runlens_stream.explain.words import event_words
from runlens_stream.stores.base import Change, EventStore
from runlens_stream.stores.search import SearchIndex, SearchRow, SearchUpdate, microseconds

_RUNS_A_STEP = 100
_EVENTS_A_STEP = 1000
_EVENTS_A_SMALL_STEP = 100


class Indexer(Projection):
    """Any number of servers may fill one index: it takes each range of a run only once."""

    name = "search"
    least_share = 0.02
    gather_seconds = 0.5

    def __init__(self, store: EventStore, index: SearchIndex, errors: ObserverErrors) -> None:
        super().__init__(store, errors)
        self._index = index
        self._thread = Workers("runlens-indexer", limit=1)
        index.on_emptied = self._survey_again
        store.add_listener(self._on_change)

    async def catch_up_for(self, run_id: str | None) -> None:
        """Take in all that one run holds now, or with None, all that any run does."""
        if run_id is None:
            await self._store.journal_head()  # announces what other writers have just written
            await self.catch_up()
            return
        has_more = True
        while has_more:
            async with self._exclusively():
                has_more = await self._advance([run_id], _EVENTS_A_STEP)

    async def close(self) -> None:
        await super().close()
        self._thread.close()

    def _on_change(self, change: Change) -> None:
        self._schedule(change.run_id)

    async def _survey(self) -> list[str]:
        return runs_behind(await self._store.heads(), await self._index.positions())

    async def _step(self, *, small: bool) -> bool:
        run_ids = self._follower.peek(_RUNS_A_STEP)
        has_more = await self._advance(run_ids, _EVENTS_A_SMALL_STEP if small else _EVENTS_A_STEP)
        return has_more or len(run_ids) == _RUNS_A_STEP

    async def _advance(self, run_ids: list[str], budget: int) -> bool:
        """Index about `budget` events of these runs. Returns whether it left some."""
        try:
            positions = await self._index.positions(run_ids)
            updates = []
            has_more = False
            for run_id in run_ids:
                if budget <= 0:
                    has_more = True
                    break
                update, has_more = await self._read(run_id, positions.get(run_id, START), budget)
                budget -= update.end.sequence - update.before.sequence
                if update.before != update.end:
                    updates.append(update)
            if updates:
                await self._index.add(updates)
        except BaseException:
            for run_id in run_ids:
                self._schedule(run_id)
            raise
        return has_more

    async def _read(self, run_id: str, before: Position, budget: int) -> tuple[SearchUpdate, bool]:
        """The run's next `budget` events or so, and whether more follow."""
        records: list[Record] = []
        end = before
        has_more = True
        while has_more and len(records) < budget:
            self._follower.discard(run_id)
            chunk = await self._follower.read(run_id, end)
            if chunk is None:
                has_more = False
                break
            if chunk.replaced:
                await self._index.remove(run_id)
                records = []
                before = START
            records += chunk.records
            end = chunk.end
            has_more = chunk.more
        rows = await self._thread.run(_rows, records) if records else []
        return SearchUpdate(run_id, before, end, rows), has_more


def _rows(records: Sequence[Record]) -> list[SearchRow]:
    rows = []
    for record in records:
        if record.event_type == DELTA:  # its words are found in the answer, and whole
            continue
        event = record.fields()
        moment = microseconds(datetime.fromisoformat(event["timestamp"]))
        words = event_words(event)
        rows.append(SearchRow(record.sequence, moment, record.event_type, words, record.encoded))
    return rows
