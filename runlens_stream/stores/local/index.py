"""The run list, the saved scans and the journal. All of it can be rebuilt from the logs.

Several servers may share one index. Each writes a run only in a transaction that first reads
how far the run is already journaled, so no stretch is journaled twice.
"""

import secrets
import sqlite3
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from runlens_stream.events.entries import START, Position
from runlens_stream.stores.base import JournalRow, RunInfo, RunQuery
from runlens_stream.stores.local.database import (
    Database,
    create_tables,
    schema_version,
    transaction,
)
from runlens_stream.stores.local.layout import Signature, locate
from runlens_stream.stores.local.lines import RewrittenError
from runlens_stream.stores.local.log import RunLog
from runlens_stream.stores.local.scan import Scan

# Raise it when the tables, the scan or the sanitizer change; the index is then rebuilt.
INDEX_FORMAT = 1
_SCHEMA = """
CREATE TABLE runs (
    run_id TEXT PRIMARY KEY, file TEXT, inode INTEGER, size INTEGER, modified_ns INTEGER,
    head TEXT, status TEXT, activity REAL, info BLOB
);
CREATE INDEX runs_by_activity ON runs (activity, run_id);
CREATE INDEX runs_by_status ON runs (status, activity, run_id);
CREATE TABLE scans (run_id TEXT PRIMARY KEY, size INTEGER, scan BLOB);
CREATE TABLE journal (
    number INTEGER PRIMARY KEY, stamp INTEGER, run_id TEXT, start TEXT, stop TEXT, replaced INTEGER
)
"""
# Saving a scan costs its length, so a growing one is saved at growing intervals.
_RESAVE_GROWTH = 1.25

_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


class Indexed(NamedTuple):
    """With no `head`, the run was there when the index was made: history, not yet read."""

    signature: Signature
    head: Position | None


class RunUpdate(NamedTuple):
    """A run at one moment between the steps of its log."""

    log: RunLog
    info: RunInfo | None
    live_scan: Scan  # the log takes another when its file is replaced
    copy_scan: Callable[[], Scan]
    grew_from: Position | None  # a position that this log is known to pass through

    @staticmethod
    def of(log: RunLog, grew_from: Position | None) -> "RunUpdate":
        return RunUpdate(log, log.info, log.scan, log.scan.moment(), grew_from)


class Index:
    def __init__(self, path: Path | None) -> None:
        self.database = Database(path, self._prepare, rebuildable=True)
        self._found: dict[str, Signature] = {}

    def _prepare(self, db: sqlite3.Connection) -> None:
        if schema_version(db) == INDEX_FORMAT:
            return
        create_tables(db, _SCHEMA, INDEX_FORMAT)
        _add_journal_row(db, "", START, START, replaced=False)
        db.executemany(
            "INSERT INTO runs (run_id, file, inode, size, modified_ns) VALUES (?, ?, ?, ?, ?)",
            [(run_id, *_storable(signature)) for run_id, signature in self._found.items()],
        )

    async def open(self, found: dict[str, Signature]) -> dict[str, Indexed]:
        """What the index holds. A new one takes the runs in `found` as history."""

        def load(db: sqlite3.Connection) -> dict[str, Indexed]:
            rows = db.execute("SELECT run_id, file, inode, size, modified_ns, head FROM runs")
            return {row[0]: _indexed(*row[1:]) for row in rows}

        self._found = found
        try:
            return await self.database.run(load)
        finally:
            self._found = {}

    def saved_scan(self, run_id: str) -> Scan | None:
        query = "SELECT scan FROM scans WHERE run_id = ?"
        row = self.database.run_blocking(lambda db: db.execute(query, (run_id,)).fetchone())
        return _adapter(Scan).validate_json(row[0]) if row else None

    async def update(self, updates: Iterable[RunUpdate]) -> list[str]:
        """Record the runs. Returns those that must be looked at again first."""

        def write(db: sqlite3.Connection) -> list[str]:
            with transaction(db):
                return [run.log.identity.run_id for run in updates if not _update(db, run)]

        return await self.database.run(write)

    async def runs(self, query: RunQuery) -> list[RunInfo]:
        sql = (
            "SELECT info FROM runs WHERE activity >= ? AND (activity, run_id) < (?, ?) "  # noqa: S608
            f"AND {'status = ?' if query.status else '? IS NULL'} "
            "ORDER BY activity DESC, run_id DESC LIMIT ?"
        )
        values = (query.active_since, *query.below, query.status, query.limit)
        rows = await self.database.run(lambda db: db.execute(sql, values).fetchall())
        return [_adapter(RunInfo).validate_json(info) for (info,) in rows]

    async def heads(self) -> dict[str, Position]:
        sql = "SELECT run_id, head FROM runs WHERE head IS NOT NULL"
        return await self.database.run(
            lambda db: {run_id: Position.parse(head) for run_id, head in db.execute(sql)}
        )

    async def journal(self, first: int, limit: int) -> list[JournalRow]:
        return await self._journal_rows("WHERE number >= ? ORDER BY number LIMIT ?", first, limit)

    async def journal_head(self) -> JournalRow:
        return (await self._journal_rows("ORDER BY number DESC LIMIT 1"))[0]

    async def trim_journal(self) -> None:
        """Drop the oldest rows, as far as their runs are gone, all but the last of them."""
        sql = """
        DELETE FROM journal WHERE number < coalesce(
            (SELECT number FROM journal WHERE run_id IN (SELECT run_id FROM runs) ORDER BY number),
            (SELECT max(number) FROM journal)
        ) - 1
        """
        await self.database.run(lambda db: db.execute(sql).rowcount)

    async def _journal_rows(self, clause: str, *values: int) -> list[JournalRow]:
        sql = f"SELECT * FROM journal {clause}"  # noqa: S608 - fixed text
        rows = await self.database.run(lambda db: db.execute(sql, values).fetchall())
        return [
            JournalRow(
                number, stamp, run_id, Position.parse(start), Position.parse(stop), bool(new)
            )
            for number, stamp, run_id, start, stop, new in rows
        ]


def _storable(signature: Signature) -> tuple[str, int, int, int]:
    """SQLite's integers are signed, and some file systems use all 64 bits of an inode."""
    return signature.name, signature.inode - 2**63, signature.size, signature.modified_ns


def _indexed(file: str, inode: int, size: int, modified_ns: int, head: str | None) -> Indexed:
    signature = Signature(file, inode + 2**63, size, modified_ns)
    return Indexed(signature, None if head is None else Position.parse(head))


def _update(db: sqlite3.Connection, run: RunUpdate) -> bool:
    run_id, info, scan = run.log.identity.run_id, run.info, run.copy_scan()
    signature = scan.signature
    row = db.execute(
        "SELECT file, inode, size, modified_ns, head FROM runs WHERE run_id = ?", (run_id,)
    ).fetchone()
    stored = _indexed(*row) if row else None
    head = info.head if info else START
    journaled = stored.head if stored else START
    replaced = False
    if info and journaled == START:
        # Another server may have seen the log emptied or removed since.
        if not (signature and signature.lives_on_in(locate(run.log.identity.folder))):
            return False
    elif journaled is None or journaled not in (head, run.grew_from) or not info:
        # Another server may be ahead of us, which only the file can tell from a rewrite.
        current = signature == locate(run.log.identity.folder) and run.log.info is info
        try:
            if stored and journaled is None:
                journaled = run.log.position_when(stored.signature)
            assert journaled
            replaced = head.is_before(journaled) or not run.log.holds(journaled)
        except (RewrittenError, OSError):
            return False
        if run.log.scan is not run.live_scan or ((replaced or not info) and not current):
            return False
    assert journaled
    if replaced or journaled.is_before(head):
        _add_journal_row(db, run_id, START if replaced else journaled, head, replaced=replaced)
    if info is None or signature is None:
        db.execute("DELETE FROM runs WHERE run_id = ?", (run_id,))
        db.execute("DELETE FROM scans WHERE run_id = ?", (run_id,))
        return True
    described = (str(head), info.stored_status, info.activity, _adapter(RunInfo).dump_json(info))
    db.execute(
        "INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (run_id, *_storable(signature), *described),
    )
    _save_scan(db, run_id, scan, always=replaced or info.finished or run.log.is_closing)
    return True


def _save_scan(db: sqlite3.Connection, run_id: str, scan: Scan, *, always: bool) -> None:
    saved = db.execute("SELECT size FROM scans WHERE run_id = ?", (run_id,)).fetchone()
    if always or not saved or scan.size > saved[0] * _RESAVE_GROWTH:
        encoded = _adapter(Scan).dump_json(scan)
        db.execute("INSERT OR REPLACE INTO scans VALUES (?, ?, ?)", (run_id, scan.size, encoded))


def _add_journal_row(
    db: sqlite3.Connection, run_id: str, before: Position, end: Position, *, replaced: bool
) -> None:
    values = (secrets.randbits(31), run_id, str(before), str(end), replaced)
    db.execute("INSERT INTO journal VALUES (NULL, ?, ?, ?, ?, ?)", values)
