"""LangChain's `create_agent` on LangGraph, with ChatOpenAI."""

import contextlib

from langchain.agents import create_agent
from langchain_core.messages import AIMessageChunk
from langchain_core.tools import StructuredTool, ToolException
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver

from tests.conformance.case import CardDeclinedError
from tests.conformance.stacks import _clients

TITLE = "LangGraph"
PACKAGES = ("langgraph", "langchain", "langchain-openai")
ABSENT = dict.fromkeys(("mcp/run", "mcp/stream"), "Its MCP tools are async only.")
READS_TO_THE_END = ("stream",)


def make_model(case):
    return ChatOpenAI(model="gpt-4.1", stream_usage=True, **_clients.for_openai(case))


def make_tool(case, function, coroutine):
    def call(**arguments):
        with telling_the_model(case):
            return function(**arguments)

    async def acall(**arguments):
        with telling_the_model(case):
            return await coroutine(**arguments)

    plain = StructuredTool.from_function(function, parse_docstring=True)
    return plain.model_copy(update={"func": call, "coroutine": acall, "handle_tool_error": True})


@contextlib.contextmanager
def telling_the_model(case):
    try:
        yield
    except CardDeclinedError as error:
        if case.tool_errors_end_run:
            raise
        raise ToolException(str(error)) from error


def make_agent(case, mcp_tools=()):
    tools = [make_tool(case, *pair) for pair in zip(case.tools, case.async_tools, strict=True)]
    pausing = {"checkpointer": InMemorySaver(), "interrupt_before": ["tools"]}
    return create_agent(
        make_model(case),
        [*tools, *mcp_tools],
        system_prompt=case.instructions,
        name="travel",
        **pausing if case.needs_approval else {},
    )


async def amake_agent(case):
    if not case.mcp_url:
        return make_agent(case)
    from langchain.mcp import MCPAdapter  # slow, and few cases need it

    return make_agent(case, await MCPAdapter(case.mcp_url).list_tools())


def config_of(case):
    config = {"recursion_limit": 2 * case.max_turns}
    if case.session_id or case.needs_approval:
        config["configurable"] = {"thread_id": case.session_id or case.script.name}
    return config


def inputs(case):
    """The question and, after a pause, the None that resumes."""
    yield {"messages": [("user", case.question)]}
    if case.needs_approval:
        case.pause()
        yield None


def is_answer(chunk, metadata):
    return (
        isinstance(chunk, AIMessageChunk) and chunk.text and metadata["langgraph_node"] == "model"
    )


def run(case):
    agent = make_agent(case)
    for given in inputs(case):
        state = agent.invoke(given, config_of(case))
    return state["messages"][-1].text


async def arun(case):
    agent = await amake_agent(case)
    for given in inputs(case):
        state = await agent.ainvoke(given, config_of(case))
    return state["messages"][-1].text


def stream(case):
    agent = make_agent(case)
    for given in inputs(case):
        for chunk, metadata in agent.stream(given, config_of(case), stream_mode="messages"):
            if is_answer(chunk, metadata):
                yield chunk.text
                if case.stops_early:
                    return


async def astream(case):
    agent = await amake_agent(case)
    for given in inputs(case):
        async for chunk, metadata in agent.astream(given, config_of(case), stream_mode="messages"):
            if is_answer(chunk, metadata):
                yield chunk.text
                if case.stops_early:
                    return


def ask(case, question):
    return make_model(case).invoke(question).text


def instrument(tracer_provider):
    from openinference.instrumentation.langchain import LangChainInstrumentor
    from openinference.instrumentation.openai import OpenAIInstrumentor

    LangChainInstrumentor().instrument(tracer_provider=tracer_provider)
    OpenAIInstrumentor().instrument(tracer_provider=tracer_provider)
