"""Writing the journal, and following it to announce what any server has written.

Invariants:
- A writer holds the counter's row until it commits, so numbers become visible in order, and a
  reader that has seen a number has missed none before it.
- `_last` is the last row announced. Rows are announced once each and in order, whether a poll
  meets them first or their own writer does.
- NOTIFY is only a hint: it is lost while the listener is away. A sweep stands behind it.
- If `_last` is no longer in the table, the database was restored, and no position is trusted.
"""

import asyncio
import contextlib
import secrets
from collections.abc import Callable, Sequence
from typing import NamedTuple

import asyncpg

from runlens_stream._support.tasks import Tasks, wait_until
from runlens_stream.errors import RunLensError
from runlens_stream.events.entries import Position, entry_size, split_records
from runlens_stream.events.limits import MIB
from runlens_stream.stores.base import Change, JournalRow
from runlens_stream.stores.postgres.database import (
    LONG_JOB_SECONDS,
    Database,
    keep_alive,
)
from runlens_stream.stores.postgres.rows import Connection, columns, head_of

_CHANNEL = "runlens"
_SWEEP_SECONDS = 1.0
_RECONNECT_SECONDS = 0.25
_ROWS_A_POLL = 1000

_WRITE = f"""
WITH head AS (
    UPDATE runlens_journal_head SET number = number + cardinality($1::integer[]) RETURNING number
), added AS (
    INSERT INTO runlens_journal
    SELECT head.number - cardinality($1) + place,
        stamp, run_id, start, stop, replaced, finished, bytes
    FROM head, unnest(
        $1, $2::text[], $3::text[], $4::text[], $5::boolean[], $6::boolean[], $7::bigint[]
    ) WITH ORDINALITY AS new (stamp, run_id, start, stop, replaced, finished, bytes, place)
)
SELECT number, pg_notify('{_CHANNEL}', number::text) FROM head
"""  # noqa: S608 - fixed text
# The events come along while they are few, which saves every reader on this server a query.
_POLL = """
SELECT rows.*, CASE WHEN total <= $3 AND number > $1 THEN (
    SELECT convert_to(string_agg(event, E'\\n' ORDER BY sequence), 'UTF8') FROM runlens_events
    WHERE run = (SELECT number FROM runlens_runs WHERE run_id = rows.run_id)
        AND sequence > split_part(start, '-', 1)::bigint
        AND sequence <= split_part(stop, '-', 1)::bigint
) END AS lines
FROM (
    SELECT *, sum(bytes) FILTER (WHERE number > $1) OVER (ORDER BY number) AS total
    FROM runlens_journal WHERE number >= $1 ORDER BY number LIMIT $2
) AS rows ORDER BY number
"""
HEAD = "SELECT * FROM runlens_journal ORDER BY number DESC LIMIT 1"


class RowId(NamedTuple):
    number: int
    stamp: int

    @staticmethod
    def of(row: asyncpg.Record) -> "RowId":
        return RowId(row["number"], row["stamp"])


def journal_row(row: asyncpg.Record) -> JournalRow:
    before = Position.parse(row["start"])
    end = Position.parse(row["stop"])
    return JournalRow(row["number"], row["stamp"], row["run_id"], before, end, row["replaced"])


class Journal:
    def __init__(self, database: Database, announce: Callable[[Change], None]) -> None:
        self._database = database
        self._announce = announce
        self._last: RowId | None = None  # None until `follow`
        self._own: dict[RowId, Change] = {}  # written here, and not announced yet
        self._polling = asyncio.Lock()
        self._polls_begun = 0
        self._notified = asyncio.Event()
        self._notified_number: int | None = None
        self._tasks = Tasks()

    async def write(self, connection: Connection, changes: Sequence[Change]) -> dict[RowId, Change]:
        """Add rows as a transaction's last step. Pass the result to `committed` afterwards."""
        stamps = [secrets.randbits(31) for _ in changes]
        rows = list(map(_row_values, stamps, changes))
        last_number = await connection.fetchval(_WRITE, *columns(rows))
        numbers = range(last_number - len(changes) + 1, last_number + 1)
        written = dict(zip(map(RowId, numbers, stamps), changes, strict=True))
        if self._last:  # a poll may meet them before the writer hears that they are committed
            self._own |= written
        return written

    async def committed(self, written: dict[RowId, Change]) -> None:
        """Announce the rows, after any of other servers that lie before them."""
        for row_id, change in written.items():
            if self._last is None:
                self._announce(change)
            elif row_id.number == self._last.number + 1:
                self._advance_to(row_id, change)
            elif row_id.number > self._last.number:
                with contextlib.suppress(RunLensError):  # they are stored; the sweep will tell
                    await self.poll()
                return

    async def follow(self) -> None:
        """From now on, announce other servers' rows too."""
        async with self._polling:
            if self._last is None:
                (head,) = await self._database.fetch(HEAD)
                self._last = RowId.of(head)
                self._tasks.start(self._listen())
                self._tasks.start(self._sweep())

    async def poll(self) -> None:
        """Announce all that was committed before this call. Callers at one time share a query."""
        begun_before = self._polls_begun
        async with self._polling:
            if self._polls_begun > begun_before:  # one began after this call, and has ended well
                return
            self._polls_begun += 1
            try:
                while self._last and await self._announce_next_rows(self._last):
                    pass
            except BaseException:
                self._polls_begun -= 1
                raise

    async def close(self) -> None:
        await self._tasks.cancel()

    async def _announce_next_rows(self, last: RowId) -> bool:
        """Returns whether there may be more."""
        rows = await self._database.fetch(_POLL, last.number, _ROWS_A_POLL, MIB)
        if not rows or RowId.of(rows[0]) != last:
            await self._start_over()
            return False
        for row in rows[1:]:
            if self._last and row["number"] > self._last.number:  # or its writer was quicker
                self._advance_to(RowId.of(row), _change(row))
        return len(rows) == _ROWS_A_POLL

    def _advance_to(self, row_id: RowId, change: Change) -> None:
        self._last = row_id
        self._announce(self._own.pop(row_id, change))
        if len(self._own) > _ROWS_A_POLL:  # those that we have passed were rolled back
            self._own = {own: c for own, c in self._own.items() if own.number > row_id.number}

    async def _start_over(self) -> None:
        """Announce every run as replaced, which has each reader check its position."""
        (head,) = await self._database.fetch(HEAD)
        runs = await self._database.fetch("SELECT * FROM runlens_runs", seconds=LONG_JOB_SECONDS)
        self._last = RowId.of(head)
        for run in runs:
            end = head_of(run)
            finished = run["status"] != "running"
            self._announce(Change(run["run_id"], end, end, (), finished, replaced=True))

    def _on_notification(
        self, _connection: object, _pid: int, _channel: str, payload: object
    ) -> None:
        text = str(payload)
        self._request_poll(int(text) if text.isdecimal() else None)

    def _request_poll(self, number: int | None) -> None:
        self._notified_number = number
        self._notified.set()

    async def _sweep(self) -> None:
        while True:
            was_notified = await wait_until(self._notified, _SWEEP_SECONDS)
            self._notified.clear()
            if was_notified and self._last and self._notified_number == self._last.number:
                continue  # it was our own row, which is announced
            with contextlib.suppress(RunLensError):
                await self.poll()

    async def _listen(self) -> None:
        while True:
            with contextlib.suppress(RunLensError):
                await self._listen_until_lost()
            await asyncio.sleep(_RECONNECT_SECONDS)

    async def _listen_until_lost(self) -> None:
        connection = await self._database.connect()
        try:
            with self._database.translated():
                await connection.add_listener(_CHANNEL, self._on_notification)
                self._request_poll(None)  # for what came while nobody listened
                await keep_alive(connection)
        finally:
            connection.terminate()


def _row_values(stamp: int, change: Change) -> tuple[object, ...]:
    size = sum(map(entry_size, change.entries or ()))
    start, stop = str(change.before), str(change.end)
    return stamp, change.run_id, start, stop, change.replaced, change.finished, size


def _change(row: asyncpg.Record) -> Change:
    """With its events, if the poll brought all of them along."""
    _, _, run_id, before, end, replaced = journal_row(row)
    records = list(split_records(row["lines"] or b"", before))
    reached = records[-1].position if records else before
    entries = records if reached == end else None
    return Change(run_id, before, end, entries, row["finished"], replaced=replaced)
