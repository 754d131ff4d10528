"""The `serve` process: signals, crashes, a full disk, a proxy in front."""

import asyncio
import resource
import signal
import subprocess
import time

import httpx2
import pytest

from runlens_stream.stores.local.writer import write_lock
from tests.support.clients import http_client, sse, story, websocket
from tests.support.logs import append, line, notes, stored
from tests.support.programs import find_program
from tests.support.servers import ServerProcess, free_port, run_command
from tests.support.waiting import eventually, numbers

EVENTS = "/api/runs/run/events"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
async def test_one_signal_ends_it_within_three_seconds_with_streams_open(root, number):
    with ServerProcess(root) as server:
        async with (
            http_client(server.url) as api,
            sse(server.url, "*", event_type="none") as idle,
            websocket(server.url, "idle"),
            sse(server.url),
            websocket(server.url),
        ):
            await idle.until("stream.ready")
            for _ in range(10):  # more than the buffers of the two that never read
                await api.post(EVENTS, json=notes(500, size=4000))
            began = time.monotonic()
            assert await asyncio.to_thread(server.stop, number) == 0
            assert time.monotonic() - began < 3
        assert server.log == ""
        server.start()
        async with sse(server.url, "*", cursor=idle.cursor) as resumed:
            assert await resumed.sequences(5000) == numbers(1, 5000)


async def test_a_request_that_waits_on_a_frozen_writer_does_not_hold_up_the_exit(root):
    with ServerProcess(root) as server:
        async with http_client(server.url) as api:
            await api.post(EVENTS, json=notes(1))
            with write_lock(f"{root}/run"):
                waiting = asyncio.create_task(api.post(EVENTS, json=notes(1)))
                assert not (await asyncio.wait([waiting], timeout=0.5))[0]
                began = time.monotonic()
                assert await asyncio.to_thread(server.stop) == 0
                assert time.monotonic() - began < 3
            with pytest.raises(httpx2.TransportError):
                await waiting
        assert "Traceback" not in server.log
    assert len(stored(root)) == 1


async def test_kill_9_while_publishing_loses_no_acknowledged_event(root):
    acknowledged = {}

    async def publish(api):
        while True:
            try:
                reply = await api.post(EVENTS, json=notes(5, size=2000))
            except httpx2.TransportError:
                return
            acknowledged.update((e["sequence"], e["event_id"]) for e in reply.json()["events"])

    with ServerProcess(root) as server:
        for goal in (200, 700, 1500):
            async with http_client(server.url) as api:
                publishers = asyncio.gather(*(publish(api) for _ in range(8)))
                await eventually(lambda goal=goal: len(acknowledged) > goal)
                server.kill()
                await publishers
            server.start()
        async with http_client(server.url) as api:
            await api.post(EVENTS, json=notes(1))
    events = stored(root)
    assert [event["sequence"] for event in events] == numbers(1, len(events))
    assert (
        acknowledged.items() <= {event["sequence"]: event["event_id"] for event in events}.items()
    )


async def test_a_restart_in_the_middle_of_a_line_loses_and_repeats_nothing(root, listen):
    with ServerProcess(root) as server:
        append(root, line(1) + line(2)[:30])
        async with listen(server.url) as stream:
            assert story(await stream.until("stream.ready")) == [1, "ready"]
        server.kill()
        append(root, line(2)[30:] + line(3))
        server.start()
        async with listen(server.url, cursor=stream.cursor) as stream:
            assert story(await stream.until("stream.ready")) == [2, 3, "ready"]


async def test_a_full_disk_gives_a_clear_error_and_leaves_the_log_valid(root):
    def limit_file_size():  # the kernel then writes part of a batch and refuses the rest
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))

    with ServerProcess(root, preexec_fn=limit_file_size) as server:
        async with http_client(server.url) as api:
            while (reply := await api.post(EVENTS, json=notes(100, size=3000))).status_code == 201:
                pass
            assert (reply.status_code, reply.json()["error"]["code"]) == (507, "storage_error")
            assert "File too large" in reply.json()["error"]["message"]
            assert (await api.post(EVENTS, json=notes(1))).json()["events"][0]["sequence"] == 301
    assert run_command("verify", "--root", root).stdout == "run: ok, 301 events\n"


async def test_a_secret_reaches_no_output_by_any_route(root):
    secret = {
        "api_key": "MARKED",
        "text": "password=MARKED",
        "nested": [{"url": "https://a:MARKED@b"}],
    }
    with ServerProcess(root) as server:
        async with (
            http_client(server.url) as api,
            sse(server.url, "*") as live,
            websocket(server.url, "*") as socket,
        ):
            await live.until("stream.ready")
            await socket.until("stream.ready")
            ours = {
                "event_type": "note",
                "data": secret,
                "source": "token=MARKED",
                "cookie": "MARKED",
            }
            outputs = [
                (await api.post(EVENTS, json=body)).text
                for body in (ours, {"event_type": "x MARKED"})
            ]
            await api.post(EVENTS, json={"event_type": "run.completed"})
            append(
                root, b'{"token": "MARKED\n' + line(1, "last", secret, run_id="theirs"), "theirs"
            )
            for stream in (live, socket):
                outputs += [str(await stream.next()) for _ in range(4)]
            for run_id in ("run", "theirs"):
                outputs.append(
                    (await api.get(f"/api/runs/{run_id}/events?allow_partial=true")).text
                )
                async with sse(server.url, run_id) as replay:
                    outputs.append(str(await replay.until("stream.ready")))
            outputs.append((await api.get("/api/runs")).text)
        server.stop()
        outputs += [server.log, run_command("verify", "--root", root).stdout]
    files = [path for path in root.rglob("*") if path.is_file() and "theirs" not in path.parts]
    everything = "".join(outputs).encode() + b"".join(path.read_bytes() for path in files)
    assert everything.count(b"[REDACTED]") > 20
    assert b"MARKED" not in everything


async def test_events_pass_a_default_nginx_at_once(root, tmp_path):
    nginx, port = find_program("nginx", "/usr/sbin"), free_port()
    with ServerProcess(root, env={"RUNLENS_HEARTBEAT": "0.2"}) as server:
        temporary = "".join(
            f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        (tmp_path / "nginx.conf").write_text(
            f"""daemon off; master_process off; pid nginx.pid; events {{}}
            http {{ access_log off; gzip on; gzip_types *; {temporary}
              server {{ listen 127.0.0.1:{port};
                location / {{ proxy_pass {server.url}; proxy_read_timeout 1s; }} }} }}"""
        )
        with subprocess.Popen([nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as proxy:
            try:
                await eventually((tmp_path / "nginx.pid").exists)
                async with sse(
                    f"http://127.0.0.1:{port}", headers={"Accept-Encoding": "gzip"}
                ) as stream:
                    for _ in range(8):  # longer than the proxy waits on a silent stream
                        await stream.until("heartbeat")
                    append(root, line(1))
                    assert await stream.sequences(1) == [1]
            finally:
                proxy.terminate()


def test_it_refuses_to_start_unsafely_or_on_a_taken_port(root):
    assert "needs RUNLENS_TOKEN" in run_command("serve", root, "--host", "0.0.0.0").stderr
    with ServerProcess(root) as server:
        taken = run_command("serve", root, env={"PORT": str(server.port)})
    assert (taken.returncode, "Address already in use" in taken.stderr) == (1, True)


async def test_a_state_dir_keeps_the_root_untouched(root, tmp_path):
    path = append(root, line(1))
    with ServerProcess(root, "--state-dir", tmp_path / "state") as server:
        async with http_client(server.url) as api:
            assert len((await api.get("/api/runs")).json()["runs"]) == 1
    assert [found for found in root.rglob("*") if found.is_file()] == [path]
