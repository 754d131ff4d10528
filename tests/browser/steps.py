"""What a user does and sees on the dashboard, and the events that an agent sends."""

from urllib.parse import quote

from playwright.async_api import expect

from tests.support.logs import FAILURE
from tests.support.waiting import eventually

MOST_ROWS_DRAWN = 80


def step(event_type, event_id=None, parent=None, **data):
    named = {"event_id": event_id} if event_id else {}
    return {"event_type": event_type, "parent_event_id": parent, "data": data} | named


def failed_run():
    """Events 1 to 8, in four rows of the waterfall."""
    call = {"tool_name": "read", "call_id": "c1"}
    return [
        step("run.started", name="Quarterly report"),
        step("llm.requested", "ask", model="small-model"),
        step("llm.responded", None, "ask", usage={"input_tokens": 1200, "output_tokens": 34}),
        step("tool.requested", "call", **call, arguments={"file": "sales.csv"}),
        step("permission.allowed", None, "call", **call),
        step("tool.started", None, "call", **call),
        step("tool.failed", None, "call", **FAILURE, error_message="the disk is gone"),
        step("run.failed"),
    ]


async def send(api, events, run_id="run"):
    answer = await api.post(f"/api/runs/{quote(run_id, safe='')}/events", json=events)
    assert answer.status_code == 201, answer.text


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def row(page, sequence):
    return page.locator(f'.rows .row[data-sequence="{sequence}"]')


def rows(page):
    return page.get_by_role("listbox").get_by_role("option")


async def open_events(page, url, run_id="run"):
    await page.goto(f"{url}/#/runs/{run_id}")
    await button(page, "Events").click()


async def expect_rows(page, sequences):
    """These rows, once each and in this order, and no others."""
    script = "rows => rows.map(row => Number(row.dataset.sequence ?? 0))"

    async def are_drawn():
        return await rows(page).evaluate_all(script) == sequences

    await eventually(are_drawn)


async def expect_connection(page, words):
    await expect(page.locator(".connection")).to_have_text(words)
