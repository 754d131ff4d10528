"""Deltas that others publish or write, with a secret cut across them."""

import asyncio
import json
import re

import pytest

from runlens_stream import EventBus, EventConflictError, LocalEventStore
from runlens_stream.stores.local.maintenance import Maintenance
from tests.events.test_secrets import made_up
from tests.support import clients
from tests.support.logs import append, line, stored
from tests.support.servers import serving
from tests.support.waiting import soon

KEY = made_up(1, 40)[0]
BODY = made_up(30, 64)
PEM = "\n".join(["-----BEGIN PRIVATE KEY-----", *BODY, "-----END PRIVATE KEY-----"])

# The chunks, and what they must join to. The start of a key passes before it can be known as one.
ANSWERS = {
    "key": (["Use s", "k-", KEY[:12], KEY[12:30], f"{KEY[30:]} now"], "Use sk-[REDACTED] now"),
    "name": (["pass", "word", "=", "marz", "ipan", " then"], "password=[REDACTED] then"),
    "quotes": (['token = "', "two ", "words", '" ok'], 'token = "[REDACTED]" ok'),
    "path": (["In /home/", "ada", "/plans", ".txt now"], "In [EXTERNAL_PATH] now"),
    "table": (
        ["| id | password |\n", "| 1 | ", "hunter2 |\n"],
        "| id | password |\n| 1 | [REDACTED] |\n",
    ),
    "prose": (["The to", "ken is", " a wo", "rd."], "The token is a word."),
}


def deltas(chunks, call="call", *, counted=False):
    for index, text in enumerate(chunks):
        count = {"characters": len("".join(chunks[: index + 1]))} if counted else {}
        yield {
            "event_id": f"{call}.{index}",
            "event_type": "llm.delta",
            "parent_event_id": call,
            "data": {"kind": "text", "text": text} | count,
        }


async def publish(bus, event):
    return (await bus.publish_batch("run", [event]))[0]


def joined(events, call="call"):
    return "".join(event.data["text"] for event in events if event.parent_event_id == call)


def pem_chunks():
    text = f"Here: {PEM} is the key."
    return [text[start : start + 7] for start in range(0, len(text), 7)]


def assert_pem_is_hidden(text):
    assert re.fullmatch(r"Here: -----BEGIN PRIVATE KEY-*\[REDACTED\] is the key\.", text)


@pytest.mark.parametrize("counted", [False, True])
async def test_each_is_sanitized_with_its_own_calls_earlier_text(any_bus, counted):
    calls = [list(deltas(chunks, name, counted=counted)) for name, (chunks, _) in ANSWERS.items()]
    events = [await publish(any_bus, c[turn]) for turn in range(6) for c in calls if turn < len(c)]
    assert {name: joined(events, name) for name in ANSWERS} == {
        name: expected for name, (_, expected) in ANSWERS.items()
    }


async def test_a_post_leaves_no_part_of_a_key_in_any_file_or_stream(api, url, root):
    async with clients.sse(url) as stream:
        for event in deltas(ANSWERS["key"][0]):
            assert (await api.post("/api/runs/run/events", json=event)).status_code == 201
        sent = repr(await stream.events(5))
    files = b"".join(path.read_bytes() for path in root.rglob("*") if path.is_file())
    assert "now" in sent
    assert not any(KEY[start : start + 6] in sent + repr(files) for start in range(34))


async def test_a_private_key_stays_hidden_to_its_end_also_where_it_is_forwarded(bus):
    events = await bus.publish_batch("run", deltas(pem_chunks()))
    assert_pem_is_hidden(joined(events))
    copies = [event.model_dump(exclude={"run_id"}) for event in events]
    assert joined(await bus.publish_batch("copy", copies, lenient=True)) == joined(events)


@pytest.mark.parametrize("name", ["key", "name", "quotes", "path", "table"])
@pytest.mark.parametrize("counted", [False, True])
async def test_servers_may_take_turns_and_a_retry_is_no_conflict(new_bus, name, counted):
    chunks, expected = ANSWERS[name]
    buses = [await new_bus(), await new_bus()]
    sent = list(deltas(chunks, counted=counted))
    events = []
    for index, event in enumerate(sent):
        events.append(await publish(buses[index % 2], event))
        assert await publish(buses[index % 2], event) == events[-1]
    assert joined(events) == expected
    for bus in (*buses, await new_bus()):
        assert [await publish(bus, event) for event in reversed(sent)] == events[::-1]
        assert await bus.publish_batch("run", sent) == events


async def test_a_refused_or_repeated_delta_is_no_context(bus):
    opening, middle, end = deltas(['password="one', " two", '" ok'])
    first = await publish(bus, opening)
    with pytest.raises(EventConflictError):
        await bus.publish_batch("run", [end, opening | {"source": "other"}])
    events = await bus.publish_batch("run", [opening, middle, end])
    assert events[0] == first
    assert joined(events) == 'password="[REDACTED]" ok'
    with pytest.raises(EventConflictError):
        await publish(bus, end | {"data": {"kind": "text", "text": "Something else"}})


async def test_events_keep_the_order_of_the_calls_and_outlive_their_callers(root):
    chunks, expected = ANSWERS["key"]
    sent = [*deltas(chunks), {"event_id": "end", "event_type": "run.completed"}]
    async with EventBus(LocalEventStore(root)) as bus:
        calls = [asyncio.create_task(publish(bus, event)) for event in sent]
        await asyncio.sleep(0)
        for call in calls:
            call.cancel()
    events = await read(root)
    assert [event.event_id for event in events] == [event["event_id"] for event in sent]
    assert joined(events) == expected


def written(chunks, first=1):
    return b"".join(
        line(number, "llm.delta", {"text": text}, parent_event_id="call", padding="x" * 300)
        for number, text in enumerate(chunks, first)
    )


async def read(root):
    async with EventBus(LocalEventStore(root)) as bus:
        return await soon(collect(bus))


async def collect(bus):
    return [event async for event in bus.subscribe("run")]


@pytest.mark.parametrize("name", ANSWERS)
async def test_another_writers_lines(root, name):
    chunks, expected = ANSWERS[name]
    append(root, written(chunks) + line(len(chunks) + 1, "run.completed"))
    assert joined(await read(root)) == expected


async def test_another_writers_key_across_blocks_restarts_and_rereads(root):
    chunks = ["Many words come first. "] * 600 + pem_chunks()
    pages = []
    for first, last in ((0, 700), (700, 800), (800, len(chunks))):
        append(root, written(chunks[first:last], first + 1))
        bus = EventBus(LocalEventStore(root), tail=True)
        async with bus, serving(bus) as url, clients.http_client(url) as api:
            pages.append((await api.get("/api/runs/run/events")).json()["events"])
    assert pages[2][:700] == pages[0]
    assert pages[2][:800] == pages[1]
    assert_pem_is_hidden("".join(event["data"]["text"] for event in pages[2][600:]))
    state = b"".join(path.read_bytes() for path in (root / ".runlens").iterdir() if path.is_file())
    assert b'"blocks"' in state  # the scan was saved
    assert not any(row[:7] in json.dumps(pages) + repr(state) for row in BODY)


async def test_a_repair_keeps_hidden_what_was_cut_across_lines(root):
    chunks, expected = ANSWERS["key"]
    async with EventBus(LocalEventStore(root)) as bus:
        await bus.publish("run", "run.started")
    append(root, written(chunks, 2) + b"damage\n" + line(8, "run.completed"))
    assert Maintenance(root, 1 << 20).repair("run").dropped == 1
    assert "".join(event["data"].get("text", "") for event in stored(root)) == expected
