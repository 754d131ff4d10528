import asyncio
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import runlens_stream
from runlens_stream import EventBus, LocalEventStore
from tests.support.logs import FAILURE, append, line, notes, stored
from tests.support.servers import environment
from tests.support.waiting import PATIENCE, eventually, numbers, soon, take


async def test_observers_hear_matching_events_in_order_after_they_are_stored(bus, root):
    failures, everything = [], []

    async def on_event(event):
        everything.append((event.sequence, len(stored(root)) >= event.sequence))

    await bus.publish("run", "tool.failed", FAILURE)
    bus.add_observer(failures.append, event_type="tool.failed")
    bus.add_observer(on_event)
    await asyncio.gather(*(bus.publish("run", "note") for _ in range(20)))
    failed = await bus.publish("run", "tool.failed", FAILURE | {"password": "x"})
    await bus.drain()
    assert failures == [failed]
    assert failed.data["password"] == "[REDACTED]"
    assert everything == [(sequence, True) for sequence in numbers(2, 22)]


async def test_observers_hear_other_writers_only_with_tail(new_bus):
    plain, tailing, other = await new_bus(), await new_bus(tail=True), await new_bus()
    own, everyones = [], []
    plain.add_observer(lambda event: own.append(event.sequence))
    tailing.add_observer(lambda event: everyones.append(event.sequence))
    await plain.store.watch()
    for bus in (plain, other, tailing, plain):
        await bus.publish("run", "note")
    await eventually(lambda: len(everyones) == 4)
    await plain.drain()
    assert (own, everyones) == ([1, 4], [1, 2, 3, 4])


@pytest.mark.parametrize("error", [ValueError, SystemExit, asyncio.CancelledError, StopIteration])
@pytest.mark.parametrize("kind", ["sync", "async"])
async def test_a_failing_observer_is_recorded_and_keeps_hearing(bus, caplog, error, kind):
    def broken(event):
        event.data["changed"] = True
        raise error("token=hunter2 in /home/ada/x")

    async def broken_async(event):
        broken(event)

    heard = []
    bus.add_observer(broken if kind == "sync" else broken_async, name="broken")
    bus.add_observer(heard.append)
    events = [await bus.publish("run", "note") for _ in range(2)]
    await bus.drain()
    assert heard == events
    assert [(e.observer, e.run_id, e.event_id) for e in bus.observer_errors] == [
        ("broken", "run", event.event_id) for event in events
    ]
    assert "hunter2" not in repr(bus.observer_errors) + caplog.text


async def test_observer_errors_are_bounded(bus):
    async def broken(event):
        raise ValueError(event.sequence > 1)

    bus.add_observer(broken)
    events = await bus.publish_batch("run", notes(1200))
    await bus.drain()
    assert len(bus.observer_errors) == 1000
    assert bus.observer_errors[-1].event_id == events[-1].event_id


async def test_a_blocked_observer_delays_nobody_and_later_gets_everything(bus):
    release, slow, quick = threading.Event(), [], []
    bus.add_observer(lambda event: release.wait() and slow.append(event.sequence), name="slow")
    bus.add_observer(lambda event: quick.append(event.sequence))
    for _ in range(1100):
        await bus.publish("run", "note")
    await eventually(lambda: len(quick) == 1100)
    with pytest.raises(TimeoutError, match="slow"):
        await bus.drain(timeout=0.05)
    release.set()
    await bus.drain()
    assert slow == quick == numbers(1, 1100)


async def test_a_callback_that_hangs_is_given_up_on(root):
    release, heard = threading.Event(), []

    def hang_once(event):
        heard.append(event.sequence) if event.sequence > 1 else release.wait()

    async def hang_once_async(event):
        heard.append(event.sequence) if event.sequence > 1 else await asyncio.Event().wait()

    async with EventBus(LocalEventStore(root), observer_timeout=0.5) as bus:
        bus.add_observer(hang_once)
        bus.add_observer(hang_once_async)
        await bus.publish_batch("run", notes(2))
    release.set()
    assert heard == [2, 2]
    assert [e.error for e in bus.observer_errors] == [
        "TimeoutError: the callback took over 0.5 s"
    ] * 2


async def test_a_cancelled_publish_is_still_stored_and_announced(bus, root):
    heard = []
    bus.add_observer(heard.append)
    publishing = asyncio.create_task(bus.publish("run", "note"))
    await asyncio.sleep(0)
    publishing.cancel()
    await eventually(lambda: heard)
    assert len(stored(root)) == 1


async def test_a_removed_observer_hears_no_more(bus):
    heard = []
    bus.add_observer(heard.append)
    await bus.publish("run", "note")
    await bus.drain()
    await bus.remove_observer(heard.append)
    await bus.publish("run", "note")
    await bus.drain()
    assert len(heard) == 1


@pytest.mark.parametrize(
    "through", [lambda call: call, asyncio.create_task], ids=["itself", "task"]
)
async def test_an_observer_that_removes_itself_finishes_its_call_and_gets_no_other(bus, through):
    finished = []

    async def once(event):
        await through(bus.remove_observer(once))
        await bus.drain()
        await bus.publish("other", "note")
        finished.append(event.sequence)

    bus.add_observer(once)
    await bus.publish_batch("run", notes(3))
    await bus.publish("run", "note")
    await bus.drain(PATIENCE)
    assert (finished, bus.observer_errors) == ([1], [])


async def test_removing_an_observer_from_outside_cancels_its_call(bus):
    began, ended = asyncio.Event(), []

    async def hang(_):
        began.set()
        try:
            await asyncio.Future()
        finally:
            ended.append(True)

    bus.add_observer(hang)
    await bus.publish("run", "note")
    await soon(began.wait())
    await bus.remove_observer(hang)
    assert ended == [True]


def test_only_the_bus_appends_to_a_store():
    package = Path(runlens_stream.__file__).parent
    callers = [path.name for path in package.rglob("*.py") if "store.append" in path.read_text()]
    assert callers == ["deltas.py"]  # which the bus hands all its appends to


async def test_subscribe_replays_follows_and_ends_with_the_run(any_bus):
    await any_bus.publish_batch("run", [{"event_type": t} for t in ("x.a", "note", "x.b")])
    events = any_bus.subscribe("run", after_sequence=1, event_type="x.*")
    assert (await take(events, 1))[0].sequence == 3
    await any_bus.publish_batch("run", [{"event_type": t} for t in ("x.c", "run.completed")])
    assert [event.sequence async for event in events] == [4]
    assert any_bus.streams.stats.subscribers == 0


async def test_subscribe_logs_damage_and_ends_when_the_bus_closes(bus, root, caplog):
    append(root, line(1) + line(3))
    events = bus.subscribe("run")
    await take(events, 2)
    waiting = asyncio.ensure_future(anext(events, None))
    await eventually(lambda: bus.streams.stats.live)
    await bus.close()
    assert await soon(waiting) is None
    assert "sequence 2 is missing" in caplog.text


def test_every_export_resolves():
    assert all(getattr(runlens_stream, name) for name in runlens_stream.__all__)
    assert {"EventBus", "LocalEventStore", "create_app", "ObservabilityEvent"} <= set(
        runlens_stream.__all__
    )


def test_importing_the_package_loads_no_web_or_database_code():
    program = "import runlens_stream, sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], env=environment(), text=True)
    assert not {"starlette", "uvicorn", "sqlite3", "asyncpg", "httpx2"} & set(loaded.split())
