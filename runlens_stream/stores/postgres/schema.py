"""The tables, as a list of migrations. A released migration is never edited."""

import asyncpg

from runlens_stream.errors import ConfigurationError

MIGRATIONS = (
    """
    CREATE TABLE runlens_runs (
        run_id text COLLATE "C" PRIMARY KEY,
        number bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
        last_sequence bigint NOT NULL DEFAULT 0,
        checksum bigint NOT NULL DEFAULT 0,
        status text NOT NULL DEFAULT 'running',
        activity float8 NOT NULL DEFAULT 0,
        summary text NOT NULL DEFAULT '{}',
        bytes bigint NOT NULL DEFAULT 0,
        archived boolean NOT NULL DEFAULT false
    );
    CREATE INDEX ON runlens_runs (activity, run_id);
    CREATE INDEX ON runlens_runs (status, activity, run_id);

    -- The event is text because jsonb refuses NUL, reorders keys and rewrites numbers.
    CREATE TABLE runlens_events (
        run bigint NOT NULL,
        sequence bigint NOT NULL,
        checksum bigint NOT NULL,
        id_digest bytea NOT NULL UNIQUE,
        event text NOT NULL,
        PRIMARY KEY (run, sequence)
    );
    -- In order, a run's parts make one gzipped events.jsonl.
    CREATE TABLE runlens_archives (
        run bigint NOT NULL,
        after_sequence bigint NOT NULL,
        after_checksum bigint NOT NULL,
        part bytea NOT NULL,
        PRIMARY KEY (run, after_sequence)
    );

    CREATE TABLE runlens_journal (
        number bigint PRIMARY KEY,
        stamp integer NOT NULL,
        run_id text COLLATE "C" NOT NULL,
        start text NOT NULL,
        stop text NOT NULL,
        replaced boolean NOT NULL,
        finished boolean NOT NULL,
        bytes bigint NOT NULL
    );
    INSERT INTO runlens_journal VALUES
        (1, floor(random() * 2e9), '', '0-00000000', '0-00000000', false, false, 0);
    -- A writer holds this row until it commits, so numbers become visible in order.
    CREATE TABLE runlens_journal_head (number bigint NOT NULL);
    INSERT INTO runlens_journal_head VALUES (1);

    CREATE TABLE runlens_state (
        space text COLLATE "C",
        key text COLLATE "C",
        value text NOT NULL,
        PRIMARY KEY (space, key)
    );

    CREATE TABLE runlens_search_runs (run_id text COLLATE "C" PRIMARY KEY, position text NOT NULL);
    CREATE TABLE runlens_search (
        id bigint GENERATED ALWAYS AS IDENTITY,
        run_id text COLLATE "C" NOT NULL,
        sequence bigint NOT NULL,
        microseconds bigint NOT NULL,
        words text NOT NULL,
        lexemes tsvector NOT NULL,
        PRIMARY KEY (microseconds, id)
    );
    CREATE INDEX ON runlens_search (run_id, microseconds);
    CREATE INDEX ON runlens_search USING gin (lexemes);
    """,
    # True of the runs that are there, and false of later ones. See summaries.py.
    """
    ALTER TABLE runlens_runs ADD COLUMN summary_outdated boolean NOT NULL DEFAULT true;
    ALTER TABLE runlens_runs ALTER COLUMN summary_outdated SET DEFAULT false;
    """,
)

_MIGRATION_LOCK = 0x72756E6C656E73  # "runlens"


async def migrate(connection: "asyncpg.Connection[asyncpg.Record]") -> None:
    """Bring the tables up to date. Any number of servers may do so at once."""
    if await connection.fetchval("SHOW server_encoding") not in ("UTF8", "SQL_ASCII"):
        raise ConfigurationError("the database's encoding must be UTF8")
    async with connection.transaction():
        await connection.execute("SELECT pg_advisory_xact_lock($1)", _MIGRATION_LOCK)
        if await connection.fetchval("SELECT to_regclass('runlens_migrations')") is None:
            await connection.execute(
                "CREATE TABLE runlens_migrations (version integer PRIMARY KEY)"
            )
        version = await connection.fetchval("SELECT count(*) FROM runlens_migrations")
        if version > len(MIGRATIONS):
            raise ConfigurationError(
                f"the database has format {version}; this release knows up to {len(MIGRATIONS)}"
            )
        for number, statements in enumerate(MIGRATIONS[version:], version + 1):
            await connection.execute(statements)
            await connection.execute("INSERT INTO runlens_migrations VALUES ($1)", number)
