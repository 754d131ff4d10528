"""LlamaIndex's query engines, chat engines, workflows and teams."""

import asyncio

import pytest
from llama_index.core import Document, MockEmbedding, VectorStoreIndex
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent, ReActAgent
from llama_index.core.llms import CompletionResponse, CustomLLM, LLMMetadata
from llama_index.core.llms.callbacks import llm_completion_callback
from llama_index.core.node_parser import SentenceSplitter
from llama_index.core.schema import TextNode
from llama_index.core.tools import QueryEngineTool
from llama_index.core.workflow import (
    Context,
    HumanResponseEvent,
    InputRequiredEvent,
    StartEvent,
    StopEvent,
    Workflow,
    step,
)
from llama_index.embeddings.openai import OpenAIEmbedding
from llama_index.llms.openai import OpenAI
from llama_index_instrumentation.dispatcher import instrument_tags

from tests.conformance.provider import ToolCall, Turn

RETRIEVAL = ["retrieval VectorIndexRetriever: completed", "  llm mock: responded"]


class Scripted(CustomLLM):
    """It sends no request."""

    model: str = "scripted"
    answers: list[str]

    @property
    def metadata(self):
        return LLMMetadata()

    @llm_completion_callback()
    def complete(self, prompt, formatted=False, **options):
        usage = {"prompt_tokens": 30, "completion_tokens": 4}
        return CompletionResponse(text=self.answers.pop(0), raw={"usage": usage})

    @llm_completion_callback()
    def stream_complete(self, prompt, formatted=False, **options):
        answer = self.answers.pop(0)
        for end, letter in enumerate(answer, 1):
            yield CompletionResponse(text=answer[:end], delta=letter)


def openai_model(script):
    return OpenAI(model="gpt-4.1", api_base=f"{script.url}/v1", api_key="made-up", max_retries=0)


def make_index():
    node = TextNode(text="It rains in Oslo.", embedding=[0.5, 0.5])
    return VectorStoreIndex([node], embed_model=MockEmbedding(2, model_name="mock"))


def test_a_query_is_one_run(recorded):
    with instrument_tags({"session_id": "conv-42", "user_id": 7, "plan": "pro"}):
        make_index().as_query_engine(Scripted(answers=["Yes."])).query("Rain?")
    assert recorded.outline() == [*RETRIEVAL, "llm scripted: responded"]
    assert recorded.data("run.created") == [
        {
            "name": "RetrieverQueryEngine",
            "session_id": "conv-42",
            "user_id": "7",
            "metadata": {"plan": "pro"},
        }
    ]
    assert recorded.data("retrieval.completed")[0]["result"][0]["text"] == "It rains in Oslo."
    assert recorded.run().metrics["token_usage"]["input_tokens"] == 30


def test_a_streamed_query_lasts_until_its_answer_is_read(recorded):
    engine = make_index().as_query_engine(Scripted(answers=["Yes."]), streaming=True)
    response = engine.query("Rain?")
    assert recorded.run().status == "running"
    assert "".join(response.response_gen) == "Yes."
    assert recorded.outline() == [*RETRIEVAL, "llm scripted: responded"]
    assert "".join(delta["text"] for delta in recorded.data("llm.delta")) == "Yes."
    assert recorded.run().events[-1].event_type == "run.completed"


def test_a_streamed_query_fails_with_its_stream(recorded, provider):
    model = openai_model(provider.script([Turn("Yes, it", cut=True)]))

    async def ask():
        response = await make_index().as_query_engine(model, streaming=True).aquery("Rain?")
        return [text async for text in response.response_gen]

    with pytest.raises(Exception, match=r"(?i)connection"):
        asyncio.run(ask())
    assert recorded.outline() == [*RETRIEVAL, "llm gpt-4.1: failed"]
    assert recorded.run().status == "failed"


@pytest.mark.parametrize("mode", ["simple", "context", "condense_plus_context"])
def test_a_streamed_chat_is_one_run(recorded, mode):
    engine = make_index().as_chat_engine(mode, Scripted(answers=["Yes."]))
    assert "".join(engine.stream_chat("Rain?").response_gen) == "Yes."
    assert recorded.outline()[-1] == "llm scripted: responded"
    assert recorded.run().events[-1].event_type == "run.completed"


def test_an_unread_stream_does_not_swallow_the_next_call(recorded):
    model = Scripted(answers=["First.", "Second."])
    unread = model.stream_complete("One?")
    model.complete("Two?")
    assert sorted(run.status for run in recorded.runs()) == ["completed", "running"]
    del unread
    assert sorted(run.status for run in recorded.runs()) == ["cancelled", "completed"]


def test_each_batch_of_embeddings_is_a_call(recorded, provider):
    script = provider.script([Turn()])
    model = OpenAIEmbedding(api_base=f"{script.url}/v1", api_key="made-up", embed_batch_size=2)
    VectorStoreIndex([TextNode(text=letter) for letter in "abc"], embed_model=model)
    told = [data["usage"]["input_tokens"] for data in recorded.data("llm.responded")]
    assert told == [served.usage["input_tokens"] for served in script.served]
    assert [data["operation"] for data in recorded.data("llm.requested")] == ["embeddings"] * 2


def test_work_without_any_call_is_no_run(recorded):
    SentenceSplitter().get_nodes_from_documents([Document(text="It rains. It pours.")])
    assert recorded.runs() == []


def test_a_react_agent_with_a_query_engine_for_a_tool(recorded):
    engine = make_index().as_query_engine(Scripted(answers=["Yes."]))
    action = 'Thought: Look.\nAction: search\nAction Input: {"input": "Rain?"}'
    agent = ReActAgent(
        llm=Scripted(answers=[action, "Thought: Done.\nAnswer: Yes."]),
        tools=[QueryEngineTool.from_defaults(engine, name="search")],
    )

    async def ask():
        return await agent.run(user_msg="Rain?")

    asyncio.run(ask())
    assert recorded.outline() == [
        "llm scripted: responded",
        "tool search: completed",
        *(f"  {line}" for line in RETRIEVAL),
        "  llm scripted: responded",
        "llm scripted: responded",
    ]


def test_a_handoff_names_both_agents(recorded, provider):
    handoff = ToolCall("handoff", {"to_agent": "billing", "reason": "money"})
    model = openai_model(provider.script([Turn(tool_calls=(handoff,)), Turn("Refunded.")]))
    agents = [FunctionAgent(name=name, description=name, llm=model) for name in ("desk", "billing")]

    async def ask():
        return await AgentWorkflow(agents, root_agent="desk").run(user_msg="Refund?")

    asyncio.run(ask())
    (data,) = recorded.data("agent.handoff")
    assert (data["from_agent"], data["to_agent"]) == ("desk", "billing")
    assert recorded.run().metrics["llm_calls"] == 2


class AsksByEvent(Workflow):
    @step
    async def ask(self, event: StartEvent) -> InputRequiredEvent:
        return InputRequiredEvent()

    @step
    def act(self, event: HumanResponseEvent) -> StopEvent:
        return StopEvent(Scripted(answers=["Done."]).complete("Go.").text)


class AsksInAStep(Workflow):
    @step
    async def act(self, context: Context, event: StartEvent) -> StopEvent:
        await context.wait_for_event(HumanResponseEvent, waiter_event=InputRequiredEvent())
        return StopEvent(Scripted(answers=["Done."]).complete("Go.").text)


@pytest.mark.parametrize("workflow", [AsksByEvent, AsksInAStep])
def test_a_workflow_waits_for_a_person(recorded, workflow):
    statuses = []

    async def work():
        handler = workflow().run()
        async for event in handler.stream_events():
            if isinstance(event, InputRequiredEvent):
                statuses.append(recorded.run().status)
                handler.ctx.send_event(HumanResponseEvent())
        await handler

    asyncio.run(work())
    assert [*statuses, recorded.run().status] == ["waiting", "completed"]
    assert recorded.outline()[-2:] == ["node act: completed", "  llm scripted: responded"]


def test_a_workflow_that_times_out_fails_and_cancels_its_step(recorded):
    class Slow(Workflow):
        @step
        async def hang(self, event: StartEvent) -> StopEvent:
            await asyncio.Event().wait()

    async def work():
        await Slow(timeout=0.2).run()

    with pytest.raises(Exception, match="timed out"):
        asyncio.run(work())
    assert recorded.outline() == ["node hang: cancelled"]
    assert recorded.run().events[-1].data["error_code"] == "WorkflowTimeoutError"
