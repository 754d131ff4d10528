"""What only some frameworks have, and models that the wire does not see."""

import agents
import pydantic_ai
import pytest
from agents.testing import ModelStep, ScriptedModel, assistant_message
from langchain_core.caches import InMemoryCache
from langchain_core.documents import Document
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import HumanMessage
from langchain_core.retrievers import BaseRetriever
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from openai import AsyncOpenAI
from pydantic_ai.models.function import FunctionModel

import runlens_stream
from runlens_stream import current_run_id, read_run
from tests.conformance.provider import ToolCall, Turn
from tests.integrations.support import counts, of_type, types
from tests.integrations.watching.frameworks import FRAMEWORKS, PROMPT, LangGraph, PydanticAI


def graph_of(*nodes, **options):
    builder = StateGraph(MessagesState).add_sequence(nodes).add_edge(START, nodes[0].__name__)
    return builder.compile(**options)


def plan(state):
    return {}


def pay(state):
    return {}


def chat_model(script, **options):
    return ChatOpenAI(model="m", base_url=f"{script.url}/v1", api_key="made-up", **options)


def text_of(events):
    return "".join(delta["data"]["text"] for delta in of_type(events, "llm.delta"))


@pytest.mark.parametrize("stop", [{"interrupt_before": ["pay"]}, {"interrupt_after": ["plan"]}])
def test_a_graph_that_stops_at_a_breakpoint_waits_and_goes_on(runs, root, stop):
    graph = graph_of(plan, pay, checkpointer=InMemorySaver(), **stop)
    config = {
        "configurable": {"thread_id": 7},
        "tags": ["beta"],
        "metadata": {"user_id": "u7", "plan": "pro"},
    }
    graph.invoke({"messages": []}, config)
    (events,) = runs()
    assert read_run(events[0]["run_id"], root).status == "waiting"
    labels = {"session_id": "7", "user_id": "u7", "tags": ["beta"], "metadata": {"plan": "pro"}}
    assert labels.items() <= events[0]["data"].items()
    graph.invoke(None, config)
    (events,) = runs()
    assert [node["data"]["name"] for node in of_type(events, "node.completed")] == ["plan", "pay"]
    assert types(events)[-1] == "run.completed"


def test_a_cache_hit_costs_no_tokens(provider, runs):
    script = provider.script([Turn("Yes.")])
    model = chat_model(script, cache=InMemoryCache())

    def twice(state):
        model.invoke("Rain?")
        model.invoke("Rain?")

    graph_of(twice).invoke({"messages": []})
    (served,) = script.served
    (events,) = runs()
    assert counts(events)[1] == served.usage["input_tokens"]
    assert [e["data"].get("cached") for e in of_type(events, "llm.responded")] == [None, True]


@pytest.mark.filterwarnings("ignore:Unexpected type for token usage")  # LangChain's own sum
def test_each_prompt_of_a_batch_is_one_call(provider, runs):
    chat_model(provider.script([Turn("Yes.")])).generate([[HumanMessage("a")], [HumanMessage("b")]])
    assert sorted(counts(events)[:2] for events in runs()) == [(1, 1101), (1, 1202)]


def test_a_retrieval_is_named(runs):
    class Handbook(BaseRetriever):
        def _get_relevant_documents(self, query, *, run_manager):
            return [Document("It rains.")]

    def look_up(state):
        Handbook().invoke("rain")

    graph_of(look_up).invoke({"messages": []})
    assert of_type(runs()[0], "retrieval.completed")[0]["data"] == {"name": "Handbook"}


@pytest.mark.parametrize("framework", [LangGraph, PydanticAI])
async def test_an_unknown_tool_fails_with_any_model(framework, runs):
    async def weather(text: str):
        return "rain"

    await framework([[("wether", "")], "sorry"], weather).run()
    (failed,) = of_type(runs()[0], "tool.failed")
    assert failed["data"]["tool_name"] == "wether"


@pytest.mark.parametrize("framework", FRAMEWORKS)
async def test_a_tool_knows_its_run(framework, runs):
    seen = []

    async def weather(text: str):
        seen.append(current_run_id())

    await framework([[("weather", "")], "done"], weather).run()
    assert (seen, current_run_id()) == ([runs()[0][0]["run_id"]], None)


def test_any_langchain_model_streams_its_text(runs):
    runlens_stream.watch(capture_content=True)
    list(GenericFakeChatModel(messages=iter(["It rains a lot."])).stream(PROMPT))
    assert text_of(runs()[0]) == "It rains a lot."


async def test_any_pydantic_ai_model_streams_its_text_and_keeps_its_instructions(runs, root):
    async def write(*_):
        for word in ("It ", "rains ", "a lot."):
            yield word

    runlens_stream.watch(capture_content=True)
    agent = pydantic_ai.Agent(FunctionModel(stream_function=write), instructions="Be brief.")
    async with agent.run_stream(PROMPT, user_id="u7", metadata={"plan": "pro"}) as answer:
        await answer.get_output()
    (events,) = runs()
    assert text_of(events) == "It rains a lot."
    assert (events[0]["data"]["user_id"], events[0]["data"]["metadata"]) == ("u7", {"plan": "pro"})
    prompt = of_type(events, "llm.requested")[0]["data"]["prompt"]
    said = [(message["role"], message["parts"][0]["content"]) for message in prompt]
    assert said == [("system", "Be brief."), ("user", PROMPT)]


async def test_a_handoff_is_named_and_is_no_tool(provider, runs):
    script = provider.script(
        [Turn(tool_calls=(ToolCall("transfer_to_billing", {}),)), Turn("Paid.")]
    )
    async with AsyncOpenAI(base_url=f"{script.url}/v1", api_key="made-up") as client:
        model = agents.OpenAIResponsesModel("m", client)
        triage = agents.Agent(
            "triage", model=model, handoffs=[agents.Agent("billing", model=model)]
        )
        await agents.Runner.run(triage, PROMPT, run_config=agents.RunConfig(group_id="conv-42"))
    (events,) = runs()
    (handoff,) = of_type(events, "agent.handoff")
    assert (handoff["data"]["from_agent"], handoff["data"]["to_agent"]) == ("triage", "billing")
    assert (counts(events), events[0]["data"]["session_id"]) == ((2, 2303, 439, 0, 0, 0), "conv-42")


async def test_a_tripped_guardrail_is_the_cause(runs, root):
    @agents.output_guardrail
    def no_prices(context, agent, output):
        return agents.GuardrailFunctionOutput(None, tripwire_triggered=True)

    agents.set_trace_processors([])  # after `watch()`, which must go on
    model = ScriptedModel([ModelStep([assistant_message("40 euros")])])
    with pytest.raises(agents.OutputGuardrailTripwireTriggered):
        await agents.Runner.run(agents.Agent("a", model=model, output_guardrails=[no_prices]), "?")
    (events,) = runs()
    assert of_type(events, "hook.blocked")[0]["data"]["hook_name"] == "no_prices"
    assert "no_prices" in str(read_run(events[0]["run_id"], root).diagnosis)
