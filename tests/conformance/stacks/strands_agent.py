"""A Strands agent on Chat Completions."""

import contextlib

from strands import Agent, tool
from strands.hooks import BeforeToolCallEvent
from strands.models.openai import OpenAIModel
from strands.tools.mcp import MCPClient

from tests.conformance.stacks import _clients, openai_chat

TITLE = "Strands"
PACKAGES = ("strands-agents",)
ABSENT = dict.fromkeys(
    ("fatal_tool", "cancelled_sibling"), "A tool's error always goes back to the model."
)
ask = openai_chat.ask
instrument = openai_chat.instrument


def ask_for_approval(event: BeforeToolCallEvent):
    event.interrupt("approval", reason=event.tool_use["name"])


@contextlib.contextmanager
def making_agent(case, functions, streams=False):
    tools = [tool(function) for function in functions]
    with contextlib.ExitStack() as connections:
        if case.mcp_url:
            tools += connections.enter_context(MCPClient(url=case.mcp_url)).list_tools_sync()
        yield Agent(
            OpenAIModel(client_args=_clients.for_openai(case), model_id="gpt-4.1", stream=streams),
            name="travel",
            system_prompt=case.instructions,
            tools=tools,
            hooks=[ask_for_approval] if case.needs_approval else [],
            trace_attributes={"session.id": case.session_id} if case.session_id else {},
            callback_handler=None,
        )


def approve(case, result):
    case.pause()
    return [
        {"interruptResponse": {"interruptId": interrupt.id, "response": "yes"}}
        for interrupt in result.interrupts
    ]


def run(case):
    with making_agent(case, case.tools) as agent:
        result = agent(case.question, limits={"turns": case.max_turns})
        if result.interrupts:
            result = agent(approve(case, result))
    return str(result)


async def arun(case):
    with making_agent(case, case.async_tools) as agent:
        result = await agent.invoke_async(case.question, limits={"turns": case.max_turns})
        if result.interrupts:
            result = await agent.invoke_async(approve(case, result))
    return str(result)


async def astream(case):
    with making_agent(case, case.async_tools, streams=True) as agent:
        given = case.question
        while True:
            async for event in agent.stream_async(given, limits={"turns": case.max_turns}):
                if "data" in event:
                    yield event["data"]
                    if case.stops_early:
                        return
            if not event["result"].interrupts:
                return
            given = approve(case, event["result"])
