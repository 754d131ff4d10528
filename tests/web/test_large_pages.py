"""Every list is cut into pages of about 4 MiB, and paging still reaches all of it."""

import asyncio
import json

import pytest

from runlens_stream.alerts.outbox import Outbox, saving
from tests.support.logs import notes
from tests.support.servers import run_command
from tests.support.waiting import eventually, numbers

PAGE_BYTES = 4.2 * 1024 * 1024
LONG_ID = "\x01" * 1000  # six times as long in JSON


async def get(api, path, **query):
    reply = await api.get(path, params=query)
    assert len(reply.content) < PAGE_BYTES
    return reply.json()


async def by_sequence(api, path, name, **query):
    items = []
    page = {"has_more": True, "next_sequence": 0}
    while page["has_more"]:
        page = await get(api, path, after_sequence=page["next_sequence"], limit=10_000, **query)
        items += page[name]
    return items


async def by_cursor(api, path, name):
    items = []
    page = {"next_cursor": ""}
    while page["next_cursor"] is not None:
        page = await get(api, path, cursor=page["next_cursor"], limit=1000)
        items += page[name]
    return items


async def printed(*arguments):
    done = await asyncio.to_thread(run_command, *arguments, "--json")
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.parametrize("route", ["events", "trace"])
async def test_events(bus, api, route):
    await bus.publish_batch("run", notes(2500, 4000))
    events = await by_sequence(api, f"/api/runs/run/{route}", "events")
    assert [event["sequence"] for event in events] == numbers(1, 2500)


async def test_an_old_trace(api, root):
    (root / "old").mkdir()
    lines = [{"step": step, "text": "x" * 4000} for step in range(1500)]
    (root / "old/agent_trace.jsonl").write_text("\n".join(map(json.dumps, lines)))
    assert await by_sequence(api, "/api/runs/old/trace", "events") == lines


async def test_search(any_bus, any_api):
    await any_bus.publish_batch(
        "run", [{"event_type": "a", "data": {"a": ["x" * 4000] * 25}}] * 100
    )

    async def is_indexed():
        return not (await get(any_api, "/api/search", limit=1))["indexing"]

    await eventually(is_indexed)
    events = await by_cursor(any_api, "/api/search", "events")
    assert [event["sequence"] for event in events] == numbers(1, 100)[::-1]
    assert await printed("search", "--url", any_api.base_url, "--limit", 90) == events[:90]


async def test_the_tree_and_the_waterfall(bus, api, root):
    await bus.publish_batch(
        "run", [{"event_type": "a", "event_id": f"{n}{LONG_ID}"} for n in range(1500)]
    )
    spans = await by_sequence(api, "/api/runs/run/trace", "spans", view="tree")
    assert [span["index"] for span in spans] == numbers(0, 1499)
    for source in (("--url", api.base_url), ("--root", root)):
        (explained,) = await printed("explain", "run", "--limit", 1400, *source)
        assert explained["spans"] == spans[:1400]

    async def rows(**query):
        page = await get(api, "/api/runs/run/waterfall", limit=1000, **query)
        indexes = [row["index"] for row in page["rows"]]
        assert indexes == numbers(page["offset"], indexes[-1])
        return indexes

    assert (await rows())[-1] == 1499
    assert (await rows(offset=700))[0] == 700
    assert 900 in await rows(at_sequence=901)


async def test_alerts(bus, api):
    outbox = Outbox(bus.store.state)
    changes = []
    for number in range(900):
        body = {"rule": "r", "run_id": "run", "summary": "", "url": "", "suppressed": 0}
        body["event"] = {"event_id": LONG_ID, "sequence": number}
        alert, stored = outbox.prepare(f"msg_{number:032x}", body, 60)
        changes += stored + saving(alert)
    await bus.store.state.commit(changes)
    alerts = await by_cursor(api, "/api/alerts", "alerts")
    assert sorted(alert["sequence"] for alert in alerts) == numbers(0, 899)
