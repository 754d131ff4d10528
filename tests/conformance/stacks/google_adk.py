"""A Google ADK agent on Chat Completions."""

import contextlib

from google.adk import Agent
from google.adk.agents.run_config import RunConfig, StreamingMode
from google.adk.integrations.openai import OpenAILlm
from google.adk.runners import InMemoryRunner
from google.adk.tools import FunctionTool
from google.adk.tools.mcp_tool import McpToolset, StreamableHTTPConnectionParams
from google.genai import types
from openai import AsyncOpenAI

from tests.conformance.stacks import _clients, openai_chat

TITLE = "Google ADK"
PACKAGES = ("google-adk",)
ask = openai_chat.ask
instrument = openai_chat.instrument


def tell_the_model(tool, args, tool_context, error):
    return {"error": str(error)}


def make_runner(case):
    tools = [
        FunctionTool(tool, require_confirmation=case.needs_approval) for tool in case.async_tools
    ]
    if case.mcp_url:
        params = StreamableHTTPConnectionParams(url=case.mcp_url, timeout=case.timeout)
        tools.append(McpToolset(connection_params=params))
    # Each `runner.run()` has an event loop of its own, and a connection cannot outlive that.
    client = AsyncOpenAI(**_clients.for_openai(case), default_headers={"Connection": "close"})
    agent = Agent(
        name="travel",
        model=OpenAILlm(model="gpt-4.1", client=client),
        instruction=case.instructions,
        tools=tools,
        on_tool_error_callback=None if case.tool_errors_end_run else tell_the_model,
    )
    runner = InMemoryRunner(agent)
    runner.auto_create_session = True
    return runner


def turn(case, part, streaming_mode=StreamingMode.NONE):
    return {
        "user_id": "u7",
        "session_id": case.session_id or case.script.name,
        "new_message": types.Content(role="user", parts=[part]),
        "run_config": RunConfig(max_llm_calls=case.max_turns, streaming_mode=streaming_mode),
    }


def approval_for(event):
    for call in event.get_function_calls():
        if call.name == "adk_request_confirmation":
            answer = {"id": call.id, "name": call.name, "response": {"confirmed": True}}
            return types.Part(function_response=answer)
    return None


def text_of(event):
    parts = event.content.parts if event.content else None
    return "".join(part.text for part in parts or () if part.text and not part.thought)


def run(case):
    runner = make_runner(case)
    part = types.Part(text=case.question)
    while True:
        events = list(runner.run(**turn(case, part)))
        part = next(filter(None, map(approval_for, events)), None)
        if part is None:
            return text_of(events[-1])
        case.pause()


async def arun(case):
    part = types.Part(text=case.question)
    async with make_runner(case) as runner:
        while True:
            events = [event async for event in runner.run_async(**turn(case, part))]
            part = next(filter(None, map(approval_for, events)), None)
            if part is None:
                return text_of(events[-1])
            case.pause()


async def astream(case):
    part = types.Part(text=case.question)
    async with make_runner(case) as runner:
        while True:
            events = runner.run_async(**turn(case, part, StreamingMode.SSE))
            part = None
            async with contextlib.aclosing(events):
                async for event in events:
                    part = part or approval_for(event)
                    if event.partial and text_of(event):
                        yield text_of(event)
                        if case.stops_early:
                            return
            if part is None:
                return
            case.pause()
