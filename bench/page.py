"""The dashboard, in the system's Chromium. The browser and the publisher share one core."""

import contextlib
import itertools
import json
import shutil
import statistics
import time

from playwright.sync_api import sync_playwright

from bench.corpus import agent_run, write_run
from bench.load import Publisher
from bench.report import delays, figure, number
from bench.servers import RunLens, scratch

MIB = 1024 * 1024
VIEWS = ("Events", "Calls")

# Rows are added in a frame's callback, so a task posted then runs once that frame is painted.
_NOTE_PAINTS = """
window.painted = {};
new MutationObserver((changes) => {
  for (const row of changes.flatMap((change) => [...change.addedNodes])) {
    const sequence = row.dataset?.sequence;
    if (sequence) setTimeout(() => { painted[sequence] ??= Date.now(); });
  }
}).observe(document, { childList: true, subtree: true });
"""
_NOTE_LONG_TASKS = """() => {
  window.longest = 0;
  new PerformanceObserver((tasks) => {
    for (const task of tasks.getEntries()) longest = Math.max(longest, task.duration);
  }).observe({ type: "longtask" });
}"""
_IS_WRITTEN = """() => {
  const answer = document.querySelector(".column > .message:last-of-type");
  return answer.dataset.status === "complete" && answer.textContent.endsWith("The end.");
}"""
_PARAGRAPH = "Sales in the north grew by a tenth, and were flat in the other regions. " * 6
_CODE = "for region in regions:\n    print(region.name, region.total)\n" * 3


@contextlib.contextmanager
def _tab():
    chromium = shutil.which("chromium")
    if not chromium:
        raise SystemExit("This needs Chromium: apt-get install chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser.new_page(viewport={"width": 1440, "height": 900})
        browser.close()


@contextlib.contextmanager
def _watching(view, script=""):
    """A tab that follows a new run in `view`, and a function that publishes to the run."""
    with RunLens() as server, _tab() as page:
        publisher = Publisher(server)

        def publish(events):
            publisher.post("run", json.dumps(events).encode())
            while not publisher.poll():
                time.sleep(0.001)

        publish([{"event_type": "run.started"}])
        page.add_init_script(script)
        page.goto(f"{server.url}/#/runs/run")
        page.get_by_role("button", name=view, exact=True).click()
        page.wait_for_selector(".row[data-sequence]")
        with publisher.socket:
            yield page, publish


def _ms_until_painted(page, sequence, action):
    began = time.time()
    action()
    page.wait_for_selector(f'.row[data-sequence="{sequence}"]')
    moment = "n => new Promise(done => setTimeout(() => done(painted[n])))"
    return page.evaluate(moment, sequence) - began * 1000


def page_open(count=100_000):
    """Opening a large run in the dashboard, and jumping into it."""
    with scratch() as root:
        write_run(root, "run", count)
        with RunLens(root) as server, _tab() as page:
            server.get("/api/runs/run")
            server.wait_until_idle()
            page.add_init_script(_NOTE_PAINTS)
            link = f"{server.url}/#/runs/run"
            took = _ms_until_painted(page, count, lambda: page.goto(link, wait_until="commit"))
            note = "empty browser cache; the log is checked, but not yet folded"
            figure(f"page: a run of {count:,} events is usable", took, "ms", ("<", 1000), note)
            figure("page: rows drawn", page.locator(".rows .row").count(), "rows", ("<", 100))
            page.wait_for_selector(".plot svg")
            middle = count // 2
            took = _ms_until_painted(page, middle, lambda: page.goto(f"{link}/events/{middle}"))
            figure("page: jumping to its middle", took, "ms")


def page_delay(count=60):
    """From the start of a POST to the paint of its row."""
    for view in VIEWS:
        with _watching(view, _NOTE_PAINTS) as (page, publish):
            sent = {}
            for sequence in range(2, count + 2):
                sent[str(sequence)] = time.time()
                publish([{"event_type": "note"}])
                time.sleep(0.23)
            painted = page.evaluate("painted")
        median, worst = delays([painted[key] / 1000 - began for key, began in sent.items()])
        note = f"slowest of {count}: {number(worst)} ms"
        figure(f"page: append to paint, {view}", median, "ms", ("<", 100), note)


def _heap_after_collection(devtools):
    devtools.send("HeapProfiler.collectGarbage")
    return devtools.send("Runtime.getHeapUsage")["usedSize"] / MIB


def _publish_for(seconds, events, publish, rate):
    began = time.perf_counter()
    for tick in range(1, seconds * 20 + 1):
        if batch := list(itertools.islice(events, rate // 20)):
            publish(batch)
        time.sleep(max(0, began + tick / 20 - time.perf_counter()))
    return seconds * rate / (time.perf_counter() - began)


def page_flood(seconds=60, rate=1000):
    """The dashboard following 1,000 events a second for a minute."""
    for view in VIEWS:
        events = agent_run("run", seconds * rate, finished=False)
        with _watching(view) as (page, publish):
            devtools = page.context.new_cdp_session(page)
            page.evaluate(_NOTE_LONG_TASKS)
            rates, heaps, longest = [], [], 0
            for _ in range(2):
                rates.append(_publish_for(seconds // 2, events, publish, rate))
                longest = max(longest, page.evaluate("longest"))
                heaps.append(_heap_after_collection(devtools))
                page.wait_for_timeout(200)
                page.evaluate("longest = 0")  # a forced collection is not the page's own work
            page.get_by_text(f"Events 1 to {seconds * rate + 1:,}, none missing").wait_for()
        note = f"at {number(statistics.mean(rates))} events a second; under 50 ms reads as 0"
        figure(f"page: longest task in a flood, {view}", longest, "ms", ("<", 100), note)
        name, note = f"page: heap growth in its second half, {view}", f"to {number(heaps[1])} MiB"
        figure(name, heaps[1] - heaps[0], "MiB", ("<", 1), note)


def _turn(number):
    def says(role):
        return [{"role": role, "parts": [{"type": "text", "content": f"{number}. {_PARAGRAPH}"}]}]

    call = f"turn-{number}"
    return [
        {"event_type": "llm.requested", "event_id": call, "data": {"prompt": says("user")}},
        {
            "event_type": "llm.responded",
            "parent_event_id": call,
            "data": {"response": says("assistant")},
        },
    ]


def _stream(publish, call, text, seconds):
    """One answer, in a delta every 50 ms."""
    size = -(-len(text) // (seconds * 20))
    deltas = (
        {
            "event_type": "llm.delta",
            "parent_event_id": call,
            "data": {"kind": "text", "text": text[start : start + size]},
        }
        for start in range(0, len(text), size)
    )
    publish([{"event_type": "llm.requested", "event_id": call}])
    _publish_for(seconds, deltas, publish, 20)
    ending = {"event_type": "llm.responded", "parent_event_id": call, "data": {"response": text}}
    publish([ending])


def page_text(messages=5000, seconds=20, characters=255 * 1024):
    """The conversation while long answers are written after many messages."""
    answers = {
        "paragraphs and code": f"{_PARAGRAPH}\n\n```python\n{_CODE}```\n",
        "one line": _PARAGRAPH,
    }
    for shape, piece in answers.items():
        text = piece * (characters // len(piece)) + "The end."
        with _watching("Events") as (page, publish):
            for first in range(0, messages // 2, 50):
                publish([event for n in range(first, first + 50) for event in _turn(n)])
            page.get_by_role("button", name="Conversation", exact=True).click()
            page.get_by_text(f"{messages // 2 - 1}. ").last.wait_for()
            page.wait_for_timeout(1000)
            page.evaluate(_NOTE_LONG_TASKS)
            _stream(publish, "answer", text, seconds)
            page.wait_for_function(_IS_WRITTEN)
            longest = page.evaluate("longest")
        note = f"{len(text):,} characters after {messages:,} messages; under 50 ms reads as 0"
        figure(f"page: longest task while text arrives, {shape}", longest, "ms", ("<", 50), note)


WORKLOADS = (page_open, page_delay, page_flood, page_text)
