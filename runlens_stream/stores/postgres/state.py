"""Durable state and leases in PostgreSQL."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable

from runlens_stream._support.tasks import Tasks
from runlens_stream.errors import LeaseHeldError, RunLensError
from runlens_stream.stores.base import StateChange, StateStore
from runlens_stream.stores.postgres.database import (
    TIMEOUT_SECONDS,
    Database,
    keep_alive,
)
from runlens_stream.stores.postgres.rows import Connection, columns

_LEASE_POLL_SECONDS = 0.25
_BULK_SECONDS = 30
# Longer than the holder takes to notice a silent connection, so it stops before another starts.
_SILENT_HOLDER = "SET idle_session_timeout = '10s'"
_TRY_LOCK = (
    "SELECT pg_try_advisory_lock(hashtextextended(current_schema() || '.runlens.' || $1, 0))"
)
_COMMIT = """
WITH changes (space, key, value) AS (SELECT * FROM unnest($1::text[], $2::text[], $3::text[])),
removed AS (
    DELETE FROM runlens_state AS old USING changes
    WHERE changes.value IS NULL AND (old.space, old.key) = (changes.space, changes.key)
)
INSERT INTO runlens_state SELECT * FROM changes WHERE value IS NOT NULL ORDER BY space, key
ON CONFLICT (space, key) DO UPDATE SET value = excluded.value
"""


class PostgresState(StateStore):
    def __init__(self, database: Database) -> None:
        self._database = database

    async def get(self, space: str, key: str) -> str | None:
        query = "SELECT value FROM runlens_state WHERE space = $1 AND key = $2"
        rows = await self._database.fetch(query, space, key)
        return rows[0]["value"] if rows else None

    async def items(
        self,
        space: str,
        *,
        after: str | None = None,
        limit: int | None = None,
        reverse: bool = False,
    ) -> list[tuple[str, str]]:
        past = "$2::text IS NULL" if after is None else f"key {'<' if reverse else '>'} $2"
        query = (
            f"SELECT key, value FROM runlens_state WHERE space = $1 AND {past} "  # noqa: S608 - fixed text
            f"ORDER BY key {'DESC' if reverse else 'ASC'} LIMIT $3"
        )
        rows = await self._database.fetch(query, space, after, limit, seconds=_BULK_SECONDS)
        return [(row["key"], row["value"]) for row in rows]

    async def commit(self, changes: Iterable[StateChange]) -> None:
        if final := {change[:2]: change for change in changes}:
            seconds = TIMEOUT_SECONDS + len(final) / 1000
            await self._database.fetch(_COMMIT, *columns(list(final.values())), seconds=seconds)

    async def setdefault(self, space: str, key: str, value: str) -> str:
        query = (
            "INSERT INTO runlens_state VALUES ($1, $2, $3) "
            "ON CONFLICT (space, key) DO UPDATE SET value = runlens_state.value RETURNING value"
        )
        return str((await self._database.fetch(query, space, key, value))[0]["value"])

    @contextlib.asynccontextmanager
    async def lease(self, name: str, *, wait: bool = True) -> AsyncIterator[asyncio.Event]:
        connection, lost, guard = await self._database.connect(), asyncio.Event(), Tasks()
        try:
            with self._database.translated():
                await connection.execute(_SILENT_HOLDER, timeout=TIMEOUT_SECONDS)
                while not await connection.fetchval(_TRY_LOCK, name, timeout=TIMEOUT_SECONDS):
                    if not wait:
                        raise LeaseHeldError(name)
                    await asyncio.sleep(_LEASE_POLL_SECONDS)
            guard.start(self._watch(connection, lost))
            yield lost
        finally:
            connection.terminate()
            await guard.cancel()

    async def _watch(self, connection: Connection, lost: asyncio.Event) -> None:
        with contextlib.suppress(RunLensError), self._database.translated():
            await keep_alive(connection)
        lost.set()
