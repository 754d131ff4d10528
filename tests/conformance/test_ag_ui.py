"""/ag-ui as AG-UI's own client reads it."""

import asyncio
import json
import os
import random
import subprocess
from pathlib import Path

import pytest

from tests.support.conversations import Agent, asks, delta, result, said, thought, tool_events
from tests.support.events import PAUSE, RESUME, send, step
from tests.support.logs import FAILURE
from tests.support.programs import find_program
from tests.support.waiting import soon

PACKAGES = ("--package=@ag-ui/client@1.0.5", "--package=zod@4.7.2")
QUESTION = said("user", "What is in a.txt?")


class Client:
    def __init__(self, process, url):
        self._process = process
        self._url = url
        self.events = []
        self.messages = []

    def start(self, run_id="run", **options):
        self.events = []
        request = {"url": f"{self._url}/api/runs/{run_id}/ag-ui", **options}
        self._process.stdin.write(json.dumps(request).encode() + b"\n")

    async def until(self, event_type=None):
        """Read up to an event of this type or, with none, to the stream's end."""
        while "event" in (line := json.loads(await soon(self._process.stdout.readline()))):
            self.events.append(line["event"])
            if line["event"]["type"] == event_type:
                return
        assert (line["faults"], event_type) == ([], None)
        self.messages = line["messages"]

    async def read(self, run_id="run", **options):
        self.start(run_id, **options)
        await self.until()

    @property
    def chat(self):
        return [(message["role"], message.get("content")) for message in self.messages]

    @property
    def endings(self):
        endings = self.of("RUN_FINISHED", "RUN_ERROR")
        return [event.get("message") or event["outcome"]["type"] for event in endings]

    def of(self, *event_types):
        return [event for event in self.events if event["type"] in event_types]


@pytest.fixture(scope="session")
def node_modules():
    """npx installs the packages in its cache, and puts their `.bin` folder first on the PATH."""
    command = [find_program("npx"), "--yes", "--prefer-offline", *PACKAGES, "-c", "printenv PATH"]
    return Path(subprocess.check_output(command, text=True).split(os.pathsep)[0]).parent


@pytest.fixture
async def client(url, node_modules):
    process = await asyncio.create_subprocess_exec(
        find_program("node"),
        Path(__file__).with_name("ag_ui_client.cjs"),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        env=os.environ | {"NODE_PATH": str(node_modules)},
    )
    yield Client(process, url)
    process.kill()
    await process.communicate()


async def test_a_live_run_with_reasoning_and_parallel_tools(client, api):
    agent = Agent()
    client.start()
    call = agent.ask([said("system", "Be brief."), QUESTION])
    await send(api, [step("run.started"), *agent.events, delta(call, "Hm", "reasoning")])
    await client.until("REASONING_MESSAGE_CONTENT")
    answer = said("assistant", thought("Hm"), "Let me look.", asks("a", path="a.txt"), asks("b"))
    agent.events = [delta(call, "Let me")]
    agent.answer(call, answer)
    one, two = tool_events("a", result={"lines": 3}), tool_events("b", error_message="no path")
    agent.events += [one[0], two[0], two[1], one[1]]
    story = [said("system", "Be brief."), QUESTION, answer, result("a", {"lines": 3})]
    call = agent.ask([*story, result("b", "Error")])
    usage = {"input_tokens": 30, "output_tokens": 4, "cache_read_tokens": 20}
    agent.events.append(step("llm.responded", None, call, response="Three lines.", usage=usage))
    await send(api, [*agent.events, step("run.completed")])
    await client.until()
    assert client.chat == [
        ("user", "What is in a.txt?"),
        ("reasoning", "Hm"),
        ("assistant", "Let me look."),
        ("tool", "no path"),
        ("tool", '{"lines":3}'),
        ("assistant", "Three lines."),
    ]
    assert [(c["id"], c["function"]["arguments"]) for c in client.messages[2]["toolCalls"]] == [
        ("a", '{"path":"a.txt"}'),
        ("b", "{}"),
    ]
    assert [e["metadata"]["status"] for e in client.of("TOOL_CALL_RESULT")] == [
        "failed",
        "succeeded",
    ]
    last = client.events[-1]
    assert (last["threadId"], last["runId"], client.endings) == ("thread", "mine", ["success"])
    counts = {"inputTokens": 30, "outputTokens": 4, "totalTokens": 34, "cachedInputTokens": 20}
    assert last["usage"] == [{"model": "m", **counts}]


@pytest.mark.parametrize(
    ("ending", "told"),
    [
        (step("run.failed", error_message="the disk is gone"), "the disk is gone"),
        (step("run.cancelled"), "cancelled"),
        (step("run.completed"), "success"),
        (PAUSE, "interrupt"),
    ],
)
async def test_nested_agents_write_in_parallel_and_the_run_stops_over_them(
    client, api, ending, told
):
    agent = Agent()
    agent.events += [
        step("tool.requested", "task", tool_name="delegate", call_id="t"),
        step("agent.started", "outer", "task", agent_name="planner"),
        step("agent.started", "inner", "outer", agent_name="reader"),
    ]
    calls = [agent.ask(f"Part {n}", parent) for n, parent in enumerate(["outer", "inner", "inner"])]
    agent.events += [delta(call, f"{word}{n} ") for word in "ab" for n, call in enumerate(calls)]
    await send(api, [*agent.events, ending])
    await client.read()
    assert client.endings == [told]
    assert [(m["content"], m["subagentRunId"]) for m in client.messages[-3:]] == [
        ("a0 b0 ", "outer"),
        ("a1 b1 ", "inner"),
        ("a2 b2 ", "inner"),
    ]
    outer, inner = client.of("SUBAGENT_STARTED")
    assert (outer["parentToolCallId"], inner["parentSubagentRunId"]) == ("t", "outer")


async def test_a_waiting_run_stops_at_its_interrupt_and_goes_on_with_nothing_twice(client, api):
    agent = Agent()
    call = {"tool_name": "read", "call_id": "a"}
    answer = said("assistant", "May I?", asks("a"))
    agent.turn([QUESTION], answer)
    agent.events += [
        step("tool.requested", "tool", **call),
        step("permission.evaluated", None, "tool", **call, reason="waiting_for_approval"),
    ]
    await send(api, [*agent.events, PAUSE])
    await client.read()
    [interrupt] = client.events[-1]["outcome"]["interrupts"]
    assert interrupt["toolCallId"] == "a"
    resume = [{"interruptId": interrupt["id"], "status": "resolved"}]
    client.start(messages=client.messages, resume=resume)
    await client.until("TOOL_CALL_END")
    agent.events = [RESUME, step("tool.completed", None, "tool", **call, result="Hi")]
    agent.turn([QUESTION, answer, result("a", "Hi")], said("assistant", "It says hi."))
    await send(api, [*agent.events, step("run.completed")])
    await client.until()
    whole = [
        ("user", "What is in a.txt?"),
        ("assistant", "May I?"),
        ("tool", "Hi"),
        ("assistant", "It says hi."),
    ]
    assert (client.chat, client.endings) == (whole, ["success"])
    await client.read()
    assert (client.chat, client.endings) == (whole, ["interrupt", "success"])


async def test_late_events_and_a_second_try_are_runs_of_their_own(client, api):
    agent = Agent()
    call = agent.ask([QUESTION])
    agent.events += [delta(call, "Noth"), step("run.failed", error_message="killed")]
    agent.answer(call, said("assistant", "Nothing."))
    await send(api, [*agent.events, step("run.started"), step("note"), step("run.completed")])
    await client.read()
    assert client.chat == [("user", "What is in a.txt?"), ("assistant", "Nothing.")]
    assert client.endings == ["killed", "killed", "success"]
    assert len({event["runId"] for event in client.of("RUN_STARTED")}) == 3


async def test_a_client_gets_only_the_text_that_it_lacks(client, api):
    agent = Agent()
    call = agent.turn([QUESTION], said("assistant", "A 🙂 and more."))
    await send(api, [*agent.events, step("run.completed")])
    held = [
        {"id": "its-own", "role": "user", "content": "What is in a.txt?"},
        {"id": f"run:{call}:text", "role": "assistant", "content": "A 🙂 a"},
    ]
    await client.read(messages=held)
    assert client.chat == [("user", "What is in a.txt?"), ("assistant", "A 🙂 and more.")]


async def test_the_next_turn_in_another_run_repeats_no_history_and_loses_no_answer(client, api):
    story = []
    for run_id in ("one", "two"):
        story.append(said("user", "yes"))
        asked = step("llm.requested", "call", prompt=story)
        answered = step("llm.responded", None, "call", response="Sure?")
        await send(api, [asked, answered, step("run.completed")], run_id)
        await client.read(run_id, messages=client.messages)
        story.append(said("assistant", "Sure?"))
    assert client.chat == [("user", "yes"), ("assistant", "Sure?")] * 2


async def test_events_in_any_order_pass_the_verifier(client, api):
    chance = random.Random(1)
    kinds = [
        *(step(f"run.{action}") for action in ("started", "completed", "failed", "cancelled")),
        *(PAUSE, RESUME, step("note"), step("llm.failed"), step("llm.requested")),
        *(step(f"agent.{action}") for action in ("started", "started", "completed", "failed")),
        *(step(f"node.{action}", name="n") for action in ("started", "completed")),
        *(step("llm.delta", kind=kind, text="x") for kind in ("text", "reasoning")),
        step("llm.requested", prompt=[QUESTION, said("assistant", asks("c1")), result("c1", 1)]),
        step("llm.responded", response=[said("assistant", thought("x"), "xy", asks("c1"))]),
        step("llm.content", response=[said("assistant", asks("c2"))]),
        *(step(f"tool.{a}", **FAILURE) for a in ("requested", "failed", "completed", "cancelled")),
        step("tool.completed", **FAILURE, result="r"),
        step("permission.evaluated", **FAILURE, reason="waiting_for_approval"),
    ]
    for number in range(int(os.environ.get("RUNLENS_TEST_EXAMPLES", "25"))):
        events = [
            chance.choice(kinds)
            | {"event_id": f"e{n}", "parent_event_id": f"e{n - chance.randint(1, 5)}"}
            for n in range(60)
        ]
        await send(api, [*events, step("run.completed")], f"run-{number}")
        await client.read(f"run-{number}")
        assert client.endings[-1] == "success"
