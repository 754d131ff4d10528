import asyncio
import subprocess
import sys
import threading
import time

import pytest

import runlens_stream
from runlens_stream.integrations.recording.live_text import LiveText
from runlens_stream.integrations.recording.recorder import recorder_for
from tests.events.test_secrets import made_up
from tests.support import clients
from tests.support.logs import stored
from tests.support.servers import environment
from tests.support.waiting import PATIENCE, eventually

KEY = made_up(1, 40)[0]


def text_of(deltas, kind="text"):
    return "".join(delta["text"] for delta in deltas if delta["kind"] == kind)


async def test_the_first_goes_at_once_and_the_rest_without_a_further_chunk():
    deltas = []
    live = LiveText(deltas.append, capture=True)
    live.add("text", "One ")
    assert deltas == [{"kind": "text", "characters": 4, "text": "One "}]
    for chunk in ("two ", "three ", "fo"):
        live.add("text", chunk)
    await eventually(lambda: text_of(deltas) == "One two three ")
    live.add("text", "ur")
    live.close()
    live.add("text", " late")
    live.close()
    assert text_of(deltas) == "One two three four"
    assert deltas[-1]["characters"] == 18


@pytest.mark.parametrize(("capture", "interval"), [(True, 0.05), (False, 1)])
async def test_deltas_keep_their_distance(capture, interval):
    deltas = []
    started = time.monotonic()
    live = LiveText(deltas.append, capture=capture)
    while len(deltas) < 3 - (not capture):
        live.add("text", "word ")
        await asyncio.sleep(0.002)
    assert len(deltas) <= 1 + (time.monotonic() - started) / interval
    assert deltas[-1]["characters"] > deltas[0]["characters"]
    assert all(("text" in delta) == capture for delta in deltas)
    live.close()


async def test_a_model_that_sends_no_text_still_shows_progress():
    deltas = []
    live = LiveText(deltas.append, capture=True)
    await eventually(lambda: live.progress() or len(deltas) > 1)
    live.close()
    assert deltas[:2] == [{"kind": "text", "characters": 0, "text": ""}] * 2


async def test_a_last_word_waits_neither_for_the_answer_nor_for_a_tools_arguments():
    deltas = []
    live = LiveText(deltas.append, capture=True)
    live.add("reasoning", "It may rain.")
    live.add("text", "Let me check.")
    await eventually(lambda: text_of(deltas) == "Let me ")
    assert text_of(deltas, "reasoning") == "It may rain."
    live.progress()
    await eventually(lambda: text_of(deltas) == "Let me check.")
    live.add("reasoning", " Or not.")
    live.close()
    assert text_of(deltas, "reasoning") == "It may rain. Or not."


def test_text_and_reasoning_are_sanitized_apart():
    deltas = []
    live = LiveText(deltas.append, capture=True, workspace="/srv/shop")
    for thought, word in (("password", "See /srv/"), ("=hun", "shop/a"), ("ter2", ".py")):
        live.add("reasoning", thought)
        live.add("text", word)
    live.close()
    assert text_of(deltas, "reasoning") == "password=[REDACTED]"
    assert text_of(deltas) == "See a.py"


async def test_many_calls_share_one_thread_and_a_failure_stays_out_of_the_agent(caplog):
    def fail(_):
        raise OSError("no room")

    calls = [[] for _ in range(50)]
    lives = [LiveText(send, capture=True) for send in (fail, *(call.append for call in calls))]
    for word in ("a ", None, "b "):
        for live in lives:
            live.add("text", word)
    await eventually(lambda: all(text_of(call) == "a b " for call in calls))
    assert [thread.name for thread in threading.enumerate()].count("runlens-timer") == 1
    assert "could not be recorded" in caplog.text


FORKING = """
import os, queue
from runlens_stream.integrations.recording.live_text import LiveText

deltas = queue.SimpleQueue()
live = LiveText(deltas.put, capture=True)
for word in ("a ", "b ", "parent's"):
    live.add("text", word)
if os.fork() == 0:
    live.close()
    own = LiveText(deltas.put, capture=True)
    own.add("text", "c ")
    own.add("text", "d ")
    seen = ""
    while not seen.endswith("d "):
        seen += deltas.get()["text"]
    os._exit("parent" in seen)
raise SystemExit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


def test_a_forked_child_has_a_timer_of_its_own_and_leaves_its_parents_text():
    command = [sys.executable, "-W", "ignore", "-c", FORKING]
    subprocess.run(command, env=environment(), check=True, timeout=PATIENCE)


async def test_a_cut_secret_reaches_no_file_and_no_subscriber(root, bus, url):
    await bus.store.watch()
    answer = f"The key is sk-{KEY} and lies in /home/ada/{KEY[:9]} now. GET /shop/cart shows it."
    files = b""
    async with clients.sse(url) as stream:
        async with runlens_stream.record("run", root=root) as run:
            with run.llm("m") as call:
                for start in range(0, len(answer), 5):
                    call.text(answer[start : start + 5])
                    await asyncio.sleep(0.03)
                    for spool in (root / ".runlens-spools").iterdir():
                        files += spool.read_bytes().strip(b"\0")
        sent = repr(await stream.until("stream.end"))
    events = stored(root)
    deltas = [event["data"] for event in events if event["event_type"] == "llm.delta"]
    (message,) = events[-2]["data"]["response"]
    expected = "The key is [REDACTED] and lies in [EXTERNAL_PATH] now. GET /shop/cart shows it."
    assert text_of(deltas) == message["parts"][0]["content"] == expected
    assert "lies" in sent
    for part in (KEY[:4], KEY[20:26], "sk-", "/ada"):
        assert part not in sent + repr(files) + repr(events)


async def test_a_long_answer_and_its_deltas_arrive_whole_where_they_are_forwarded(
    tmp_path, url, api
):
    answer = f"Use GET /shop/cart with password={KEY} now.\n" + "A line of the answer.\n" * 11_000
    expected = answer.replace(KEY, "[REDACTED]")
    root = tmp_path / "agent"
    async with runlens_stream.record("run", root=root, url=url) as run:
        with run.llm("m", prompt=answer) as call:
            call.text(answer[:8])
            call.text(answer[8:])
    await asyncio.to_thread(recorder_for(root, url).close)

    async def forwarded():
        events = (await api.get("/api/runs/run/events")).json().get("events", [])
        return len(events) == len(stored(root)) and events

    events = await eventually(forwarded)
    assert events == stored(root)
    assert text_of(e["data"] for e in events if e["event_type"] == "llm.delta") == expected
    for event, key in ((events[2], "prompt"), (events[-2], "response")):
        assert event["data"][key][0]["parts"][0]["content"] == expected
