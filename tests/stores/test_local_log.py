"""The local store's files: integrity, crashes, and other writers."""

import asyncio
import errno
import json
import os
import shutil
import subprocess
import sys

import pytest

from runlens_stream import (
    EventBus,
    LocalEventStore,
    RunCorruptError,
    RunReadOnlyError,
    StorageError,
)
from runlens_stream.events.entries import Position, Problem
from runlens_stream.stores.local import lines as line_checks
from runlens_stream.stores.local import writer
from tests.stores.test_contract import everything
from tests.support.logs import append, event, line, lines, log_path, notes, stored
from tests.support.servers import environment, run_command
from tests.support.waiting import numbers, soon


async def read(bus, run_id="run"):
    """Sequences, with (line, reason) for each problem."""
    return [
        (entry.position.line, entry.reason) if isinstance(entry, Problem) else entry.sequence
        for entry in await everything(bus.store, run_id)
    ]


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (b'{"event_id": "e2", "password": "hunter2\n', "not valid JSON"),
        (b"\xff\xfe hunter2\n", "not UTF-8"),
        (b"[" * 100_000 + b"\n", "nested too deeply"),
        (b'["hunter2"]\n', "must be a JSON object"),
        (line(2, "two words"), "event_type"),
        (line(2, "tool.failed", {"tool_name": "x"}), "data.call_id is required"),
        (line(2, timestamp="03/11/2026"), "ambiguous"),
        (line("2"), "sequence"),
        (line(2, run_id="hunter2"), "run_id"),
        (line(1, event_id="other"), "sequence 1 does not follow 1"),
        (line(2, event_id="e1"), "already used"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_bad_line_is_reported_at_its_place_and_later_events_are_read(
    bus, root, bad, reason
):
    append(root, line(1) + bad + line(3))
    first, (number, found), third = await read(bus)
    assert (first, number, third) == (1, 2, 3)
    assert reason in found
    assert "hunter2" not in found


async def test_a_log_with_no_newline_at_all_names_the_cause(bus, root):
    append(root, lines(1, 3).replace(b"\n", b"\r"))
    assert await read(bus) == [(1, "the lines end in CR alone; save the file with LF or CRLF")]


async def test_a_plain_logs_ids_do_not_depend_on_how_its_times_are_spelled(bus, root):
    for run_id, time in (("a", "2026-11-03T10:15:00+01:00"), ("b", 1793697300)):
        append(root, json.dumps({"type": "step", "ts": time}).encode(), run_id)
    first, second = [(await everything(bus.store, run_id))[0].event() for run_id in "ab"]
    assert first.event_id == second.event_id


async def test_a_gap_is_reported_before_the_event_that_follows_it(bus, root):
    append(root, line(1) + line(4) + line(5))
    assert await read(bus) == [1, (2, "a gap: sequence 2 to 3 are missing"), 4, 5]


async def test_an_overlong_line_is_skipped_even_while_it_grows(root):
    async with EventBus(LocalEventStore(root, max_line_bytes=1000)) as bus:
        append(root, line(1) + b"x" * 2500)
        assert (await read(bus))[1] == (2, "the line is over 1000 bytes (max_line_bytes)")
        append(root, b"x" * 2500 + b"\n" + line(2))
        assert (await read(bus))[2:] == [2]


@pytest.mark.parametrize(
    "resave",
    [
        lambda log: b"\xef\xbb\xbf" + log,
        lambda log: log.replace(b"\n", b"\r\n"),
        lambda log: b"\n  \n" + log.replace(b"\n", b"\n\r\n"),
        lambda log: log.rstrip(),
        lambda log: log.replace(b"2026-11-03T09:15:00Z", b"2026-11-03 10:15:00+01:00"),
        lambda log: log.replace(b'"2026-11-03T09:15:00Z"', b"1793697300"),
    ],
    ids=["bom", "crlf", "blank lines", "no last newline", "offset", "epoch"],
)
async def test_a_log_as_people_save_it_reads_the_same(bus, root, resave):
    log = lines(1, 3, data={"text": "报告\u2028\x85"})
    path = append(root, log)
    clean = await everything(bus.store)
    path.write_bytes(resave(log))
    assert await everything(bus.store) == clean


async def test_another_writers_events_are_sanitized_and_their_folder_is_untouched(bus, root):
    data = {"api_key": "k", "odd": "\ud800", "n": float("nan"), "path": f"{root}/run/artifacts/a"}
    content = json.dumps(event(1, "tool.started", data, extra="kept")).encode() + b"\n"
    path = append(root, content)
    fields = (await everything(bus.store))[0].fields()
    assert fields["data"] == {
        "api_key": "[REDACTED]",
        "odd": "\ufffd",
        "n": "NaN",
        "path": "artifacts/a",
    }
    assert fields["extra"] == "kept"
    with pytest.raises(RunReadOnlyError):
        await bus.publish("run", "note")
    assert [p for p in (root / "run").rglob("*") if p.is_file()] == [path]
    assert path.read_bytes() == content


@pytest.mark.parametrize("name", ["manifest.json", "agent_trace.jsonl", "events.jsonl"])
async def test_any_sign_of_another_writer_makes_a_run_read_only(bus, root, name):
    (root / "run").mkdir()
    (root / "run" / name).write_text("{}\n")
    with pytest.raises(RunReadOnlyError):
        await bus.publish("run", "note")


async def test_a_run_of_a_later_format_is_not_written(bus, root):
    append(root, line(1)).with_name(".runlens.json").write_text('{"format": 2}')
    with pytest.raises(RunReadOnlyError, match="format"):
        await bus.publish("run", "note")


@pytest.mark.parametrize("link", ["run", "run/runtime", "run/runtime/events.jsonl"])
async def test_a_link_out_of_the_root_is_neither_read_nor_written(bus, root, tmp_path, link):
    outside = append(tmp_path / "outside", line(1))
    (root / link).parent.mkdir(parents=True, exist_ok=True)
    (root / link).symlink_to(tmp_path / "outside" / link)
    assert await bus.store.run("run") is None
    with pytest.raises((RunReadOnlyError, StorageError)):
        await bus.publish("run", "note")
    assert outside.read_bytes() == line(1)


async def test_plain_logs_are_numbered_with_stable_ids_and_lose_no_field(bus, root):
    (root / "run").mkdir()
    plain = [
        {"seq": 0, "ts": 1793697300.5, "event": "TASK STARTED", "task": "index"},
        {
            "id": "a",
            "time": "2026-11-03T01:15:00-08:00",
            "type": "step",
            "n": 1,
            "payload": {"n": 2},
        },
        {"created_at": 1793697300000, "kind": "tool.failed", "token": "x"},
        {"ts": 1},
        {"type": "late"},
    ]
    (root / "run/events.jsonl").write_text("".join(json.dumps(fields) + "\n" for fields in plain))
    *records, no_type, no_time = await everything(bus.store)
    async with EventBus(LocalEventStore(root)) as other:
        assert await everything(other.store) == [*records, no_type, no_time]
    first, second, third = (record.fields() for record in records)
    assert (first["event_type"], first["timestamp"]) == (
        "TASK_STARTED",
        "2026-11-03T09:15:00.500000Z",
    )
    assert first["data"] == {"seq": 0, "task": "index"}
    assert (second["sequence"], second["data"]) == (2, {"n": 2, "id": "a", "line.n": 1})
    assert (third["data"]["token"], third["data"]["retryable"]) == ("[REDACTED]", False)
    assert "event_type, type, event, kind" in no_type.reason
    assert "timestamp, ts, time, created_at" in no_time.reason


async def test_a_torn_last_line_is_set_aside_by_the_next_writer(bus, root):
    await bus.publish("run", "note")
    path = append(root, line(2)[:40])
    assert (await bus.publish("run", "note")).sequence == 2
    assert [e["sequence"] for e in stored(root)] == await read(bus) == [1, 2]
    assert [torn.read_bytes() for torn in path.parent.glob("*.torn-*")] == [line(2)[:40]]


KILLED_IN_MID_BATCH = """
import asyncio, os, signal, sys
from runlens_stream import EventBus, LocalEventStore
write = os.write
def write_part_and_die(descriptor, data):
    if len(data) < 1000:
        return write(descriptor, data)
    write(descriptor, b"".join(bytes(data).splitlines(True)[:40]) + b"x" * int(sys.argv[2]))
    os.kill(os.getpid(), signal.SIGKILL)
async def main():
    bus = EventBus(LocalEventStore(sys.argv[1]))
    os.write = write_part_and_die
    await bus.publish_batch("run", [{"event_type": "note", "event_id": f"b{n}"} for n in range(99)])
asyncio.run(main())
"""


@pytest.mark.parametrize("torn_bytes", [0, 10])
async def test_a_batch_that_kill_9_cut_short_is_never_served(bus, root, torn_bytes):
    await bus.publish("run", "note")
    command = [sys.executable, "-c", KILLED_IN_MID_BATCH, root, str(torn_bytes)]
    assert subprocess.call(command, env=environment()) == -9
    assert log_path(root).read_bytes().count(b"\n") == 41
    assert await read(bus) == [1]
    assert (await bus.publish("run", "note", event_id="b0")).sequence == 2
    async with EventBus(LocalEventStore(root)) as other:
        assert [e["sequence"] for e in stored(root)] == await read(other) == [1, 2]
    (torn,) = log_path(root).parent.glob("*.torn-*")
    assert torn.read_bytes().count(b"\n") == 40


@pytest.mark.parametrize("is_ours", [True, False])
async def test_a_renamed_or_copied_folder_is_a_whole_run_under_its_new_name(bus, root, is_ours):
    if is_ours:
        await bus.publish_batch("run", notes(2))
    else:
        append(root, lines(1, 2))
    shutil.copytree(root / "run", root / "copy")
    if is_ours:
        await bus.publish("copy", "note")
    else:
        append(root, line(3), "copy")
    (root / "copy").rename(root / "moved")
    events = [record.event() for record in await everything(bus.store, "moved")]
    assert [(e.run_id, e.sequence) for e in events] == [("moved", n) for n in (1, 2, 3)]
    assert run_command("verify", "--root", root).returncode == 0


async def test_repair_keeps_a_renamed_runs_events_and_never_leaves_none(bus, root):
    for run_id in ("a", "hopeless"):
        await bus.publish_batch(run_id, notes(2))
    append(root, b"oops\n", "a")
    (root / "a").rename(root / "b")
    assert "events kept: 2" in run_command("verify", "b", "--repair", "--root", root).stdout
    assert {event["run_id"] for event in stored(root, "b")} == {"b"}
    log_path(root, "hopeless").write_bytes(b"oops\n")
    refused = run_command("verify", "hopeless", "--repair", "--root", root)
    assert (refused.returncode, "no line of its log is a valid event" in refused.stdout) == (
        1,
        True,
    )
    assert log_path(root, "hopeless").read_bytes() == b"oops\n"


async def test_a_whole_last_event_without_a_newline_is_kept_and_ended(bus, root):
    await bus.publish("run", "note")
    append(root, line(2).rstrip())
    await bus.publish("run", "note")
    assert [e["sequence"] for e in stored(root)] == await read(bus) == [1, 2, 3]


async def test_text_glued_to_an_unended_event_makes_that_line_a_problem(bus, root):
    append(root, line(1).rstrip())
    assert await read(bus) == [1]
    append(root, line(2))
    assert [number for number, _ in await read(bus)] == [1]


async def test_a_damaged_run_refuses_appends(bus, root):
    await bus.publish_batch("run", notes(2))
    append(root, b"oops\n")
    with pytest.raises(RunCorruptError) as raised:
        await bus.publish("run", "note")
    assert (raised.value.details["line"], raised.value.details["last_good_sequence"]) == (3, 2)


async def test_a_change_in_place_is_noticed_even_if_stat_hides_it(bus, root):
    await bus.publish_batch("run", notes(900, size=300))
    path = log_path(root)
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(b'"sequence":450,', b'"sequence":45x,'))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    page = await bus.store.read("run", Position(449))
    assert page.entries[0].position.line == 450
    assert (await bus.store.run("run")).stored_status == "corrupt"


async def test_concurrent_appends_share_an_fsync_that_comes_before_anyone_hears(
    bus, root, monkeypatch
):
    synced = [0]
    monkeypatch.setattr(writer, "_sync_data", lambda _: synced.append(len(stored(root))))
    early = []
    bus.store.add_listener(lambda change: early.append(change.end.sequence > synced[-1]))
    await asyncio.gather(*(bus.publish("run", "note") for _ in range(200)))
    assert synced == [0, 200]
    assert early == [False]


async def test_a_failed_fsync_is_not_acknowledged_and_leaves_the_log_as_it_was(
    bus, root, monkeypatch
):
    def fail(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    await bus.publish("run", "note")
    with monkeypatch.context() as patch:
        patch.setattr(writer, "_sync_data", fail)
        with pytest.raises(StorageError, match="No space left on device"):
            await bus.publish("run", "note", event_id="retried")
    assert len(stored(root)) == 1
    assert (await bus.publish("run", "note", event_id="retried")).sequence == 2


async def test_a_child_forked_during_a_write_does_not_keep_the_lock(bus, monkeypatch):
    lock_run, inherited = writer.lock_run, []

    def lock_and_share(folder):  # a fork shares the descriptor just as `dup` does
        inherited.append(os.dup(lock := lock_run(folder)))
        return lock

    monkeypatch.setattr(writer, "lock_run", lock_and_share)
    try:
        assert [(await soon(bus.publish("run", "note"))).sequence for _ in range(2)] == [1, 2]
    finally:
        for descriptor in inherited:
            os.close(descriptor)


async def test_several_processes_append_to_one_run(bus, root):
    program = """
import asyncio, sys
from runlens_stream import EventBus, LocalEventStore
async def main():
    async with EventBus(LocalEventStore(sys.argv[1])) as bus:
        for n in range(150):
            await bus.publish("run", "note", event_id=f"shared-{n}")
            await bus.publish("run", "note")
asyncio.run(main())
"""
    writers = [
        subprocess.Popen([sys.executable, "-c", program, root], env=environment()) for _ in range(3)
    ]
    assert [process.wait() for process in writers] == [0, 0, 0]
    assert await read(bus) == numbers(1, 600)
    assert not (root / ".runlens").exists(), "a process that only writes opens no index"


async def test_an_indexed_run_is_read_from_the_middle_without_a_scan_from_its_start(
    root, monkeypatch
):
    append(root, lines(1, 5000))
    async with EventBus(LocalEventStore(root)) as bus:
        await bus.store.wait_until_indexed()
    checked = []
    check = line_checks.read_event
    monkeypatch.setattr(
        line_checks, "read_event", lambda *given: checked.append(1) or check(*given)
    )
    async with EventBus(LocalEventStore(root)) as bus:
        await bus.store.watch()
        assert (await bus.store.read("run", Position(4990))).entries[0].sequence == 4991
        assert len(checked) < 600
        append(root, line(5001, event_id="e7"))
        assert "already used" in (await bus.store.run("run")).problems[0].reason


async def test_a_damaged_index_is_rebuilt(root):
    append(root, line(1))
    (root / ".runlens").mkdir()
    (root / ".runlens/index.sqlite").write_bytes(b"not a database" * 100)
    async with EventBus(LocalEventStore(root)) as bus:
        assert list(await bus.store.heads()) == ["run"]


async def test_open_files_stay_bounded_with_5000_runs(root):
    for number in range(5000):
        append(root, line(1, "run.completed", run_id=f"r{number}"), f"r{number}")
    before = len(os.listdir("/dev/fd"))
    async with EventBus(LocalEventStore(root)) as bus:
        await bus.store.watch()
        assert len(await bus.store.heads()) == 5000
        assert len(os.listdir("/dev/fd")) - before < 20
