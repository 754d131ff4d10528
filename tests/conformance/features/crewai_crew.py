"""CrewAI's teams, guardrails and flows."""

import asyncio
import threading

import pytest
from crewai import LLM, Agent, BaseLLM, Crew, Flow, Task
from crewai.flow import human_feedback, listen, start
from crewai.flow.async_feedback import HumanFeedbackPending
from crewai.flow.persistence import SQLiteFlowPersistence
from crewai.knowledge.source.string_knowledge_source import StringKnowledgeSource
from crewai.tools import tool

from tests.conformance.provider import ToolCall, Turn
from tests.support.waiting import PATIENCE

ANSWER = "Thought: I know.\nFinal Answer: Yes."


class Scripted(BaseLLM):
    """It sends no request, emits no event, and asks for tools in plain text."""

    answers: list[str]

    def call(self, messages, *args, **options):
        return self.answers.pop(0)

    async def acall(self, messages, *args, **options):
        return self.call(messages)

    def supports_function_calling(self):
        return False


@tool
def halve(number: int) -> int:
    """Halve a number."""
    return number // 2


def scripted(*answers):
    return Scripted(model="scripted", answers=list(answers))


def openai_model(script):
    options = {"base_url": f"{script.url}/v1", "api_key": "made-up", "max_retries": 0}
    return LLM(model="openai/gpt-4.1", **options)


def make_agent(model, role="clerk", **options):
    return Agent(role=role, goal="Help.", backstory="None.", llm=model, **options)


def make_crew(*agents, **options):
    task = Task(description="Rain?", expected_output="An answer.", agent=agents[0], **options)
    return Crew(agents=list(agents), tasks=[task])


def test_tools_that_are_asked_for_in_plain_text(recorded):
    asks = 'Thought: Go.\nAction: {}\nAction Input: {{"number": 4}}'.format
    make_crew(make_agent(scripted(asks("halve"), asks("fly"), ANSWER), tools=[halve])).kickoff()
    assert recorded.outline() == [
        "agent clerk: completed",
        "  llm scripted: responded",
        "  tool halve: completed",
        "  llm scripted: responded",
        "  tool fly: failed",
        "  llm scripted: responded",
    ]


def test_a_coworker_is_nested(recorded, provider):
    question = {"question": "Rain?", "context": "None.", "coworker": "expert"}
    asking = Turn(tool_calls=(ToolCall("ask_question_to_coworker", question),))
    clerk = make_agent(openai_model(provider.script([asking, Turn("Yes.")])), allow_delegation=True)
    make_crew(clerk, make_agent(scripted(ANSWER), "expert")).kickoff()
    assert recorded.outline() == [
        "agent clerk: completed",
        "  llm gpt-4.1: responded",
        "  tool ask_question_to_coworker: completed",
        "    agent expert: completed",
        "      llm scripted: responded",
        "  llm gpt-4.1: responded",
    ]


def test_an_agent_that_tries_again_is_one_call(recorded, provider):
    model = openai_model(provider.script([Turn(status=500), Turn("Yes.")]))
    make_crew(make_agent(model)).kickoff()
    assert recorded.outline() == [
        "agent clerk: completed",
        "  llm gpt-4.1: failed",
        "  llm gpt-4.1: responded",
    ]


@pytest.mark.parametrize("is_in_loop", [False, True])
def test_an_agent_alone_is_a_run(recorded, is_in_loop):
    agent = make_agent(scripted(ANSWER))

    async def kick_off():
        return await agent.kickoff("Rain?")

    output = asyncio.run(kick_off()) if is_in_loop else agent.kickoff("Rain?")
    assert recorded.outline() == ["llm scripted: responded"]
    assert recorded.data("run.completed") == [{"name": "clerk", "result": output.raw}]


def test_a_model_call_outlives_its_cancelled_crew(recorded):
    is_called, may_answer = threading.Event(), threading.Event()

    class Slow(Scripted):
        def call(self, *args, **options):
            is_called.set()
            may_answer.wait(PATIENCE)
            return super().call(*args, **options)

    async def cancel():
        crew = make_crew(make_agent(Slow(model="slow", answers=[ANSWER])))
        task = asyncio.create_task(crew.akickoff())
        await asyncio.to_thread(is_called.wait, PATIENCE)
        task.cancel()
        await asyncio.wait([task])
        may_answer.set()

    asyncio.run(cancel())
    assert recorded.outline() == ["agent clerk: cancelled", "  llm slow: responded"]
    assert recorded.run().status == "cancelled"


def test_a_guardrail_blocks_and_then_passes(recorded):
    def is_yes(output):
        return (True, output) if output.raw == "Yes." else (False, "Say yes.")

    make_crew(make_agent(scripted("Final Answer: No.", ANSWER)), guardrail=is_yes).kickoff()
    hooks = [line for line in recorded.outline() if line.startswith("hook")]
    assert hooks == ["hook is_yes: blocked", "hook is_yes: completed"]


def test_knowledge_is_a_retrieval(recorded, provider):
    config = {"api_base": f"{provider.script([Turn()]).url}/v1", "api_key": "made-up"}
    agent = make_agent(
        scripted("rain", ANSWER),
        knowledge_sources=[StringKnowledgeSource(content="It rains in Oslo.")],
        embedder={"provider": "openai", "config": config | {"model_name": "embedder"}},
    )
    make_crew(agent).kickoff()
    outline = recorded.outline()
    at = outline.index("  retrieval Knowledge: completed")
    assert outline[at + 1] == "    llm embedder: responded"


def test_a_flow_holds_its_methods_and_their_crews(recorded):
    class Trip(Flow):
        @start()
        def plan(self):
            return make_crew(make_agent(scripted(ANSWER))).kickoff().raw

        @listen(plan)
        def book(self, plan):
            raise ValueError("sold out")

    with pytest.raises(ValueError, match="sold out"):
        Trip().kickoff({"id": "conv-42"})
    assert recorded.outline() == [
        "node plan: completed",
        "  agent crew: completed",
        "    agent clerk: completed",
        "      llm scripted: responded",
        "node book: failed",
    ]
    assert recorded.data("run.created")[0]["session_id"] == "conv-42"
    assert recorded.data("run.failed")[0]["error_code"] == "ValueError"


def test_a_flow_that_pauses_for_feedback_goes_on_in_the_same_run(recorded, tmp_path):
    class Later:
        def request_feedback(self, context, flow):
            raise HumanFeedbackPending(context)

    class Review(Flow):
        @start()
        @human_feedback(message="Fine?", provider=Later())
        def draft(self):
            return "A draft."

        @listen(draft)
        def publish(self, feedback):
            return "Published."

    persistence = SQLiteFlowPersistence(str(tmp_path / "flows.db"))
    pending = Review(persistence=persistence).kickoff()
    assert recorded.run().status == "waiting"
    Review.from_pending(pending.context.flow_id, persistence).resume("Fine.")
    assert recorded.run().status == "completed"
    assert recorded.outline()[-1] == "node publish: completed"


def test_a_flow_waits_while_it_asks_at_the_console(recorded, monkeypatch):
    class Review(Flow):
        @start()
        @human_feedback(message="Fine?")
        def draft(self):
            return "A draft."

    statuses = []
    monkeypatch.setattr("builtins.input", lambda *_: statuses.append(recorded.run().status) or "")
    Review().kickoff()
    assert [*statuses, recorded.run().status] == ["waiting", "completed"]
