import asyncio
import json
from datetime import UTC, datetime

import pytest

from runlens_stream import read_run
from runlens_stream.errors import StorageError, StoreUnavailableError
from runlens_stream.integrations import hook_queue
from tests.integrations.support import events_of, types
from tests.support.clients import http_client
from tests.support.servers import run_command, serving
from tests.support.waiting import PATIENCE, eventually

ROUTE = "/api/hooks/claude-code"


def tool(call_id, command="cat private.txt"):
    return {"tool_name": "Bash", "tool_use_id": call_id, "tool_input": {"command": command}}


@pytest.fixture
def hook(any_api, monkeypatch):
    async def post(name, prompt_id="p", *, status=204, **fields):
        body = {"hook_event_name": name, "session_id": "s", "prompt_id": prompt_id, **fields}
        with monkeypatch.context() as patch:
            if status != 503:  # or a busy machine would pass for a slow store
                patch.setattr(hook_queue, "_ANSWER_SECONDS", PATIENCE)
            reply = await any_api.post(ROUTE, json=body)
        assert reply.status_code == status, reply.text
        assert status != 204 or reply.content == b""

    return post


@pytest.fixture
def turn(any_bus):
    async def read(count, run_id="claude-s-p"):
        async def whole():
            return len(events := await events_of(any_bus, run_id)) >= count and events

        return await eventually(whole)

    return read


async def test_paths_in_the_reported_working_directory_become_relative(hook, turn):
    error = "cannot copy /home/ada/shop/src/a.py to /home/ada/notes/a.py"
    await hook("PostToolUseFailure", cwd="/home/ada/shop", error=error, **tool("t1"))
    assert (await turn(3))[2]["data"]["error_message"] == "cannot copy src/a.py to [EXTERNAL_PATH]"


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


async def test_a_permission_request_finds_its_call_and_no_answer_is_no_failure(hook, turn):
    await hook("PreToolUse", **tool("t1", "rm"))
    await hook("PreToolUse", **tool("t2", "ls"))
    await hook("PermissionRequest", **tool(None, "rm"))
    await hook("StopFailure", error="rate_limit")
    assert [(e["event_type"], e["parent_event_id"]) for e in (await turn(9))[4:]] == [
        *(("permission.evaluated", "t1"), ("run.state_changed", None), ("tool.cancelled", "t1")),
        *(("tool.cancelled", "t2"), ("run.failed", None)),
    ]


async def test_a_turn_waits_while_any_permission_request_is_unanswered(hook, any_api):
    async def status_after(name, **fields):
        await hook(name, **fields)
        return (await any_api.get("/api/runs/claude-s-p")).json()["status"]

    await hook("SubagentStart", agent_id="a")
    for call_id in ("t1", "t2", "t3"):
        assert await status_after("PreToolUse", **tool(call_id, call_id)) == "running"
    assert await status_after("PermissionRequest", **tool(None, "t1")) == "waiting"
    assert await status_after("PermissionRequest", **tool(None, "t2")) == "waiting"
    assert await status_after("PostToolUse", **tool("t3")) == "waiting"
    assert await status_after("PreToolUse", agent_id="a", **tool("t4", "t4")) == "waiting"
    assert await status_after("PostToolUse", **tool("t1")) == "waiting"
    assert await status_after("PostToolUseFailure", **tool("t2")) == "running"

    # A refusal has no hook of its own.
    assert await status_after("PermissionRequest", agent_id="a", **tool(None, "t4")) == "waiting"
    assert await status_after("SubagentStop", agent_id="a") == "running"
    await hook("PreToolUse", **tool("t5", "t5"))
    assert await status_after("PermissionRequest", **tool(None, "t5")) == "waiting"
    assert await status_after("PreToolUse", **tool("t6", "t6")) == "running"


@pytest.mark.parametrize("answer", ["It is 42.", '{"password": "hunter2"}', "[42]"])
async def test_with_content_a_turn_is_a_conversation(bus, root, monkeypatch, answer):
    monkeypatch.setattr(hook_queue, "_ANSWER_SECONDS", PATIENCE)
    async with serving(bus, capture_content=True) as url, http_client(url) as api:
        for name, fields in (
            ("UserPromptSubmit", {"prompt": "What is it?"}),
            ("PreToolUse", tool("t1")),
            ("PostToolUse", tool("t1") | {"tool_response": "42"}),
            ("Stop", {"last_assistant_message": answer}),
        ):
            await api.post(ROUTE, json={"hook_event_name": name, "session_id": "s", **fields})
        assert (await api.get("/api/runs/claude-s")).json()["question"] == "What is it?"
    messages = read_run("claude-s", root).conversation
    assert [message["role"] for message in messages] == ["user", "assistant", "tool", "assistant"]
    assert messages[0]["parts"] == [{"type": "text", "content": "What is it?"}]
    shown = answer.replace("hunter2", "[REDACTED]")
    assert messages[-1]["parts"] == [{"type": "text", "content": shown}]


async def test_an_interrupted_tool_is_no_failure(hook, turn, any_api):
    await hook("PreToolUse", **tool("t1"))
    await hook("PostToolUseFailure", is_interrupt=True, **tool("t1"))
    assert types(await turn(4))[3:] == ["tool.cancelled"]
    run = (await any_api.get("/api/runs/claude-s-p")).json()
    assert (run["failures"], run["session_id"], run["question"]) == (0, "s", None)


@pytest.mark.parametrize("following", ["UserPromptSubmit", "SessionEnd"])
async def test_an_interrupted_turn_is_closed_by_what_follows(hook, turn, following):
    await hook("UserPromptSubmit")
    await hook("PreToolUse", **tool("t1"))
    await hook(following, prompt_id="next")
    events = await turn(5)
    assert types(events)[3:] == ["tool.cancelled", "run.cancelled"]


async def test_a_turn_that_may_have_ended_while_the_server_was_down_does_not_fail(new_bus):
    for prompt_id in ("p", "next"):
        bus = await new_bus()
        async with serving(bus) as url, http_client(url) as api:
            body = {"hook_event_name": "UserPromptSubmit", "session_id": "s"}
            await api.post(ROUTE, json=body | {"prompt_id": prompt_id})

    async def ending():
        return types(await events_of(bus, "claude-s-p"))[2:]

    assert await eventually(ending) == ["run.cancelled"]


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
    await hook("PreToolUse", status=503, **tool("t1"))
    await hook("PostToolUse", status=503, **tool("t1"))
    is_back.set()
    assert types(await turn(4))[2:] == ["tool.requested", "tool.completed"]


@pytest.mark.parametrize("error", [StorageError("disk full"), StoreUnavailableError("away")])
@pytest.mark.parametrize("is_stored_anyway", [False, True])
async def test_hooks_that_meet_a_failing_store_get_an_error_and_are_stored_later_once(
    hook, turn, any_bus, monkeypatch, error, is_stored_anyway
):
    append = any_bus.store.append

    async def failing(*arguments):
        if is_stored_anyway:  # as when a commit's answer is lost
            await append(*arguments)
        raise error

    await hook("PreToolUse", **tool("t1"))
    with monkeypatch.context() as patch:
        patch.setattr(any_bus.store, "append", failing)
        await hook("PermissionRequest", status=503, **tool(None))
        await hook("PostToolUse", status=503, **tool("t1"))
        await hook("Stop", status=503)
        back_at = datetime.now(UTC)
    events = await turn(8)
    assert types(events)[3:] == [
        *("permission.evaluated", "run.state_changed", "run.state_changed"),
        *("tool.completed", "run.completed"),
    ]
    assert datetime.fromisoformat(events[-1]["timestamp"]) < back_at


async def test_a_dropped_hook_is_refused_and_fails_neither_its_tool_nor_its_turn(
    hook, turn, monkeypatch
):
    await hook("UserPromptSubmit")
    await hook("PreToolUse", **tool("t1"))
    with monkeypatch.context() as patch:
        patch.setattr(hook_queue, "_WAITING_BYTES", 0)
        await hook("PostToolUse", status=503, **tool("t1"))
        await hook("Stop", status=503)
    await hook("SessionEnd")
    assert types(await turn(5))[3:] == ["tool.cancelled", "run.cancelled"]


async def test_a_hook_that_can_never_be_stored_is_refused_and_holds_up_no_other(hook, turn):
    await hook("PreToolUse", **tool("t1"))
    await hook("PreToolUse", status=409, **tool("t1", "another command"))
    await hook("PostToolUse", **tool("t1"))
    assert types(await turn(4))[3:] == ["tool.completed"]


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
