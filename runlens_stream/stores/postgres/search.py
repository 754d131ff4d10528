"""The search index in PostgreSQL.

A GIN index on each event's type and distinct words finds candidates, and the words themselves
settle phrases, since a tsvector's positions give out in long texts.
"""

from collections.abc import Sequence

from runlens_stream.events.entries import Position, Record
from runlens_stream.events.filters import EVERY_TYPE, TypeFilter
from runlens_stream.stores.postgres.database import LONG_JOB_SECONDS, Database
from runlens_stream.stores.postgres.rows import Connection, columns, read_page
from runlens_stream.stores.search import SearchHit, SearchIndex, SearchQuery, SearchUpdate

_LEXEME_CHARACTERS = 100
_SEARCH_SECONDS = 30
_NEWEST = 50_000

_MOVE = """
INSERT INTO runlens_search_runs AS run SELECT $1, $3 WHERE $2 = '0-00000000'
    OR EXISTS (SELECT FROM runlens_search_runs WHERE run_id = $1)
ON CONFLICT (run_id) DO UPDATE SET position = $3 WHERE run.position = $2 RETURNING true
"""
_ADD = """
INSERT INTO runlens_search (run_id, sequence, microseconds, words, lexemes)
SELECT run_id, sequence, microseconds, words, array_to_tsvector(string_to_array(lexemes, ' '))
FROM unnest($1::text[], $2::bigint[], $3::bigint[], $4::text[], $5::text[])
    AS new (run_id, sequence, microseconds, words, lexemes)
"""
_EDGE = """
SELECT microseconds FROM runlens_search WHERE microseconds < $1
ORDER BY microseconds DESC OFFSET $2 LIMIT 1
"""
# The events that lie past the limit in bytes are not sent.
_FIND = """
SELECT hit.*, CASE WHEN sum(octet_length(event)) OVER newest_first - octet_length(event) <= $9
    THEN convert_to(event, 'UTF8') END AS event
FROM (
    SELECT microseconds, id, run_id, sequence FROM runlens_search
    WHERE microseconds >= $1 AND microseconds < $2 AND (microseconds, id) < ($3, $4)
        AND ($5::text IS NULL OR run_id = $5)
        AND ($6::text IS NULL OR lexemes @@ $6::text::tsquery)
        AND words LIKE ALL ($7::text[])
    ORDER BY microseconds DESC, id DESC LIMIT $8
) AS hit LEFT JOIN LATERAL (
    SELECT event FROM runlens_events JOIN runlens_runs ON run = number
    WHERE run_id = hit.run_id AND sequence = hit.sequence LIMIT 1
) AS stored ON true
WINDOW newest_first AS (ORDER BY microseconds DESC, id DESC)
ORDER BY microseconds DESC, id DESC
"""


class PostgresSearch(SearchIndex):
    def __init__(self, database: Database) -> None:
        self._database = database

    async def positions(self, run_ids: Sequence[str] | None = None) -> dict[str, Position]:
        query = "SELECT * FROM runlens_search_runs WHERE "
        query += "$1::text[] IS NULL" if run_ids is None else "run_id = ANY ($1)"
        rows = await self._database.fetch(query, run_ids, seconds=_SEARCH_SECONDS)
        return {row["run_id"]: Position.parse(row["position"]) for row in rows}

    async def add(self, updates: Sequence[SearchUpdate]) -> None:
        async with self._database.transaction(_SEARCH_SECONDS) as connection:
            await connection.execute("SET LOCAL synchronous_commit = off")  # it can be made again
            rows = []
            for run_id, before, end, found in sorted(updates):  # in one order, against deadlocks
                if await connection.fetchval(_MOVE, run_id, str(before), str(end)):
                    for row in found:
                        words = row.words.split()
                        distinct = {word[:_LEXEME_CHARACTERS] for word in words}
                        lexemes = " ".join([_type_lexeme(row.event_type), *distinct])
                        rows.append((run_id, *row[:2], f" {' '.join(words)} ", lexemes))
            if rows:
                await connection.execute(_ADD, *columns(rows))

    async def remove(self, run_id: str) -> None:
        async with self._database.transaction(LONG_JOB_SECONDS) as connection:
            await connection.execute("DELETE FROM runlens_search_runs WHERE run_id = $1", run_id)
            await connection.execute("DELETE FROM runlens_search WHERE run_id = $1", run_id)

    async def find(self, query: SearchQuery) -> list[SearchHit]:
        # Words hold only letters and digits, so nothing in them can be read as syntax.
        lexemes = [
            f"'{word[:_LEXEME_CHARACTERS]}'"
            + ":*" * (phrase.is_prefix and place == len(phrase.words))
            for phrase in query.phrases
            for place, word in enumerate(phrase.words, 1)
        ]
        if query.types != EVERY_TYPE:
            lexemes.append(_type_query(query.types))
        phrases = [
            f"% {' '.join(words)}{'' if is_prefix else ' '}%"
            for words, is_prefix in query.phrases
            if len(words) > 1 or len(words[0]) >= _LEXEME_CHARACTERS
        ]
        below = query.below or (query.until, 0)
        wanted = " & ".join(lexemes) or None
        values = (query.until, *below, query.run_id, wanted, phrases, query.limit, query.most_bytes)
        async with self._database.transaction(_SEARCH_SECONDS) as connection:
            # A common word wants the time index and a rare one the word index. The planner
            # overrates a word that it has no statistics for, and may walk through all time for
            # it. So it may walk only through the newest events.
            await connection.execute("SET LOCAL plan_cache_mode = force_custom_plan")
            edge = await connection.fetchval(_EDGE, below[0], _NEWEST) if wanted else None
            since = query.since if edge is None else max(query.since, edge)
            rows = await connection.fetch(_FIND, since, *values)
            if len(rows) < query.limit and since > query.since:
                await connection.execute("SET LOCAL enable_indexscan = off")
                rows = await connection.fetch(_FIND, query.since, *values)
            hits = []
            size = 0
            for row in rows:
                event = row["event"] or await _from_archive(
                    connection, row["run_id"], row["sequence"]
                )
                if event:
                    hits.append(SearchHit((row["microseconds"], row["id"]), event))
                    size += len(event)
                if size > query.most_bytes:
                    break
            return hits


def _type_query(types: TypeFilter) -> str:
    wanted = [f"'{_type_lexeme(name)}'" for name in types.exact]
    wanted += (f"'{_type_lexeme(prefix)}':*" for prefix in types.prefixes)
    query = f"({' | '.join(wanted)})"
    if types.excluded:
        query += f" & !({_type_query(types.excluded)})"
    return query


def _type_lexeme(event_type: str) -> str:
    """Unlike any word, and free of syntax. A prefix of a type stays a prefix."""
    return f"#{event_type.encode().hex()}"


async def _from_archive(connection: Connection, run_id: str, sequence: int) -> bytes | None:
    page = await read_page(connection, run_id, Position(sequence - 1))
    first = page.entries[0] if page and page.entries else None
    return first.encoded if isinstance(first, Record) else None
