"""Following logs that other processes write."""

import asyncio
import errno
import gzip
import os
import shutil

import pytest

from runlens_stream import EventBus, LocalEventStore
from runlens_stream.stores.local.log import RunLog
from tests.support.clients import story
from tests.support.logs import append, line, lines, log_path
from tests.support.servers import serving
from tests.support.waiting import eventually, soon, take


async def test_a_half_written_line_gives_nothing_and_then_exactly_one_event(bus, root):
    whole = line(1, data={"text": "报告"}, run_id="r000")
    for split in range(1, len(whole)):
        run_id = f"r{split:03}"
        content = whole.replace(b"r000", run_id.encode())
        append(root, content[:split], run_id)
        run = await bus.store.run(run_id)
        assert (run.head.sequence, run.problems) == (int(split == len(whole) - 1), ())
        append(root, content[split:], run_id)
        run = await bus.store.run(run_id)
        assert (run.summary.event_count, run.problems) == (1, ())


async def test_runs_written_whole_into_new_folders_are_all_found(root):
    heard = []
    async with EventBus(LocalEventStore(root), tail=True) as bus:
        bus.add_observer(heard.append)
        for number in range(100):
            path = append(root, lines(1, 2, run_id=f"r{number}"), f"r{number}")
            path.with_name("message_history.jsonl").write_bytes(line(3, run_id=f"r{number}"))
        await eventually(lambda: len(heard) >= 200)
    assert sorted((e.run_id, e.sequence) for e in heard) == sorted(
        (f"r{number}", sequence) for number in range(100) for sequence in (1, 2)
    )


async def test_notifications_alone_deliver_new_runs_and_appends(root, monkeypatch):
    monkeypatch.setattr("runlens_stream.stores.local.watcher._SWEEP_SECONDS", 3600)
    heard = []
    async with EventBus(LocalEventStore(root), tail=True) as bus:
        bus.add_observer(heard.append)
        for sequence in range(1, 6):
            append(root, line(sequence))
            await eventually(lambda sequence=sequence: len(heard) == sequence)
            await asyncio.sleep(0.03)
        (root / "run/runtime" / os.fsdecode(b"\xff")).touch()  # ends a watchfiles watch
        append(root, line(6))
        await eventually(lambda: len(heard) == 6)


def silent(_folders, stop, _step):
    stop.wait()
    yield ()


def failing(number):
    def notifier(*_):
        raise OSError(number, os.strerror(number))

    return notifier


@pytest.mark.parametrize(
    ("notifier", "warnings"),
    [(silent, 0), (failing(errno.EMFILE), 1), (failing(errno.ENOSPC), 1)],
    ids=["silent", "EMFILE", "ENOSPC"],
)
async def test_the_sweep_covers_for_the_notifier(root, caplog, notifier, warnings):
    heard = []
    async with EventBus(LocalEventStore(root, notifier=notifier), tail=True) as bus:
        bus.add_observer(heard.append)
        for sequence in (1, 2):
            append(root, line(sequence))
            await eventually(lambda sequence=sequence: len(heard) == sequence)
    assert caplog.text.count("polling instead") == warnings


async def test_a_root_that_is_deleted_and_made_again_is_still_watched(root):
    heard = []
    async with EventBus(LocalEventStore(root, state_dir=root.parent / "state"), tail=True) as bus:
        bus.add_observer(heard.append)
        shutil.rmtree(root)
        append(root, line(1))
        await eventually(lambda: heard)


async def test_tailing_observers_hear_only_what_is_new(root):
    append(root, lines(1, 3) + line(4)[:20])
    heard = []
    async with EventBus(LocalEventStore(root), tail=True) as bus:
        bus.add_observer(heard.append)
        append(root, line(4)[20:] + line(5))
        await eventually(lambda: len(heard) >= 2)
    assert [event.sequence for event in heard] == [4, 5]


async def test_a_line_that_comes_while_history_is_first_read_is_new(root, monkeypatch):
    append(root, lines(1, 3))
    heard, late, open_log = [], [line(4)], RunLog.open

    def open_just_after_an_append(log):
        if late:
            append(root, late.pop())
        return open_log(log)

    monkeypatch.setattr(RunLog, "open", open_just_after_an_append)
    bus = EventBus(LocalEventStore(root), tail=True)
    bus.add_observer(heard.append)
    async with bus:
        await eventually(lambda: heard)
    assert [event.sequence for event in heard] == [4]


async def test_a_tailing_bus_that_starts_while_publishing_repeats_nothing(root):
    bus, heard = EventBus(LocalEventStore(root), tail=True), []
    bus.add_observer(lambda event: heard.append(event.sequence))
    for _ in range(50):
        await bus.publish("run", "note")
    append(root, line(51))
    await eventually(lambda: 51 in heard)
    await bus.close()
    assert heard == list(range(1, 52))


async def test_an_unreadable_run_is_logged_once_and_hides_no_other(api, root, caplog):
    async def listed():
        return [run["run_id"] for run in (await api.get("/api/runs")).json()["runs"]]

    append(root, line(1))
    (root / "broken").mkdir()
    (root / "broken/events.jsonl.gz").write_bytes(b"not gzip")
    for _ in range(3):
        assert "not a whole gzip file" in (await api.get("/api/runs/broken/events")).text
    assert await eventually(listed) == ["run"]
    assert caplog.text.count("cannot read run") == 1


def rename(path):
    path.rename(f"{path}.1")


def copy_and_truncate(path):
    shutil.copy(path, f"{path}.1")
    path.write_bytes(b"")


def compress(path):
    path.with_name("events.jsonl.gz").write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()


@pytest.mark.parametrize("rotate", [rename, copy_and_truncate, compress])
async def test_rotation_loses_and_repeats_nothing(bus, root, rotate):
    path = append(root, line(1))
    events = bus.subscribe("run")
    await take(events, 1)
    append(root, line(2))
    rotate(path)
    append(root, line(3, "run.completed"))
    assert [event.sequence for event in await take(events, 2)] == [2, 3]
    assert await soon(anext(events, None)) is None
    assert (await bus.store.run("run")).stored_status == "completed"


async def test_a_writer_that_saves_the_whole_file_each_time_causes_no_repeat(url, root, listen):
    path = append(root, lines(1, 2))
    async with listen(url) as stream:
        await stream.until("stream.ready")
        path.with_name("new").write_bytes(lines(1, 3) + line(4, "run.completed"))
        path.with_name("new").replace(path)
        assert story(await stream.until("stream.end")) == [3, 4, "end"]


@pytest.mark.parametrize("last", [2, 3, 9], ids=["shorter", "same size", "longer"])
async def test_a_rewritten_log_resets_the_stream(url, root, listen, last):
    path = append(root, lines(1, 3, source="old"))
    async with listen(url) as stream:
        await stream.until("stream.ready")
        await asyncio.sleep(0.02)  # file times move in ticks
        with path.open("r+b") as log:
            log.write(lines(1, last, source="new"))
            log.truncate()
        await stream.until("stream.reset")
        events = await stream.events(last)
        assert [(e["sequence"], e["source"]) for e in events] == [
            (n + 1, "new") for n in range(last)
        ]


async def test_a_deleted_run_resets_its_streams_and_leaves_the_list(url, api, root, listen):
    append(root, lines(1, 3))
    async with listen(url) as stream, listen(url, "*") as everything:
        await stream.until("stream.ready")
        await everything.until("stream.ready")
        shutil.rmtree(root / "run")
        await stream.until("stream.reset")
        assert (await everything.until("stream.reset"))[-1].data["run_id"] == "run"
        assert (await api.get("/api/runs")).json()["runs"] == []
        append(root, line(1))
        assert await stream.sequences(1) == await everything.sequences(1) == [1]


async def test_a_stream_reports_damage_once_at_its_place_and_goes_on(url, root, listen):
    append(root, line(1) + b"oops\n")
    async with listen(url) as stream, listen(url, "*") as everything:
        frames = await stream.until("stream.ready")
        assert story(frames) == [1, "problem", "ready"]
        assert (frames[1].data["run_id"], frames[1].data["line"]) == ("run", 2)
        await everything.until("stream.ready")
        cursor = stream.cursor
        append(root, line(2) + line(5, "run.failed"))
        assert story(await stream.until("stream.end")) == [2, "problem", 5, "end"]
        assert story([await everything.next() for _ in range(3)]) == [2, "problem", 5]
    async with listen(url, cursor=cursor) as stream:
        assert story(await stream.until("stream.end")) == [2, "problem", 5, "ready", "end"]


async def test_the_all_runs_stream_resumes_over_downtime_but_not_over_a_rebuild(root, listen):
    append(root, lines(1, 2))
    async with (
        EventBus(LocalEventStore(root)) as bus,
        serving(bus) as url,
        listen(url, "*") as stream,
    ):
        assert story(await stream.until("stream.ready")) == ["ready"]
        cursor = stream.cursor
    append(root, line(3))
    async with EventBus(LocalEventStore(root)) as bus, serving(bus) as url:
        async with listen(url, "*") as stream:
            assert story(await stream.until("stream.ready")) == ["ready"]
        async with listen(url, "*", cursor=cursor) as stream:
            assert story(await stream.until("stream.ready")) == [3, "ready"]
    shutil.rmtree(root / ".runlens")
    async with (
        EventBus(LocalEventStore(root)) as bus,
        serving(bus) as url,
        listen(url, "*", cursor=cursor) as stream,
    ):
        assert story(await stream.until("stream.ready")) == ["reset", "ready"]
        append(root, line(4))
        assert await stream.sequences(1) == [4]


async def test_events_of_a_replaced_log_are_reported_gone_not_swapped(url, bus, root, listen):
    async with listen(url, "*") as stream:
        await stream.until("stream.ready")
        cursor = stream.cursor
        append(root, lines(1, 2, source="old"))
        await stream.events(2)
    log_path(root).write_bytes(lines(1, 3, source="new"))
    await bus.store.run("run")
    async with listen(url, "*", cursor=cursor) as stream:
        assert story(await stream.until("stream.ready")) == ["problem", "reset", 1, 2, 3, "ready"]
