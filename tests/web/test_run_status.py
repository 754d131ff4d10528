"""Runs that wait for a person, and cancelled ones, on every store."""

from tests.support import clients
from tests.support.events import PAUSE, RESUME, send, step
from tests.support.servers import serving
from tests.support.waiting import eventually


async def listed(api, status):
    page = (await api.get("/api/runs", params={"status": status})).json()
    return [run["run_id"] for run in page["runs"]]


async def status_after(api, *events):
    await send(api, list(events))
    return (await api.get("/api/runs/run")).json()["status"]


async def test_a_waiting_run_never_stalls(any_bus):
    async with serving(any_bus, stall_after=0.01) as url, clients.http_client(url) as api:
        await send(api, [step("run.started"), PAUSE], "asks")
        await send(api, [step("run.started")], "hangs")
        assert await eventually(lambda: listed(api, "stalled")) == ["hangs"]
        assert (await listed(api, "waiting"), await listed(api, "running")) == (["asks"], [])
        run = (await api.get("/api/runs/asks")).json()
        assert (run["status"], run["stalls_at"], run["finished_at"]) == ("waiting", None, None)
        assert (await api.get("/api/runs/asks/diagnosis")).json()["status"] == "waiting"


async def test_a_wait_ends_when_the_run_says_so_or_does_new_work(any_api):
    call = {"tool_name": "pay", "call_id": "c1"}
    for goes_on in (
        RESUME,
        step("run.started"),
        step("llm.requested"),
        step("tool.started", **call),
    ):
        assert await status_after(any_api, PAUSE, step("tool.completed", **call)) == "waiting"
        assert await status_after(any_api, goes_on) == "running"
    assert await status_after(any_api, PAUSE, step("run.cancelled")) == "cancelled"
    assert await status_after(any_api, PAUSE) == "cancelled"
    assert await listed(any_api, "cancelled") == ["run"]


async def test_a_stream_stays_open_through_a_wait_and_ends_with_a_cancellation(any_bus, listen):
    await any_bus.publish_batch("run", [step("run.started"), PAUSE])
    async with serving(any_bus) as url, listen(url) as stream:
        assert clients.story(await stream.until("stream.ready")) == [1, 2, "ready"]
        await any_bus.publish_batch("run", [PAUSE])
        assert await stream.sequences(1) == [3]
        await any_bus.publish_batch("run", [RESUME, step("run.cancelled")])
        assert clients.story(await stream.until("stream.end")) == [4, 5, "end"]
