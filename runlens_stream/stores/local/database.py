"""An SQLite file that several processes share, used from one thread of its own."""

import contextlib
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from runlens_stream._support.threads import Workers
from runlens_stream.errors import StorageError, StoreUnavailableError

Result = TypeVar("Result")

_BUSY_SECONDS = 30


class Database:
    """Opens on first use. With no `path` it lives in memory.

    `prepare` runs in a transaction on each opening. A `rebuildable` file skips fsync, and is
    made anew if it is damaged.
    """

    def __init__(
        self,
        path: Path | None,
        prepare: Callable[[sqlite3.Connection], None],
        *,
        rebuildable: bool,
    ) -> None:
        self._path = path
        self._prepare = prepare
        self._rebuildable = rebuildable
        self._connection: sqlite3.Connection | None = None
        self._closed = False
        self._lock = threading.Lock()
        self._worker = Workers("runlens-sqlite", limit=1)

    async def run(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        return await self._worker.run(self.run_blocking, work)

    def run_blocking(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        with self._lock:
            if self._closed:
                raise StoreUnavailableError("the store is closed")
            try:
                self._connection = self._connection or self._open()
                return work(self._connection)
            except (sqlite3.DatabaseError, OSError) as error:
                cause = error.strerror if isinstance(error, OSError) else error
                raise StorageError(
                    f"cannot use the state folder: {cause} (--state-dir moves it)"
                ) from error

    async def close(self) -> None:
        if self._connection:
            await self.run(sqlite3.Connection.close)
        self._closed, self._connection = True, None
        self._worker.close()

    def _open(self) -> sqlite3.Connection:
        if self._path:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            return self._connect()
        except sqlite3.DatabaseError as error:
            damaged = error.sqlite_errorcode in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
            if not (damaged and self._rebuildable and self._path):
                raise
        for suffix in ("", "-wal", "-shm"):
            Path(f"{self._path}{suffix}").unlink(missing_ok=True)
        return self._connect()

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self._path or ":memory:",
            timeout=_BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        try:
            _use_write_ahead_log(connection)
            connection.execute(f"PRAGMA synchronous = {'NORMAL' if self._rebuildable else 'FULL'}")
            with transaction(connection):
                self._prepare(connection)
        except BaseException:
            connection.close()
            raise
        return connection


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    # The switch ignores the busy timeout, and two servers may start together.
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


@contextlib.contextmanager
def transaction(connection: sqlite3.Connection) -> Iterator[None]:
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        yield


def create_tables(connection: sqlite3.Connection, schema: str, version: int) -> None:
    """Replace whatever the database holds. `executescript` would end the caller's transaction."""
    tables = (
        "SELECT name FROM sqlite_master "
        "WHERE type = 'table' AND name NOT LIKE 'sqlite%' ORDER BY rootpage"
    )
    for (table,) in connection.execute(tables).fetchall():
        connection.execute(f'DROP TABLE IF EXISTS "{table}"')
    for statement in schema.split(";"):
        connection.execute(statement)
    connection.execute(f"PRAGMA user_version = {version}")


def schema_version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])
