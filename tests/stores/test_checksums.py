"""What is saved of a log holds when its root, the sanitizer or a limit changes."""

import contextlib
import time
import zlib

import pytest

from runlens_stream import EventBus, LocalEventStore
from runlens_stream.events import codec
from runlens_stream.events.limits import MIB
from runlens_stream.stores.local import lines as line_checks
from tests.support.clients import http_client, sse, story
from tests.support.logs import FAILURE, append, line, notes
from tests.support.servers import serving
from tests.support.waiting import eventually


@contextlib.asynccontextmanager
async def server(root, max_line_bytes=16 * MIB, **settings):
    async with (
        EventBus(LocalEventStore(root, max_line_bytes=max_line_bytes)) as bus,
        serving(bus, **settings) as url,
        http_client(url) as api,
    ):
        api.bus, api.url = bus, url
        yield api


async def replay(api, run_id="run", **query):
    async with sse(api.url, run_id, **query) as stream:
        return await stream.until("stream.ready")


async def texts(api, run_id="run"):
    reply = await api.get(f"/api/runs/{run_id}/events")
    assert reply.status_code == 200, reply.text
    return [event["data"].get("text") for event in reply.json()["events"]]


def change_the_sanitizer(monkeypatch):
    class Stricter(codec.Sanitizer):
        def mapping(self, source, *rest):
            return super().mapping(source, *rest) | ({"text": "hidden"} if "text" in source else {})

    monkeypatch.setattr(codec, "Sanitizer", Stricter)


@pytest.mark.parametrize("run_id", ["run", 'é "1"'])
async def test_a_renamed_root_keeps_a_run_that_names_its_folder_and_all_cursors(
    root, receiver, run_id
):
    webhook = f"{receiver.url}/hook"
    now = {"run_id": run_id, "timestamp": time.time()}
    path = {"text": f"{root}/{run_id}/artifacts/a.md"}
    async with server(root, webhook=webhook) as api:
        of_all_runs = (await replay(api, "*"))[-1].cursor
        log = line(1, "tool.failed", FAILURE | path, **now) + line(2, run_id=run_id)
        append(root, log, run_id)
        await receiver.bodies(1)
        before = await replay(api, run_id)
        assert await texts(api, run_id) == ["artifacts/a.md", None]

    root = root.rename(root.with_name("renamed"))
    async with server(root, webhook=webhook) as api:
        assert await texts(api, run_id) == ["[EXTERNAL_PATH]", None]
        assert [frame.cursor for frame in await replay(api, run_id)] == [f.cursor for f in before]
        assert story(await replay(api, run_id, cursor=before[0].cursor)) == [2, "ready"]
        assert story(await replay(api, "*", cursor=of_all_runs)) == [1, 2, "ready"]
        append(root, line(3, "tool.failed", FAILURE, **now), run_id)
        assert [body["event"]["sequence"] for body in await receiver.bodies(2)] == [1, 3]


async def test_a_cursor_tells_nothing_of_a_hidden_value(root):
    """Or a subscriber could test guesses at a password against it."""
    append(root, line(1, data={"password": "hunter2"}))
    async with server(root) as api:
        served = (await api.get("/api/runs/run/events")).content.partition(b'"events":[')[2][:-2]
        assert b"[REDACTED]" in served
        assert (await replay(api))[0].cursor == f"1-{zlib.crc32(served):08x}"


@pytest.mark.parametrize("has_index", [True, False])
async def test_our_own_cursors_outlive_a_change_of_the_sanitizer(root, monkeypatch, has_index):
    async with server(root) as api:
        await api.bus.publish_batch("run", notes(2, size=1))
        cursor = (await replay(api))[0].cursor
    change_the_sanitizer(monkeypatch)
    monkeypatch.setattr(line_checks, "SANITIZER_VERSION", 1000)
    if not has_index:
        (root / ".runlens/index.sqlite").unlink()
    async with server(root) as api:
        assert story(await replay(api, cursor=cursor)) == [2, "ready"]


@pytest.mark.parametrize("says_so", [True, False])
async def test_another_writers_run_that_reads_differently_starts_over(root, monkeypatch, says_so):
    append(root, line(1, data={"text": "x"}) + line(2))
    async with server(root) as api:
        cursor = (await replay(api))[0].cursor
    change_the_sanitizer(monkeypatch)
    if says_so:
        monkeypatch.setattr(line_checks, "SANITIZER_VERSION", 1000)
    async with server(root) as api:
        if not says_so:  # then the first read finds it out
            await api.get("/api/runs/run/events")
        assert await texts(api) == ["hidden", None]
        assert story(await replay(api, cursor=cursor)) == ["reset", 1, 2, "ready"]


async def test_a_raised_line_limit_makes_a_run_whole(root):
    append(root, line(1, data={"text": "x " * MIB}))
    async with server(root, max_line_bytes=MIB) as api:
        await api.bus.store.wait_until_indexed()
        assert (await api.get("/api/runs/run")).json()["status"] == "corrupt"
    async with server(root) as api:
        assert len(await texts(api)) == 1

        async def is_listed_as_running():
            return (await api.get("/api/runs")).json()["runs"][0]["status"] == "running"

        await eventually(is_listed_as_running)
