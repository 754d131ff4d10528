"""Any mix of publishes, filters, disconnects and resumes delivers exactly the log."""

import asyncio
import contextlib
import random

import pytest

from runlens_stream.bus.streams import feed, hub
from tests.support import clients
from tests.support.servers import serving

RUNS = ("a", "b")
TYPES = ("x.one", "x.two", "y.one")
FILTERS = {"": TYPES, "x.*": TYPES[:2], "y.one,x.two": TYPES[1:]}


async def publish(bus, chance, log):
    for _ in range(40):
        run_id = chance.choice(RUNS)
        batch = [
            {"event_type": chance.choice(TYPES), "data": {"text": "x" * chance.choice((0, 3000))}}
            for _ in range(chance.choice((1, 1, 3, 40)))
        ]
        log += [
            (e.run_id, e.sequence, e.event_type) for e in await bus.publish_batch(run_id, batch)
        ]
        await asyncio.sleep(chance.choice((0, 0.002, 0.01)))


async def watch(url, chance, run_id, event_type, cursor):
    """Keeps what a cursor covers, as a real client does, and hangs up at random."""
    kept, open_runs = [], set(RUNS if run_id == "*" else [run_id])
    while open_runs:
        listen = chance.choice((clients.sse, clients.websocket))
        query = {"event_type": event_type and f"{event_type},last", "cursor": cursor}
        async with listen(url, run_id, **query) as stream:
            pending = []
            for _ in range(chance.choice((3, 50, 400))):
                frame = await stream.next()
                assert frame.kind in ("event", "stream.ready", "heartbeat")
                if frame.kind == "event":
                    pending.append(
                        (frame.data["run_id"], frame.data["sequence"], frame.data["event_type"])
                    )
                if frame.cursor:
                    open_runs -= {run for run, _, kind in pending if kind == "last"}
                    kept, pending, cursor = kept + pending, [], frame.cursor
                if not open_runs:
                    break
    return run_id, event_type, [event for event in kept if event[2] != "last"]


@pytest.mark.parametrize("seed", range(4))
async def test_any_mix_delivers_exactly_the_log(new_bus, monkeypatch, seed):
    monkeypatch.setattr(hub, "_CACHE_BYTES", (200_000, 32_000_000)[seed % 2])
    monkeypatch.setattr(feed, "_GROUP_SIZE", 2)
    chance, log = random.Random(seed), []
    buses = [await new_bus(), await new_bus()]
    async with contextlib.AsyncExitStack() as servers:
        url = await servers.enter_async_context(serving(buses[0], direct=seed < 2, heartbeat=0.05))
        async with clients.sse(url, "*") as stream:
            now = (await stream.until("stream.ready"))[-1].cursor
        watchers = asyncio.gather(
            *(
                watch(
                    url,
                    random.Random(chance.random()),
                    run_id,
                    types,
                    now if run_id == "*" else "0",
                )
                for run_id in (*RUNS, "*")
                for types in FILTERS
            )
        )
        await asyncio.gather(*(publish(bus, random.Random(chance.random()), log) for bus in buses))
        for run_id in RUNS:
            await buses[1].publish(run_id, "last")
        for run_id, types, received in await watchers:
            expected = [e for e in sorted(log) if run_id in ("*", e[0]) and e[2] in FILTERS[types]]
            assert sorted(received, key=lambda event: event[0]) == expected
