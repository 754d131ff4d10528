"""LlamaIndex's FunctionAgent, with its OpenAI model."""

import contextlib

from llama_index.core.agent.workflow import AgentStream, FunctionAgent
from llama_index.core.memory import Memory
from llama_index.core.tools import FunctionTool
from llama_index.core.workflow import Context, HumanResponseEvent, InputRequiredEvent
from llama_index.llms.openai import OpenAI
from llama_index.tools.mcp import BasicMCPClient, McpToolSpec

TITLE = "LlamaIndex"
PACKAGES = ("llama-index-core", "llama-index-workflows")
ABSENT = {
    **dict.fromkeys(
        ("fatal_tool", "cancelled_sibling"), "It tells the model of every tool's error."
    ),
    "starlette": "Its agents are async only.",
}


def make_model(case):
    return OpenAI(
        model="gpt-4.1",
        api_base=case.openai_url,
        api_key=case.api_key,
        max_retries=case.max_retries,
        timeout=case.timeout,
        additional_kwargs={"stream_options": {"include_usage": True}},
    )


def make_tool(case, function):
    async def once_approved(ctx: Context, city: str) -> str:
        await ctx.wait_for_event(HumanResponseEvent, waiter_event=InputRequiredEvent())
        return function(city)

    if case.needs_approval:
        return FunctionTool.from_defaults(once_approved, name=function.__name__)
    return FunctionTool.from_defaults(function)


@contextlib.asynccontextmanager
async def running(case, streaming):
    tools = [make_tool(case, function) for function in case.tools]
    if case.mcp_url:
        tools += await McpToolSpec(BasicMCPClient(case.mcp_url)).to_tool_list_async()
    agent = FunctionAgent(
        name="travel",
        llm=make_model(case),
        tools=tools,
        system_prompt=case.instructions,
        streaming=streaming,
    )
    memory = Memory.from_defaults(session_id=case.session_id) if case.session_id else None
    handler = agent.run(user_msg=case.question, memory=memory, max_iterations=case.max_turns)
    try:
        yield handler
    finally:
        if not handler.is_done():  # it goes on without its reader otherwise
            await handler.cancel_run()


async def events_of(case, handler):
    async for event in handler.stream_events():
        if isinstance(event, InputRequiredEvent):
            case.pause()
            handler.ctx.send_event(HumanResponseEvent())
        yield event


async def arun(case):
    async with running(case, streaming=False) as handler:
        async for _ in events_of(case, handler):
            pass
        return str(await handler)


async def astream(case):
    async with running(case, streaming=True) as handler:
        async for event in events_of(case, handler):
            if isinstance(event, AgentStream) and event.delta:
                yield event.delta
                if case.stops_early:
                    return
        await handler


def ask(case, question):
    return make_model(case).complete(question).text


def instrument(tracer_provider):
    from openinference.instrumentation.llama_index import LlamaIndexInstrumentor
    from openinference.instrumentation.openai import OpenAIInstrumentor

    LlamaIndexInstrumentor().instrument(tracer_provider=tracer_provider)
    OpenAIInstrumentor().instrument(tracer_provider=tracer_provider)
