import asyncio
import logging

import pytest
from websockets import ConnectionClosed, InvalidStatus

from runlens_stream import ConfigurationError, Settings, create_app
from tests.support.clients import connect, http_client, websocket
from tests.support.logs import notes
from tests.support.servers import serving

EVENTS = "/api/runs/run/events"
FOREIGN = {"Origin": "https://elsewhere.example"}
ADMIN = {"Authorization": "Bearer admin-token"}
PUBLISHER = {"Authorization": "Bearer publish-token"}


async def handshake(url, headers=None, **query):
    try:
        async with connect(url, headers, **query):
            return 101
    except InvalidStatus as refusal:
        return refusal.response.status_code


@pytest.fixture
async def guarded(bus):
    await bus.publish("run", "note")
    async with serving(bus, token="admin-token", publish_token="publish-token") as url:
        yield url


@pytest.mark.parametrize("origin", ["https://elsewhere.example", "null", "http://127.0.0.1:1"])
async def test_a_foreign_origin_cannot_write_subscribe_or_read(url, api, origin):
    headers = {"Origin": origin}
    assert (await api.post(EVENTS, json=notes(1), headers=headers)).status_code == 403
    assert await handshake(url, headers) == 403
    async with api.stream("GET", "/api/stream", headers=headers) as stream:
        assert "access-control-allow-origin" not in stream.headers


async def test_a_websocket_to_any_other_path_is_refused_quietly(url, caplog):
    assert [await handshake(url + path) for path in ("/static", "/nothing")] == [403, 403]
    assert caplog.text == ""


async def test_a_foreign_host_is_refused_even_with_a_matching_origin(api):
    headers = {"Host": "elsewhere.example", "Origin": "http://elsewhere.example"}
    for path in ("/", "/api/runs", "/healthz"):
        assert (await api.get(path, headers=headers)).json()["error"]["code"] == "forbidden_host"
    for host in ("localhost:1", "LOCALHOST", "[::1]:8765"):
        assert (await api.get("/api/runs", headers={"Host": host})).status_code == 200


async def test_our_page_configured_origins_and_curl_get_in(bus):
    settings = {
        "allow_origin": "https://elsewhere.example/",
        "public_url": "https://lens.example/x",
    }
    async with serving(bus, **settings) as url, http_client(url) as api:
        for headers in ({}, {"Origin": url}, FOREIGN, {"Origin": "https://lens.example"}):
            assert (await api.post(EVENTS, json=notes(1), headers=headers)).status_code == 201
            assert await handshake(url, headers) == 101
        asking = {
            "Access-Control-Request-Method": "GET",
            "Access-Control-Request-Headers": "last-event-id",
        }
        granted = await api.options("/api/stream", headers=FOREIGN | asking)
        assert (granted.status_code, granted.headers["access-control-allow-origin"]) == (
            200,
            FOREIGN["Origin"],
        )


async def test_with_a_token_only_health_and_the_page_are_open(guarded):
    async with http_client(guarded, headers={"Host": "any.example"}) as api:
        for path in ("/", "/static/index.html", "/healthz"):
            assert (await api.get(path)).status_code == 200
        for path in (
            "/api/runs",
            EVENTS,
            "/api/stream",
            "/api/observer-errors",
            "/api/runs?token=admin-token",
        ):
            for headers in (
                {},
                {"Authorization": "Bearer wrong"},
                {b"Authorization": "Bearer é".encode()},
            ):
                assert (await api.get(path, headers=headers)).status_code == 401
        assert (await api.get("/static/%2e%2e/pyproject.toml")).status_code == 404
        assert (await api.get(EVENTS, headers=ADMIN)).status_code == 200
    assert [await handshake(guarded), await handshake(guarded, ADMIN)] == [401, 101]


async def test_allow_host_narrows_everything_but_health(bus):
    async with (
        serving(bus, token="admin-token", allow_host="lens.example") as url,
        http_client(url) as api,
    ):
        statuses = [
            (await api.get(path, headers=ADMIN | {"Host": host})).status_code
            for path, host in (
                ("/api/runs", "lens.example:443"),
                ("/api/runs", "x.example"),
                ("/healthz", "x"),
            )
        ]
    assert statuses == [200, 400, 200]


@pytest.mark.parametrize("settings", [{"allow_host": "lens.example"}, {"publish_token": "p"}])
async def test_settings_that_would_open_the_server_need_a_token(bus, settings):
    with pytest.raises(ConfigurationError, match="needs RUNLENS_TOKEN"):
        create_app(bus, Settings(**settings))


async def test_the_publish_token_only_publishes(guarded):
    async with http_client(guarded, headers=PUBLISHER) as api:
        assert (await api.post(EVENTS, json=notes(1))).status_code == 201
        assert (await api.get(EVENTS)).status_code == 403
        assert (await api.post("/api/tickets", json={"run_id": "run"})).status_code == 403
        assert (await api.post("/api/session", json={"token": "publish-token"})).status_code == 403
    assert await handshake(guarded, PUBLISHER) == 403


async def test_signing_in_sets_a_cookie_that_is_not_the_token(guarded, bus):
    async with http_client(guarded) as api:
        assert (await api.post("/api/session", json={"token": "wrong"})).status_code == 401
        cookie = (await api.post("/api/session", json={"token": "admin-token"})).headers[
            "set-cookie"
        ]
        assert "HttpOnly" in cookie and "SameSite=strict" in cookie and "admin-token" not in cookie
        assert (await api.get(EVENTS)).status_code == 200
        header = {"Cookie": cookie.partition(";")[0]}
        assert [await handshake(guarded, header), await handshake(guarded, header | FOREIGN)] == [
            101,
            403,
        ]
        await api.delete("/api/session")
        assert (await api.get(EVENTS)).status_code == 401
    async with serving(bus, token="changed") as url:
        assert await handshake(url, header) == 401


async def make_ticket(api, **fields):
    return (await api.post("/api/tickets", json={"run_id": "run"} | fields, headers=ADMIN)).json()[
        "ticket"
    ]


async def test_a_ticket_reads_one_run_and_reaches_no_log(guarded, listen, caplog):
    caplog.set_level(logging.INFO, "uvicorn")
    async with http_client(guarded) as api:
        ticket = await make_ticket(api)
        query = {"ticket": ticket}
        async with listen(guarded, **query) as stream:
            assert await stream.sequences(1) == [1]
        for path in ("/api/runs", "/api/runs/run2/events", "/api/stream"):
            assert (await api.get(path, params=query)).status_code == 403
        assert (await api.post(EVENTS, json=notes(1), params=query)).status_code == 403
        (cookie_name,) = (await api.post("/api/session", json={"token": "admin-token"})).cookies
        api.cookies.clear()
        as_cookie = await api.get(EVENTS, headers={"Cookie": f"{cookie_name}={ticket}"})
        assert as_cookie.json()["error"]["message"] == "the cookie is not valid"
        assert (await api.get(EVENTS, params={"ticket": ticket[:-3]})).status_code == 401
    for run_id in ("other", "*"):
        async with websocket(guarded, run_id, **query) as stream:
            assert (await stream.next()).data["code"] == "forbidden"
    server_log = [r.getMessage() for r in caplog.records if r.name.startswith("uvicorn")]
    assert any("ticket=[REDACTED]" in text for text in server_log)
    assert not any(ticket[:-3] in text for text in server_log)


async def test_a_stream_ends_when_its_ticket_expires(guarded, listen):
    async with http_client(guarded) as api:
        ticket = await make_ticket(api, expires_in=1)
        async with listen(guarded, ticket=ticket) as stream:
            with pytest.raises((StopAsyncIteration, ConnectionClosed)):
                await stream.until("stream.end")
        await asyncio.sleep(0.05)
        assert "expired" in (await api.get(EVENTS, params={"ticket": ticket})).text
