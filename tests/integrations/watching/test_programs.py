"""Ordinary programs that the conformance table does not have."""

import asyncio
import dataclasses
import json
from concurrent.futures import ThreadPoolExecutor

import agents
import anthropic
import openai
import pydantic
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel as CannedModel

import runlens_stream
from tests.conformance.provider import ToolCall, Turn
from tests.integrations.support import counts, of_type, types
from tests.integrations.watching.test_details import chat_model, graph_of, pay, plan
from tests.integrations.watching.test_sdks import ANSWER, ASKS, answering, ask, chat_body, elsewhere


@tool
def weather(city: str) -> str:
    """The weather in a city."""
    return "rain"


class Place(pydantic.BaseModel):
    city: str


@dataclasses.dataclass(frozen=True)
class FrozenError(Exception):
    pass


def raise_frozen():
    raise FrozenError


def served(script):
    """The provider's own count of calls, and of tokens in and out."""
    usages = [each.usage for each in script.served]
    return len(usages), *(sum(u[key] for u in usages) for key in ("input_tokens", "output_tokens"))


def by_arguments(call):
    return ToolMessage(weather.invoke(call["args"]), tool_call_id=call["id"])


def by_hand(call):
    return ToolMessage("rain", tool_call_id=call["id"])


@pytest.mark.parametrize("run_tool", [weather.invoke, by_arguments, by_hand])
def test_a_loop_on_a_langchain_model_is_one_run(provider, runs, run_tool):
    script = provider.script([ASKS, ASKS, ANSWER])
    model = chat_model(script).bind_tools([weather])
    messages = [HumanMessage("Weather?")]
    while (answer := model.invoke(messages, {"tags": ["beta"]})).tool_calls:
        messages += [answer, *map(run_tool, answer.tool_calls)]
    (events,) = runs()
    assert counts(events) == (*served(script), 2, 2, 0)
    assert (events[0]["data"]["tags"], types(events)[-1]) == (["beta"], "run.completed")


def test_a_langchain_tool_that_no_model_asked_for_joins_no_loop(provider, runs):
    chat_model(provider.script([ASKS])).bind_tools([weather]).invoke("Weather?")
    weather.invoke({"city": "Rome"})
    assert sorted(types(events)[-1] for events in runs()) == ["run.completed", "tool.requested"]


@pytest.mark.parametrize("choice", ["weather", "any"])
def test_a_tool_that_a_langchain_model_must_call_is_its_answer(provider, runs, choice):
    model = chat_model(provider.script([ASKS])).bind_tools([weather], tool_choice=choice)
    model.invoke("Weather?")
    assert types(runs()[0])[-2:] == ["llm.responded", "run.completed"]


def test_a_structured_answer_that_is_corrected_is_no_failed_tool(provider, runs):
    answers = [Turn(tool_calls=(ToolCall("Place", {key: "Oslo"}),)) for key in ("town", "city")]
    agent = create_agent(chat_model(provider.script(answers)), response_format=ToolStrategy(Place))
    agent.invoke({"messages": ["Where?"]})
    assert (counts(runs()[0])[0], of_type(runs()[0], "tool.requested")) == (2, [])


def confirm(state):
    interrupt("Sure?")


@pytest.mark.parametrize(
    ("first", "stop"),
    [(confirm, {}), (plan, {"interrupt_before": ["pay"]}), (plan, {"interrupt_after": ["plan"]})],
)
def test_a_graph_waits_though_its_reader_leaves_at_the_interrupt(runs, first, stop):
    graph = graph_of(first, pay, checkpointer=InMemorySaver(), **stop)
    config = {"configurable": {"thread_id": "t"}}
    for update in graph.stream({"messages": []}, config):
        if "__interrupt__" in update:
            break
    assert runs()[0][-1]["data"].get("to_state") == "waiting_for_approval"
    graph.invoke(None if stop else Command(resume="yes"), config)
    (events,) = runs()
    assert types(events)[-1] == "run.completed"


def test_anthropics_tool_runner_is_one_run(provider, runs):
    @anthropic.beta_tool
    def weather(city: str) -> str:
        """The weather in a city."""
        return "rain"

    script = provider.script([ASKS, ASKS, ANSWER])
    with anthropic.Anthropic(base_url=script.url, api_key="made-up") as client:
        messages = [{"role": "user", "content": "Weather?"}]
        client.beta.messages.tool_runner(
            model="m", max_tokens=9, tools=[weather], messages=messages
        ).until_done()
    assert [counts(events) for events in runs()] == [(*served(script), 2, 2, 0)]


def test_a_loop_goes_on_though_its_program_adds_a_remark_to_the_results(runs):
    client = answering(openai.OpenAI, chat_body("call_0"), chat_body())
    messages = elsewhere(ask, client)
    messages.append({"role": "tool", "tool_call_id": "call_0", "content": "rain"})
    messages.append({"role": "user", "content": "Be brief."})
    client.chat.completions.create(model="m", messages=messages)
    assert [counts(events) for events in runs()] == [(2, 200, 20, 1, 1, 0)]


async def test_a_tool_that_openai_agents_times_out_has_failed(provider, runs):
    @agents.function_tool(timeout=0.01)
    async def weather(city: str):
        await asyncio.Event().wait()

    script = provider.script([ASKS, ANSWER])
    async with openai.AsyncOpenAI(base_url=f"{script.url}/v1", api_key="made-up") as client:
        model = agents.OpenAIResponsesModel("m", client)
        await agents.Runner.run(agents.Agent("a", model=model, tools=[weather]), "Weather?")
    (events,) = runs()
    assert [end["data"]["error_code"] for end in of_type(events, "tool.failed")] == [
        "ToolTimeoutError"
    ]


def test_a_bare_call_inside_a_trace_of_openai_agents_is_in_its_run(runs):
    client = answering(openai.OpenAI, chat_body(), chat_body())
    with agents.trace("triage"):
        ask(client)
    ask(client)
    calls = {events[0]["data"]["name"]: counts(events)[0] for events in runs()}
    assert calls == {"triage": 1, "m": 1}


async def test_a_fallback_is_named_after_the_model_that_answered(runs):
    def refuse(*_):
        raise pydantic_ai.ModelHTTPError(500, "first")

    model = FallbackModel(FunctionModel(refuse), CannedModel(model_name="second"))
    await pydantic_ai.Agent(model).run("Weather?")
    assert of_type(runs()[0], "llm.responded")[0]["data"]["model"] == "second"


@pytest.mark.parametrize("capture", [False, True])
def test_what_a_validation_error_quotes_is_content(provider, runs, root, capture):
    runlens_stream.watch(root, capture_content=capture)
    script = provider.script([Turn(tool_calls=(ToolCall("weather", {"town": "Oslo"}),)), ANSWER])
    create_agent(chat_model(script), [weather]).invoke({"messages": ["Weather?"]})
    with (
        openai.OpenAI(base_url=f"{script.url}/v1", api_key="made-up") as client,
        pytest.raises(pydantic.ValidationError, match="rains"),
    ):
        client.chat.completions.parse(model="m", messages=[], response_format=Place)
    errors = json.dumps(
        [event for events in runs() for event in events if "fail" in event["event_type"]]
    )
    assert "Field required" in errors
    assert ("Oslo" in errors, "rains" in errors) == (capture, capture)


def test_a_frozen_exception_passes_through_a_pool(watching):
    with ThreadPoolExecutor() as pool:
        assert type(pool.submit(raise_frozen).exception()) is FrozenError
