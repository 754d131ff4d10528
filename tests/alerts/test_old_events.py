"""Which events are old to a rule, and which only look it."""

import shutil

import pytest

from runlens_stream import EventBus, LocalEventStore
from runlens_stream.jobs.consumer import has_handled
from tests.alerts.support import event_ids, fail, listed
from tests.support.logs import event, failure
from tests.support.servers import serving
from tests.support.waiting import eventually

DAY = 86_400
# It fires at each second match, so an old event that counted again would show.
PAIRS = {"name": "hook", "on": "tool.failed", "count": 2, "within": "1d"}


async def replace(bus, events):
    assert await bus.store.delete("run", (await bus.store.run("run")).head)
    await bus.publish_batch("run", events)


async def handled(bus):
    head = (await bus.store.run("run")).head
    await eventually(lambda: has_handled(bus.store.state, "alerts", "run", head))


@pytest.mark.parametrize("was_history", [False, True])
async def test_a_rerun_by_a_clock_that_is_behind_alerts(server, new_bus, receiver, was_history):
    writer = await new_bus()
    if was_history:
        await writer.publish_batch("run", [failure(1)])
    async with server():
        await eventually(lambda: writer.store.state.items("consumers"))
        if not was_history:
            await writer.publish_batch("run", [failure(1)])
        await eventually(lambda: writer.store.state.items("handled-1/alerts/run"))
    rerun = failure(1, seconds_ago=60)
    await replace(writer, [rerun])
    async with server() as api:
        alerts = await listed(api, "delivered", 2 - was_history)
    assert len(alerts) == 2 - was_history
    assert rerun["timestamp"] in [body["event"]["timestamp"] for body in await receiver.bodies(1)]


async def test_a_restored_or_repaired_log_alerts_only_for_what_is_new(server, new_bus, receiver):
    writer = await new_bus()
    notes = [event(number) for number in range(100, 200)]
    first, second, third = failure(1), failure(2), failure(3)
    logs = (
        [*notes, first, second, third],
        [*notes[1:], first],  # renumbered, and cut short
        [first, second, third, failure(4, seconds_ago=60)],
    )
    async with server(PAIRS):
        await writer.publish_batch("run", logs[0])
        await handled(writer)
    for log in logs[1:]:
        await replace(writer, log)
        async with server(PAIRS) as api:
            await handled(writer)
            alerts = (await api.get("/api/alerts")).json()["alerts"]
    assert [alert["event_id"] for alert in alerts] == ["e4", "e2"]


async def test_a_skipped_failure_stays_old_in_a_restored_log(server, new_bus, receiver):
    writer = await new_bus()
    history = failure(1)
    await writer.publish_batch("run", [event(9), history])
    async with server():
        await eventually(lambda: writer.store.state.items("handled-1/alerts/run"))
    await replace(writer, [history, failure(2)])
    async with server():
        assert event_ids(await receiver.bodies(1)) == ["e2"]


async def test_events_handled_by_a_release_without_digests_stay_old(server, new_bus):
    writer = await new_bus()
    state = writer.store.state
    old = [failure(1, seconds_ago=3), event(2, timestamp=failure(2)["timestamp"])]
    async with server(PAIRS):
        await writer.publish_batch("run", old)
        await handled(writer)
    space = "handled-1/alerts/run"
    await state.commit([(space, key, None) for key, _ in await state.items(space)])
    await replace(writer, [old[0], failure(3)])
    async with server(PAIRS) as api:
        assert [alert["event_id"] for alert in await listed(api, "delivered")] == ["e3"]


async def test_a_deleted_runs_digests_go(server):
    async with server() as api:
        store = api.bus.store
        await fail(api.bus, "A")
        await eventually(lambda: store.state.items("handled-1/alerts/run"))
        assert await store.delete("run", (await store.run("run")).head)

        async def are_gone():
            return not await store.state.items("handled-1/alerts/run")

        await eventually(are_gone)


async def test_what_happened_before_the_first_start_never_alerts_but_a_slow_clock_does(
    server, receiver
):
    async with server(
        {"name": "hook", "on": "tool.failed"}, {"name": "quiet", "stalled_for": 0.1}
    ) as api:
        await api.bus.publish_batch("old", [failure(1, seconds_ago=90 * DAY, run_id="old")])
        await api.bus.publish_batch("run", [failure(1, seconds_ago=600)])
        await api.bus.publish_batch("run", [failure(2, seconds_ago=60)])
        alerts = await listed(api, "delivered", 2)
    assert [(alert["rule"], alert["run_id"], alert["event_id"]) for alert in alerts] == [
        ("quiet", "run", "e2"),
        ("hook", "run", "e2"),
    ]


async def test_a_lost_state_is_reported_once_and_a_first_start_is_not(root, tmp_path, receiver):
    async def start(**options):
        async with (
            EventBus(LocalEventStore(root, **options)) as bus,
            serving(bus, webhook=f"{receiver.url}/hook"),
        ):
            await fail(bus, None)
            await handled(bus)
            return [error.error for error in bus.observer_errors]

    assert await start() == await start() == []
    assert await start(state_dir=tmp_path / "another") == []
    shutil.rmtree(root / ".runlens")
    (message,) = await start()
    assert "state (state.sqlite) is gone" in message
    assert "`runlens-stream alerts test`" in message
    assert await start() == []
