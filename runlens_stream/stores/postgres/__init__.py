"""The store for several servers: PostgreSQL, through asyncpg."""

from importlib.util import find_spec

from runlens_stream.errors import MissingExtraError

if find_spec("asyncpg") is None:
    raise MissingExtraError("The PostgreSQL store", "postgres")
