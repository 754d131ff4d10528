"""One run's trouble means the same to every reader of all runs, and holds up no other run."""

import asyncio
import errno
import os

import pytest

from runlens_stream import EventBus, LocalEventStore, StoreUnavailableError
from runlens_stream.bus import follower
from runlens_stream.bus.streams import hub
from runlens_stream.stores.local.log import RunLog
from tests.support.clients import http_client, story
from tests.support.logs import FAILURE, log_path, notes
from tests.support.servers import serving
from tests.support.waiting import eventually

FAILED = {"event_type": "tool.failed", "data": FAILURE}
END = {"event_type": "run.completed"}


async def cursor_of_all_runs(bus, listen):
    async with serving(bus) as url, listen(url, "*") as stream:
        await stream.until("stream.ready")
        return stream.cursor


async def archive_and_cut(store, run_id):
    """Returns a function that puts the archive's end back, through an open store."""
    await store.archive(run_id, (await store.run(run_id)).head)
    if isinstance(store, LocalEventStore):
        path = log_path(store.root, run_id).with_suffix(".jsonl.gz")
        whole = path.read_bytes()
        path.write_bytes(whole[:-20])
        return lambda _: asyncio.to_thread(path.write_bytes, whole)
    ((whole,),) = await store.database.fetch("SELECT part FROM runlens_archives")
    await store.database.fetch("UPDATE runlens_archives SET part = $1", whole[:-20])
    return lambda store: store.database.fetch("UPDATE runlens_archives SET part = $1", whole)


async def test_the_all_runs_stream_names_a_cut_archive_and_goes_on(new_bus, listen):
    bus = await new_bus()
    cursor = await cursor_of_all_runs(bus, listen)
    await bus.publish_batch("cut", [*notes(2), END])
    await bus.store.journal_head()
    await bus.publish("whole", "note")
    await archive_and_cut(bus.store, "cut")
    await bus.close()

    bus = await new_bus()
    async with serving(bus) as url, listen(url, "*", cursor=cursor) as stream:
        frames = await stream.until("stream.ready")
        await bus.publish("whole", "note")
        assert await stream.sequences(1) == [2]
    assert story(frames) == ["problem", 1, "ready"]
    assert (frames[0].data["run_id"], frames[0].data["reason"]) == (
        "cut",
        "events 1 to 3 cannot be read: the run's archive is not a whole gzip file",
    )


async def test_alerts_and_search_report_a_cut_archive_and_take_it_up_once_mended(
    new_bus, receiver, monkeypatch
):
    monkeypatch.setattr(follower, "_UNREADABLE_RETRY_SECONDS", 0.05)
    webhook = f"{receiver.url}/hook"
    bus = await new_bus()
    async with serving(bus, webhook=webhook):
        await eventually(lambda: bus.store.state.items("consumers"))
    for run_id in ("cut", "whole"):
        await bus.publish_batch(run_id, [FAILED, END])
    await bus.store.heads()
    mend = await archive_and_cut(bus.store, "cut")
    await bus.close()

    bus = await new_bus()
    async with serving(bus, webhook=webhook) as url, http_client(url) as api:

        async def found():
            hits = (await api.get("/api/search", params={"q": "not_found"})).json()["events"]
            return sorted(hit["run_id"] for hit in hits)

        async def finds_both():
            return await found() == ["cut", "whole"]

        assert [body["run_id"] for body in await receiver.bodies(1)] == ["whole"]
        assert await found() == ["whole"]
        await eventually(
            lambda: (
                {(e.observer, e.run_id) for e in bus.observer_errors}
                >= {("alerts", "cut"), ("search", "cut")}
            )
        )
        await mend(bus.store)
        assert [body["run_id"] for body in await receiver.bodies(2)] == ["whole", "cut"]
        await eventually(finds_both)


@pytest.mark.parametrize(
    "trouble", [StoreUnavailableError("away"), OSError(errno.EMFILE, os.strerror(errno.EMFILE))]
)
async def test_trouble_that_passes_costs_observers_and_the_all_runs_stream_nothing(
    root, listen, monkeypatch, trouble
):
    monkeypatch.setattr(hub, "_CACHE_BYTES", 0)
    read, refusals, heard = RunLog.read, [trouble] * 4, []

    def read_at_last(log, after):
        if refusals:
            raise refusals.pop()
        return read(log, after)

    async with (
        EventBus(LocalEventStore(root)) as bus,
        serving(bus) as url,
        listen(url, "*") as stream,
    ):
        await stream.until("stream.ready")
        bus.add_observer(heard.append)
        monkeypatch.setattr(RunLog, "read", read_at_last)
        await bus.publish_batch("run", notes(200, size=1000))
        assert len(await stream.events(200)) == 200
    assert (len(heard), refusals) == (200, [])


async def test_deleted_runs_leave_the_journal_whatever_lies_before_them(any_bus, listen):
    store = any_bus.store
    await cursor_of_all_runs(any_bus, listen)
    async with serving(any_bus) as url, listen(url, "*") as stream:
        await stream.until("stream.ready")
        cursors = []
        for run_id in ("endless", *"abcdefgh", "endless"):
            await any_bus.publish(run_id, "note" if run_id == "endless" else "run.completed")
            await stream.events(1)
            cursors.append(stream.cursor)
    for run_id in "abcdefgh":
        assert await store.delete(run_id, (await store.run(run_id)).head)
        await store.journal_head()
    await store.tidy()

    kept = [row.run_id for row in await store.journal(0, 100)]
    assert kept == ["", "endless", "h", "endless", "h"]
    async with serving(any_bus) as url:
        for cursor in (cursors[0], cursors[3]):  # before the deleted runs, and among them
            async with listen(url, "*", cursor=cursor) as stream:
                frames = await stream.until("stream.ready")
            assert story(frames) == ["problem", "problem", 2, "problem", "reset", "ready"]
            assert frames[0].data["reason"] == "events of runs that were deleted are gone"
