import subprocess
import sys

import pytest

import runlens_stream
from tests.docs.test_docs import first_block
from tests.support import clients
from tests.support.conversations import Agent, asks, delta, plain, result, said, tool_events
from tests.support.events import send, step
from tests.support.logs import log_path
from tests.support.servers import environment


async def get(api, path="", **query):
    answer = await api.get(f"/api/runs/run/conversation{path}", params=query)
    assert answer.status_code == 200, answer.text
    return answer.json()


def chat(turns, size=0):
    agent = Agent()
    story = [said("system", "Be brief.")]
    for turn in range(turns):
        story.append(said("user", f"question {turn} " + "so " * size))
        answer = said("assistant", f"answer {turn} " + "la " * size)
        agent.turn(story, answer)
        story.append(answer)
    return agent.events, story


async def test_pages_go_both_ways_and_to_an_event_s_call(any_api):
    events, story = chat(10)
    await send(any_api, events)
    assert plain((await get(any_api))["messages"]) == story
    for query, first, end in [
        ({"offset": 4}, 4, 9),
        ({"tail": True}, 16, 21),
        ({"before": 3}, 0, 3),
        ({"after_sequence": 2}, 3, 8),
        ({"at_sequence": 9}, 8, 13),
        ({"offset": 99}, 21, 21),
    ]:
        page = await get(any_api, limit=5, **query)
        assert plain(page["messages"]) == story[first:end], query
        assert (page["offset"], page["next_offset"], page["has_more"]) == (first, end, end < 21)
    assert (await get(any_api, at_sequence=9))["focus"] == 10


async def test_200_turns_make_a_small_log_and_the_last_call_was_sent_all(api, root):
    events, story = chat(200, 340)
    await send(api, events)
    assert log_path(root).stat().st_size < 700_000
    page = await get(api, "/call", sequence=399)
    assert (page["prompt"], page["response"], page["missing"]) == (story[:-1], story[-1:], 0)
    assert (await get(api, "/call", sequence=400, tail=True, limit=2))["prompt"] == story[-3:-1]
    assert (await api.get("/api/runs/run/conversation/call?sequence=401")).status_code == 404
    assert (await api.get("/api/runs/run/conversation/call")).json()["error"]["field"] == "sequence"


async def test_an_answer_goes_on_in_mid_sentence_from_the_cursor(api, url):
    agent = Agent()
    call = agent.ask("Hello?")
    await send(api, [*agent.events, delta(call, "Good "), delta(call, "mor")])
    page = await get(api)
    await send(api, [delta(call, "ning")])
    async with clients.sse(url, cursor=page["cursor"]) as stream:
        [event] = await stream.events(1)
    [writing] = page["writing"]
    assert event["parent_event_id"] == writing["call"]["event_id"]
    assert writing["parts"][0]["content"] + event["data"]["text"] == "Good morning"
    await send(api, [step("llm.cancelled", None, call)])
    page = await get(api, offset=page["next_offset"])
    assert page["writing"] == []
    assert plain(page["messages"]) == [said("assistant", "Good morning")]
    assert page["messages"][0]["status"] == "cancelled"
    assert (await get(api, "/call", sequence=1))["response"] == [said("assistant", "Good morning")]


@pytest.mark.parametrize("query", [{}, {"tail": True}])
async def test_more_text_than_an_event_or_a_page_holds_loses_nothing(api, query):
    texts = [f"{number} " + "word " * 50_000 for number in range(24)]
    prompt = [said("user", *texts[:6]), *(said("user", text) for text in texts[6:18])]
    agent = Agent()
    agent.turn(prompt, said("assistant", *texts[18:]))
    for event in agent.events:
        await send(api, event)
    pages = [await get(api, **query)]
    while pages[-1]["has_more"]:
        pages.append(await get(api, offset=pages[-1]["next_offset"]))
    while pages[0]["offset"]:
        pages.insert(0, await get(api, before=pages[0]["offset"]))
    assert len(pages) == 2
    messages = [message for page in pages for message in page["messages"]]
    assert [part["content"] for message in messages for part in message["parts"]] == texts


async def test_a_call_that_fails_before_it_writes_has_its_place(api):
    agent = Agent()
    story = [said("user", "Go"), said("assistant", asks("a")), result("a", {"text": "x" * 100})]
    agent.turn(story[:1], story[1])
    agent.events += tool_events("a", result={"text": "x" * 100})
    agent.events.append(step("llm.failed", None, agent.ask(story), error_message="500"))
    await send(api, agent.events)
    [failed] = (await get(api))["unanswered"]
    assert (failed["before_index"], failed["call"]["error"]) == (3, "500")
    assert (await get(api, limit=2))["unanswered"] == []


def test_the_docs_example_prints_its_conversation(tmp_path):
    command = [sys.executable, "-c", first_block("conversation.md", "python")]
    printed = subprocess.check_output(command, cwd=tmp_path, env=environment(), text=True)
    assert printed == "user Hello?\nassistant Good morning.\n"


IMAGE = {"type": "image", "mime_type": "image/png", "size": 6}
CAPTION = {"type": "text", "text": "The screen"}
MCP_IMAGE = {"type": "image", "data": "AAAAAAAA", "mimeType": "image/png"}
OWN_RECORDS = [
    {"type": "file", "data": "its lines"},
    {"type": "file", "mime_type": "text/plain", "content": "its lines"},
    {"type": "file", "mime_type": "image/png", "size": 6, "owner": "ada"},
]


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ([CAPTION, MCP_IMAGE], [CAPTION, IMAGE]),
        ({"content": [MCP_IMAGE], "isError": False}, {"content": [IMAGE], "isError": False}),
        ({"type": "image", "image_url": "data:image/png;base64,AAAAAAAA"}, IMAGE),
        (OWN_RECORDS, OWN_RECORDS),
    ],
)
async def test_an_image_that_a_tool_gives_is_named_without_its_bytes(api, given, shown):
    await send(api, tool_events("a", result=given))
    assert (await get(api))["messages"][-1]["parts"][0]["response"] == shown


def test_a_recorded_tools_image_is_not_stored(root):
    with runlens_stream.record("run", root=root) as run, run.tool("screenshot") as tool:
        tool.result([MCP_IMAGE | {"data": "AAAA" * 100_000}])
    [ending] = [e for e in runlens_stream.read_run("run", root).events if "result" in e.data]
    assert ending.data["result"] == [IMAGE | {"size": 300_000}]
