import asyncio
import re

import pytest
from playwright.async_api import expect

from tests.browser.steps import button, expect_connection, expect_rows, row
from tests.browser.talk import answer, ask, delta, says, tool_call, tool_step, turns
from tests.support.clients import http_client
from tests.support.events import send, step
from tests.support.servers import ServerProcess
from tests.support.waiting import eventually

QUESTION = says("user", "What is new?")
FAILED = {"status": "failed", "error_code": "OSError", "retryable": False}
SELECT = """(element, [start, end]) => {
    const node = document.createTreeWalker(element, NodeFilter.SHOW_TEXT).nextNode();
    getSelection().setBaseAndExtent(node, start, node, end);
}"""


def messages(page):
    return page.locator(".messages .message:visible")


def answers(page, within=".messages"):
    return page.locator(f'{within} [data-role="assistant"] > .parts > .long-text > .prose')


def said(page, text):
    return page.locator(".messages .prose").get_by_text(text)


async def expect_answer(page, text):
    """To the character, which `to_have_text` is not."""

    async def is_drawn():
        return await answers(page).all_text_contents() == [text]

    await eventually(is_drawn)


def run_with_tools():
    """Events 1 to 10."""
    thought = {"type": "reasoning", "content": "Two files may tell."}
    calls = tool_call("c1", "read", file="news.md"), tool_call("c2", "fetch", page="changes")
    return [
        step("run.started"),
        ask("first", says("system", "Be brief."), QUESTION),
        answer("first", "Let me look.", thought, *calls),
        tool_step("requested", "c1", "read"),
        tool_step("requested", "c2", "fetch"),
        tool_step("completed", "c1", "read", result="Exports resume.") | {"duration_ms": 1500},
        tool_step("failed", "c2", "fetch", **FAILED, error_message="no network"),
        step("agent.started", "helper", agent_name="editor"),
        ask("second", says("user", "Word this."), parent="helper"),
        answer("second", "One\nTwo\n```python\nprint(1)\n```\nDone", finish_reason="length"),
    ]


async def test_a_run_with_content_opens_on_its_messages_with_each_tool_in_place(page, url, api):
    events = run_with_tools()
    await send(api, events[:5])
    await page.goto(f"{url}/#/runs/run")
    await expect(page.locator("a.run .question")).to_have_text("What is new?")
    read, fetch = page.locator(".tool-card").first, page.locator(".tool-card").last
    await expect(read).to_contain_text(re.compile("read.*running.*file.*news.md"))
    await send(api, events[5:])
    roles = ["System", "User", "Assistant", "User", "Assistant"]
    await expect(messages(page).locator("> header strong")).to_have_text(roles)
    await expect(read).to_contain_text(re.compile("1.5 s.*Exports resume."))
    await expect(fetch.locator(".failure")).to_have_text("no network")
    await expect(page.locator(".message.nested .kind")).to_have_text(["editor"] * 2)
    last = answers(page).last
    assert await last.locator("> *").all_text_contents() == ["One\nTwo\n", "print(1)\n", "Done"]
    await expect(last.locator("pre")).to_have_attribute("data-language", "python")
    await expect(messages(page).last).to_contain_text("cut at its token limit")
    for label, text in (("System prompt", "Be brief."), ("Reasoning", "Two files may tell.")):
        await expect(said(page, text)).to_have_count(0)
        await page.get_by_text(label, exact=True).click()
        await expect(said(page, text)).to_be_visible()


async def test_a_message_leads_to_its_call_with_its_prompt_and_answer_and_back(page, url, api):
    await send(api, run_with_tools() + turns(1, 40))
    await page.goto(f"{url}/#/runs/run/conversation/2")
    marked = page.locator(".message[aria-current]")
    await expect(marked).to_contain_text("Let me look.")
    await marked.get_by_role("link", name="small-model").click()
    await expect(row(page, 2)).to_have_attribute("aria-selected", "true")
    await expect(page.locator(".sent .message")).to_contain_text(["Be brief.", "What is new?"])
    await expect(answers(page, ".answered")).to_have_text("Let me look.")
    await row(page, 9).click()
    await page.get_by_role("link", name="Show in the conversation").click()
    await expect(marked).to_contain_text("print(1)")
    await expect(marked).to_be_in_viewport()
    await expect(page.locator(".inspector")).to_be_hidden()
    await page.locator(".tool-card").first.get_by_role("link").click()
    await expect(page.locator(".inspector h2")).to_have_text("tool.requested#4")
    await page.go_back()
    await expect(marked).to_contain_text("Let me look.")


async def test_an_answer_resumes_in_mid_sentence_after_a_reload_and_a_restart(page, root):
    with ServerProcess(root) as server:

        async def write(*events):
            async with http_client(server.url) as api:
                await send(api, list(events))

        await page.goto(f"{server.url}/#/runs/run")
        await write(step("run.started"))
        await expect(row(page, 1)).to_be_visible()
        # More deltas than the page's stream starts with.
        start = "".join(f"{number} " for number in range(300))
        await write(ask("call", QUESTION), *(delta("call", f"{n} ") for n in range(300)))
        await expect_answer(page, start)
        await page.reload()
        await write(delta("call", "Expo"))
        await expect_answer(page, f"{start}Expo")
        server.kill()
        await expect_connection(page, "Offline")
        await asyncio.to_thread(server.start)
        await write(delta("call", "rts res"), delta("call", "ume"))
        await expect_answer(page, f"{start}Exports resume")
        await write(answer("call", f"{start}Exports resume."))
        await expect_answer(page, f"{start}Exports resume.")
        await expect(page.locator(".writing")).to_have_count(0)


async def test_deltas_that_overtake_a_reply_are_neither_lost_nor_repeated(page, url, api):
    await send(api, [ask("call", QUESTION), delta("call", "a")])
    await page.goto(f"{url}/#/runs/run")
    await expect_answer(page, "a")

    async def answer_late(route):
        await send(api, [delta("call", "b")])
        reply = await route.fetch()
        await send(api, [delta("call", "c")])
        await expect_answer(page, "abc")
        await route.fulfill(response=reply)

    await page.route("**/conversation?*", answer_late, times=1)
    await send(api, [ask("other", says("user", "Meanwhile."))])
    await expect(said(page, "Meanwhile.")).to_be_visible()
    await send(api, [delta("call", "d")])
    await expect_answer(page, "abcd")


async def test_text_is_drawn_the_same_wherever_its_chunks_are_cut(page, url):
    await page.goto(url)
    text = "a `b`\n``\n````md\n```js\nx\n```\n````\n~~~\n😀\n~~~ no\n~~~\n```x``` y\n```sh\nls\n```"
    whole, cuts = await page.evaluate(
        """async (text) => {
        const { Prose } = await import("./static/view/prose.js");
        const drawn = (step) => {
            const prose = new Prose({ hasFences: true });
            for (let end = step; end < text.length; end += step) {
                prose.show(text.slice(0, end), false);
            }
            prose.show(text, true);
            return [...prose.element.children].map((block) => [block.localName, block.textContent]);
        };
        return [drawn(text.length), [1, 2, 3, 5, 7].map(drawn)];
    }""",
        text,
    )
    assert whole == [
        ["div", "a `b`\n``\n"],
        ["pre", "```js\nx\n```\n"],
        ["pre", "😀\n~~~ no\n"],
        ["div", "```x``` y\n"],
        ["pre", "ls\n"],
    ]
    assert cuts == [whole] * 5


async def test_it_follows_the_answer_until_the_reader_scrolls(page, url, api):
    await send(api, [*turns(1, 20), ask("call", QUESTION), delta("call", "line\n" * 80)])
    await page.goto(f"{url}/#/runs/run")
    await send(api, [delta("call", "```\nthe end so far\n```\n")])
    await expect(said(page, "the end so far")).to_be_in_viewport()
    await page.get_by_role("feed").hover()
    await page.mouse.wheel(0, -50_000)
    await expect(said(page, "Question 1.")).to_be_in_viewport()
    await send(api, [delta("call", "more\n" * 80), step("llm.responded", None, "call")])
    await send(api, turns(21, 21))
    await expect(button(page, "3 new messages")).to_be_visible()
    await expect(said(page, "Question 1.")).to_be_in_viewport()
    await button(page, "3 new messages").click()
    await send(api, turns(22, 22))
    await expect(said(page, "Answer 22.")).to_be_in_viewport()


async def test_a_selection_outlasts_the_answers_growth_its_end_and_later_messages(page, url, api):
    slow = [ask("slow", QUESTION), delta("slow", "Slow")]
    await send(api, [*slow, ask("quick", says("user", "And?")), delta("quick", "Keep this")])
    await page.goto(f"{url}/#/runs/run")
    await said(page, "Keep this").evaluate(SELECT, [5, 9])
    await send(api, [delta("quick", " and more")])
    await expect(said(page, "Keep this and more")).to_be_visible()
    await send(api, [answer("quick", "Keep this and more."), *turns(1, 100)])
    await expect(said(page, "Answer 1.")).to_be_attached()
    await expect(said(page, "Keep this and more.")).to_be_in_viewport()
    assert await page.evaluate("getSelection().toString()") == "this"


async def test_deltas_make_no_rows_no_news_and_no_requests_of_their_own(page, url, api):
    await send(api, [*turns(1, 40), ask("call", QUESTION), delta("call", "0")])
    await page.goto(f"{url}/#/runs/run")
    await expect(answers(page).last).to_have_text("0")
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    for count in range(2, 42):
        await send(api, [delta("call", "0")])
        await expect(answers(page).last).to_have_text("0" * count)
    assert len([url for url in asked if re.search("/(conversation|metrics|plot)", url)]) <= 3
    await button(page, "Events").click()
    await expect(page.locator(".total")).to_have_text("81 rows, without 41 deltas of streamed text")
    await page.get_by_role("listbox").press("Home")
    await expect(button(page, "Back to newest")).to_be_visible()
    await send(api, [delta("call", "!"), delta("call", "!"), answer("call", "Done")])
    await expect(button(page, "1 new event")).to_be_visible()


async def test_the_first_delta_leaves_the_event_list_and_grows_in_the_panel(page, url, api):
    await send(api, [ask("call", QUESTION)])
    await page.goto(f"{url}/#/runs/run/events/1")
    await button(page, "Events").click()
    await expect(page.locator(".sent .message")).to_contain_text("What is new?")
    await send(api, [delta("call", "Not ")])
    await expect(answers(page, ".answered")).to_have_text("Not")
    await send(api, [delta("call", "much"), answer("call", "Not much.")])
    await expect(answers(page, ".answered")).to_have_text("Not much.")
    await expect_rows(page, [1, 4])


async def test_a_call_that_fails_or_is_cancelled_says_so_in_its_place(page, url, api):
    await send(api, [ask("a", QUESTION), step("llm.failed", None, "a", error_message="HTTP 500")])
    await page.goto(f"{url}/#/runs/run")
    await expect(page.locator(".ending > span")).to_have_text(["The call failed: HTTP 500"])
    stop = step("llm.cancelled", None, "b", error_code="CancelledError")
    await send(api, [ask("b"), delta("b", "Half a"), stop, step("run.cancelled")])
    endings = ["The call failed: HTTP 500", "The call was cancelled."]
    await expect(page.locator(".ending > span")).to_have_text(endings)
    await expect(page.locator(".run-state")).to_have_text("Run cancelled")
    await expect_answer(page, "Half a")


async def test_nothing_becomes_markup_is_fetched_or_reorders_its_neighbours(page, url, api):
    markup = f"<img id=made src={url}/bait> ![x]({url}/bait) [y](javascript:alert(1)) <b>"
    image = {"type": "image", "mime_type": "image/png", "size": 70, "url": f"{url}/bait"}
    name = "\u202eevil<b>"
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    await send(
        api,
        [
            ask("call", {"role": "user", "parts": [*says("user", markup)["parts"], image]}),
            answer("call", f"```<b>\n{markup}\n```", tool_call("c", name, **{markup: markup})),
            tool_step("requested", "c", name),
            tool_step("failed", "c", name, **FAILED, error_message=markup),
        ],
    )
    await page.goto(f"{url}/#/runs/run/events/1")
    await expect(page.locator(".messages .tool-card .failure")).to_have_text(markup)
    await expect(page.locator(".messages pre")).to_have_text(markup)
    await expect(page.locator(".sent .attachment")).to_contain_text("image/png · 70 bytes")
    assert await page.locator("#made, b, .message :is(img, a:not(.call-link))").count() == 0
    assert not [url for url in asked if "bait" in url]
    header = page.locator(".messages .tool-card > header > *")
    lefts = await header.evaluate_all("parts => parts.map(p => p.getBoundingClientRect().left)")
    assert lefts == sorted(lefts)


async def test_each_of_5000_messages_is_within_reach_and_few_are_drawn(page, url, api):
    for first in range(1, 2500, 250):
        await send(api, turns(first, first + 249))
    await page.goto(f"{url}/#/runs/run")
    await expect(said(page, "Answer 2500.")).to_be_in_viewport()
    feed = page.get_by_role("feed")
    await feed.press("Home")
    await expect(said(page, "Question 1.")).to_be_in_viewport()
    for _ in range(3):
        await page.keyboard.press("j")
    await expect(page.locator(".message:focus")).to_contain_text("Question 2.")
    await feed.evaluate("feed => { feed.scrollTop = feed.scrollHeight / 2 }")
    await expect(said(page, "Question 1250.")).to_be_attached()
    await page.goto(f"{url}/#/runs/run/conversation/1599")
    await expect(said(page, "Answer 800.")).to_be_in_viewport()
    assert await page.locator(".message").count() < 150
    await feed.press("End")
    await expect(said(page, "Answer 2500.")).to_be_in_viewport()


async def test_what_is_in_view_moves_only_as_far_as_it_is_scrolled(page, url, api):
    await send(api, turns(1, 150))
    await page.goto(f"{url}/#/runs/run")
    await expect(said(page, "Answer 150.")).to_be_in_viewport()
    moves = await page.get_by_role("feed").evaluate("""async (feed) => {
        const top = (element) => element.getBoundingClientRect().top;
        const frame = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
        const settle = async () => {
            do await frame().then(frame);
            while (feed.querySelector(".message:empty"));
        };
        const moves = [];
        await settle();
        for (const step of [...Array(20).fill(-300), ...Array(10).fill(300)]) {
            const message = [...feed.querySelectorAll(".message")].find((m) => top(m) > top(feed));
            const before = top(message);
            feed.scrollTop += step;
            await settle();
            moves.push(Math.abs(top(message) - before));
        }
        return moves;
    }""")
    assert moves == pytest.approx([300] * 30, abs=2)


async def test_a_256_kib_text_shows_its_start_and_then_all_of_it_on_a_phone(page, url, api):
    text = "Sesquipedalian_" * 17_400 + "The end"
    await send(api, [*run_with_tools(), ask("call", says("user", "More")), answer("call", text)])
    await page.set_viewport_size({"width": 360, "height": 740})
    await page.goto(f"{url}/#/runs/run")
    await expect(page.locator(".run-state")).to_be_in_viewport()
    assert len(await answers(page).last.text_content()) < 10_000
    await button(page, "Show all 261,007 characters").click()
    await expect(answers(page).last).to_contain_text("The end")
    assert await answers(page).last.text_content() == text
    await expect(button(page, "Back to newest")).to_be_in_viewport()  # the reader keeps their place
    too_wide = "parts => parts.filter(part => part.scrollWidth > part.clientWidth).length"
    parts = page.locator("html, .run-main, .timeline > header, .messages, .tool-card, .metrics")
    assert await parts.evaluate_all(too_wide) == 0


async def test_without_content_one_line_says_how_to_turn_it_on(page, url, api):
    await send(api, [step("run.started"), step("llm.requested", "call", model="small-model")])
    await send(api, [step("llm.delta", None, "call", kind="text", characters=12)])
    await page.goto(f"{url}/#/runs/run")
    await expect(row(page, 2)).to_contain_text("writing…")
    await expect(page.locator(".hint")).to_contain_text("watch(capture_content=True)")
    await expect(page.locator(".hint")).to_be_visible()
    await send(api, [ask("later", QUESTION)])
    await expect(said(page, "What is new?")).to_be_visible()
    await expect(page.locator(".hint")).to_be_hidden()
