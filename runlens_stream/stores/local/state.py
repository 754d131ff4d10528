"""The local store's durable state, in a database of its own so that the index can be deleted."""

import asyncio
import contextlib
import os
import sqlite3
from collections.abc import AsyncIterator, Iterable
from pathlib import Path
from urllib.parse import quote

from runlens_stream._support.files import lock_file, unlock_file
from runlens_stream.errors import LeaseHeldError, StorageError, storage_errors
from runlens_stream.stores.base import StateChange, StateStore
from runlens_stream.stores.local.database import (
    Database,
    create_tables,
    schema_version,
    transaction,
)

STATE_FORMAT = 1
_SCHEMA = """
CREATE TABLE state (space TEXT, key TEXT, value TEXT NOT NULL, PRIMARY KEY (space, key))
"""
_LEASE_POLL_SECONDS = 0.25


def _prepare(connection: sqlite3.Connection) -> None:
    version = schema_version(connection)
    if version == 0:
        create_tables(connection, _SCHEMA, STATE_FORMAT)
    elif version != STATE_FORMAT:
        raise StorageError(f"state.sqlite has format {version}; this release reads {STATE_FORMAT}")


class LocalState(StateStore):
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._database = Database(folder / "state.sqlite", _prepare)

    async def get(self, space: str, key: str) -> str | None:
        query = "SELECT value FROM state WHERE space = ? AND key = ?"
        row = await self._database.run(lambda db: db.execute(query, (space, key)).fetchone())
        return row[0] if row else None

    async def items(
        self,
        space: str,
        *,
        after: str | None = None,
        limit: int | None = None,
        reverse: bool = False,
    ) -> list[tuple[str, str]]:
        past = "" if after is None else f"AND key {'<' if reverse else '>'} :after"
        query = (
            f"SELECT key, value FROM state WHERE space = :space {past} "  # noqa: S608 - fixed text
            f"ORDER BY key {'DESC' if reverse else 'ASC'} LIMIT :limit"
        )
        values = {"space": space, "after": after, "limit": -1 if limit is None else limit}
        return await self._database.run(lambda db: db.execute(query, values).fetchall())

    async def commit(self, changes: Iterable[StateChange]) -> None:
        final = {(space, key): value for space, key, value in changes}

        def write(db: sqlite3.Connection) -> None:
            with transaction(db):
                db.executemany(
                    "DELETE FROM state WHERE space = ? AND key = ?",
                    [place for place, value in final.items() if value is None],
                )
                db.executemany(
                    "INSERT OR REPLACE INTO state VALUES (?, ?, ?)",
                    [(*place, value) for place, value in final.items() if value is not None],
                )

        if final:
            await self._database.run(write)

    async def setdefault(self, space: str, key: str, value: str) -> str:
        insert = "INSERT OR IGNORE INTO state VALUES (?, ?, ?)"
        await self._database.run(lambda db: db.execute(insert, (space, key, value)).rowcount)
        standing = await self.get(space, key)
        return value if standing is None else standing

    @contextlib.asynccontextmanager
    async def lease(self, name: str, *, wait: bool = True) -> AsyncIterator[asyncio.Event]:
        await self._database.run(schema_version)  # makes the folder, or says why it cannot
        path, lock = self._folder / f"{quote(name, safe='')}.lock", None
        while lock is None:
            with (
                storage_errors("cannot use the state folder"),
                contextlib.suppress(BlockingIOError),
            ):
                lock = lock_file(path, os.O_RDWR | os.O_CREAT, wait=False)
            if lock is None:
                if not wait:
                    raise LeaseHeldError(name)
                await asyncio.sleep(_LEASE_POLL_SECONDS)
        try:
            yield asyncio.Event()
        finally:
            unlock_file(lock)

    async def compact(self) -> None:
        await self._database.compact()

    async def close(self) -> None:
        await self._database.close()
