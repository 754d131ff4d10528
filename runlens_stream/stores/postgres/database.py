"""Connections, and turning every way of losing the database into one quick, clear error."""

import asyncio
import contextlib
import os
import ssl
import time
from collections.abc import AsyncIterator, Iterator
from functools import cached_property
from typing import Any

import asyncpg

from runlens_stream._support.tasks import wait_until
from runlens_stream.errors import ConfigurationError, StorageError, StoreUnavailableError
from runlens_stream.events.sanitize import sanitize_text
from runlens_stream.stores.postgres.pooling import require_own_session
from runlens_stream.stores.postgres.rows import Connection
from runlens_stream.stores.postgres.schema import migrate
from runlens_stream.stores.postgres.summaries import renew_summaries
from runlens_stream.stores.postgres.url import INVALID, NO_CHANNEL_BINDING, Target, parse_url

TIMEOUT_SECONDS = 3.0
LONG_JOB_SECONDS = 600.0

_CONNECTIONS = 8
_REFUSAL_SECONDS = 0.25
_PING_SECONDS = 2
# Set once connected, because PgBouncer refuses them as start-up parameters.
_SETTINGS = {
    # A server that freezes inside a transaction must not hold up the others for long.
    "idle_in_transaction_session_timeout": "15s",
    "jit": "off",
}
# Lost connection, rolled back, too many connections, shutting down, read-only standby.
_PASSING_STATES = ("08", "40", "53300", "57", "25006", "25P03")


class Database:
    """A small pool of our own: asyncpg's waits on a dead connection when it takes one back."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._idle: list[Connection] = []
        self._places = asyncio.Semaphore(_CONNECTIONS)
        self._migrating = asyncio.Lock()
        self._has_own_sessions = False
        self._is_migrated = False
        self._refuse_until = 0.0
        self._closed = False

    @contextlib.asynccontextmanager
    async def connection(self, seconds: float = TIMEOUT_SECONDS) -> AsyncIterator[Connection]:
        """A pooled connection, for at most `seconds`."""
        async with self._places:
            while self._idle and self._idle[-1].is_closed():
                self._idle.pop()
            connection = self._idle.pop() if self._idle else await self.connect()
            try:
                with self.translated():
                    async with asyncio.timeout(seconds):
                        yield connection
            except BaseException:
                connection.terminate()  # which also rolls back
                raise
            if self._closed:
                connection.terminate()
            else:
                self._idle.append(connection)

    @contextlib.asynccontextmanager
    async def transaction(self, seconds: float = TIMEOUT_SECONDS) -> AsyncIterator[Connection]:
        async with self.connection(seconds) as connection:
            await connection.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
            yield connection
            await connection.execute("COMMIT")

    async def fetch(
        self, query: str, *values: Any, seconds: float = TIMEOUT_SECONDS
    ) -> list[asyncpg.Record]:
        async with self.connection(seconds) as connection:
            return await connection.fetch(query, *values)

    async def connect(self) -> Connection:
        """A connection that the caller owns."""
        self.require_open()
        with self.translated():
            connection = await self._open()
            try:
                await self._prepare(connection)
            except BaseException:
                connection.terminate()
                raise
        return connection

    @cached_property
    def _target(self) -> Target:
        return parse_url(self._url)

    @property
    def _connect_seconds(self) -> float:
        return self._target.connect_timeout or TIMEOUT_SECONDS

    async def _open(self) -> Connection:
        target = self._target
        try:
            connection: Connection = await asyncpg.connect(
                **target.arguments, timeout=self._connect_seconds
            )
        except ssl.SSLCertVerificationError as error:
            cause = f"the database's certificate cannot be verified: {error.verify_message}"
            if target.wants_channel_binding:
                cause = f"{NO_CHANNEL_BINDING}, but {cause}"
            raise ConfigurationError(f"{cause}; name its authority with sslrootcert") from None
        except asyncpg.ClientConfigurationError as error:
            raise ConfigurationError(f"{INVALID}: {sanitize_text(str(error.args[0]))}") from None
        except ValueError:
            raise ConfigurationError(INVALID) from None
        except ConnectionError as error:
            if target.wants_channel_binding and error.errno is None:  # it turned TLS down
                raise StoreUnavailableError(f"{NO_CHANNEL_BINDING}, but {error}") from None
            raise
        return connection

    async def _prepare(self, connection: Connection) -> None:
        settings = _SETTINGS | self._target.session_settings
        statements = "; ".join(f"SET {name} = '{value}'" for name, value in settings.items())
        async with self._migrating:
            if not self._has_own_sessions:  # first, or the settings would reach others' sessions
                async with asyncio.timeout(self._connect_seconds):
                    await require_own_session(connection, self._open)
                self._has_own_sessions = True
        await connection.execute(statements, timeout=self._connect_seconds)
        async with self._migrating:
            if not self._is_migrated:
                await migrate(connection)
                await renew_summaries(connection)
                self._is_migrated = True

    def require_open(self) -> None:
        if self._closed:
            raise StoreUnavailableError("the store is closed")
        if time.monotonic() < self._refuse_until:
            raise StoreUnavailableError("the database cannot be reached: no answer in time")

    @contextlib.contextmanager
    def translated(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            # Those who were waiting behind this call are refused at once, not each in turn.
            self._refuse_until = time.monotonic() + _REFUSAL_SECONDS
            self._drop_idle()
            raise StoreUnavailableError(
                "the database cannot be reached: no answer in time"
            ) from None
        except (OSError, asyncpg.InterfaceError, asyncpg.InternalClientError) as error:
            cause = (
                os.strerror(error.errno)
                if isinstance(error, ConnectionError) and error.errno
                else error
            )
            raise StoreUnavailableError(
                f"the database cannot be reached: {sanitize_text(str(cause))}"
            ) from None
        except asyncpg.PostgresError as error:
            cause = sanitize_text(str(error.args[0]))  # without its details, which quote values
            if (error.sqlstate or "").startswith(_PASSING_STATES):
                raise StoreUnavailableError(f"the database cannot be reached: {cause}") from None
            raise StorageError(f"the database refused: {cause}") from None

    def close(self) -> None:
        self._closed = True
        self._drop_idle()

    def _drop_idle(self) -> None:
        while self._idle:
            self._idle.pop().terminate()


async def keep_alive(connection: Connection) -> None:
    """Return or raise once the connection is lost, also if it only goes silent."""
    lost = asyncio.Event()
    connection.add_termination_listener(lambda _: lost.set())
    while not connection.is_closed():
        await wait_until(lost, _PING_SECONDS)
        async with asyncio.timeout(TIMEOUT_SECONDS):
            await connection.execute("SELECT 1")
