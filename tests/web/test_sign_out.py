"""A sign-in ends everywhere at once, and does not disturb another server's."""

import json

import pytest
from websockets import ConnectionClosed

from runlens_stream import EventBus, LocalEventStore, StoreUnavailableError
from tests.support.clients import connect, http_client
from tests.support.servers import serving
from tests.support.waiting import soon

TOKEN = "admin-token"


async def sign_in(url, headers=None):
    async with http_client(url, headers=headers) as api:
        reply = await api.post("/api/session", json={"token": TOKEN})
    return {"Cookie": reply.headers["set-cookie"].partition(";")[0]}


async def sign_out(url, cookie):
    async with http_client(url, headers=cookie) as api:
        assert (await api.delete("/api/session")).status_code == 204


async def status(url, cookie):
    async with http_client(url, headers=cookie) as api:
        return (await api.get("/api/runs")).status_code


async def test_a_copy_of_the_cookie_ends_on_every_server_and_for_good(new_bus):
    async with (
        serving(await new_bus(), token=TOKEN) as first,
        serving(await new_bus(), token=TOKEN) as second,
    ):
        copy = await sign_in(first)
        another = await sign_in(first)
        assert await status(second, copy) == 200
        await sign_out(first, copy)
        assert [await status(url, copy) for url in (first, second)] == [401, 401]
        await sign_out(second, await sign_in(second, copy))
        await sign_out(second, {})
    async with serving(await new_bus(), token=TOKEN) as restarted:
        assert [await status(restarted, cookie) for cookie in (copy, another)] == [401, 200]


async def test_signing_out_ends_the_cookie_that_a_second_sign_in_replaced(bus):
    async with serving(bus, token=TOKEN) as url:
        copy = await sign_in(url)
        await sign_out(url, await sign_in(url, copy))
        assert await status(url, copy) == 401


@pytest.mark.parametrize("where", ["here", "elsewhere"])
async def test_its_streams_end_and_no_others(new_bus, listen, where):
    bus = await new_bus()
    async with (
        serving(bus, token=TOKEN) as url,
        serving(await new_bus(), token=TOKEN) as other_url,
    ):
        cookie = await sign_in(url)
        async with (
            listen(url, headers=cookie) as ended,
            listen(url, headers=await sign_in(url)) as kept,
        ):
            await ended.until("stream.ready")
            await sign_out(url if where == "here" else other_url, cookie)
            with pytest.raises((StopAsyncIteration, ConnectionClosed)):
                await ended.next()
            await bus.publish("run", "note")
            assert await kept.sequences(1) == [1]


async def test_a_socket_that_was_idle_cannot_subscribe_afterwards(bus):
    async with serving(bus, token=TOKEN) as url:
        cookie = await sign_in(url)
        async with connect(url, cookie) as socket:
            await sign_out(url, cookie)
            await socket.send(json.dumps({"type": "subscribe", "run_id": "run"}))
            assert json.loads(await soon(socket.recv()))["code"] == "unauthorized"


async def test_a_cookie_that_cannot_be_checked_is_told_to_come_back(bus, monkeypatch):
    async def away(*_):
        raise StoreUnavailableError("the database is away")

    async with serving(bus, token=TOKEN) as url:
        cookie = await sign_in(url)
        monkeypatch.setattr(bus.store.state, "get", away)
        assert await status(url, cookie) == 503
        async with http_client(url, headers=cookie | {"Accept": "text/event-stream"}) as api:
            assert "event: stream.refused" in (await api.get("/api/stream")).text


async def test_two_servers_on_one_host_keep_their_own_sign_ins(bus, tmp_path):
    async with (
        EventBus(LocalEventStore(tmp_path / "other")) as other_bus,
        serving(bus, token=TOKEN) as first,
        serving(other_bus, token=TOKEN) as second,
        http_client(first) as browser,  # its cookies ignore ports too
    ):

        async def statuses():
            return [(await browser.get(f"{url}/api/runs")).status_code for url in (first, second)]

        for url in (first, second):
            await browser.post(f"{url}/api/session", json={"token": TOKEN})
        assert await statuses() == [200, 200]
        await browser.delete(f"{first}/api/session")
        assert await statuses() == [401, 200]
