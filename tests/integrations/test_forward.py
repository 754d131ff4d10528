import asyncio
import contextlib
import re
import shutil
import signal
import subprocess

import pytest

from runlens_stream import EventBus, LocalEventStore
from tests.integrations.support import events_of, run_python, types
from tests.support.clients import http_client
from tests.support.logs import append, line, log_path, notes, stored
from tests.support.servers import COMMAND, ServerProcess, environment, free_port, run_command
from tests.support.waiting import PATIENCE, eventually


@pytest.fixture
def local(tmp_path):
    return tmp_path / "agent" / "runs"


async def forward_once(local, url):
    return await asyncio.to_thread(run_command, "forward", "--root", local, "--to", url, "--once")


async def test_an_outage_and_a_restart_on_either_side_lose_and_repeat_nothing(root, local):
    def has(count):
        log = log_path(root)
        return eventually(lambda: log.exists() and log.read_bytes().count(b"\n") >= count)

    async with EventBus(LocalEventStore(local)) as bus:
        with ServerProcess(root) as server:
            command = [*COMMAND, "forward", "--root", local, "--to", server.url]
            for sent, ending in ((1000, signal.SIGKILL), (2000, signal.SIGINT)):
                await bus.publish_batch("run", notes(500, 200))
                forwarder = subprocess.Popen(command, env=environment())
                try:
                    await has(sent - 999)
                    server.kill()
                    await bus.publish_batch("run", notes(500, 200))
                    server.start()
                    await has(sent)
                finally:
                    forwarder.send_signal(ending)
                    forwarder.wait(PATIENCE)
    assert forwarder.returncode == 130
    assert stored(root) == stored(local)


async def test_the_cursor_is_stored_and_losing_it_repeats_nothing(bus, url, local):
    append(local, line(1) + line(2))
    assert (await forward_once(local, url)).stdout == "Forwarded 2 events.\n"
    append(local, line(3))
    assert (await forward_once(local, url)).stdout == "Forwarded 1 events.\n"
    shutil.rmtree(local / ".runlens")
    await forward_once(local, url)
    assert [event["event_id"] for event in await events_of(bus, "run")] == ["e1", "e2", "e3"]


async def test_a_refused_event_or_run_keeps_nothing_else_out(bus, url, root, local):
    await bus.publish("run", "other", event_id="e2")
    append(local, line(1) + line(2) + line(3))
    for folder in (root, local):
        append(folder, line(1, run_id="theirs"), "theirs")
    done = await forward_once(local, url)
    assert done.returncode == 1 and "another writer" in done.stderr and "event_id" in done.stderr
    assert [event["event_id"] for event in await events_of(bus, "run")] == ["e2", "e1", "e3"]


async def test_a_plain_log_is_served_and_forwarded_with_no_field_lost(bus, url, root, local):
    plain = b'{"type": "tool.failed", "ts": 1793697300, "tool_name": "read", "password": "x"}\n'
    append(root, plain, "served")
    append(local, plain, "forwarded")
    await forward_once(local, url)
    for run_id in ("served", "forwarded"):
        (event,) = await events_of(bus, run_id)
        assert (event["sequence"], event["timestamp"]) == (1, "2026-11-03T09:15:00Z")
        assert (event["data"]["tool_name"], event["data"]["password"]) == ("read", "[REDACTED]")


async def test_once_fails_if_the_server_is_away(local):
    append(local, line(1))
    done = await forward_once(local, f"http://127.0.0.1:{free_port()}")
    assert done.returncode == 1 and "cannot reach" in done.stderr


def test_an_agent_with_a_url_has_delivered_when_it_exits(root, tmp_path):
    (tmp_path / "agent").mkdir()
    tokens = {"RUNLENS_TOKEN": "reads-everything", "RUNLENS_PUBLISH_TOKEN": "only-publishes"}
    with ServerProcess(root, env=tokens) as server:
        code = f"import runlens_stream\nwith runlens_stream.record('run', url='{server.url}'): pass"
        done = run_python(code, tmp_path / "agent", RUNLENS_PUBLISH_TOKEN="only-publishes")
    assert (done.returncode, done.stderr) == (0, "")
    assert types(stored(root)) == ["run.created", "run.started", "run.completed"]


async def test_a_copy_of_a_damaged_run_says_so_and_the_command_fails(bus, api, url, local):
    append(local, line(1) + b"oops\n" + line(3) + line(6, "run.completed"))
    for _ in range(2):
        done = await forward_once(local, url)
        assert done.returncode == 1 and "'run' is damaged" in done.stderr
    append(local, line(7))
    assert (await forward_once(local, url)).stdout == "Forwarded 1 events.\n"
    copy = await events_of(bus, "run")
    assert types(copy) == ["note", "log.damaged", "note", "log.damaged", "run.completed", "note"]
    assert copy[3]["data"] == {"reason": "line 4: a gap: sequence 4 to 5 are missing"}
    findings = (await api.get("/api/runs/run/diagnosis")).json()["findings"]
    assert "damaged in 2 places" in findings[0]["text"]


@pytest.mark.parametrize("following", [False, True], ids=["once", "following"])
@pytest.mark.parametrize("store", ["new", "restored", "without the run"])
async def test_a_server_that_lost_its_store_is_refilled_in_order(root, local, store, following):
    def ids(run_id):
        log = log_path(root, run_id)
        return re.findall(r'"event_id":"(\w+)"', log.read_text()) if log.exists() else []

    async def arrive(**expected):
        if not following:
            assert (await forward_once(local, server.url)).returncode == 0
        await eventually(lambda: {run_id: ids(run_id) for run_id in expected} == expected)

    backup = root.with_name("backup")
    for run_id in ("idle", "live"):
        append(local, line(1, run_id=run_id), run_id)
    with ServerProcess(root) as server, contextlib.ExitStack() as stack:
        if following:
            command = [*COMMAND, "forward", "--root", local, "--to", server.url]
            forwarder = stack.enter_context(subprocess.Popen(command, env=environment()))
            stack.callback(forwarder.kill)
        await arrive(idle=["e1"], live=["e1"])
        server.stop()
        shutil.copytree(root, backup)
        server.start()
        for run_id in ("idle", "live"):
            append(local, line(2, run_id=run_id), run_id)
        await arrive(idle=["e1", "e2"], live=["e1", "e2"])

        server.kill()
        shutil.rmtree(root / "live" if store == "without the run" else root)
        if store == "restored":
            backup.rename(root)
        append(local, line(3, run_id="live"), "live")
        server.start()
        await arrive(idle=["e1", "e2"], live=["e1", "e2", "e3"])


async def test_a_run_that_the_servers_retention_deleted_is_not_sent_again(bus, url, local):
    append(local, line(1, "run.completed"))
    await forward_once(local, url)
    assert await bus.store.delete("run", (await bus.store.run("run")).head)
    assert (await forward_once(local, url)).stdout == "Forwarded 0 events.\n"


async def test_an_agent_sends_only_the_runs_that_were_recorded_for_its_server(root, local):
    async def record(run_id, url):
        code = f"""
            import runlens_stream
            from runlens_stream.integrations.recording import writer
            writer.STALL_SECONDS = {0.2 if run_id != "now" else PATIENCE}
            with runlens_stream.record({run_id!r}, url={url!r}):
                pass
        """
        assert (await asyncio.to_thread(run_python, code, local.parent)).returncode == 0

    append(local, line(1, run_id="theirs"), "theirs")
    server = ServerProcess(root)
    await record("private", None)
    await record("for-another", f"http://127.0.0.1:{free_port()}")
    await record("while-away", server.url)
    with server:
        await record("now", server.url)
        async with http_client(server.url) as api:
            runs = (await api.get("/api/runs")).json()["runs"]
    assert sorted(run["run_id"] for run in runs) == ["now", "while-away"]
