import json
import re

from playwright.async_api import expect

from tests.browser.steps import (
    MOST_ROWS_DRAWN,
    button,
    expect_connection,
    expect_rows,
    open_events,
    row,
    rows,
)
from tests.support.events import failed_run, send, step
from tests.support.logs import FAILURE, append, line, lines, log_path, notes
from tests.support.waiting import numbers


async def test_a_failed_run_is_explained_and_its_findings_open_their_events(page, url, api):
    await send(api, failed_run())
    await page.goto(f"{url}/#/runs/run")
    await expect(page.locator(".diagnosis h2")).to_contain_text("at a tool: the disk is gone")
    await expect(page.locator(".wholeness")).to_have_text("Events 1 to 8, none missing")
    await expect(page.locator(".metrics")).to_contain_text("1,200 in, 34 out")
    await expect(page.locator(".plot a")).to_have_count(2)
    await page.locator(".findings li").first.get_by_text("#7").click()
    await expect(page).to_have_url(f"{url}/#/runs/run/events/7")
    await expect(row(page, 4)).to_have_attribute("aria-selected", "true")
    await expect(page.locator(".call-steps a")).to_have_count(4)
    shown = json.loads(await page.locator(".inspector .json").inner_text())
    assert shown == (await api.get("/api/runs/run/events")).json()["events"][6]


async def test_unfinished_work_has_a_running_timer_and_closes_in_its_row(page, url, api):
    await page.goto(f"{url}/#/runs/run")
    await expect(page.get_by_text("There is no such run yet")).to_be_visible()
    await send(api, failed_run()[3:6])
    await expect(row(page, 1)).to_have_attribute("data-status", "open")
    await expect(row(page, 1).locator(".ruling")).to_have_text("allowed")
    timer = row(page, 1).locator(".took")
    await expect(timer).not_to_have_text(await timer.inner_text())
    await send(api, [step("note", None, "unknown"), step("tool.failed", None, "call", **FAILURE)])
    await expect(row(page, 1)).to_have_attribute("data-status", "failed")
    await expect(row(page, 4)).to_contain_text("orphan")
    await expect_rows(page, [1, 4])


async def test_calls_fold_under_their_parents_by_mouse_and_keyboard(page, url, api):
    agents = [step("agent.started", name, agent_name=name) for name in "ab"]
    await send(api, [*agents, *(step("llm.requested", None, name) for name in "ab")])
    await page.goto(f"{url}/#/runs/run")
    await expect_rows(page, [1, 3, 2, 4])
    await row(page, 1).locator(".fold").click()
    await expect_rows(page, [1, 2, 4])
    await page.keyboard.press("ArrowRight")
    await expect_rows(page, [1, 3, 2, 4])
    await page.keyboard.press("ArrowDown")
    await page.keyboard.press("Enter")
    await expect(page.locator(".inspector h2")).to_have_text("llm.requested#3")
    await page.keyboard.press("Escape")
    await expect(page.locator(".inspector")).to_be_hidden()


async def test_filters_apply_to_calls_and_events_and_stay_live(page, url, api):
    await send(api, failed_run())
    await page.goto(f"{url}/#/runs/run")
    await button(page, "Failures only").click()
    await expect_rows(page, [4, 8])
    await button(page, "Events").click()
    await expect_rows(page, [7, 8])
    await button(page, "Failures only").click()
    await page.get_by_label("Domain").select_option("Tool")
    await expect_rows(page, [4, 6, 7])
    await page.get_by_label("Filter by text").fill("SALES.csv")
    await expect_rows(page, [4])
    call = {"tool_name": "sum", "call_id": "c2", "arguments": "sales.csv"}
    await send(api, [step("note", text="sales.csv"), step("tool.requested", **call)])
    await expect_rows(page, [4, 10])
    await button(page, "Calls").click()
    await expect(page.locator(".row.call .name")).to_have_text(["read", "sum"])


async def test_the_page_and_the_server_agree_on_what_a_failure_is(page, url, api):
    failures = ["job.failed", "job.check_failed", "job.blocked", "job.denied", "job.rejected"]
    others = ["job.completed", "job.cancelled", "failed.job"]
    await send(api, [step(event_type) for event_type in failures + others])
    await page.goto(f"{url}/#/runs/run")
    await button(page, "Failures only").click()
    await expect_rows(page, numbers(1, 5))  # filtered by the server
    await expect(page.locator(".row.call[data-wrong]")).to_have_count(5)
    await button(page, "Events").click()
    await expect(page.locator(".row.event .type")).to_have_text(failures)  # filtered by the page


async def test_it_follows_until_the_user_scrolls_and_offers_a_way_back(page, url, api):
    await send(api, notes(300))
    await page.goto(f"{url}/#/runs/run")
    for last, view in ((300, "Calls"), (317, "Events")):
        await button(page, view).click()
        await send(api, notes(5))
        await expect(row(page, last + 5)).to_be_in_viewport()
        await page.get_by_role("listbox").hover()
        await page.mouse.wheel(0, -20_000)
        await expect(row(page, 1)).to_be_in_viewport()
        await send(api, notes(12))
        await expect(button(page, "12 new events")).to_be_visible()
        await expect(row(page, 1)).to_be_in_viewport()
        await button(page, "12 new events").click()
        await expect(row(page, last + 17)).to_be_in_viewport()


async def test_a_large_run_opens_on_a_bounded_tail_and_every_part_is_reachable(page, root, url):
    append(root, lines(1, 50_000) + line(50_001, data={"image": "QUJD" * 1_250_000}))
    received = []
    page.on("websocket", lambda ws: ws.on("framereceived", lambda text: received.append(len(text))))
    await page.goto(f"{url}/#/runs/run")
    await expect(page.locator(".wholeness")).to_have_text("Events 1 to 50,001, none missing")
    await row(page, 50_001).click()
    await expect(page.locator(".json .more")).to_contain_text("more characters")
    assert len(await page.locator(".json").inner_text()) < 1000
    await page.keyboard.press("Home")
    await expect(row(page, 1)).to_be_in_viewport()
    await page.goto(f"{url}/#/runs/run/events/25000")
    await expect(row(page, 25_000)).to_be_in_viewport()
    await button(page, "Calls").click()
    await expect(page.locator('.row.call[aria-selected="true"]')).to_be_in_viewport()
    assert await rows(page).count() < MOST_ROWS_DRAWN
    assert sum(received) < log_path(root).stat().st_size / 4


async def test_a_list_taller_than_a_browser_allows_still_reaches_each_row(page, url):
    await page.goto(url)
    await page.evaluate("""async () => {
        const { VirtualList } = await import("./static/view/virtual-list.js");
        const { el } = await import("./static/view/dom.js");
        window.list = new VirtualList(new AbortController().signal, { onDraw() {} });
        list.element.style.height = "400px";
        document.body.replaceChildren(list.element);
        const render = (number) => el("div.row", { "data-sequence": number });
        list.setSource({ total: 5e6, at: (n) => n + 1, isSelected() {}, render });
    }""")
    await expect(row(page, 5_000_000)).to_be_in_viewport()
    for index in (0, 3_333_333):
        await page.evaluate("index => list.reveal(index)", index)
        await expect(row(page, index + 1)).to_be_in_viewport()


async def test_a_bad_line_and_a_gap_show_at_their_places(page, root, url):
    append(root, lines(1, 2))
    await page.goto(f"{url}/#/runs/run")
    await expect(page.locator(".wholeness")).to_contain_text("none missing")
    append(root, b"{oops\n" + lines(3, 3) + lines(7, 8))
    await expect_rows(page, [1, 2, 0, 3, 0, 7, 8])
    await expect(page.locator(".row.problem")).to_contain_text(["Line 3: ", "Line 5: "])
    await expect(page.locator(".wholeness")).to_have_text("Not whole: 5 valid events, 2 problems")
    await expect(page.locator(".diagnosis h2")).to_contain_text("damaged at line 3")
    await row(page, 7).click()
    await expect(page.locator(".json")).to_contain_text('"e7"')


async def test_a_replaced_log_starts_over_and_says_so(page, root, url):
    append(root, lines(1, 5))
    await open_events(page, url)
    await expect_connection(page, "Connected")
    await expect_rows(page, numbers(1, 5))
    (root / "new").write_bytes(lines(1, 2, data={"text": "second"}))
    (root / "new").replace(log_path(root))
    await expect(page.locator(".notice")).to_contain_text("replaced")
    await expect(rows(page)).to_have_text([re.compile("second")] * 2)


async def test_an_old_run_shows_its_trace(page, root, url):
    (root / "old").mkdir()
    (root / "old/agent_trace.jsonl").write_text(
        '{"action": "answer", "id": 12345678901234567891}\n'
    )
    await page.goto(f"{url}/#/runs/old")
    await expect(page.locator(".json")).to_contain_text('"id": 12345678901234567891')


async def test_documents_have_a_bounded_text_preview(page, root, url, api):
    await send(api, failed_run())
    (folder := root / "run/artifacts").mkdir()
    (folder / "a #1.md").write_text("# 报告", encoding="utf-8")
    (folder / "b.bin").write_bytes(bytes(10))
    (folder / "c.txt").write_text("line\n" * 100_000)
    await page.goto(f"{url}/#/runs/run")
    await button(page, "Documents").click()
    await expect(page.locator(".preview pre")).to_have_text("# 报告")
    await button(page, "artifacts/b.bin").click()
    await expect(page.locator(".preview")).to_contain_text("This is not text.")
    await button(page, "artifacts/c.txt").click()
    await expect(page.locator(".preview .foot")).to_contain_text("first 128 KiB")
    assert len(await page.locator(".preview pre").text_content()) == 128 * 1024


async def test_markup_in_any_field_is_only_text(page, root, url, api):
    markup, run_id = "<img id=made src=x onerror=alert(1)>", '<img id=made> "a" 100% #?&\''
    failure = FAILURE | {"tool_name": markup, "error_message": markup, markup: markup}
    await send(
        api, [step("<b>.started"), step("tool.failed", **failure), step("run.failed")], run_id
    )
    (root / run_id / "artifacts").mkdir()
    (root / run_id / "artifacts" / f"{markup}.html").write_text(markup)

    async def expect_text(selector, text=markup):
        await expect(page.locator(selector)).to_contain_text(text)
        assert await page.locator("#made, b").count() == 0

    await page.goto(url)
    await expect_text("a.run", run_id)
    await page.locator("a.run").click()
    await expect_text(".heading h1", run_id)
    await expect_text(".rows", "<b>")
    await expect_text(".diagnosis")
    await row(page, 2).click()
    await expect_text(".json")
    await expect_text(".call-steps")
    await button(page, "Events").click()
    await expect_text(".rows", "<b>.started")
    await button(page, "Documents").click()
    await expect_text(".preview pre")
    await page.goto(f"{url}/#/search/onerror")
    await expect_text(".hits")
    refusal = "() => { try { document.body.innerHTML = '<b>' } catch (e) { return e.name } }"
    assert await page.evaluate(refusal) == "TypeError"


async def test_a_phone_needs_no_sideways_scrolling_and_the_theme_is_kept(page, url, api):
    await send(api, failed_run())
    await page.set_viewport_size({"width": 360, "height": 740})
    await page.goto(url)
    await page.locator("a.run").click()
    await row(page, 4).click()
    await expect(page.locator(".inspector h2")).to_be_in_viewport()
    too_wide = "parts => parts.filter(part => part.scrollWidth > part.clientWidth).length"
    assert await page.locator("html, .bar, .run-main, .inspector").evaluate_all(too_wide) == 0
    await expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 248)")
    await button(page, "Switch between light and dark").click()
    await page.reload()
    await expect(page.locator("body")).to_have_css("background-color", "rgb(13, 15, 20)")
