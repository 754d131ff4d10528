"""smolagents' ToolCallingAgent, with OpenAIModel."""

import contextlib
import dataclasses

from smolagents import (
    AgentMaxStepsError,
    ChatMessageStreamDelta,
    LogLevel,
    MCPClient,
    OpenAIModel,
    Tool,
    ToolCallingAgent,
)

from tests.conformance.provider import ToolCall, Turn
from tests.conformance.stacks import _clients

TITLE = "smolagents"
PACKAGES = ("smolagents",)
OWN_TOOLS = ("final_answer",)
ABSENT = {
    "fatal_tool": "It tells the model of every tool's error.",
    "approval": "It has no pause for approval.",
    "session": "It has no session id.",
}


def adapt(turns):
    """The model ends a run by calling `final_answer`."""
    *earlier, last = turns
    if last.tool_calls or last.cut or last.stall or not last.text:
        return turns
    answer = ToolCall("final_answer", {"answer": last.text})
    if last.at_token_limit:  # it is asked again
        return [*turns, Turn(tool_calls=(answer,))]
    return [*earlier, dataclasses.replace(last, tool_calls=(answer,))]


def is_own_message(role, parts):
    """It retells calls and their results to the model as plain text."""
    return role == "tool" or str(parts[0][1]).startswith(
        ("Calling tools:", "Observation:", "Error:")
    )


def make_model(case):
    options = _clients.for_openai(case)
    return OpenAIModel(
        "gpt-4.1",
        api_base=options.pop("base_url"),
        api_key=options.pop("api_key"),
        client_kwargs=options,
    )


def make_tool(function):
    """Not with `@tool`, which reads the function's source."""
    types = {str: "string", int: "integer"}
    parameters = {key: kind for key, kind in function.__annotations__.items() if key != "return"}
    schema = {key: {"type": types[kind], "description": key} for key, kind in parameters.items()}

    class FunctionTool(Tool):
        name = function.__name__
        description = function.__doc__
        inputs = schema
        output_type = "string"
        skip_forward_signature_validation = True

        def forward(self, **arguments):
            return function(**arguments)

    return FunctionTool()


@contextlib.contextmanager
def making_agent(case, **options):
    with contextlib.ExitStack() as stack:
        tools = [make_tool(function) for function in case.tools]
        if case.mcp_url:
            server = {"url": case.mcp_url, "transport": "streamable-http"}
            tools += stack.enter_context(MCPClient(server, structured_output=False))
        agent = ToolCallingAgent(
            tools,
            make_model(case),
            name="travel",
            instructions=case.instructions,
            max_steps=case.max_turns,
            verbosity_level=LogLevel.OFF,
            **options,
        )
        yield agent
    # It returns even then, and calls the run's state `max_steps_error`.
    if isinstance(error := getattr(agent.memory.steps[-1], "error", None), AgentMaxStepsError):
        raise error


def run(case):
    with making_agent(case) as agent:
        return str(agent.run(case.question))


def stream(case):
    with making_agent(case, stream_outputs=True) as agent:
        for event in agent.run(case.question, stream=True):
            if isinstance(event, ChatMessageStreamDelta) and event.content:
                yield event.content
                if case.stops_early:
                    return


def ask(case, question):
    return make_model(case).generate([{"role": "user", "content": question}]).content


def instrument(tracer_provider):
    from openinference.instrumentation.openai import OpenAIInstrumentor
    from openinference.instrumentation.smolagents import SmolagentsInstrumentor

    SmolagentsInstrumentor().instrument(tracer_provider=tracer_provider)
    OpenAIInstrumentor().instrument(tracer_provider=tracer_provider)
