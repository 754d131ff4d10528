import asyncio
import gc
import types

from runlens_stream.bus.streams import hub
from runlens_stream.jobs import consumer
from runlens_stream.jobs.consumer import Consumer
from tests.support.waiting import eventually

RUNS = 200


def run_ids_kept_by(holder, apart_from):
    """The run ids that can be reached from an object, but not through those given."""
    seen, found, waiting = {id(other) for other in apart_from}, set(), [holder]
    opaque = (type, types.ModuleType, types.FunctionType, asyncio.AbstractEventLoop, asyncio.Future)
    while waiting:
        value = waiting.pop()
        if id(value) not in seen and not isinstance(value, opaque):
            seen.add(id(value))
            waiting += [*gc.get_referents(value), *(value if isinstance(value, dict) else ())]
            if isinstance(value, str) and value.startswith("run-"):
                found.add(value)
    return found


async def test_neither_a_leader_nor_a_standby_remembers_every_run(any_bus, monkeypatch):
    monkeypatch.setattr(consumer, "_REMEMBERED_RUNS", 10)
    handled = []

    async def handle(reader):
        while True:
            if chunk := await reader.next():
                handled.extend((chunk.run_id, record.sequence) for record in chunk.records)
                await reader.commit()

    async def publish_to_each(runs):
        for number in range(runs):
            await any_bus.publish(f"run-{number}", "note")

    await publish_to_each(RUNS // 2)
    leader, standby = (Consumer(any_bus, "job", history=True) for _ in range(2))
    any_bus.background.start(leader.lead(lambda: handle(leader)))
    await leader.surveyed.wait()
    any_bus.background.start(standby.lead(lambda: handle(standby)))
    await eventually(lambda: len(handled) >= RUNS // 2)
    await publish_to_each(RUNS)
    await eventually(lambda: len(handled) >= RUNS // 2 + RUNS and leader.is_caught_up)

    assert len(handled) == len(set(handled)) == RUNS // 2 + RUNS
    shared = (any_bus, any_bus.store, any_bus.store.state, any_bus.streams.pages)
    assert 0 < len(run_ids_kept_by(leader, shared)) <= 11
    assert 0 < len(run_ids_kept_by(standby, shared)) <= 10


async def test_the_page_cache_forgets_deleted_runs(new_bus, monkeypatch):
    monkeypatch.setattr(hub, "_CACHE_BYTES", 10_000)
    bus = await new_bus()
    await bus.store.watch()
    pages = bus.streams.pages
    for number in range(RUNS // 2):
        run_id = f"run-{number}"
        await bus.publish(run_id, "note")
        assert await bus.store.delete(run_id, (await bus.store.run(run_id)).head)
    assert 0 < len(run_ids_kept_by(pages, [bus.store])) < 20
