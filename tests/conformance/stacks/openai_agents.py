"""The OpenAI Agents SDK on Responses."""

import contextlib

import agents
from agents import Agent, OpenAIResponsesModel, RunConfig, Runner, function_tool
from agents.mcp import MCPServerStreamableHttp
from openai import AsyncOpenAI

from tests.conformance.stacks import _clients, openai_responses

TITLE = "OpenAI Agents"
PACKAGES = ("openai-agents",)
ABSENT = {"mcp/run": "Its MCP servers are async only."}
ask = openai_responses.ask
instrument = openai_responses.instrument

agents.set_trace_processors([])  # no upload


def make_agent(case, tools, mcp_servers=()):
    options = {"needs_approval": case.needs_approval}
    if case.tool_errors_end_run:
        options["failure_error_function"] = None
    return Agent(
        "travel",
        instructions=case.instructions,
        model=OpenAIResponsesModel("gpt-5", AsyncOpenAI(**_clients.for_openai(case))),
        tools=[function_tool(tool, **options) for tool in tools],
        mcp_servers=list(mcp_servers),
    )


@contextlib.asynccontextmanager
async def connected_agent(case):
    if not case.mcp_url:
        yield make_agent(case, case.async_tools)
        return
    params = {"url": case.mcp_url, "timeout": case.timeout}
    async with MCPServerStreamableHttp(params, client_session_timeout_seconds=None) as server:
        yield make_agent(case, case.async_tools, [server])


def options_of(case):
    return {"max_turns": case.max_turns, "run_config": RunConfig(group_id=case.session_id)}


def approve(case, result):
    case.pause()
    state = result.to_state()
    for interruption in result.interruptions:
        state.approve(interruption)
    return state


def run(case):
    agent = make_agent(case, case.tools)
    result = Runner.run_sync(agent, case.question, **options_of(case))
    if result.interruptions:
        result = Runner.run_sync(agent, approve(case, result), **options_of(case))
    return result.final_output


async def arun(case):
    async with connected_agent(case) as agent:
        result = await Runner.run(agent, case.question, **options_of(case))
        if result.interruptions:
            result = await Runner.run(agent, approve(case, result), **options_of(case))
    return result.final_output


async def astream(case):
    async with connected_agent(case) as agent:
        given = case.question
        while True:
            result = Runner.run_streamed(agent, given, **options_of(case))
            async for event in result.stream_events():
                is_raw = event.type == "raw_response_event"
                if is_raw and event.data.type == "response.output_text.delta":
                    try:
                        yield event.data.delta
                    except GeneratorExit:
                        result.cancel()  # or the run goes on with no reader
                        raise
                    if case.stops_early:
                        result.cancel()
                        return
            if not result.interruptions:
                return
            given = approve(case, result)
