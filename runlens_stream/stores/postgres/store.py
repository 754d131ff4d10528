"""The PostgreSQL store."""

import asyncio
import os
from collections.abc import Sequence
from pathlib import Path

from runlens_stream.errors import StaleCursorError
from runlens_stream.events.codec import Draft
from runlens_stream.events.entries import START, Position
from runlens_stream.events.model import ObservabilityEvent, check_run_id
from runlens_stream.stores.base import (
    Change,
    EventStore,
    Footprint,
    JournalRow,
    Page,
    RunInfo,
    RunList,
    RunQuery,
)
from runlens_stream.stores.postgres import archives
from runlens_stream.stores.postgres.database import LONG_JOB_SECONDS, Database
from runlens_stream.stores.postgres.journal import HEAD, Journal, journal_row
from runlens_stream.stores.postgres.rows import head_of, read_page, run_info
from runlens_stream.stores.postgres.state import PostgresState
from runlens_stream.stores.postgres.writer import Writer

# A row with no events is left by a first batch that was refused.
_RUNS = "SELECT * FROM runlens_runs WHERE last_sequence > 0"
_TRIM_JOURNAL = """
DELETE FROM runlens_journal AS entry WHERE number < (SELECT number FROM runlens_journal_head)
    AND NOT EXISTS (SELECT FROM runlens_runs WHERE run_id = entry.run_id)
    AND NOT EXISTS (
        SELECT FROM runlens_journal AS next JOIN runlens_runs USING (run_id)
        WHERE next.number = entry.number + 1
    )
"""


class PostgresEventStore(EventStore):
    """Keeps runs in a database that any number of servers share. Needs PostgreSQL 14 or later.

    The tables are made on first use. `root` is where this machine has runs' files, if it has any.
    """

    def __init__(self, url: str, *, root: str | os.PathLike[str] = "runs") -> None:
        super().__init__()
        self._root = Path(root).expanduser().resolve()
        self.database = Database(url)
        self._journal = Journal(self.database, self._announce)
        self._writer = Writer(self.database, self._journal)
        self.state = PostgresState(self.database)

    def append(
        self, run_id: str, drafts: Sequence[Draft]
    ) -> asyncio.Future[list[ObservabilityEvent]]:
        return self._writer.append(check_run_id(run_id), drafts)

    async def read(self, run_id: str, after: Position) -> Page:
        async with self.database.connection() as connection:
            page = await read_page(connection, check_run_id(run_id), after)
        if page is None:
            raise StaleCursorError
        return page

    async def run(self, run_id: str) -> RunInfo | None:
        rows = await self.database.fetch(f"{_RUNS} AND run_id = $1", check_run_id(run_id))
        await self._journal.poll()  # so that this server's memory is no older than the answer
        return run_info(rows[0]) if rows else None

    async def runs(self, query: RunQuery) -> RunList:
        rows = await self.database.fetch(
            f"{_RUNS} AND activity >= $1 AND (activity, run_id) < ($2, $3) "
            f"AND {'status = $4' if query.status else '$4::text IS NULL'} "
            "ORDER BY activity DESC, run_id DESC LIMIT $5",
            *(query.active_since, *query.below, query.status, query.limit),
        )
        return RunList([run_info(row) for row in rows])

    async def heads(self) -> dict[str, Position]:
        query = _RUNS.replace("*", "run_id, last_sequence, checksum")
        rows = await self.database.fetch(query, seconds=LONG_JOB_SECONDS)
        await self._journal.poll()
        return {row["run_id"]: head_of(row) for row in rows}

    async def journal_head(self) -> JournalRow:
        (head,) = await self.database.fetch(HEAD)
        await self._journal.poll()
        return journal_row(head)

    async def journal(self, first: int, limit: int) -> list[JournalRow]:
        query = "SELECT * FROM runlens_journal WHERE number >= $1 ORDER BY number LIMIT $2"
        return [journal_row(row) for row in await self.database.fetch(query, first, limit)]

    async def watch(self) -> None:
        await self._journal.follow()

    async def footprints(self) -> list[Footprint]:
        rows = await self.database.fetch(_RUNS, seconds=LONG_JOB_SECONDS)
        return [Footprint(run_info(row), row["bytes"], row["archived"], ours=True) for row in rows]

    async def archive(self, run_id: str, head: Position) -> int | None:
        return await archives.archive(self.database, run_id, head)

    async def delete(self, run_id: str, head: Position) -> bool:
        async with self.database.transaction(LONG_JOB_SECONDS) as connection:
            run = await connection.fetchrow(archives.LOCK_RUN, run_id)
            if run is None or head_of(run) != head:
                return False
            await connection.execute("DELETE FROM runlens_events WHERE run = $1", run["number"])
            await connection.execute("DELETE FROM runlens_archives WHERE run = $1", run["number"])
            await connection.execute("DELETE FROM runlens_runs WHERE number = $1", run["number"])
            removal = Change(run_id, START, START, (), finished=False, replaced=True)
            written = await self._journal.write(connection, [removal])
        await self._journal.committed(written)
        return True

    async def tidy(self) -> None:
        await self.database.fetch(_TRIM_JOURNAL, seconds=LONG_JOB_SECONDS)

    def run_dir(self, run_id: str) -> Path:
        return self._root / check_run_id(run_id)

    async def check_health(self) -> None:
        await self.database.fetch("SELECT 1")

    async def close(self) -> None:
        await self._writer.wait()
        await self._journal.close()
        self.database.close()
