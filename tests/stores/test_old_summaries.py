"""Summaries that an earlier format stored are made again from the events."""

import asyncio
import contextlib
import json
import sqlite3

import pytest

from runlens_stream import EventBus, LocalEventStore, PostgresEventStore
from runlens_stream.stores.base import RunQuery
from tests.support.events import PAUSE, step
from tests.support.logs import notes

START = [
    step("run.created", conversation_id="talk"),
    *notes(300, size=300),  # several pages
    step("llm.requested", prompt="Pay it"),
    step("llm.failed", usage={"input_tokens": 5}),
]
OLD_SUMMARY = {"outcome": "running", "event_count": len(START) + 1, "llm_calls": 1, "failures": 1}


async def fill(store):
    async with EventBus(store) as bus:
        await bus.publish_batch("asks", [*START, PAUSE])
        await bus.publish_batch("archived", [*START, step("run.completed")])
        await bus.drain()
        assert await store.archive("archived", (await store.run("archived")).head)
        await store.wait_until_indexed()
        return await store.journal_head()


async def assert_renewed(store, journal_head):
    async with EventBus(store):
        await store.wait_until_indexed()
        for status, run_id in (("waiting", "asks"), ("completed", "archived")):
            (run,) = (await store.runs(RunQuery(10, status))).runs
            assert run == await store.run(run_id)
            summary = run.summary
            assert (summary.session_id, summary.question) == ("talk", "Pay it")
            assert (summary.input_tokens, summary.event_count) == (5, len(START) + 1)
        assert await store.journal_head() == journal_head


@pytest.mark.parametrize("servers", [1, 2])
async def test_in_a_folder(root, servers):
    journal_head = await fill(LocalEventStore(root))
    with contextlib.closing(sqlite3.connect(root / ".runlens/index.sqlite")) as db, db:
        summary = json.dumps(OLD_SUMMARY)
        db.execute("UPDATE runs SET status = 'running'")
        db.execute("UPDATE runs SET info = json_set(info || '', '$[2]', json(?))", (summary,))
        db.execute("UPDATE scans SET scan = json_set(scan || '', '$.summary', json(?))", (summary,))
        db.execute("PRAGMA user_version = 1")
    stores = [LocalEventStore(root) for _ in range(servers)]
    await asyncio.gather(*(assert_renewed(store, journal_head) for store in stores))


@pytest.mark.parametrize("servers", [1, 2])
async def test_in_postgresql(postgres, database_url, root, servers):
    journal_head = await fill(PostgresEventStore(database_url, root=root))
    postgres.sql(
        f"""
        UPDATE runlens_runs SET status = 'running', summary = '{json.dumps(OLD_SUMMARY)}';
        ALTER TABLE runlens_runs DROP COLUMN summary_outdated;
        DELETE FROM runlens_migrations WHERE version = 2;
        """,
        database_url,
    )
    stores = [PostgresEventStore(database_url, root=root) for _ in range(servers)]
    await asyncio.gather(*(assert_renewed(store, journal_head) for store in stores))
