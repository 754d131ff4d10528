"""The stream promise, on SSE and WebSocket, with and without direct writes, on every store."""

import asyncio
import contextlib
import json

import pytest

from runlens_stream import LimitExceededError
from runlens_stream.bus.streams import feed, hub, pacer
from tests.support.clients import connect, http_client, sse, story
from tests.support.logs import notes
from tests.support.servers import serving
from tests.support.waiting import eventually, numbers, soon


@pytest.fixture
def bus(any_bus):
    return any_bus


@pytest.fixture(params=["direct", "asgi"])
async def url(request, bus):
    async with serving(bus, direct=request.param == "direct", heartbeat=0.2) as url:
        yield url


async def test_a_stream_carries_the_same_objects_as_the_events_api(bus, url, api, listen):
    async with listen(url) as stream:
        assert story(await stream.until("stream.ready")) == ["ready"], "an absent run is waited for"
        await bus.publish("run", "note", {"text": "a\n\ndata: b\r\u2028报"}, event_id="id: 1\n\n")
        assert await stream.events(1) == (await api.get("/api/runs/run/events")).json()["events"]


async def test_no_event_is_lost_between_replay_and_live(bus, url, listen, monkeypatch):
    await bus.publish_batch("run", notes(3))
    read = bus.store.read

    async def read_then_fall_behind(*arguments):
        page = await read(*arguments)
        monkeypatch.undo()
        await bus.publish("run", "note")
        return page

    monkeypatch.setattr(bus.store, "read", read_then_fall_behind)
    async with listen(url) as stream:
        assert await stream.sequences(4) == [1, 2, 3, 4]
        await bus.publish("run", "run.completed")
        assert [step for step in story(await stream.until("stream.end")) if step != "ready"] == [
            5,
            "end",
        ]


async def test_an_old_cursor_and_a_stalled_reader_catch_up_from_the_store(
    new_bus, listen, monkeypatch
):
    monkeypatch.setattr(hub, "_CACHE_BYTES", 300_000)
    bus = await new_bus()
    async with serving(bus) as url, listen(url) as stalled, listen(url) as current:
        for batch in range(12):
            await bus.publish_batch("run", notes(1000, size=2500))
            assert await current.sequences(1000) == numbers(batch * 1000 + 1, batch * 1000 + 1000)
        assert bus.streams.stats.live <= 1, "the stalled client is waiting on its socket"
        assert await stalled.sequences(12_000) == numbers(1, 12_000)
        async with listen(url, after_sequence=5) as old:
            assert await old.sequences(1000) == numbers(6, 1005)
        for start in ({"after_sequence": 11_990}, {"tail": 10}):
            async with listen(url, **start) as recent:
                assert story(await recent.until("stream.ready")) == [
                    *numbers(11_991, 12_000),
                    "ready",
                ]


async def test_two_viewers_each_get_everything_though_one_is_cut_off(bus, url, listen):
    async with listen(url) as steady:
        async with listen(url) as cut:
            await bus.publish_batch("run", notes(40))
            before = await cut.sequences(40)
            await bus.publish_batch("run", [*notes(59), {"event_type": "run.completed"}])
        assert await steady.sequences(100) == numbers(1, 100)
    async with listen(url, cursor=cut.cursor) as resumed:
        assert before + await resumed.sequences(60) == numbers(1, 100)


async def test_a_crowd_served_in_groups_with_rests_gets_everything(bus, url, listen, monkeypatch):
    monkeypatch.setattr(feed, "_GROUP_SIZE", 3)
    monkeypatch.setattr(pacer, "_CHEAP_PASS_SECONDS", 0)
    async with contextlib.AsyncExitStack() as crowd:
        streams = [await crowd.enter_async_context(listen(url)) for _ in range(10)]
        for _ in range(150):
            await bus.publish("run", "note")
        assert [await stream.sequences(150) for stream in streams] == [numbers(1, 150)] * 10


async def test_last_event_id_beats_the_query(bus, url):
    await bus.publish_batch("run", notes(12))
    async with sse(url, after_sequence=5) as stream:
        assert await stream.sequences(1) == [6]
    async with sse(url, after_sequence=5, headers={"Last-Event-ID": "9"}) as stream:
        assert await stream.sequences(1) == [10]


@pytest.mark.parametrize("event_type", ["", "note"])
async def test_a_finished_run_ends_and_the_reconnect_gets_204(bus, url, api, event_type):
    await bus.publish_batch("run", [*notes(1), {"event_type": "run.completed"}])
    async with sse(url, event_type=event_type) as stream:
        assert story(await stream.until("stream.end")) == [
            1,
            *([] if event_type else [2]),
            "ready",
            "end",
        ]
        with pytest.raises(StopAsyncIteration):
            await stream.next()
    again = await api.get("/api/runs/run/stream", headers={"Last-Event-ID": stream.cursor})
    assert again.status_code == 204


async def test_follow_stays_for_late_events(bus, url, listen):
    await bus.publish("run", "run.failed")
    async with listen(url, follow="true") as stream:
        assert story(await stream.until("stream.ready")) == [1, "ready"]
        for sequence in (2, 3):
            await bus.publish("run", "note")
            assert await stream.sequences(1) == [sequence]


@pytest.mark.parametrize("cursor", ["9", "2-00000001"])
async def test_a_cursor_from_another_log_resets(bus, url, listen, cursor):
    await bus.publish_batch("run", notes(2))
    async with listen(url, cursor=cursor) as stream:
        assert story(await stream.until("stream.ready")) == ["reset", 1, 2, "ready"]


@pytest.mark.parametrize("run_id", ["run", "*"])
async def test_heartbeats_move_a_filtered_cursor(bus, url, listen, run_id):
    async with listen(url, run_id, event_type="rare") as stream:
        start = (await stream.until("stream.ready"))[-1].cursor
        await bus.publish_batch("run", notes(3))
        while stream.cursor == start:
            assert (await stream.next()).kind == "heartbeat"
    await bus.publish("run", "rare")
    async with listen(url, run_id, cursor=stream.cursor) as stream:
        assert await stream.sequences(1) == [4]


async def test_the_all_runs_stream_starts_now_and_resumes_from_any_event(bus, url):
    await bus.publish("a", "note")
    async with sse(url, "*") as stream:
        await stream.until("stream.ready")
        for run_id in "abab":
            await bus.publish_batch(run_id, notes(2))
        frames = [(await stream.until("event"))[-1] for _ in range(8)]
    assert [f.data["sequence"] for f in frames if f.data["run_id"] == "a"] == [2, 3, 4, 5]
    for seen, frame in enumerate(frames, 1):
        async with sse(url, "*", headers={"Last-Event-ID": frame.cursor}) as resumed:
            assert (await resumed.until("stream.ready"))[:-1] == frames[seen:]


async def test_named_frames_carry_their_type_unless_the_browser_uses_the_name(bus, url):
    await bus.publish_batch("run", [{"event_type": "tool.custom"}, {"event_type": "error"}])
    async with sse(url, named="true") as stream:
        assert [f.kind for f in await stream.until("stream.ready")][:2] == ["tool.custom", "event"]


async def test_subscriptions_share_a_socket_that_outlives_errors_and_ends(bus, url):
    await bus.publish_batch("a", [*notes(1), {"event_type": "run.completed"}])
    async with connect(url) as socket:

        async def ask(message, replies):
            await socket.send(message if isinstance(message, str) else json.dumps(message))
            received = []
            while len(received) < replies:
                if (reply := json.loads(await soon(socket.recv()))).get("events") != []:
                    received.append((reply["id"], reply.get("code", reply["type"])))
            return received

        subscribe = {"type": "subscribe", "id": "x", "run_id": "a", "event_type": ["run.*"]}
        for _ in range(2):  # the id is free again after the end
            assert await ask(subscribe, 3) == [
                ("x", "events"),
                ("x", "stream.ready"),
                ("x", "stream.end"),
            ]
        assert await ask(subscribe | {"run_id": "b"}, 1) == [("x", "stream.ready")]
        for bad in (subscribe, subscribe | {"type": "nope"}):
            assert await ask(bad, 1) == [("x", "invalid_request")]
        for bad in ({"run_id": "../a"}, {"cursor": "?"}, {"tail": -1}, {"run_id": "*", "tail": 1}):
            assert await ask(subscribe | {"id": "y"} | bad, 1) == [("y", "invalid_request")]
        assert await ask("{", 1) == await ask("[]", 1) == [(None, "invalid_request")]
        await ask({"type": "unsubscribe", "id": "x"}, 0)
        await eventually(lambda: bus.streams.stats.subscribers == 0)
    assert bus.observer_errors == []


async def test_no_websocket_message_passes_768_kib(bus, url):
    large = {"event_type": "note", "data": {"rows": ["x" * 4000] * 125}}
    async with connect(url, run_id="run") as socket:
        await socket.recv()
        await bus.publish_batch("run", [*notes(30, 4000), large, large, *notes(30, 4000), large])
        count = 0
        while count < 63:
            message = await soon(socket.recv())
            assert len(message) <= 768 * 1024
            count += len(json.loads(message)["events"])


async def test_the_largest_event_arrives_whole_in_a_message_of_1_mib(bus, url):
    data = {"rows": ["x" * 1021] * 1023, "rest": "x" * 1024}
    async with connect(url, run_id="run") as socket:
        await socket.recv()
        while True:
            try:
                await bus.publish("run", "note", data)
                break
            except LimitExceededError:
                data["rest"] = data["rest"][32:]
        events = []
        while not events:  # heartbeats may come first
            message = await soon(socket.recv())
            assert len(message) <= 1024 * 1024
            events = json.loads(message)["events"]
        assert events[0]["data"] == data


async def test_a_disconnect_frees_its_place_and_is_no_error(bus, url, listen):
    async with listen(url) as stream:
        await stream.until("stream.ready")
    await eventually(lambda: bus.streams.stats.subscribers == 0)
    assert (bus.observer_errors, bus.streams.stats.live) == ([], 0)


async def test_a_client_that_reads_nothing_is_dropped_and_recorded(bus, listen):
    async with serving(bus, send_timeout=0.2) as url, listen(url):
        while not bus.observer_errors:
            await bus.publish_batch("run", notes(500, size=4000))
        assert bus.observer_errors[0].error == "TimeoutError: the client read nothing for 0.2 s"
        await eventually(lambda: bus.streams.stats.subscribers == 0)


async def test_subscriber_limits_refuse_by_name(bus):
    async with (
        serving(bus, max_subscribers=2, max_socket_subscriptions=1) as url,
        http_client(url) as api,
        connect(url, run_id="run") as socket,
    ):
        await socket.recv()
        await socket.send(json.dumps({"type": "subscribe", "id": "b", "run_id": "run"}))
        assert json.loads(await socket.recv())["limit"] == "max_socket_subscriptions"
        async with sse(url):
            refused = await api.get("/api/stream")
            assert (refused.status_code, refused.json()["error"]["limit"]) == (
                503,
                "max_subscribers",
            )
            browser = await api.get("/api/stream", headers={"Accept": "text/event-stream"})
            assert (browser.status_code, browser.text[:6]) == (200, "retry:")
        await eventually(lambda: bus.streams.stats.subscribers == 1)
        await asyncio.sleep(0)
        async with sse(url) as stream:
            await stream.until("stream.ready")
