"""What the page tells of a run's calls and of how it stands."""

from playwright.async_api import expect

from tests.browser.steps import button, expect_rows, row
from tests.support.events import send, step


async def test_waiting_and_cancelled_runs_have_their_status_and_their_filter(page, url, api):
    labels = {"session_id": "conv-42", "user_id": "u7", "tags": ["beta"]}
    pause = step("run.state_changed", from_state="running", to_state="waiting_for_approval")
    await send(api, [step("run.created", **labels), pause], "paused")
    await send(api, [step("run.started"), step("run.cancelled")], "left")
    await page.goto(f"{url}/#/runs/paused")
    await expect(page.locator(".heading .badge")).to_have_text("waiting")
    await expect(page.locator(".heading .tag")).to_have_text(
        ["session conv-42", "user u7", "#beta"]
    )
    await button(page, "Waiting").click()
    await expect(page.locator("a.run .activity")).to_contain_text(["Waiting for a person"])
    await button(page, "Cancelled").click()
    await expect(page.locator("a.run .badge")).to_have_text(["cancelled"])
    await button(page, "All").click()
    await page.get_by_label("Filter runs").fill("conv-42")
    await expect(page.locator("a.run .badge")).to_have_text(["waiting"])


async def test_each_kind_of_step_is_named_and_a_cancelled_one_is_no_failure(page, url, api):
    tool = {"tool_name": "search", "call_id": "c1"}
    events = [
        step("node.started", "node", name="plan"),
        step("retrieval.started", None, "node", name="docs"),
        step("agent.handoff", name="billing", from_agent="triage", to_agent="billing"),
        step("hook.started", hook_name="no_pii", kind="guardrail"),
        step("llm.requested", model="small-embedder", operation="embeddings"),
        step("tool.requested", "tool", **tool),
        step("tool.cancelled", None, "tool", **tool, error_code="CancelledError"),
    ]
    await send(api, events)
    await page.goto(f"{url}/#/runs/run/events/7")
    kinds = ["node", "retrieval", "handoff", "guardrail", "embeddings", "tool"]
    await expect(page.locator(".row.call .kind")).to_have_text(kinds)
    names = ["plan", "docs", "billing", "no_pii", "small-embedder", "search"]
    await expect(page.locator(".row.call .name")).to_have_text(names)
    await expect(page.locator(".call-steps .badge")).to_have_text("cancelled")
    await expect(page.locator("[data-wrong], .failure:visible, .plot .fault")).to_have_count(0)


async def test_a_call_is_told_in_full_and_all_totals_agree(page, url, api):
    usage = {"input_tokens": 1200, "output_tokens": 34, "total_tokens": 9}
    facts = {
        "usage": usage | {"cache_read_tokens": 1000, "reasoning_tokens": 20},
        "finish_reason": "length",
        "attempts": 3,
        "retried": ["429", "429"],
        "time_to_first_token_ms": 250,
    }
    cut = step("llm.cancelled", usage={"input_tokens": 100, "output_tokens": 6})  # never requested
    await send(api, [step("llm.requested", "a"), step("llm.responded", None, "a", **facts), cut])
    await page.goto(f"{url}/#/runs/run/events/1")
    await expect(row(page, 1).locator(".remark")).to_have_text(["3 attempts", "cut at its limit"])
    await expect(page.locator(".call-facts dd")).to_have_text(
        [
            "1,200 tokens, 1,000 from the cache",
            "34 tokens, 20 reasoning",
            "250 ms",
            "length",
            "3, after 429, 429",
        ]
    )
    for total in (".metrics dd >> nth=0", ".plot .legend.line", "a.run .tokens"):
        await expect(page.locator(total)).to_contain_text("1,340")


async def test_the_time_axis_of_a_finished_run_is_as_long_as_the_run(page, url, api):
    def at(second, event, **fields):
        return event | {"timestamp": f"2026-01-01T00:00:0{second}Z", **fields}

    events = [
        at(0, step("llm.requested", "a")),
        at(8, step("llm.responded", None, "a"), duration_ms=8000),
        at(8, step("run.completed"), duration_ms=8000),
    ]
    await send(api, events)
    await page.goto(f"{url}/#/runs/run")
    await expect_rows(page, [1, 3])
    await expect(page.locator(".axis > span")).to_have_text(["0", "2.0 s", "4.0 s", "6.0 s"])
