"""One way to script an agent on each real framework, with a fake model.

A script is a list of turns: tool calls as (name, argument), a text, or an exception to raise.
Each model call uses 100 input and 10 output tokens.
"""

import agents
import pydantic_ai
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool, ToolException
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

PROMPT = "a private question"

agents.set_trace_processors([])  # no upload


def _next_turn(turns):
    turn = turns.pop(0)
    if isinstance(turn, Exception):
        raise turn
    return turn


class PydanticAI:
    Handled = pydantic_ai.ModelRetry

    def __init__(self, script, *tools, name="assistant", ask=False):
        turns = list(script)

        async def answer(*_):
            turn = _next_turn(turns)
            parts = (
                [TextPart(turn)]
                if isinstance(turn, str)
                else [ToolCallPart(tool, {"text": text}, f"call-{tool}") for tool, text in turn]
            )
            usage = pydantic_ai.RequestUsage(input_tokens=100, output_tokens=10)
            return ModelResponse(parts, usage=usage)

        self._agent = pydantic_ai.Agent(
            FunctionModel(answer),
            name=name,
            tools=[pydantic_ai.Tool(tool, requires_approval=ask) for tool in tools],
            output_type=[str, pydantic_ai.DeferredToolRequests],
        )

    async def run(self):
        self._result = await self._agent.run(PROMPT)

    async def decide(self, approved):
        await self._agent.run(
            message_history=self._result.all_messages(),
            deferred_tool_results=self._result.output.build_results(
                approvals={"call-weather": approved}
            ),
        )


class _ChatModel(BaseChatModel):
    turns: list
    _llm_type = "scripted"

    def bind_tools(self, *_, **__):
        return self

    def _generate(self, *_, **__):
        turn = _next_turn(self.turns)
        text, calls = (turn, []) if isinstance(turn, str) else ("", turn)
        message = AIMessage(
            text,
            tool_calls=[{"name": n, "args": {"text": t}, "id": f"call-{n}"} for n, t in calls],
            usage_metadata={"input_tokens": 100, "output_tokens": 10, "total_tokens": 110},
        )
        return ChatResult(generations=[ChatGeneration(message=message)])


class LangGraph:
    Handled = ToolException

    def __init__(self, script, *tools, name="assistant", ask=False):
        def wrap(tool):
            async def call(text: str):
                if ask:
                    interrupt("may I?")
                return await tool(text)

            return StructuredTool.from_function(
                coroutine=call, name=tool.__name__, description="A tool.", handle_tool_error=True
            )

        self._config = {"configurable": {"thread_id": str(id(self))}} if ask else None
        self._agent = create_agent(
            _ChatModel(turns=list(script)),
            [wrap(tool) for tool in tools],
            name=name,
            checkpointer=InMemorySaver() if ask else None,
        )

    async def run(self):
        await self._agent.ainvoke({"messages": [("user", PROMPT)]}, self._config)

    async def decide(self, approved):
        await self._agent.ainvoke(Command(resume=approved), self._config)


class OpenAIAgents:
    Handled = ValueError
    model_has_spans = True

    def __init__(self, script, *tools, name="assistant", ask=False):
        def step(turn):
            if isinstance(turn, Exception):
                return ModelStep(error=turn)
            output = (
                [assistant_message(turn)]
                if isinstance(turn, str)
                else [function_call(n, {"text": t}, call_id=f"call-{n}") for n, t in turn]
            )
            return ModelStep(output, agents.Usage(1, input_tokens=100, output_tokens=10))

        self._agent = agents.Agent(
            name,
            model=ScriptedModel(map(step, script), emit_traces=self.model_has_spans),
            tools=[agents.function_tool(tool, needs_approval=ask) for tool in tools],
        )

    async def run(self):
        self._result = await agents.Runner.run(self._agent, PROMPT)

    async def decide(self, approved):
        state = self._result.to_state()
        (state.approve if approved else state.reject)(self._result.interruptions[0])
        await agents.Runner.run(self._agent, state)


class OpenAIAgentsWithOwnModel(OpenAIAgents):
    model_has_spans = False


FRAMEWORKS = (PydanticAI, LangGraph, OpenAIAgents, OpenAIAgentsWithOwnModel)
