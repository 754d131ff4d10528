"""An SQLite file that several processes share, used from one thread of its own."""

import asyncio
import contextlib
import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from runlens_stream._support.files import is_out_of_room
from runlens_stream._support.threads import Workers
from runlens_stream.errors import EmptiedError, StorageError, StoreUnavailableError

Result = TypeVar("Result")

logger = logging.getLogger("runlens_stream")

_BUSY_SECONDS = 30
_INCREMENTAL = 2  # a value of `auto_vacuum`
_PAGES_A_STEP = 2000


class Database:
    """Opens on first use. With no `path` it lives in memory.

    `prepare` runs in a transaction on each opening. A file with `on_emptied` can be rebuilt: it
    skips fsync, and damage in it empties it. That is then called, on the event loop, before the
    caller who met the damage gets EmptiedError.
    """

    def __init__(
        self,
        path: Path | None,
        prepare: Callable[[sqlite3.Connection], None],
        *,
        on_emptied: Callable[[], object] | None = None,
    ) -> None:
        self._path = path
        self._prepare = prepare
        self._on_emptied = on_emptied
        self._loop: asyncio.AbstractEventLoop | None = None
        self._connection: sqlite3.Connection | None = None
        self._closed = False
        self._lock = threading.Lock()
        self._worker = Workers("runlens-sqlite", limit=1)

    async def run(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        self._loop = asyncio.get_running_loop()
        return await self._worker.run(self.run_blocking, work)

    def run_blocking(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        with self._lock:
            if self._closed:
                raise StoreUnavailableError("the store is closed")
            try:
                return self._run_or_empty(work)
            except (sqlite3.DatabaseError, OSError) as error:
                cause = error.strerror if isinstance(error, OSError) else error
                raise StorageError(
                    f"cannot use the state folder: {cause} (--state-dir moves it)"
                ) from error

    async def empty(self) -> None:
        """For a file that can be rebuilt. `on_emptied` is called."""
        await self.run(lambda _: self._start_over())

    async def compact(self) -> None:
        """Give deleted rows' room back, and leave no copy of them in the write-ahead log."""
        while await self.run(_release_some_pages):
            pass
        await self.run(lambda db: db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall())

    async def close(self) -> None:
        if self._loop:  # in the thread, after any call that may still be opening the file
            await self._worker.run(self._close_blocking)
        self._closed = True
        self._worker.close()

    def _close_blocking(self) -> None:
        with self._lock:
            self._closed = True
            if self._connection:
                self._connection.close()
                self._connection = None

    def _run_or_empty(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        try:
            with self._connected() as connection:
                return work(connection)
        except (sqlite3.DatabaseError, ValueError) as error:
            if not (self._on_emptied and self._path and _is_damage(error)):
                raise
        logger.warning("%s is damaged, and is being rebuilt from the logs", self._path.name)
        self._start_over()
        raise EmptiedError(f"{self._path.name} was damaged and is being rebuilt; try again")

    def _start_over(self) -> None:
        if self._path:
            self._empty(self._path)
        if self._loop and self._on_emptied:
            self._loop.call_soon_threadsafe(self._on_emptied)

    def _empty(self, path: Path) -> None:
        """In place if that can be done, so that other servers go on with the same file."""
        if self._connection:
            with contextlib.suppress(sqlite3.DatabaseError):
                with contextlib.closing(self._connect(None)) as empty:
                    empty.backup(self._connection)
                return
            self._connection.close()
            self._connection = None
        for suffix in ("", "-wal", "-shm"):
            Path(f"{path}{suffix}").unlink(missing_ok=True)

    @contextlib.contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        if self._connection is None:
            with _unless_out_of_room():
                self._connection = self._connect(self._path)
        if self._connection:
            yield self._connection
            return
        with contextlib.closing(self._connect_without_room()) as connection:
            yield connection

    def _connect_without_room(self) -> sqlite3.Connection:
        """On a full disk, reading must still work, or nothing could be deleted.

        Sharing a file takes room, so this one locks others out, and serves only one call.
        """
        with _unless_out_of_room():
            return self._connect(self._path, shared=False)
        stand_in = self._connect(None)  # for a file that has yet to be made
        stand_in.execute("PRAGMA query_only = ON")
        return stand_in

    def _connect(self, path: Path | None, *, shared: bool = True) -> sqlite3.Connection:
        if path:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        connection = sqlite3.connect(
            path or ":memory:", timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            if not shared:
                connection.execute("PRAGMA locking_mode = EXCLUSIVE")
            if _pragma(connection, "page_count") == 0:
                connection.execute(f"PRAGMA auto_vacuum = {_INCREMENTAL}")
            _use_write_ahead_log(connection)
            connection.execute(f"PRAGMA synchronous = {'NORMAL' if self._on_emptied else 'FULL'}")
            connection.execute("PRAGMA secure_delete = ON")
            with transaction(connection):
                self._prepare(connection)
        except BaseException:
            connection.close()
            raise
        return connection


def _primary_code(error: Exception) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _is_damage(error: Exception) -> bool:
    """SQLite notices a broken page. A broken value shows only when it is decoded or parsed."""
    if isinstance(error, ValueError) or "Could not decode" in str(error):
        return True
    return _primary_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


@contextlib.contextmanager
def _unless_out_of_room() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not is_out_of_room(error):
            raise
    except sqlite3.OperationalError as error:
        if _primary_code(error) not in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            raise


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


def _release_some_pages(connection: sqlite3.Connection) -> bool:
    """Returns whether more are free."""
    if _pragma(connection, "auto_vacuum") != _INCREMENTAL:  # as version 1 made its files
        connection.execute(f"PRAGMA auto_vacuum = {_INCREMENTAL}")
        connection.execute("VACUUM")
        return False
    # `execute` would stop at the first page.
    connection.executescript(f"PRAGMA incremental_vacuum({_PAGES_A_STEP})")
    return _pragma(connection, "freelist_count") > 0


def _pragma(connection: sqlite3.Connection, name: str) -> int:
    return int(connection.execute(f"PRAGMA {name}").fetchone()[0])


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
    return _pragma(connection, "user_version")
