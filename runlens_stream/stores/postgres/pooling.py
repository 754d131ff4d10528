"""Refusing a pooler that shares sessions. Through it, two servers could hold one lease at once.

Only simple queries are used here, since such a pooler may lose prepared statements.
"""

import os
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from runlens_stream.errors import ConfigurationError

if TYPE_CHECKING:
    from runlens_stream.stores.postgres.rows import Connection


async def require_own_session(
    connection: "Connection", connect: Callable[[], Awaitable["Connection"]]
) -> None:
    """A session is the connection's own if what it sets stays with it, and shows to no other."""
    if await _holds(connection, f"pg_backend_pid() = {connection.get_server_pid()}"):
        return  # a pooler makes up the process id that it gives out
    mark = os.urandom(8).hex()
    is_marked = f"current_setting('runlens.session', true) = '{mark}'"
    other = await connect()
    try:
        await connection.execute(f"SET runlens.session = '{mark}'")
        is_shared = await _holds(other, is_marked) or not await _holds(connection, is_marked)
    finally:
        other.terminate()
    if is_shared:
        raise ConfigurationError(
            "store is a pooler in transaction or statement mode, which LISTEN and advisory locks "
            "do not pass; use the database's direct URL, or a pooler in session mode"
        )


async def _holds(connection: "Connection", condition: str) -> bool:
    return await connection.execute(f"SELECT WHERE {condition}") == "SELECT 1"
