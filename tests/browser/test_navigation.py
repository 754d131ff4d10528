"""Which page an address opens, and that a page leaves nothing behind."""

import json

from playwright.async_api import expect

from runlens_stream import Settings, create_app
from tests.browser.steps import button, expect_connection, expect_rows, row
from tests.support.events import failed_run, send
from tests.support.servers import serving_app
from tests.support.waiting import eventually

# Counts what has been started through the browser's own functions and has not ended.
COUNT_ACTIVE = """
const active = {};
window.countActive = () => Object.fromEntries(
  Object.entries(active).filter(([, set]) => set.size).map(([kind, set]) => [kind, set.size]));

for (const [kind, start, stop] of [
  ["timeouts", "setTimeout", "clearTimeout"],
  ["intervals", "setInterval", "clearInterval"],
]) {
  const ids = (active[kind] = new Set());
  const [realStart, realStop] = [window[start], window[stop]];
  window[start] = (callback, ms) => {
    const id = realStart(() => {
      if (kind === "timeouts") ids.delete(id);
      callback();
    }, ms);
    ids.add(id);
    return id;
  };
  window[stop] = (id) => {
    ids.delete(id);
    realStop(id);
  };
}

// Reading the body counts too, or a page that polls would seem idle for that moment.
active.requests = new Set();
for (const [owner, name] of [[window, "fetch"], [Response.prototype, "text"]]) {
  const real = owner[name];
  owner[name] = function (...given) {
    active.requests.add(given);
    return real.apply(this, given).finally(() => active.requests.delete(given));
  };
}

active.observers = new Set();
window.ResizeObserver = class extends ResizeObserver {
  observe(element) {
    active.observers.add(this);
    super.observe(element);
  }
  disconnect() {
    active.observers.delete(this);
    super.disconnect();
  }
};
"""
# The run list's clock, the count of failed alerts, and renewing the all-runs subscription.
TIMERS_OF_THE_FRAME = {"intervals": 1, "timeouts": 2}


async def expect_active(page, counts):
    async def are_active():
        return await page.evaluate("countActive()") == counts

    await eventually(are_active)


def track_subscriptions(page):
    """The run of each open subscription, by id, kept up from what the page sends."""
    subscriptions = {}

    def note(frame):
        command = json.loads(frame)
        if command["type"] == "subscribe":
            subscriptions[command["id"]] = command["run_id"]
        else:
            subscriptions.pop(command["id"], None)

    page.on("websocket", lambda socket: socket.on("framesent", note))
    return subscriptions


async def test_each_address_opens_its_page(page, url, api):
    await send(api, failed_run(), "a b")
    for address, name, title, event in [
        ("runs/a%20b/events/7", "run", "a b", "tool.failed#7"),
        ("runs/a%20b/events/07", "run", "a b", None),
        ("search/100%", "search", "100%", None),
        ("search/", "runs", "Runs", None),
        ("alerts/more", "alerts", "Alerts", None),
        ("runs/", "runs", "Runs", None),
        ("runs/a%20b/more", "run", "a b", None),
        ("nothing/here", "runs", "Runs", None),
    ]:
        await page.goto(f"{url}/#/{address}")
        await expect(page).to_have_title(f"{title} · RunLens")
        await expect(page.locator(".frame")).to_have_attribute("data-page", name)
        await expect(page.locator(".inspector:visible h2")).to_have_text([event] if event else [])


async def test_leaving_pages_leaves_no_subscription_timer_or_request(page, url, api):
    await send(api, failed_run()[:7])
    await page.add_init_script(COUNT_ACTIVE)
    subscriptions = track_subscriptions(page)
    unanswered = []
    for pattern in ("**/diagnosis", "**/api/search?*"):
        await page.route(pattern, lambda route: unanswered.append(route))

    await page.goto(f"{url}/#/runs/run")
    await expect_connection(page, "Connected")
    await row(page, 4).click()
    await button(page, "Events").click()
    await button(page, "Failures only").click()
    await expect_rows(page, [7])
    await page.get_by_label("Domain").select_option("Model")
    await expect_rows(page, [])
    # The page's own, and that of the latest filter alone.
    await eventually(lambda: list(subscriptions.values()).count("run") == 2)
    await eventually(lambda: len(unanswered) == 1)
    assert (await page.evaluate("countActive()"))["observers"] == 1

    await page.goto(f"{url}/#/search/disk")
    await eventually(lambda: len(unanswered) == 2)
    await page.goto(f"{url}/#/alerts")
    await expect(page.get_by_text("None has failed.")).to_be_visible()
    await page.goto(f"{url}/#/")

    await expect_active(page, TIMERS_OF_THE_FRAME)
    await eventually(lambda: list(subscriptions.values()) == ["*"])


async def test_the_sign_in_page_ends_all_that_the_dashboard_started(page, bus, browser):
    await bus.publish("run", "run.started", {})
    await page.add_init_script(COUNT_ACTIVE)
    async with serving_app(create_app(bus, Settings(token="made-up-token"))) as url:
        await browser.request.post(f"{url}/api/session", data={"token": "made-up-token"})
        async with page.expect_websocket() as opening:
            await page.goto(f"{url}/#/runs/run")
        socket = await opening.value
        await expect_rows(page, [1])
        await browser.clear_cookies()  # the next request is refused
        await expect(page.get_by_label("Token")).to_be_visible()
        await expect_active(page, {})
        await eventually(socket.is_closed)
