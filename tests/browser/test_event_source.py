"""What only a real browser shows: EventSource's reconnects, and the document sandbox."""

import asyncio

from starlette.staticfiles import StaticFiles

from tests.support.logs import append, line, lines
from tests.support.servers import PROJECT, ServerProcess, serving_app


async def test_a_bare_event_source_gets_each_event_once_across_a_restart_and_then_stops(
    browser, root
):
    page, statuses = await browser.new_page(), []
    page.on("response", lambda reply: "/stream" in reply.url and statuses.append(reply.status))
    async with serving_app(StaticFiles(directory=PROJECT / "examples")) as examples:
        with ServerProcess(root, "--allow-origin", examples) as server:
            append(root, lines(1, 2))
            await page.goto(f"{examples}/eventsource.html?run=run&server={server.url}")
            await page.get_by_text("live").wait_for()
            await asyncio.to_thread(server.kill)
            append(root, lines(3, 4))
            await page.get_by_text("reconnecting").wait_for()
            await asyncio.to_thread(server.start)
            await page.get_by_text("live").wait_for()
            append(root, line(5, "run.completed"))
            await page.get_by_text("closed").wait_for()
    assert await page.locator("li").all_inner_texts() == [
        "1 note",
        "2 note",
        "3 note",
        "4 note",
        "5 run.completed",
    ]
    assert statuses == [200, 200, 204]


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
