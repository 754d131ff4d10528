import re
import time

from playwright.async_api import expect

from tests.browser.steps import button
from tests.support.clients import http_client
from tests.support.events import failed_run, send, step
from tests.support.logs import append, lines
from tests.support.servers import serving


async def test_the_empty_state_says_how_to_begin_and_gives_way_to_the_first_run(page, url, api):
    await page.goto(url)
    python, curl = page.locator(".welcome pre").first, page.locator(".welcome pre").last
    await expect(python).to_have_text("import runlens_stream\nrunlens_stream.watch()")
    address, body = re.search(r"curl (\S+).*-d '(.*)'", await curl.inner_text(), re.S).groups()
    await api.post(address, content=body, headers={"Content-Type": "application/json"})
    await expect(page.locator("a.run")).to_contain_text("hello")
    await expect(page.locator(".welcome")).to_be_hidden()


async def test_a_run_shows_its_activity_tokens_and_failures_as_they_change(page, url, api):
    await page.goto(url)
    await send(api, failed_run()[:6])
    await expect(page.locator("a.run .activity")).to_have_text("tool.started · read")
    await expect(page.locator("a.run .tokens")).to_contain_text("1,234")
    await send(api, failed_run()[6:])
    await expect(page.locator("a.run .badge")).to_have_text("failed")
    await expect(page.locator("a.run .failures")).to_have_text("1 failure")


async def test_filters_and_paging_reach_runs_beyond_the_first_page(page, root, url, api):
    await send(api, failed_run(), "oldest")
    for number in range(110):
        append(root, lines(1, 1, run_id=f"r{number}"), f"r{number}")
    await page.goto(url)
    runs = page.locator("a.run")
    await expect(runs).to_have_count(100)
    await button(page, "Show more runs").click()
    await expect(runs).to_have_count(111)
    await page.get_by_label("Filter runs").fill("QUARTERLY")
    await expect(runs.locator(".id")).to_have_text(["oldest"])
    await button(page, "Running").click()
    await expect(page.get_by_text("No run matches.")).to_be_visible()


async def test_search_leads_to_the_event(page, url, api):
    await send(api, failed_run())
    await page.goto(url)
    await expect(page.locator("a.run")).to_be_visible()
    await page.keyboard.press("/")
    await page.keyboard.type("disk gone\n")
    await page.locator("a.hit").click()
    await expect(page.locator(".inspector h2")).to_have_text("tool.failed#7")


async def test_what_changed_since_the_last_visit_is_new_until_opened(page, url, api):
    await send(api, [step("run.completed")], "known")
    await page.goto(url)
    await expect(page.locator("a.run")).to_have_count(1)
    await page.goto("about:blank")
    await send(api, failed_run())
    await page.goto(url)
    await expect(page.locator(".news")).to_contain_text("1 run changed, 1 failed")
    await page.locator("a.run:has(.new)").click()
    await expect(page.locator(".heading h1")).to_have_text("Quarterly report")
    await page.get_by_role("link", name="Runs", exact=True).click()
    await expect(page.locator(".runs h1")).to_be_visible()
    await expect(page.locator(".new")).to_have_count(0)


async def test_a_silent_run_shows_as_stalled_in_its_tool_until_a_new_event(page, bus):
    async with serving(bus, stall_after=2) as url, http_client(url) as api:
        await page.goto(f"{url}/#/runs/run")
        await send(api, failed_run()[:6])
        await expect(page.locator(".diagnosis h2")).to_contain_text(
            "stalled: it has been waiting on tool read"
        )
        await expect(page.locator("a.run .activity")).to_contain_text("Silent for")
        await expect(page.locator(".connection")).to_have_text("Connected")
        await send(api, [step("run.completed")])
        await expect(page.locator(".heading .badge")).to_have_text("completed")
        await expect(page.locator(".row.abandoned .took")).to_have_text("no end")


async def test_times_follow_the_server_when_the_browsers_clock_is_wrong(page, url, api):
    await page.clock.set_system_time(time.time() + 3 * 86_400)
    await send(api, [step("run.started")])
    await page.goto(url)
    await expect(page.locator("a.run .duration")).to_have_text(re.compile(r"^\d+ s$"))
