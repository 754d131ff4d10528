"""A CrewAI crew of one agent and one task, with its native OpenAI model."""

from crewai import LLM, Agent, Crew, Task
from crewai.mcp import MCPServerHTTP
from crewai.tools import tool
from crewai.tools.tool_failure import ToolFailurePolicy
from crewai.types.streaming import StreamChunkType

from tests.conformance.scenarios import ANSWER, SCENARIOS

TITLE = "CrewAI"
PACKAGES = ("crewai",)
ABSENT = {
    **dict.fromkeys(
        ("cancelled", "stops_early", "reader_leaves"),
        "Its model calls run in threads, which cannot be cancelled. Each is recorded to its end.",
    ),
    "cancelled_sibling": "Its tools run in threads, which cannot be cancelled.",
    "approval": "A crew has no pause for approval. A flow's pause is followed.",
    "session": "A crew has no session id. A flow's id is taken for one.",
}


def adapt(turns):
    """After five equal calls it asks for an answer and offers no tools, which ends a loop."""
    return [*turns * 5, ANSWER] if turns == SCENARIOS["loop"].turns else turns


def make_model(case):
    return LLM(
        model="openai/gpt-4.1",
        base_url=case.openai_url,
        api_key=case.api_key,
        max_retries=case.max_retries,
        timeout=case.timeout,
    )


def make_crew(case, stream=False):
    agent = Agent(
        role="travel",
        goal="Help travellers.",
        backstory=case.instructions,
        llm=make_model(case),
        tools=[tool(function) for function in case.tools],
        max_iter=case.max_turns,
        max_retry_limit=0,
        tool_failure_policy=ToolFailurePolicy.RAISE if case.tool_errors_end_run else None,
    )
    if case.mcp_url:
        agent.tools += agent.get_mcp_tools([MCPServerHTTP(url=case.mcp_url)])
        for each in agent.tools[len(case.tools) :]:
            each.name = each.original_tool_name  # without the server's address before it
    task = Task(description=case.question, expected_output="An answer.", agent=agent)
    return Crew(agents=[agent], tasks=[task], stream=stream, cache=False)


def is_text(chunk):
    return chunk.chunk_type == StreamChunkType.TEXT and chunk.content


def run(case):
    return make_crew(case).kickoff().raw


async def arun(case):
    return (await make_crew(case).akickoff()).raw


def stream(case):
    for chunk in filter(is_text, make_crew(case, stream=True).kickoff()):
        yield chunk.content


async def astream(case):
    async with await make_crew(case, stream=True).akickoff() as chunks:
        async for chunk in chunks:
            if is_text(chunk):
                yield chunk.content


def ask(case, question):
    return make_model(case).call(question)


def instrument(tracer_provider):
    from openinference.instrumentation.crewai import CrewAIInstrumentor
    from openinference.instrumentation.openai import OpenAIInstrumentor

    CrewAIInstrumentor().instrument(tracer_provider=tracer_provider)
    OpenAIInstrumentor().instrument(tracer_provider=tracer_provider)
