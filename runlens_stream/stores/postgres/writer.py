"""Appending: everything that waits on this server, for any run, goes into one transaction.

Runs are locked in order of id and the journal last, so that writers never deadlock.
"""

import asyncio
from collections.abc import Sequence
from functools import partial

import asyncpg

from runlens_stream._support.tasks import Tasks, settle
from runlens_stream.errors import EventConflictError
from runlens_stream.events.codec import Draft
from runlens_stream.events.entries import Record, entry_size
from runlens_stream.events.limits import MIB
from runlens_stream.events.model import ObservabilityEvent
from runlens_stream.stores.appends import Append, AppendPlan
from runlens_stream.stores.base import Change
from runlens_stream.stores.postgres.archives import restore
from runlens_stream.stores.postgres.database import TIMEOUT_SECONDS, Database
from runlens_stream.stores.postgres.journal import Journal, RowId
from runlens_stream.stores.postgres.rows import (
    INSERT_EVENTS,
    SUMMARY,
    Connection,
    EventRow,
    columns,
    event_row,
    head_of,
    id_digest,
)

_EVENTS_A_SECOND = 2000  # at the least, which gives a large group its extra time
_EVENTS_A_STATEMENT = 10_000  # the driver holds several copies of what one statement carries

_LOCK_RUNS = """
INSERT INTO runlens_runs (run_id) SELECT unnest($1::text[]) COLLATE "C" ORDER BY 1
ON CONFLICT (run_id) DO UPDATE SET archived = runlens_runs.archived RETURNING *
"""
# A small request can name many large events. Past a budget, those that are far larger than their
# repeats are left where they are.
_FIND_STORED = """
SELECT id_digest, sequence, checksum,
    CASE WHEN excess = 0 OR sum(excess) OVER (ORDER BY place) <= $3
        THEN convert_to(event, 'UTF8') END AS event
FROM unnest($1::bytea[], $2::integer[]) WITH ORDINALITY AS wanted (digest, size, place),
    LATERAL (
        SELECT *, greatest(0, octet_length(event) - size - 256) AS excess
        FROM runlens_events WHERE id_digest = digest LIMIT 1
    ) AS found
"""
_EXCESS_BYTES = 16 * MIB
_STORE = f"""
WITH stored AS ({INSERT_EVENTS})
UPDATE runlens_runs AS run SET
    last_sequence = new.sequence, checksum = new.checksum, status = new.status,
    summary = new.summary, bytes = run.bytes + new.bytes,
    activity = extract(epoch FROM clock_timestamp())
FROM unnest($6::bigint[], $7::bigint[], $8::bigint[], $9::text[], $10::text[], $11::bigint[])
    AS new (number, sequence, checksum, status, summary, bytes)
WHERE run.number = new.number
"""  # noqa: S608 - fixed text

_Group = dict[str, list[Append]]


class Writer:
    def __init__(self, database: Database, journal: Journal) -> None:
        self._database = database
        self._journal = journal
        self._waiting: _Group = {}
        self._tasks = Tasks()

    def append(
        self, run_id: str, drafts: Sequence[Draft]
    ) -> asyncio.Future[list[ObservabilityEvent]]:
        self._database.require_open()
        append = Append(drafts, asyncio.get_running_loop().create_future())
        self._waiting.setdefault(run_id, []).append(append)
        self._tasks.ensure_running(self._work)
        return append.future

    async def wait(self) -> None:
        await self._tasks.wait()

    async def _work(self) -> None:
        while self._waiting:
            group = self._waiting
            self._waiting = {}
            try:
                plans = await self._commit(group)
            except Exception as error:  # noqa: BLE001 - every waiting caller is told
                for appends in group.values():
                    for append in appends:
                        settle(append.future, error)
                continue
            for run_id, appends in group.items():
                for append, outcome in zip(appends, plans[run_id].outcomes, strict=True):
                    settle(append.future, outcome)

    async def _commit(self, group: _Group) -> dict[str, AppendPlan]:
        count = sum(len(append.drafts) for appends in group.values() for append in appends)
        while True:
            async with self._database.transaction(
                TIMEOUT_SECONDS + count / _EVENTS_A_SECOND
            ) as connection:
                runs = await connection.fetch(_LOCK_RUNS, list(group))
                archived = [run["run_id"] for run in runs if run["archived"]]
                if not archived:
                    plans = await _plan(connection, runs, group)
                    written = await self._store(connection, runs, plans)
            if not archived:
                await self._journal.committed(written)
                return plans
            for run_id in archived:  # a late event: ids can be checked only against rows
                await restore(self._database, run_id)

    async def _store(
        self, connection: Connection, runs: list[asyncpg.Record], plans: dict[str, AppendPlan]
    ) -> dict[RowId, Change]:
        events: list[EventRow] = []
        heads, changes = [], []
        for run in runs:
            number, plan = run["number"], plans[run["run_id"]]
            if records := plan.records:
                events += (
                    event_row(number, r, event_id)
                    for r, event_id in zip(records, plan.events, strict=True)
                )
                summary = SUMMARY.validate_json(run["summary"]).after(plan.events.values())
                encoded, size = SUMMARY.dump_json(summary).decode(), sum(map(entry_size, records))
                heads.append(
                    (
                        number,
                        records[-1].sequence,
                        records[-1].checksum,
                        summary.outcome,
                        encoded,
                        size,
                    )
                )
                changes.append(
                    Change(
                        run["run_id"],
                        head_of(run),
                        records[-1].position,
                        records,
                        summary.is_finished,
                        own=True,
                    )
                )
        if not changes:
            return {}
        while len(events) > _EVENTS_A_STATEMENT:
            await connection.execute(INSERT_EVENTS, *columns(events[:_EVENTS_A_STATEMENT]))
            del events[:_EVENTS_A_STATEMENT]
        await connection.execute(_STORE, *columns(events), *columns(heads))
        return await self._journal.write(connection, changes)


async def _plan(
    connection: Connection, runs: list[asyncpg.Record], group: _Group
) -> dict[str, AppendPlan]:
    wanted = {
        id_digest(run["number"], draft.event.event_id): len(draft.encoded)
        for run in runs
        if run["last_sequence"]
        for append in group[run["run_id"]]
        for draft in append.drafts
        if not draft.has_new_id
    }
    rows = []
    if wanted:
        rows = await connection.fetch(_FIND_STORED, [*wanted], [*wanted.values()], _EXCESS_BYTES)
    stored = {row["id_digest"]: row for row in rows}

    def find(run_number: int, event_id: str) -> Record | None:
        row = stored.get(id_digest(run_number, event_id)) if stored else None
        if row is None:
            return None
        if row["event"] is None:
            raise EventConflictError("this event_id is already in the run with much more content")
        return Record.from_encoded(row["sequence"], row["checksum"], row["event"])

    plans = {}
    for run in runs:
        batches = [append.drafts for append in group[run["run_id"]]]
        plans[run["run_id"]] = AppendPlan(batches, head_of(run), partial(find, run["number"]))
    return plans
