import asyncio
import json

import pytest

from tests.integrations.support import events_of, of_type, types
from tests.support.servers import run_command
from tests.support.waiting import eventually

ROUTE = "/api/hooks/claude-code"


def tool(call_id, command="cat private.txt"):
    return {"tool_name": "Bash", "tool_use_id": call_id, "tool_input": {"command": command}}


@pytest.fixture
def hook(any_api):
    async def post(name, prompt_id="p", **fields):
        body = {"hook_event_name": name, "session_id": "s", "prompt_id": prompt_id, **fields}
        reply = await any_api.post(ROUTE, json=body)
        assert (reply.status_code, reply.content) == (204, b"")

    return post


@pytest.fixture
def turn(any_bus):
    async def read(count, run_id="claude-s-p"):
        async def whole():
            return len(events := await events_of(any_bus, run_id)) >= count and events

        return await eventually(whole)

    return read


async def test_a_prompt_is_a_run_with_its_tools_and_subagents_and_no_content(hook, turn):
    await hook("UserPromptSubmit", prompt="private")
    await hook("SubagentStart", agent_id="a", agent_type="Explore")
    await hook("PreToolUse", agent_id="a", **tool("t1"))
    await hook("PostToolUse", tool_response="private", duration_ms=12, **tool("t1"))
    await hook("SubagentStop", agent_id="a", last_assistant_message="private")
    await hook("PreToolUse", **tool("t2"))
    await hook("PostToolUseFailure", error="Exit code 1\nprivate", **tool("t2"))
    await hook("Notification")
    await hook("Stop", last_assistant_message="private")
    events = await turn(9)
    assert [(e["event_type"], e["parent_event_id"]) for e in events[2:]] == [
        *(("agent.started", None), ("tool.requested", "agent-a"), ("tool.completed", "t1")),
        *(("agent.completed", "agent-a"), ("tool.requested", None), ("tool.failed", "t2")),
        ("run.completed", None),
    ]
    assert (events[4]["duration_ms"], events[7]["data"]["error_message"]) == (12, "Exit code 1")
    assert events[3]["data"]["arguments_digest"] == events[6]["data"]["arguments_digest"]
    assert "private" not in json.dumps(events)


async def test_a_permission_request_finds_its_call_and_no_answer_is_a_denial(hook, turn):
    await hook("PreToolUse", **tool("t1", "rm"))
    await hook("PreToolUse", **tool("t2", "ls"))
    await hook("PermissionRequest", **tool(None, "rm"))
    await hook("StopFailure", error="rate_limit")
    assert [(e["event_type"], e["parent_event_id"]) for e in (await turn(8))[4:]] == [
        *(("permission.evaluated", "t1"), ("permission.denied", "t1")),
        *(("tool.failed", "t2"), ("run.failed", None)),
    ]


@pytest.mark.parametrize("following", ["UserPromptSubmit", "SessionEnd"])
async def test_an_interrupted_turn_is_closed_by_what_follows(hook, turn, following):
    await hook("UserPromptSubmit")
    await hook("PreToolUse", **tool("t1"))
    await hook(following, prompt_id="next")
    events = await turn(5)
    assert types(events)[3:] == ["tool.failed", "run.failed"]
    assert of_type(events, "tool.failed")[0]["data"]["status"] == "cancelled"


async def test_without_prompt_ids_each_prompt_reopens_the_sessions_run(hook, turn):
    for name in ("UserPromptSubmit", "Stop") * 2:
        await hook(name, prompt_id=None)
    assert types(await turn(5, "claude-s")) == [
        "run.created",
        *["run.started", "run.completed"] * 2,
    ]


async def test_a_slow_store_does_not_hold_claude_code_up(hook, turn, any_bus, monkeypatch):
    is_back, append = asyncio.Event(), any_bus.store.append

    async def slowly(*arguments):
        await is_back.wait()
        return await append(*arguments)

    monkeypatch.setattr(any_bus.store, "append", slowly)
    await hook("PreToolUse", **tool("t1"))
    await hook("PostToolUse", **tool("t1"))
    is_back.set()
    assert types(await turn(4))[2:] == ["tool.requested", "tool.completed"]


@pytest.mark.parametrize("body", [[], {"hook_event_name": "Stop", "session_id": "../up"}])
async def test_a_malformed_hook_is_refused(api, body):
    assert (await api.post(ROUTE, json=body)).status_code == 422


def test_the_settings_name_the_token_but_do_not_hold_it():
    printed = run_command("claude-code", env={"RUNLENS_PUBLISH_TOKEN": "s3cr3t"}).stdout
    hooks = json.loads(printed)["hooks"]
    assert "SessionStart" not in hooks and "s3cr3t" not in printed
    assert hooks["PreToolUse"][0]["hooks"] == [
        {
            "type": "http",
            "url": f"http://127.0.0.1:8765{ROUTE}",
            "timeout": 2,
            "headers": {"Authorization": "Bearer $RUNLENS_PUBLISH_TOKEN"},
            "allowedEnvVars": ["RUNLENS_PUBLISH_TOKEN"],
        }
    ]
