"""What every store must do."""

import asyncio

import pytest

from runlens_stream import EventConflictError, InvalidEventError, StoreUnavailableError
from runlens_stream.errors import StaleCursorError
from runlens_stream.events.entries import START, Position
from runlens_stream.stores.base import RunQuery
from runlens_stream.stores.reading import read_range
from tests.support.logs import notes
from tests.support.waiting import eventually, numbers, soon


async def everything(store, run_id="run"):
    run = await store.run(run_id)
    return [
        entry
        async for entries in read_range(store, run.run_id, START, run.head)
        for entry in entries
    ]


async def test_sequences_go_on_after_reopening(new_bus):
    first = await new_bus()
    await first.publish_batch("run", notes(3))
    await first.close()
    assert (await (await new_bus()).publish("run", "note")).sequence == 4


async def test_concurrent_writers_leave_no_gap_and_keep_their_own_order(new_bus):
    buses = [await new_bus() for _ in range(3)]
    await asyncio.gather(
        *(
            bus.publish("run", "note", {"writer": w, "n": n})
            for n in range(100)
            for w, bus in enumerate(buses)
        )
    )
    events = [record.event() for record in await everything(buses[0].store)]
    assert [event.sequence for event in events] == numbers(1, 300)
    for writer in range(3):
        assert [e.data["n"] for e in events if e.data["writer"] == writer] == numbers(0, 99)


async def test_a_repeated_id_returns_the_stored_event_from_any_writer(new_bus):
    first, second = await new_bus(), await new_bus()
    fields = {"event_id": "a\x00b", "duration_ms": 3, "parent_event_id": "p"}
    stored = await first.publish("run", "note", {"password": "x", "n": (1, "\x00")}, **fields)
    await first.publish_batch("run", notes(2000))
    for bus in (first, second):
        again = await bus.publish(
            "run", "note", {"n": [1, "\x00"], "password": "x"}, timestamp="2020-01-01", **fields
        )
        assert again == stored
    assert (await first.store.run("run")).head.sequence == 2001


@pytest.mark.parametrize(
    "change",
    [
        {"event_type": "other"},
        {"source": "x"},
        {"data": {"n": 2}},
        {"duration_ms": 1},
        {"parent_event_id": "p"},
    ],
)
async def test_a_conflict_refuses_its_batch_and_no_other(any_bus, change):
    original = {"event_id": "a", "event_type": "note"}
    await any_bus.publish_batch("run", [original])
    refused, accepted = await asyncio.gather(
        any_bus.publish_batch("run", [*notes(1), original | change]),
        any_bus.publish_batch("run", notes(1)),
        return_exceptions=True,
    )
    assert isinstance(refused, EventConflictError)
    assert refused.details == {"index": 1, "field": next(iter(change))}
    assert [event.sequence for event in accepted] == [2]


async def test_an_id_repeated_within_a_batch_is_stored_once(any_bus):
    events = await any_bus.publish_batch(
        "run", [{"event_id": i, "event_type": "note"} for i in "aba"]
    )
    assert [event.sequence for event in events] == [1, 2, 1]


async def test_one_invalid_event_refuses_the_batch(any_bus):
    with pytest.raises(InvalidEventError) as raised:
        await any_bus.publish_batch("run", [*notes(2), {"event_type": "tool.failed"}])
    assert raised.value.details["index"] == 2
    assert await any_bus.store.run("run") is None


async def test_reading_starts_at_any_position_and_comes_in_bounded_pages(any_bus):
    await any_bus.publish_batch("run", notes(1500, size=500))
    records = await everything(any_bus.store)
    assert [record.sequence for record in records] == numbers(1, 1500)
    for index in (0, 93, 94, 700, 1498):
        for after in (records[index].position, Position(index + 1)):
            page = await any_bus.store.read("run", after)
            assert page.entries[0] == records[index + 1]
            assert sum(len(entry.encoded) for entry in page.entries) < 200_000
    for after in (records[-1].position, Position(1500)):
        page = await any_bus.store.read("run", after)
        assert (list(page.entries), page.end, page.more) == ([], records[-1].position, False)


async def test_a_position_that_the_log_never_had_is_stale(any_bus):
    await any_bus.publish_batch("run", notes(3))
    for run_id, position in (
        *(
            ("run", p)
            for p in (Position(4), Position(2, 0, 1), Position(3, 0, 1), Position(0, 0, 1))
        ),
        ("unknown", Position(1)),
    ):
        with pytest.raises(StaleCursorError):
            await any_bus.store.read(run_id, position)
    assert not (await any_bus.store.read("unknown", START)).entries


async def test_a_run_finishes_takes_late_events_and_reopens(any_bus):
    outcomes = []
    for event_type in ("run.started", "run.failed", "note", "run.started", "run.completed"):
        await any_bus.publish("run", event_type)
        run = await any_bus.store.run("run")
        outcomes.append(run.stored_status)
        assert (await any_bus.store.read("run", run.head)).finished == run.finished
    assert outcomes == ["running", "failed", "failed", "running", "completed"]


async def test_the_journal_covers_every_event_once_whoever_wrote_it(new_bus):
    first, second = await new_bus(), await new_bus()
    await asyncio.gather(first.store.watch(), second.store.watch())
    start = await first.store.journal_head()
    for turn in range(30):
        await (first, second)[turn % 2].publish_batch(f"run-{turn % 3}", notes(2))
        await (first, second)[turn % 5 % 2].store.journal_head()

    async def covered():
        sequences = {}
        for row in (await first.store.journal(start.number, 1000))[1:]:
            sequences.setdefault(row.run_id, []).extend(
                numbers(row.before.sequence + 1, row.end.sequence)
            )
        return sum(map(len, sequences.values())) >= 60 and sequences

    assert await eventually(covered) == {f"run-{n}": numbers(1, 20) for n in range(3)}


async def test_a_watcher_announces_each_new_event_once_and_no_history(new_bus):
    writer, watcher = await new_bus(), await new_bus()
    await writer.publish_batch("run", notes(5))
    changes = []
    watcher.store.add_listener(changes.append)
    await watcher.store.watch()
    for turn in range(20):
        await (watcher if turn % 3 == 0 else writer).publish("run", "note")
    await eventually(lambda: changes[-1].end.sequence == 25)
    heard = [
        n for change in changes for n in numbers(change.before.sequence + 1, change.end.sequence)
    ]
    assert heard == numbers(6, 25)
    assert (await watcher.store.heads()) == {"run": changes[-1].end}


async def test_runs_are_listed_by_latest_activity(any_bus):
    for run_id, event_type in (("a", "note"), ("b", "run.failed"), ("c", "note"), ("a", "note")):
        await any_bus.publish(run_id, event_type)
        await asyncio.sleep(0.02)  # file times move in ticks
    runs = (await any_bus.store.runs(RunQuery(10))).runs
    assert [run.run_id for run in runs] == ["a", "c", "b"]
    rest = await any_bus.store.runs(RunQuery(10, "running", below=(runs[0].activity, "a")))
    assert [run.run_id for run in rest.runs] == ["c"]


async def test_state_is_shared_ordered_and_durable(new_bus):
    first = await new_bus()
    await first.store.state.commit(
        [*(("s", key, key * 2) for key in "bBa_c"), ("s", "c", None), ("t", "a", "x")]
    )
    await first.close()
    state = (await new_bus()).store.state
    assert await state.items("s") == [("B", "BB"), ("_", "__"), ("a", "aa"), ("b", "bb")]
    assert await state.items("s", after="b", limit=1, reverse=True) == [("a", "aa")]
    assert [await state.get("t", "a"), await state.get("t", "b")] == ["x", None]
    assert [await state.setdefault("t", key, "new") for key in "ab"] == ["x", "new"]


async def test_a_lease_has_one_holder_at_a_time(new_bus):
    holders, most = [], 0

    async def hold(bus):
        nonlocal most
        async with bus.store.state.lease("job"):
            holders.append(bus)
            await asyncio.sleep(0.3)
            most = max(most, len(holders))
            holders.remove(bus)

    await soon(asyncio.gather(hold(await new_bus()), hold(await new_bus())))
    assert most == 1


async def test_a_closed_store_says_so(any_bus):
    await any_bus.close()
    with pytest.raises(StoreUnavailableError):
        await any_bus.publish("run", "note")
