"""smolagents' code agents and teams, with a model that sends no request."""

import gc

import pytest
from smolagents import (
    AgentError,
    ChatMessage,
    ChatMessageStreamDelta,
    CodeAgent,
    LogLevel,
    Model,
    TokenUsage,
    ToolCallingAgent,
    tool,
)


class Scripted(Model):
    def __init__(self, *answers):
        super().__init__(model_id="scripted")
        self.answers = iter(answers)

    def generate(self, messages, **options):
        return ChatMessage("assistant", next(self.answers), token_usage=TokenUsage(30, 4))

    def generate_stream(self, messages, **options):
        for word in next(self.answers).splitlines(keepends=True):
            yield ChatMessageStreamDelta(word)


@tool
def halve(number: int) -> int:
    """Halve an even number.

    Args:
        number: Which.
    """
    if number % 2:
        raise ValueError("it is odd")
    return number // 2


def code_agent(*programs, **options):
    model = Scripted(*(f"<code>\n{program}\n</code>" for program in programs))
    return CodeAgent([halve], model, verbosity_level=LogLevel.OFF, **options)


def test_code_and_the_tools_that_it_calls(recorded):
    assert code_agent("halve(3)", "final_answer(halve(4))").run("Halve it.") == 2
    assert recorded.outline() == [
        "llm scripted: responded",
        "tool python_interpreter: failed",
        "  tool halve: failed",
        "llm scripted: responded",
        "tool python_interpreter: completed",
        "  tool halve: completed",
    ]
    assert recorded.data("tool.requested")[1]["arguments"] == {"number": 3}
    assert recorded.data("run.completed")[0]["result"] == 2
    assert recorded.run().metrics["token_usage"]["input_tokens"] == 60


def test_a_managed_agent_is_nested(recorded):
    helper = code_agent("final_answer(1)", name="helper", description="Helps.")
    model = Scripted(
        '{"name": "helper", "arguments": {"task": "Help."}}',
        '{"name": "final_answer", "arguments": {"answer": "done"}}',
    )
    ToolCallingAgent([], model, managed_agents=[helper], verbosity_level=LogLevel.OFF).run("Go.")
    assert recorded.outline() == [
        "llm scripted: responded",
        "tool helper: completed",
        "  agent helper: completed",
        "    llm scripted: responded",
        "    tool python_interpreter: completed",
        "llm scripted: responded",
    ]


def test_a_streamed_answer_is_live_and_its_tokens_stay_unknown(recorded):
    code_agent("final_answer(1)", stream_outputs=True).run("Go.")
    text = "".join(delta["text"] for delta in recorded.data("llm.delta"))
    assert text == "<code>\nfinal_answer(1)\n</code>"
    assert "usage" not in recorded.data("llm.responded")[0]


def test_a_check_of_the_answer_is_a_guardrail(recorded):
    def is_two(answer, memory, agent):
        return answer == 2

    code_agent("final_answer(1)", "final_answer(2)", final_answer_checks=[is_two]).run("Go.")
    hooks = [line for line in recorded.outline() if line.startswith("hook")]
    assert hooks == ["hook is_two: blocked", "hook is_two: completed"]


def test_the_limit_on_steps_fails_the_run_as_smolagents_says(recorded):
    result = code_agent("1", "2", max_steps=1).run("Go.", return_full_result=True)
    assert result.state == "max_steps_error"
    assert recorded.data("run.failed")[0]["error_code"] == "AgentMaxStepsError"


def test_an_interrupt_cancels_the_run(recorded):
    agent = code_agent("1", step_callbacks=[lambda step, agent: agent.interrupt()])
    with pytest.raises(AgentError, match="interrupted"):
        agent.run("Go.")
    assert recorded.run().status == "cancelled"


def test_interleaved_streams_keep_to_their_own_runs(recorded):
    streams = [code_agent("halve(2)", "final_answer(1)").run("Go.", stream=True) for _ in "ab"]
    list(zip(*streams, strict=True))
    told = [(run.status, run.metrics["llm_calls"]) for run in recorded.runs()]
    assert told == [("completed", 2)] * 2


def test_a_stream_that_is_never_read_is_cancelled(recorded):
    code_agent().run("Go.", stream=True)
    gc.collect()
    assert recorded.run().status == "cancelled"


def test_a_tool_outside_any_agent_is_no_run(recorded):
    assert halve(4) == 2
    assert recorded.runs() == []
