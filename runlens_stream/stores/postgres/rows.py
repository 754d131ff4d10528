"""Runs and events as rows, and reading them whether or not the run is archived."""

import gzip
import hashlib
import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

import asyncpg
from pydantic import TypeAdapter

from runlens_stream.errors import RunUnreadableError
from runlens_stream.events.entries import START, Position, Record, split_records
from runlens_stream.explain.outcomes import UNFINISHED
from runlens_stream.explain.summary import RunSummary
from runlens_stream.stores.base import PAGE_BYTES, Page, RunInfo

if TYPE_CHECKING:
    Connection: TypeAlias = asyncpg.Connection[asyncpg.Record]
else:
    Connection = asyncpg.Connection

SUMMARY = TypeAdapter(RunSummary)

# One statement, so that the run, the event at the cursor and the page are of one moment.
_PAGE = """
SELECT run.last_sequence, run.checksum, run.status,
    (SELECT checksum FROM runlens_events WHERE run = run.number AND sequence = $2) AS passed,
    (SELECT convert_to(string_agg(event, E'\\n' ORDER BY sequence), 'UTF8') FROM (
        SELECT sequence, event,
            sum(octet_length(event)) OVER (ORDER BY sequence) - octet_length(event) AS before
        FROM runlens_events WHERE run = run.number AND sequence > $2 AND sequence <= $2 + 256
    ) AS next WHERE before < $3) AS lines,
    archive.after_sequence, archive.after_checksum, archive.part
FROM runlens_runs AS run LEFT JOIN LATERAL (
    SELECT * FROM runlens_archives WHERE run = run.number AND after_sequence <= $2
    ORDER BY after_sequence DESC LIMIT 1
) AS archive ON run.archived
WHERE run_id = $1
"""
INSERT_EVENTS = """
INSERT INTO runlens_events
SELECT run, sequence, checksum, id_digest, convert_from(event, 'UTF8')
FROM unnest($1::bigint[], $2::bigint[], $3::bigint[], $4::bytea[], $5::bytea[])
    AS new (run, sequence, checksum, id_digest, event)
"""

EventRow = tuple[int, int, int, bytes, bytes]


def id_digest(run: int, event_id: str) -> bytes:
    """Begins with the run, so that one run's ids lie together in their index."""
    return run.to_bytes(8) + hashlib.blake2b(event_id.encode(), digest_size=12).digest()


def event_row(run: int, record: Record, event_id: str) -> EventRow:
    return run, record.sequence, record.checksum, id_digest(run, event_id), record.encoded


def columns(rows: Sequence[tuple[object, ...]]) -> list[tuple[object, ...]]:
    return list(zip(*rows, strict=True))


def head_of(run: asyncpg.Record) -> Position:
    return Position(run["last_sequence"], 0, run["checksum"])


def run_info(run: asyncpg.Record) -> RunInfo:
    return RunInfo(
        run["run_id"], head_of(run), SUMMARY.validate_json(run["summary"]), run["activity"]
    )


def archived_records(archive: asyncpg.Record) -> tuple[Position, list[Record]]:
    """Where a part begins, and its records."""
    start = Position(archive["after_sequence"], 0, archive["after_checksum"])
    try:
        lines = gzip.decompress(archive["part"])
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise RunUnreadableError("the run's archive is not a whole gzip file") from None
    return start, list(split_records(lines, start))


async def read_page(connection: Connection, run_id: str, after: Position) -> Page | None:
    """None if the log does not pass through `after`."""
    row = await connection.fetchrow(_PAGE, run_id, after.sequence, PAGE_BYTES)
    head = head_of(row) if row else START
    at, records = START, list[Record]()
    if after.line or after.sequence > head.sequence:
        return None
    if row and row["part"]:
        at, records = archived_records(row)
        if passed := after.sequence - at.sequence:
            at, records = records[passed - 1].position, records[passed:]
    elif row:
        at = Position(after.sequence, 0, row["passed"] or 0)
        records = list(split_records(row["lines"] or b"", at))
    if after.checksum not in (None, at.checksum):
        return None
    end = records[-1].position if records else at
    finished = bool(row and row["status"] not in UNFINISHED and end == head)
    return Page(records, end, more=end != head, finished=finished)
