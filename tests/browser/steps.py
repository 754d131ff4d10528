"""What a user does and sees on the dashboard."""

from playwright.async_api import expect

from tests.support.waiting import eventually

MOST_ROWS_DRAWN = 80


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
