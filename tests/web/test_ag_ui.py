"""/ag-ui as HTTP. tests/conformance reads it with AG-UI's own client."""

import json
import subprocess
import sys

from tests.support.clients import http_client, sse
from tests.support.conversations import Agent, asks, delta, said
from tests.support.events import failed_run, send, step
from tests.support.logs import append, line, lines, log_path
from tests.support.servers import environment, serving

AG_UI = "/api/runs/run/ag-ui"


def values(answer, name):
    rows = answer.text.splitlines()
    return [row.removeprefix(f"{name}: ") for row in rows if row.startswith(f"{name}: ")]


def events_of(answer):
    return [json.loads(data) for data in values(answer, "data")]


async def test_a_stream_goes_on_from_any_frame_and_a_finished_one_is_not_repeated(any_api):
    agent = Agent()
    call = agent.ask("Hello?")
    agent.events.append(delta(call, "Good\u2028\n\n"))
    agent.answer(call, said("assistant", "Good\u2028\n\nday"))
    await send(any_api, [*agent.events, *failed_run(), step("run.created")])
    whole = await any_api.get(AG_UI)
    events = events_of(whole)
    assert [e["delta"] for e in events if e["type"] == "TEXT_MESSAGE_CONTENT"] == [
        *("Hello?", "Good\u2028\n\n", "day")
    ]
    *ids, last = values(whole, "id")
    for count, frame_id in enumerate(ids, 1):
        rest = await any_api.get(AG_UI, headers={"Last-Event-ID": frame_id})
        assert events_of(rest) == events[count:]
    statuses = [
        (await any_api.get(AG_UI, headers={"Last-Event-ID": frame_id})).status_code
        for frame_id in (last, "3-00000000", "3+x")
    ]
    assert statuses == [204, 409, 422]


async def test_it_has_the_access_rules_and_limits_of_other_reads(bus):
    await bus.publish("run", "run.completed")
    admin = {"Authorization": "Bearer admin-token"}
    settings = {"token": "admin-token", "publish_token": "publish-token", "max_subscribers": 1}
    async with serving(bus, **settings) as url, http_client(url) as api:

        async def status(path=AG_UI, body=None, **options):
            return (await api.post(path, json=body or {}, **options)).status_code

        made = await api.post("/api/tickets", json={"run_id": "run"}, headers=admin)
        ticket = {"ticket": made.json()["ticket"]}
        assert await status() == 401
        assert await status(headers={"Authorization": "Bearer publish-token"}) == 403
        assert await status("/api/runs/other/ag-ui", params=ticket) == 403
        assert await status(params=ticket, headers={"Origin": "https://elsewhere.example"}) == 403
        assert await status(body={"messages": 3}, params=ticket) == 422
        assert await status(params=ticket) == 200
        async with sse(url, headers=admin, follow=True) as other:
            await other.until("stream.ready")
            assert await status(params=ticket, headers={"Accept": "text/event-stream"}) == 503


async def test_an_id_that_no_frame_could_hold_is_refused(api):
    await send(api, [step("run.completed")])
    body = b'{"threadId": "\\ud800"}'
    answer = await api.post(AG_UI, content=body, headers={"Content-Type": "application/json"})
    assert answer.status_code == 422
    assert answer.json()["error"]["field"] == "threadId"


async def test_a_rulings_result_is_not_taken_for_the_tools(api):
    tool = {"tool_name": "read", "call_id": "c1"}
    events = [
        step("tool.requested", "asked", None, arguments={"file": "a.md"}, **tool),
        step("permission.evaluated", None, "asked", result="allowed"),
        step("permission.evaluated", None, "asked", result=None),
        step("tool.completed", None, "asked", result="Two lines", **tool),
        step("run.completed"),
    ]
    await send(api, events)
    told = events_of(await api.get(AG_UI))
    assert [e["content"] for e in told if e["type"] == "TOOL_CALL_RESULT"] == ["Two lines"]
    messages = (await api.get("/api/runs/run/conversation")).json()["messages"]
    assert messages[-1]["parts"][0]["response"] == "Two lines"


async def test_a_tool_call_under_the_wrong_role_does_not_cut_the_stream(api):
    prompt = [said("tool", asks("c1"))]
    await send(api, [step("llm.requested", prompt=prompt), step("run.completed")])
    types = [event["type"] for event in events_of(await api.get(AG_UI))]
    assert "TOOL_CALL_START" in types
    assert types[-1] == "RUN_FINISHED"


async def test_a_damaged_line_is_told_and_a_replaced_log_ends_the_stream(api, root):
    append(root, line(1) + b"junk\n" + line(2))
    names = []
    async with api.stream("GET", AG_UI) as answer:
        async for row in answer.aiter_lines():
            if row.startswith("data: "):
                event = json.loads(row.removeprefix("data: "))
                names.append(event.get("name") or event.get("code") or event["type"])
                if len(names) == 4:
                    log_path(root).write_bytes(lines(1, 1, event_type="other"))
    assert names == ["RUN_STARTED", "note", "stream.problem", "note", "stale_cursor"]


def test_neither_an_agent_nor_a_starting_server_loads_the_protocol_s_models():
    program = (
        "import sys; from runlens_stream import create_app, record, watch;"
        "print('ag_ui' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment(), text=True)
    assert printed == "False\n"
