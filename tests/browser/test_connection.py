import asyncio

from playwright.async_api import expect
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Mount

from runlens_stream import Settings, create_app
from tests.browser.steps import button, expect_connection, expect_rows, open_events, row
from tests.support.clients import http_client
from tests.support.events import failed_run, send
from tests.support.logs import append, lines, notes
from tests.support.receiver import receiving
from tests.support.servers import ServerProcess, serving_app
from tests.support.waiting import eventually, numbers


async def test_it_resumes_after_a_server_restart_with_no_gap_or_repeat(page, root):
    append(root, lines(1, 3))
    with ServerProcess(root) as server:
        await open_events(page, server.url)
        # A filtered list is built from the stream alone, so it would show a gap or a repeat.
        await page.get_by_label("Filter by text").fill("note")
        await expect(page.locator(".total")).to_have_text("3 matching rows")
        server.kill()
        await expect_connection(page, "Offline")
        await expect(page.locator(".banner")).to_contain_text("cannot reach the server")
        await expect(page.locator(".heading .badge")).to_have_text("running")
        append(root, lines(4, 6))
        await asyncio.to_thread(server.start)
        await expect_connection(page, "Connected")
        append(root, lines(7, 8))
        await expect_rows(page, numbers(1, 8))
        await expect(page.locator(".wholeness")).to_have_text("Events 1 to 8, none missing")
        await expect(page.locator(".banner")).to_be_hidden()


class Gate:
    """Stands for a proxy: it can cut the sockets, and answer everything with an error."""

    def __init__(self, app):
        self.status = None
        self.refused_sockets = []
        self._app = app
        self._sockets = []

    async def cut(self, status):
        self.status = status
        while self._sockets:
            await self._sockets.pop()({"type": "websocket.close", "code": 1012})

    async def __call__(self, scope, receive, send):
        if self.status:
            self.refused_sockets += [self.status] * (scope["type"] == "websocket")
            await Response("<h1>Sorry</h1>", self.status)(scope, receive, send)
            return
        self._sockets += [send] * (scope["type"] == "websocket")
        await self._app(scope, receive, send)


async def test_a_proxys_429_and_502_do_not_stop_the_live_view(page, root, bus):
    append(root, lines(1, 2))
    gate = Gate(create_app(bus, Settings()))
    async with serving_app(gate, direct=False) as url:
        await open_events(page, url)
        await expect_connection(page, "Connected")
        await page.evaluate("""() => {
            const label = document.querySelector(".connection");
            window.states = [];
            const note = () => states.push(label.textContent);
            new MutationObserver(note).observe(label, { childList: true });
        }""")
        await gate.cut(429)
        await eventually(lambda: 429 in gate.refused_sockets)
        gate.status = 502
        append(root, lines(3, 5))
        await eventually(lambda: 502 in gate.refused_sockets)
        await expect_connection(page, "Offline")
        gate.status = None
        # The rows alone prove nothing: a retry over HTTP can bring them before the socket is back.
        await expect_connection(page, "Connected")
        await expect_rows(page, numbers(1, 5))
        assert await page.evaluate("states") == ["Reconnecting", "Offline", "Connected"]


async def test_ten_tabs_each_use_one_socket_and_all_stay_live(page, browser, url, api):
    await send(api, notes(1))
    tabs, sockets = [page, *[await browser.new_page() for _ in range(9)]], []
    for tab in tabs:
        tab.on("websocket", lambda socket: sockets.append(socket.url))
        await tab.goto(f"{url}/#/runs/run")
        await expect_connection(tab, "Connected")
    await send(api, notes(1))
    for tab in tabs:
        await expect(row(tab, 2)).to_be_visible()
    assert await page.evaluate("fetch('api/runs').then(answer => answer.status)") == 200
    assert len(sockets) == 10


async def test_signing_in_and_out_under_a_path_prefix(page, bus):
    app = Starlette(routes=[Mount("/tools/lens", create_app(bus, Settings(token="made-up-token")))])
    await bus.publish("run", "run.started", {})
    async with serving_app(app) as url:
        await page.goto(f"{url}/tools/lens/#/runs/run/events/1")
        await page.get_by_label("Token").fill("wrong")
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("alert")).to_have_text("That is not this server's token.")
        await page.get_by_label("Token").fill("made-up-token")
        await page.keyboard.press("Enter")
        await expect(page.locator(".inspector h2")).to_have_text("run.started#1")
        await bus.publish("run", "note", {})
        await expect_rows(page, [1, 2])
        assert "made-up-token" not in await page.evaluate("JSON.stringify(localStorage)")
        await button(page, "Sign out").click()
        await expect(page.get_by_label("Token")).to_be_visible()


async def test_a_failed_alert_can_be_resent_and_its_link_opens_the_event(page, root):
    async with receiving() as receiver:
        receiver.script["hook"] = [410]
        with ServerProcess(root, "--webhook", f"{receiver.url}/hook") as server:
            async with http_client(server.url) as api:
                await send(api, failed_run(), "night run #2")
            await page.goto(f"{server.url}/#/alerts")
            await expect(page.locator(".alerts .badge")).to_have_text("failed")
            await expect(page.locator(".bar .count")).to_have_text("1 failed")
            await button(page, "Resend").click()
            await expect(page.locator(".alerts .badge")).to_have_text("delivered")
            await page.goto((await receiver.bodies(2))[1]["url"])
            await expect(page.locator(".inspector h2")).to_have_text("tool.failed#7")


async def test_an_observers_error_is_listed(page, bus, url):
    def pager(_):
        raise RuntimeError("<b>no signal")

    bus.add_observer(pager)
    await bus.publish("run", "note", {})
    await page.goto(f"{url}/#/alerts")
    await expect(page.locator(".observer-errors")).to_contain_text("<b>no signal")
