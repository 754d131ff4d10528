"""A pydantic-ai agent on Chat Completions."""

import dataclasses
import functools

from openai import AsyncOpenAI
from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    ModelRequest,
    ModelRetry,
    Tool,
    UsageLimits,
)
from pydantic_ai.direct import model_request_sync
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.conformance.case import CardDeclinedError
from tests.conformance.stacks import _clients, openai_chat

TITLE = "pydantic-ai"
PACKAGES = ("pydantic-ai-slim",)
instrument = openai_chat.instrument


def adapt(turns):
    """`run_stream` takes the first text for the final answer, even if tool calls follow it."""
    return [dataclasses.replace(turn, text="") if turn.tool_calls else turn for turn in turns]


def make_model(case):
    client = AsyncOpenAI(**_clients.for_openai(case))
    return OpenAIChatModel("gpt-4.1", provider=OpenAIProvider(openai_client=client))


def telling_the_model(tool):
    @functools.wraps(tool)
    def call(**arguments):
        try:
            return tool(**arguments)
        except CardDeclinedError as error:
            raise ModelRetry(str(error)) from error

    return call


def make_agent(case):
    # Sync tools run in its thread pool, async ones on the loop.
    tools = case.async_tools if case.tool_errors_end_run else map(telling_the_model, case.tools)
    toolsets = []
    if case.mcp_url:
        from pydantic_ai.mcp import MCPToolset  # slow, and few cases need it

        toolsets.append(MCPToolset(case.mcp_url))
    return Agent(
        make_model(case),
        name="travel",
        instructions=case.instructions,
        tools=[Tool(tool, requires_approval=case.needs_approval) for tool in tools],
        toolsets=toolsets,
        output_type=[str, DeferredToolRequests] if case.needs_approval else str,
    )


def asking(case):
    return {
        "user_prompt": case.question,
        "usage_limits": UsageLimits(request_limit=case.max_turns),
        "conversation_id": case.session_id,
    }


def approving(case, requests, history):
    case.pause()
    approvals = {call.tool_call_id: True for call in requests.approvals}
    results = requests.build_results(approvals=approvals)
    return {"message_history": history, "deferred_tool_results": results}


def run(case):
    agent = make_agent(case)
    result = agent.run_sync(**asking(case))
    if case.needs_approval:
        result = agent.run_sync(**approving(case, result.output, result.all_messages()))
    return result.output


async def arun(case):
    agent = make_agent(case)
    result = await agent.run(**asking(case))
    if case.needs_approval:
        result = await agent.run(**approving(case, result.output, result.all_messages()))
    return result.output


def stream(case):
    agent = make_agent(case)
    options = asking(case)
    if case.needs_approval:
        with agent.run_stream_sync(**options) as result:
            requests = result.get_output()
        options = approving(case, requests, result.all_messages())
    with agent.run_stream_sync(**options) as result:
        for text in result.stream_text(delta=True, debounce_by=None):
            yield text
            if case.stops_early:
                return


async def astream(case):
    agent = make_agent(case)
    options = asking(case)
    if case.needs_approval:
        async with agent.run_stream(**options) as result:
            requests = await result.get_output()
        options = approving(case, requests, result.all_messages())
    async with agent.run_stream(**options) as result:
        async for text in result.stream_text(delta=True, debounce_by=None):
            yield text
            if case.stops_early:
                return


def ask(case, question):
    return model_request_sync(make_model(case), [ModelRequest.user_text_prompt(question)]).text
