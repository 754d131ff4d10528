"""The run list, the saved scans and the journal. All of it can be rebuilt from the logs.

Invariants:
- A run's `head` is where its last journal row ends. Both change in one transaction, which first
  reads `head`, so no range is journaled twice, however many servers share the index.
- A run with no `head` was there when the index was made. It is history: only what its file
  gained since then is journaled.
- A server's report of a run may be late, and another server may have seen more. A report that
  cannot be shown to be current is refused, and that server refreshes the run and reports again.
"""

import secrets
import sqlite3
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from runlens_stream.errors import EmptiedError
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

# An index of any other format is rebuilt, which resets all-runs cursors.
INDEX_FORMAT = 2
_FORMATS_WITH_OLD_SUMMARIES = (1,)  # their tables are the same, so their journals are kept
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
_INDEXED = "file, inode, size, modified_ns, head, status"
_TRIM_JOURNAL = """
DELETE FROM journal WHERE number >= ? AND number < ? AND NOT EXISTS (
    SELECT 1 FROM journal AS nearby JOIN runs USING (run_id)
    WHERE nearby.number BETWEEN journal.number AND journal.number + 1
)
"""
_END_OF_TRIM = """
SELECT max(number) FROM (SELECT number FROM journal WHERE number >= ? ORDER BY number LIMIT ?)
"""
_ROWS_A_TRIM = 5000  # the all-runs stream waits meanwhile
# Saving a scan costs its length, so a growing one is saved at growing intervals.
_RESAVE_GROWTH = 1.25

_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


class Indexed(NamedTuple):
    signature: Signature
    head: Position | None  # None for history that is not read yet
    is_listed: bool  # its summary is there


class RunUpdate(NamedTuple):
    """A report of a run, at one moment between the steps of its log."""

    log: RunLog
    info: RunInfo | None  # None: the run is gone
    signature: Signature | None
    live_scan: Scan  # the log takes another when its file is replaced
    copy_scan: Callable[[], Scan]
    grew_from: Position | None  # a position that this log is known to pass through

    @staticmethod
    def of(log: RunLog, grew_from: Position | None) -> "RunUpdate":
        scan = log.scan
        return RunUpdate(log, log.info, scan.signature, scan, scan.snapshot(), grew_from)

    @property
    def run_id(self) -> str:
        return self.log.identity.run_id

    @property
    def head(self) -> Position:
        return self.info.head if self.info else START


class _Continuation(NamedTuple):
    """How a run's log goes on from what the journal has of it."""

    after: Position
    replaced: bool


class _OutdatedError(Exception):
    """The file may have changed since the report was made."""


class Index:
    """A new or emptied index takes the runs that `history` gives, in any thread, as its history."""

    def __init__(
        self,
        path: Path | None,
        history: Callable[[], dict[str, Signature]] = dict,
        on_emptied: Callable[[], object] = lambda: None,
    ) -> None:
        self.database = Database(path, self._prepare, on_emptied=on_emptied)
        self._history = history

    def _prepare(self, db: sqlite3.Connection) -> None:
        version = schema_version(db)
        if version == INDEX_FORMAT:
            return
        if version in _FORMATS_WITH_OLD_SUMMARIES:
            _forget_summaries(db)
            return
        create_tables(db, _SCHEMA, INDEX_FORMAT)
        _add_journal_row(db, "", START, START, replaced=False)
        db.executemany(
            "INSERT INTO runs (run_id, file, inode, size, modified_ns) VALUES (?, ?, ?, ?, ?)",
            [(run_id, *_storable(signature)) for run_id, signature in self._history().items()],
        )

    async def load(self) -> dict[str, Indexed]:
        sql = f"SELECT run_id, {_INDEXED} FROM runs"  # noqa: S608 - fixed text
        return await self.database.run(
            lambda db: {row[0]: _indexed(*row[1:]) for row in db.execute(sql)}
        )

    def saved_scan(self, run_id: str) -> Scan | None:
        def load(db: sqlite3.Connection) -> Scan | None:
            row = db.execute("SELECT scan FROM scans WHERE run_id = ?", (run_id,)).fetchone()
            return _adapter(Scan).validate_json(row[0]) if row else None

        try:
            return self.database.run_blocking(load)
        except EmptiedError:
            return None

    async def update(self, updates: Iterable[RunUpdate]) -> list[str]:
        """Record the runs. Returns those whose reports were refused."""

        def write(db: sqlite3.Connection) -> list[str]:
            refused = []
            with transaction(db):
                for update in updates:
                    try:
                        _record(db, update)
                    except _OutdatedError:
                        refused.append(update.run_id)
            return refused

        return await self.database.run(write)

    async def runs(self, query: RunQuery) -> list[RunInfo]:
        sql = (
            "SELECT info FROM runs WHERE activity >= ? AND (activity, run_id) < (?, ?) "  # noqa: S608
            f"AND {'status = ?' if query.status else '? IS NULL'} "
            "ORDER BY activity DESC, run_id DESC LIMIT ?"
        )
        values = (query.active_since, *query.below, query.status, query.limit)
        parse = _adapter(RunInfo).validate_json
        return await self.database.run(
            lambda db: [parse(row[0]) for row in db.execute(sql, values)]
        )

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
        """As `EventStore.tidy` describes."""
        first: int | None = 0
        while first is not None:
            first = await self.database.run(partial(_trim_some, first=first))

    async def _journal_rows(self, clause: str, *values: int) -> list[JournalRow]:
        sql = f"SELECT * FROM journal {clause}"  # noqa: S608 - fixed text
        return await self.database.run(
            lambda db: [_journal_row(*row) for row in db.execute(sql, values)]
        )


def _forget_summaries(db: sqlite3.Connection) -> None:
    """The runs are then read again, and listed as they are."""
    db.execute("UPDATE runs SET status = NULL, activity = NULL, info = NULL")
    db.execute("DELETE FROM scans")
    db.execute(f"PRAGMA user_version = {INDEX_FORMAT}")


def _journal_row(
    number: int, stamp: int, run_id: str, start: str, stop: str, replaced: int
) -> JournalRow:
    before = Position.parse(start)
    return JournalRow(number, stamp, run_id, before, Position.parse(stop), bool(replaced))


def _storable(signature: Signature) -> tuple[str, int, int, int]:
    """SQLite's integers are signed, and some file systems use all 64 bits of an inode."""
    return signature.name, signature.inode - 2**63, signature.size, signature.modified_ns


def _indexed(
    file: str, inode: int, size: int, modified_ns: int, head: str | None, status: str | None
) -> Indexed:
    signature = Signature(file, inode + 2**63, size, modified_ns)
    return Indexed(signature, None if head is None else Position.parse(head), status is not None)


def _record(db: sqlite3.Connection, update: RunUpdate) -> None:
    """Journal what is new in the run, and store its row. Raises _OutdatedError before it writes."""
    run_id = update.run_id
    sql = f"SELECT {_INDEXED} FROM runs WHERE run_id = ?"  # noqa: S608 - fixed text
    row = db.execute(sql, (run_id,)).fetchone()
    after, replaced = _continuation(update, _indexed(*row) if row else None)
    if replaced or after.is_before(update.head):
        _add_journal_row(db, run_id, after, update.head, replaced=replaced)
    info = update.info
    if info is None or update.signature is None:
        db.execute("DELETE FROM runs WHERE run_id = ?", (run_id,))
        db.execute("DELETE FROM scans WHERE run_id = ?", (run_id,))
        return
    described = (
        str(info.head),
        info.stored_status,
        info.activity,
        _adapter(RunInfo).dump_json(info),
    )
    db.execute(
        "INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (run_id, *_storable(update.signature), *described),
    )
    is_new_scan = replaced or update.grew_from is None
    is_final = info.finished or update.log.is_closing
    _save_scan(db, run_id, update.copy_scan(), always=is_new_scan or is_final)


def _continuation(update: RunUpdate, stored: Indexed | None) -> _Continuation:
    journaled = stored.head if stored else START
    if update.info and journaled == START:
        # Any log follows from nothing, but another server may have just seen this one emptied.
        file_now = locate(update.log.identity.folder)
        if not (update.signature and update.signature.lives_on_in(file_now)):
            raise _OutdatedError
        return _Continuation(START, replaced=False)
    if update.info and journaled is not None and journaled in (update.head, update.grew_from):
        return _Continuation(journaled, replaced=False)  # the usual case: it only grew
    return _continuation_by_reading(update, stored)


def _continuation_by_reading(update: RunUpdate, stored: Indexed | None) -> _Continuation:
    """Another server may be ahead of us, which only the file can tell from a rewrite."""
    log = update.log
    is_current = update.signature == locate(log.identity.folder) and log.info is update.info
    try:
        journaled = START
        if stored:
            journaled = stored.head or log.position_when(stored.signature)
        replaced = update.head.is_before(journaled) or not log.holds(journaled)
    except (RewrittenError, OSError):
        raise _OutdatedError from None
    if log.scan is not update.live_scan:  # we have just read another log than the report's
        raise _OutdatedError
    if (replaced or update.info is None) and not is_current:
        raise _OutdatedError
    return _Continuation(START if replaced else journaled, replaced)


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


def _trim_some(db: sqlite3.Connection, first: int) -> int | None:
    """Returns the number to go on from, or None at the last row, which always stays."""
    (end,) = db.execute(_END_OF_TRIM, (first, _ROWS_A_TRIM)).fetchone()
    db.execute(_TRIM_JOURNAL, (first, end))
    return None if end in (None, first) else int(end)
