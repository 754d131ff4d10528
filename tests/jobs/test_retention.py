import asyncio
import contextlib
import gzip
import os
import sqlite3
import subprocess
import sys
import time
from functools import partial

import pytest

from runlens_stream import EventBus, LocalEventStore, Settings
from runlens_stream.alerts.erasing import erase_alerts
from runlens_stream.jobs.consumer import has_handled
from runlens_stream.jobs.retention import Retention
from runlens_stream.settings.opening import open_search_index
from tests.stores.test_contract import everything
from tests.support.clients import http_client, story
from tests.support.events import PAUSE
from tests.support.logs import FAILURE, append, line, log_path, notes
from tests.support.servers import environment, free_port, run_command, serving
from tests.support.waiting import eventually, numbers

END = {"event_type": "run.completed", "event_id": "end"}


async def finished_run(bus, run_id="run", count=500):
    await bus.publish_batch(run_id, [*notes(count - 1, size=300), END])
    await bus.drain()
    await asyncio.sleep(0.02)  # file times move in ticks


async def apply(bus, **settings):
    search = open_search_index(bus.store)
    try:
        erase = partial(erase_alerts, bus.store.state)
        results = Retention(bus, search, Settings(**settings), erase).apply()
        return [(result.run_id, result.kept_because or result.action) async for result in results]
    finally:
        await search.close()


async def test_nothing_happens_by_default_and_only_to_finished_runs_when_set(any_bus):
    await any_bus.publish("live", "note")
    await any_bus.publish_batch("waiting", [PAUSE])
    await finished_run(any_bus)
    assert await apply(any_bus) == await apply(any_bus, archive_after="1h", delete_over="1GB") == []
    assert await apply(any_bus, archive_after=0.001) == [("run", "archive")]
    assert await apply(any_bus, archive_after=0.001) == []
    assert await apply(any_bus, delete_after=0.001) == [("run", "delete")]
    assert sorted(await any_bus.store.heads()) == ["live", "waiting"]


async def test_every_route_and_stream_reads_an_archived_run_the_same(new_bus, listen):
    bus = await new_bus()
    await finished_run(bus)
    paths = [
        "runs",
        "search?q=completed",
        *(
            f"runs/run/{p}"
            for p in ("events?after_sequence=300", "metrics", "diagnosis", "trace?view=tree")
        ),
    ]

    async def answers(bus):
        async with serving(bus) as url, http_client(url) as api, listen(url) as stream:
            return [
                [frame.data for frame in await stream.until("stream.end")],
                *[(await api.get(f"/api/{path}")).json() for path in paths],
            ]

    before, size = await answers(bus), (await bus.store.footprints())[0].size
    await apply(bus, archive_after=0.001)
    assert await answers(bus) == await answers(await new_bus()) == before
    assert (await bus.store.footprints())[0].size < size / 5


async def test_a_late_event_joins_an_archived_run_which_can_be_archived_again(new_bus, listen):
    bus, other = await new_bus(), await new_bus()
    await finished_run(bus)
    async with serving(bus) as url, listen(url, tail=0, follow="true") as stream:
        await stream.until("stream.ready")
        for sequence in (501, 502):
            await asyncio.sleep(0.02)
            assert await apply(bus, archive_after=0.001) == [("run", "archive")]
            assert [e.sequence for e in await other.publish_batch("run", [END, *notes(1)])] == [
                500,
                sequence,
            ]
            await other.drain()
            assert story(await stream.until("event")) == [sequence]
    assert [record.sequence for record in await everything((await new_bus()).store)] == numbers(
        1, 502
    )


async def test_a_run_that_moved_on_is_neither_archived_nor_deleted(any_bus):
    await finished_run(any_bus)
    head = (await any_bus.store.run("run")).head
    await any_bus.publish("run", "run.started")
    assert (await any_bus.store.archive("run", head), await any_bus.store.delete("run", head)) == (
        None,
        False,
    )


async def test_a_size_limit_takes_the_oldest_runs_until_it_is_met(any_bus):
    await any_bus.store.watch()
    for run_id in "abcd":
        await finished_run(any_bus, run_id)
    size = (await any_bus.store.footprints())[0].size
    assert await apply(any_bus, archive_over=int(size * 2.5)) == [
        ("a", "archive"),
        ("b", "archive"),
    ]
    assert await apply(any_bus, delete_over=int(size * 1.5)) == [
        (run_id, "delete") for run_id in "abc"
    ]
    await any_bus.store.tidy()
    assert (await any_bus.store.journal(0, 100))[0].number > 1
    assert (await any_bus.publish("a", "note")).sequence == 1


async def test_events_that_alerts_have_yet_to_handle_are_kept(new_bus, receiver):
    bus, settings = await new_bus(), {"webhook": f"{receiver.url}/hook"}
    async with serving(bus, **settings):
        await eventually(lambda: bus.store.state.items("consumers"))
    await bus.publish_batch("run", [{"event_type": "tool.failed", "data": FAILURE}, END])
    await bus.drain()
    await asyncio.sleep(0.02)
    assert await apply(bus, delete_after=0.001) == [("run", "alerts has yet to handle its events")]
    async with serving(await new_bus(), **settings, delete_after=0.2):

        async def is_deleted():
            return await bus.store.run("run") is None

        await eventually(is_deleted)
        assert (await receiver.bodies(1))[0]["run_id"] == "run"


async def test_an_export_that_has_only_just_been_configured_holds_runs_back_too(any_bus):
    await finished_run(any_bus)
    settings = {"otlp_endpoint": f"http://127.0.0.1:{free_port()}", "delete_after": 0.01}
    async with serving(any_bus, **settings):
        await eventually(lambda: any_bus.observer_errors)
        await asyncio.sleep(0.2)
        assert await any_bus.store.run("run")


async def test_the_command_has_a_dry_run_and_leaves_other_writers_alone_unless_told(bus, root):
    await finished_run(bus)
    original = log_path(root).read_bytes()
    theirs = append(root, line(1, "run.completed", run_id="theirs").rstrip(), "theirs")
    kept = "theirs: kept: it belongs to another writer (--include-other-writers)"
    assert run_command("archive", "--dry-run", "--root", root).stdout.splitlines() == [
        "run: would be archived",
        kept,
    ]
    assert log_path(root).exists()
    assert run_command("archive", "--root", root).stdout.splitlines() == ["run: archived", kept]
    assert gzip.decompress((root / "run/runtime/events.jsonl.gz").read_bytes()) == original
    assert sorted(path.name for path in (root / "run/runtime").glob("[!.]*")) == [
        "events.jsonl.gz",
        "metrics.json",
    ]
    assert (
        run_command("archive", "theirs", "--include-other-writers", "--root", root).returncode == 0
    )
    assert not theirs.exists()
    append(root, line(2, run_id="theirs"), "theirs")
    assert (
        run_command("verify", "--root", root).stdout
        == "run: ok, 500 events\ntheirs: ok, 2 events\n"
    )
    assert "there are: none" in run_command("archive", "--forget", "alerts", "--root", root).stderr


CRASH = """
import itertools, os, sys
from runlens_stream.cli.main import main
crash_at, calls = int(sys.argv.pop()), itertools.count()
def crashing(call):
    def step(path, *rest, **options):
        if "events.jsonl" in str(path) and next(calls) == crash_at:
            os._exit(9)
        return call(path, *rest, **options)
    return step
os.replace, os.unlink = crashing(os.replace), crashing(os.unlink)
main()
"""


@pytest.mark.parametrize("crash_at", range(5))
async def test_a_crash_at_any_step_of_archiving_loses_nothing(root, crash_at):
    async with EventBus(LocalEventStore(root)) as bus:
        await finished_run(bus)
        await apply(bus, archive_after=0.001)
        await bus.publish("run", "note")
    os.utime(log_path(root), (time.time() - 5,) * 2)
    command = [sys.executable, "-c", CRASH, "archive", "--root", root, str(crash_at)]
    assert subprocess.call(command, env=environment()) == 9
    async with EventBus(LocalEventStore(root)) as bus:
        assert (await bus.publish("run", "note")).sequence == 502
        await asyncio.sleep(0.02)
        assert await apply(bus, archive_after=0.001) == [("run", "archive")]
    assert run_command("verify", "--root", root).stdout == "run: ok, 502 events\n"
    assert [path.name for path in (root / "run/runtime").glob("*events.jsonl*")] == [
        "events.jsonl.gz"
    ]


@pytest.mark.parametrize("by", ["command", "server", "command on a version 1 index"])
async def test_a_deleted_runs_text_is_in_no_file_and_its_room_comes_back(root, receiver, by):
    def words(run_id, count):
        return [
            {"event_type": "note", "data": {"text": f"{run_id}{n} " * 20}} for n in range(count)
        ]

    def holders(text):
        files = [path for path in root.rglob("*") if path.is_file()]
        return {path.name for path in files if text in path.read_bytes()}

    def index_size():
        return sum(path.stat().st_size for path in root.glob(".runlens/search.sqlite*"))

    webhook = f"{receiver.url}/hook"
    async with (
        EventBus(LocalEventStore(root)) as bus,
        serving(bus, webhook=webhook) as url,
        http_client(url) as api,
    ):
        await bus.publish("gone", "run.created", {"name": "zqxname"})
        for _ in range(8):
            await bus.publish_batch("gone", words("zqx", 400))
            await bus.publish_batch("kept", words("keep", 20))
            await api.get("/api/search")
        await bus.publish("gone", "tool.failed", FAILURE | {"error_message": "zqxerror"})
        await bus.publish_batch("gone", [END])
        await eventually(lambda: bus.store.state.items("alerts/delivered"))

        async def is_handled():
            head = (await bus.store.run("gone")).head
            return await has_handled(bus.store.state, "alerts", "gone", head)

        await eventually(is_handled)
    assert holders(b"zqx") >= {"events.jsonl", "index.sqlite", "search.sqlite", "state.sqlite"}
    before = index_size()
    if "version 1" in by:
        with contextlib.closing(sqlite3.connect(root / ".runlens/search.sqlite")) as db:
            db.executescript("PRAGMA auto_vacuum = NONE; VACUUM")

    settings = {"delete_after": 0.1} if by == "server" else {}
    async with (
        EventBus(LocalEventStore(root)) as bus,
        serving(bus, **settings) as url,
        http_client(url) as api,
    ):
        if by != "server":
            options = ("--root", root, "--delete-after", "1ms")
            assert (await asyncio.to_thread(run_command, "archive", *options)).returncode == 0

        def is_erased():
            with contextlib.suppress(FileNotFoundError):  # a file went while it was looked at
                return not holders(b"zqx") and index_size() < before / 4

        await eventually(is_erased)
        assert len((await api.get("/api/search", params={"q": "keep7"})).json()["events"]) == 8
