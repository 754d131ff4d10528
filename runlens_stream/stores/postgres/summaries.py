"""Making runs' summaries again from their events, after a migration has marked them as outdated.

Each run takes one transaction, so servers that start together share the work, and one that is
stopped loses none of it.
"""

import logging

from runlens_stream.errors import RunUnreadableError
from runlens_stream.events.entries import START, records_in
from runlens_stream.explain.summary import RunSummary
from runlens_stream.stores.postgres.rows import SUMMARY, Connection, read_page

logger = logging.getLogger("runlens_stream")

_OUTDATED = "SELECT run_id FROM runlens_runs WHERE summary_outdated"
_RENEW = """
UPDATE runlens_runs SET summary = $2, status = $3, summary_outdated = false WHERE run_id = $1
"""
_WORTH_TELLING = 1000  # runs


async def renew_summaries(connection: Connection) -> None:
    run_ids = [row["run_id"] for row in await connection.fetch(_OUTDATED)]
    if len(run_ids) >= _WORTH_TELLING:
        logger.warning("upgrading the database: reading %d runs once", len(run_ids))
    for run_id in run_ids:
        try:
            await _renew(connection, run_id)
        except RunUnreadableError as error:  # it keeps the summary that it has
            logger.warning("cannot read run %r: %s", run_id, error.message)


async def _renew(connection: Connection, run_id: str) -> None:
    async with connection.transaction(isolation="read_committed"):
        if not await connection.fetchval(f"{_OUTDATED} AND run_id = $1 FOR UPDATE", run_id):
            return
        await connection.execute("SET LOCAL synchronous_commit = off")  # it can be done again
        summary = RunSummary()
        position = START
        while (page := await read_page(connection, run_id, position)) and page.entries:
            summary = summary.after(record.event() for record in records_in(page.entries))
            position = page.end
        encoded = SUMMARY.dump_json(summary).decode()
        await connection.execute(_RENEW, run_id, encoded, summary.outcome)
