"""What only a real browser shows: EventSource's reconnects, and the document sandbox."""

import asyncio

from playwright.async_api import expect
from starlette.staticfiles import StaticFiles

from tests.support.clients import http_client
from tests.support.conversations import Agent, asks, delta, result, said, tool_events
from tests.support.events import send, step
from tests.support.logs import append, line, lines
from tests.support.servers import PROJECT, ServerProcess, serving_app

BARE_CLIENT = """() => {
  window.seen = [];
  window.source = new EventSource("/api/runs/run/stream");
  source.onmessage = (message) => seen.push(JSON.parse(message.data).sequence);
}"""
MARKUP = '<img src="/fetched" onerror="document.title = 1"> <b>Hello</b>\nthere'


async def test_a_bare_event_source_gets_each_event_once_across_a_restart_and_then_stops(
    browser, root
):
    page, statuses = await browser.new_page(), []
    page.on("response", lambda reply: "/stream" in reply.url and statuses.append(reply.status))
    with ServerProcess(root) as server:
        append(root, lines(1, 2))
        await page.goto(f"{server.url}/healthz")
        await page.evaluate(BARE_CLIENT)
        await page.wait_for_function("seen.length === 2")
        await asyncio.to_thread(server.kill)
        append(root, lines(3, 4))
        await asyncio.to_thread(server.start)
        await page.wait_for_function("seen.length === 4")
        append(root, line(5, "run.completed"))
        await page.wait_for_function("source.readyState === EventSource.CLOSED")
    assert await page.evaluate("seen") == [1, 2, 3, 4, 5]
    assert statuses == [200, 200, 204]


async def test_the_chat_view_goes_on_after_a_reload_and_a_restart_and_follows_later_turns(
    page, root
):
    agent = Agent()
    question = said("user", MARKUP)
    answer = said("assistant", "Good morning to you.", asks("a", "greet"))
    messages = page.locator("#messages li")

    async def publish(*events):
        async with http_client(server.url) as api:
            await send(api, [*agent.events, *events])
        agent.events.clear()

    async with serving_app(StaticFiles(directory=PROJECT / "examples")) as examples:
        with ServerProcess(root, "--allow-origin", examples) as server:
            await page.goto(f"{examples}/eventsource.html?run=run&server={server.url}")
            call = agent.ask([question])
            await publish(delta(call, "Good "))
            await expect(messages).to_have_text([MARKUP, "Good "])
            await page.reload()
            await publish(delta(call, "mor"))
            await expect(messages).to_have_text([MARKUP, "Good mor"])
            await asyncio.to_thread(server.kill)
            await expect(page.locator("#status")).to_have_text("reconnecting")
            await asyncio.to_thread(server.start)
            await publish(delta(call, "ning"))
            agent.answer(call, answer)
            await publish(*tool_events("a", "greet", result="waved"), step("run.completed"))
            await expect(page.locator("#status")).to_have_text("finished")
            agent.events.append(step("run.started"))
            story = [question, answer, result("a", "waved"), said("user", "And now?")]
            agent.turn(story, said("assistant", "Good night."))
            await publish(step("run.failed", error_message="out of time"))
            await expect(page.locator("#status")).to_have_text("failed: out of time")
    assert await messages.all_text_contents() == [
        *(MARKUP, "Good morning to you.", "greet {}", "waved"),
        *("And now?", "Good night."),
    ]
    assert await page.locator("img, b").count() == 0


async def test_a_served_document_runs_no_script_and_is_not_our_origin(browser, bus, url, root):
    await bus.publish("run", "run.started")
    (root / "run/artifacts").mkdir()
    script = "<script>document.documentElement.setAttribute('data-ran', '1')</script>"
    documents = {
        "a.html": f"<p>text</p>{script}",
        "a.svg": f'<svg xmlns="http://www.w3.org/2000/svg">{script}</svg>',
    }
    page = await browser.new_page()
    for name, content in documents.items():
        (root / "run/artifacts" / name).write_text(content)
        assert (await page.goto(f"{url}/api/runs/run/documents/artifacts/{name}")).ok
        assert await page.evaluate(
            "[origin, document.documentElement.getAttribute('data-ran')]"
        ) == ["null", None]
