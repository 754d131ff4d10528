"""Writing the journal, and following it to announce what any server has written.

NOTIFY is only a hint: it is lost while the listener is away. A sweep stands behind it.
"""

import asyncio
import contextlib
import secrets
from collections.abc import Callable, Sequence

import asyncpg

from runlens_stream._support.tasks import Tasks, wait_until
from runlens_stream.errors import RunLensError
from runlens_stream.events.entries import Position, entry_size, split_records
from runlens_stream.events.limits import MIB
from runlens_stream.stores.base import Change, JournalRow
from runlens_stream.stores.postgres.database import (
    LONG_JOB_SECONDS,
    Connection,
    Database,
    keep_alive,
)
from runlens_stream.stores.postgres.rows import columns, head_of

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

Place = tuple[int, int]
"""A row's number and stamp."""


def journal_row(row: asyncpg.Record) -> JournalRow:
    before, end = Position.parse(row["start"]), Position.parse(row["stop"])
    return JournalRow(row["number"], row["stamp"], row["run_id"], before, end, row["replaced"])


class Journal:
    def __init__(self, database: Database, announce: Callable[[Change], None]) -> None:
        self._database = database
        self._announce = announce
        self._place: Place | None = None  # of the last row announced; None until `follow`
        self._own: dict[Place, Change] = {}
        self._polling = asyncio.Lock()
        self._polls = 0
        self._hinted = 0
        self._hint = asyncio.Event()
        self._tasks = Tasks()

    async def write(self, connection: Connection, changes: Sequence[Change]) -> dict[Place, Change]:
        """Add rows as a transaction's last step. Pass the result to `committed` afterwards."""
        stamps = [secrets.randbits(31) for _ in changes]
        rows = [
            (
                stamp,
                c.run_id,
                str(c.before),
                str(c.end),
                c.replaced,
                c.finished,
                sum(map(entry_size, c.entries or ())),
            )
            for stamp, c in zip(stamps, changes, strict=True)
        ]
        last = await connection.fetchval(_WRITE, *columns(rows))
        numbers = range(last - len(changes) + 1, last + 1)
        written = dict(zip(zip(numbers, stamps, strict=True), changes, strict=True))
        if self._place:  # a poll may meet them before the writer hears that they are committed
            self._own |= written
        return written

    async def committed(self, written: dict[Place, Change]) -> None:
        """Announce the rows, after any of other servers that lie before them."""
        for place, change in written.items():
            if self._place is None:
                self._announce(change)
            elif place[0] == self._place[0] + 1:
                self._pass(place, change)
            elif place[0] > self._place[0]:
                with contextlib.suppress(RunLensError):  # they are stored; the sweep will tell
                    await self.poll()
                return

    async def follow(self) -> None:
        async with self._polling:
            if self._place is None:
                (head,) = await self._database.fetch(HEAD)
                self._place = (head["number"], head["stamp"])
                self._tasks.start(self._listen())
                self._tasks.start(self._sweep())

    async def poll(self) -> None:
        """Announce all that was committed before this call. Callers at one time share a query."""
        wanted = self._polls + 1
        async with self._polling:
            if self._polls < wanted:
                self._polls += 1
                try:
                    while self._place and await self._read_on(self._place):
                        pass
                except BaseException:
                    self._polls -= 1
                    raise

    async def close(self) -> None:
        await self._tasks.cancel()

    async def _read_on(self, place: Place) -> bool:
        rows = await self._database.fetch(_POLL, place[0], _ROWS_A_POLL, MIB)
        if not rows or (rows[0]["number"], rows[0]["stamp"]) != place:
            await self._start_over()
            return False
        for row in rows[1:]:
            if self._place and row["number"] > self._place[0]:
                self._pass((row["number"], row["stamp"]), _change(row))
        return len(rows) == _ROWS_A_POLL

    def _pass(self, place: Place, change: Change) -> None:
        self._place = place
        self._announce(self._own.pop(place, change))
        for failed in (
            [own for own in self._own if own[0] < place[0]] if len(self._own) > _ROWS_A_POLL else ()
        ):
            del self._own[failed]

    async def _start_over(self) -> None:
        """The database was restored from a backup: everyone must check their position."""
        (head,) = await self._database.fetch(HEAD)
        runs = await self._database.fetch("SELECT * FROM runlens_runs", seconds=LONG_JOB_SECONDS)
        self._place = (head["number"], head["stamp"])
        for run in runs:
            end, finished = head_of(run), run["status"] != "running"
            self._announce(Change(run["run_id"], end, end, (), finished, replaced=True))

    def _on_notification(
        self, _connection: object, _pid: int, _channel: str, payload: object
    ) -> None:
        self._hinted = int(text) if (text := str(payload)).isdecimal() else 0
        self._hint.set()

    async def _sweep(self) -> None:
        while True:
            if not await wait_until(self._hint, _SWEEP_SECONDS):
                self._hinted = 0
            self._hint.clear()
            if not (self._place and self._hinted == self._place[0]):  # or it is our own, and told
                with contextlib.suppress(RunLensError):
                    await self.poll()

    async def _listen(self) -> None:
        while True:
            with contextlib.suppress(RunLensError):
                connection = await self._database.connect()
                try:
                    with self._database.translated():
                        await connection.add_listener(_CHANNEL, self._on_notification)
                        self._hinted = 0
                        self._hint.set()  # for what came while nobody listened
                        await keep_alive(connection)
                finally:
                    connection.terminate()
            await asyncio.sleep(_RECONNECT_SECONDS)


def _change(row: asyncpg.Record) -> Change:
    _, _, run_id, before, end, replaced = journal_row(row)
    records = list(split_records(row["lines"] or b"", before))
    is_whole = (records[-1].position if records else before) == end
    return Change(
        run_id, before, end, records if is_whole else None, row["finished"], replaced=replaced
    )
