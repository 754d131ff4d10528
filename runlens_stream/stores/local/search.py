"""The local search index: SQLite FTS5, in a file of its own so that it never holds up the journal.

A row's id begins with its event's time, so FTS5 itself gives hits newest first and within a
range. A run and a type are each a made-up word that no text can hold.
"""

import shutil
import sqlite3
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from pydantic_core import from_json

from runlens_stream.errors import EmptiedError, StorageError
from runlens_stream.events.entries import START, Position
from runlens_stream.events.filters import EVERY_TYPE
from runlens_stream.explain.words import event_words
from runlens_stream.stores.local.database import (
    Database,
    create_tables,
    schema_version,
    transaction,
)
from runlens_stream.stores.search import SearchHit, SearchIndex, SearchQuery, SearchUpdate

SEARCH_FORMAT = 1
_SCHEMA = """
CREATE TABLE runs (number INTEGER PRIMARY KEY AUTOINCREMENT, run_id TEXT UNIQUE, position TEXT);
CREATE TABLE types (number INTEGER PRIMARY KEY, event_type TEXT UNIQUE);
CREATE TABLE events (id INTEGER PRIMARY KEY, microseconds INTEGER, labels TEXT, event BLOB);
CREATE VIRTUAL TABLE words USING fts5(text, content='', tokenize='ascii', columnsize=0, detail=full)
"""
_SERIAL_BITS = 21
_LAST_MILLISECOND = 2 ** (63 - _SERIAL_BITS) - 64  # in the year 2109, less room to spill over
_REMOVED_A_STEP = 2000
_MERGED_PAGES_A_STEP = 500
_SPARE_ROOM = 64 << 20  # of the disk, which the index leaves to events


def _first_id(microseconds: int) -> int:
    return min(max(microseconds // 1000, 0), _LAST_MILLISECOND) << _SERIAL_BITS


def _prepare(db: sqlite3.Connection) -> None:
    if schema_version(db) != SEARCH_FORMAT:
        create_tables(db, _SCHEMA, SEARCH_FORMAT)


class LocalSearch(SearchIndex):
    def __init__(self, path: Path | None) -> None:
        self._database = Database(path, _prepare, on_emptied=self._tell_emptied)
        self._path = path
        self._cookie: int | None = None

    def _tell_emptied(self) -> None:
        self._cookie = None
        if self.on_emptied:
            self.on_emptied()

    async def positions(self, run_ids: Sequence[str] | None = None) -> dict[str, Position]:
        if self._cookie is None:
            self._cookie = await self._database.run(_schema_cookie)
        sql = "SELECT run_id, position FROM runs"
        if run_ids is not None:
            sql += f" WHERE run_id IN ({','.join('?' * len(run_ids))})"
        return await self._database.run(
            lambda db: {run_id: Position.parse(at) for run_id, at in db.execute(sql, run_ids or ())}
        )

    async def add(self, updates: Sequence[SearchUpdate]) -> None:
        if await self._is_short_of_room():
            raise StorageError("the disk is nearly full, so new events cannot be searched")
        await self._database.run(lambda db: _add(db, updates))

    async def remove(self, run_id: str) -> None:
        if await self._is_short_of_room():  # erasing takes room before it gives any back
            await self._database.empty()
        while await self._database.run(lambda db: _remove_some(db, run_id)):
            pass

    async def find(self, query: SearchQuery) -> list[SearchHit]:
        hits, cookie = await self._database.run(lambda db: (_find(db, query), _schema_cookie(db)))
        if self._cookie not in (None, cookie):
            self._tell_emptied()
            raise EmptiedError("the search index is being rebuilt; try again")
        return hits

    async def compact(self) -> None:
        # FTS5 keeps a removed word until all its segments are merged, which a negative size begins.
        pages = -_MERGED_PAGES_A_STEP
        while await self._database.run(partial(_merge_some, pages=pages)):
            pages = _MERGED_PAGES_A_STEP
        await self._database.compact()

    async def close(self) -> None:
        await self._database.close()

    async def _is_short_of_room(self) -> bool:
        path = self._path
        if path is None:
            return False
        return await self._database.run(lambda _: shutil.disk_usage(path.parent).free < _SPARE_ROOM)


def _schema_cookie(db: sqlite3.Connection) -> int:
    """It changes when any process empties the file."""
    return int(db.execute("PRAGMA schema_version").fetchone()[0])


def _add(db: sqlite3.Connection, updates: Sequence[SearchUpdate]) -> None:
    with transaction(db):
        types: dict[str, int] = {}
        next_ids: dict[int, int] = {}
        rows = []
        for update in updates:
            db.execute(
                "INSERT OR IGNORE INTO runs VALUES (NULL, ?, ?)", (update.run_id, str(START))
            )
            number, position = db.execute(
                "SELECT number, position FROM runs WHERE run_id = ?", (update.run_id,)
            ).fetchone()
            if position != str(update.before):
                continue
            db.execute("UPDATE runs SET position = ? WHERE number = ?", (str(update.end), number))
            for row in update.rows:
                if row.event_type not in types:
                    types[row.event_type] = _type_number(db, row.event_type)
                first = _first_id(row.microseconds)
                row_id = next_ids.get(first) or _next_id(db, first)
                next_ids[first] = row_id + 1
                rows.append((row_id, row, f"§r{number} §t{types[row.event_type]}"))
        rows.sort()  # FTS5 starts a new segment whenever an id goes down
        db.executemany(
            "INSERT INTO events VALUES (?, ?, ?, ?)",
            [(row_id, row.microseconds, labels, row.encoded) for row_id, row, labels in rows],
        )
        db.executemany(
            "INSERT INTO words (rowid, text) VALUES (?, ?)",
            [(row_id, f"{labels} {row.words}") for row_id, row, labels in rows],
        )


def _type_number(db: sqlite3.Connection, event_type: str) -> int:
    db.execute("INSERT OR IGNORE INTO types VALUES (NULL, ?)", (event_type,))
    return int(
        db.execute("SELECT number FROM types WHERE event_type = ?", (event_type,)).fetchone()[0]
    )


def _next_id(db: sqlite3.Connection, first: int) -> int:
    """The id after the millisecond's last. A full millisecond spills into the next."""
    while True:
        end = first + (1 << _SERIAL_BITS)
        sql = "SELECT id FROM events WHERE id >= ? AND id < ? ORDER BY id DESC LIMIT 1"
        last = db.execute(sql, (first, end)).fetchone()
        if last is None or last[0] < end - (1 << 16):  # leaves room for one transaction's rows
            return int(last[0] + 1 if last else first)
        first = end


def _remove_some(db: sqlite3.Connection, run_id: str) -> bool:
    with transaction(db):
        run = db.execute("SELECT number FROM runs WHERE run_id = ?", (run_id,)).fetchone()
        if run is None:
            return False
        rows = db.execute(
            "SELECT id, labels, event FROM words JOIN events ON id = words.rowid "
            "WHERE words MATCH ? LIMIT ?",
            (f'"§r{run[0]}"', _REMOVED_A_STEP),
        ).fetchall()
        db.executemany(
            "INSERT INTO words (words, rowid, text) VALUES ('delete', ?, ?)",
            [
                (row_id, f"{labels} {event_words(from_json(event))}")
                for row_id, labels, event in rows
            ],
        )
        db.executemany("DELETE FROM events WHERE id = ?", [row[:1] for row in rows])
        if rows:  # a position that no log has, so that a crash from here on is followed up
            db.execute("UPDATE runs SET position = '0-00000001' WHERE number = ?", run)
        else:
            db.execute("DELETE FROM runs WHERE number = ?", run)
        return bool(rows)


def _merge_some(db: sqlite3.Connection, pages: int) -> bool:
    """Returns whether there was work to do, which FTS5 shows by the rows that it changes."""
    before = db.total_changes
    db.execute("INSERT INTO words (words, rank) VALUES ('merge', ?)", (pages,))
    return db.total_changes - before >= 2


def _find(db: sqlite3.Connection, query: SearchQuery) -> list[SearchHit]:
    # Words hold only letters and digits, so nothing in them can be read as FTS5 syntax.
    terms = [f'"{" ".join(words)}"' + " *" * is_prefix for words, is_prefix in query.phrases]
    if query.run_id is not None:
        run = db.execute("SELECT number FROM runs WHERE run_id = ?", (query.run_id,)).fetchone()
        terms.append(f'"§r{run[0] if run else 0}"')
    if query.types != EVERY_TYPE:
        types = db.execute("SELECT number, event_type FROM types").fetchall()
        wanted = [f'"§t{number}"' for number, name in types if query.types.matches(name)]
        terms.append("({})".format(" OR ".join(wanted or ['"§t0"'])))
    upper = _first_id(query.until) + (32 << _SERIAL_BITS)
    values = {
        "terms": " AND ".join(terms),
        "lower": _first_id(query.since),
        "upper": min(upper, query.below[1]) if query.below else upper,
        "since": query.since,
        "until": query.until,
        "limit": query.limit,
    }
    source = "words JOIN events ON id = words.rowid AND words MATCH :terms" if terms else "events"
    key = "words.rowid" if terms else "id"
    rows = db.execute(
        f"SELECT microseconds, id, event FROM {source} WHERE {key} >= :lower AND {key} < :upper "  # noqa: S608
        f"AND microseconds >= :since AND microseconds < :until ORDER BY {key} DESC LIMIT :limit",
        values,
    )
    hits = []
    size = 0
    for microseconds, row_id, event in rows:
        hits.append(SearchHit((microseconds, row_id), event))
        size += len(event)
        if size > query.most_bytes:
            break
    rows.close()
    return hits
