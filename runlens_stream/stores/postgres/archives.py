"""Moving a run between rows and gzipped parts. Each move is one transaction."""

import gzip

from runlens_stream.errors import StorageError
from runlens_stream.events.entries import START, Position, records_in
from runlens_stream.stores.postgres.database import LONG_JOB_SECONDS, Database
from runlens_stream.stores.postgres.rows import (
    INSERT_EVENTS,
    archived_records,
    columns,
    event_row,
    head_of,
    read_page,
)

LOCK_RUN = "SELECT * FROM runlens_runs WHERE run_id = $1 FOR UPDATE"
_NEXT_PART = "SELECT * FROM runlens_archives WHERE run = $1 AND after_sequence = $2"
_MARK = "UPDATE runlens_runs SET archived = $2, bytes = $3 WHERE number = $1"


async def archive(database: Database, run_id: str, head: Position) -> int | None:
    """Returns the bytes freed, or None if the run is no longer at `head`."""
    async with database.transaction(LONG_JOB_SECONDS) as connection:
        run = await connection.fetchrow(LOCK_RUN, run_id)
        if run is None or run["archived"] or head_of(run) != head:
            return None
        at, size = START, 0
        while at != head:
            page = await read_page(connection, run_id, at)
            records = records_in(page.entries) if page else []
            part = gzip.compress(b"".join(record.encoded + b"\n" for record in records), 6, mtime=0)
            stored = await connection.fetchrow(
                "INSERT INTO runlens_archives VALUES ($1, $2, $3, $4) RETURNING *",
                *(run["number"], at.sequence, at.checksum, part),
            )
            if not (records and stored and archived_records(stored)[1] == records):
                raise StorageError("the archive does not match the run's events, so they are kept")
            at, size = records[-1].position, size + len(part)
        await connection.execute("DELETE FROM runlens_events WHERE run = $1", run["number"])
        await connection.execute(_MARK, run["number"], True, size)
        return int(run["bytes"] - size)


async def restore(database: Database, run_id: str) -> None:
    async with database.transaction(LONG_JOB_SECONDS) as connection:
        run = await connection.fetchrow(LOCK_RUN, run_id)
        if run is None or not run["archived"]:
            return
        number, sequence, size = run["number"], 0, 0
        while part := await connection.fetchrow(_NEXT_PART, number, sequence):
            records = archived_records(part)[1]
            rows = [event_row(number, record, record.fields()["event_id"]) for record in records]
            await connection.execute(INSERT_EVENTS, *columns(rows))
            sequence, size = records[-1].sequence, size + sum(len(r.encoded) for r in records)
        await connection.execute("DELETE FROM runlens_archives WHERE run = $1", number)
        await connection.execute(_MARK, number, False, size)
