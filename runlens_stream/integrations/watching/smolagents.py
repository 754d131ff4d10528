"""Following smolagents, whose only hook is a callback after each step."""

from typing import Any

from smolagents import agents, memory, models, tools, utils
from smolagents.local_python_executor import PythonExecutor

from runlens_stream.integrations.offers import ToolCall
from runlens_stream.integrations.recording.context import current_call
from runlens_stream.integrations.steps import Step, StepError, finish_reason_of, usage_of
from runlens_stream.integrations.watching.tracer import Tracer
from runlens_stream.integrations.watching.wrapping import (
    Invocation,
    follow,
    follow_subclasses,
    is_directly_in,
    write_chunk,
)

SOURCE = "smolagents"

_FINAL_ANSWER = "final_answer"  # the tool by which a model gives its answer


def attach(tracer: Tracer) -> None:
    follow(tracer, _AgentRun, agents.MultiStepAgent, "_run_stream")
    follow(tracer, _AnswerCheck, agents.MultiStepAgent, "_validate_final_answer")
    follow(tracer, _RequestedTool, agents.ToolCallingAgent, "execute_tool_call")
    follow(tracer, _ToolInCode, tools.Tool, "__call__")
    follow(tracer, _ToolInCode, tools.PipelineTool, "__call__")
    follow_subclasses(tracer, _CodeExecution, PythonExecutor, "__call__")
    follow_subclasses(tracer, _ModelCall, models.Model, "generate", "generate_stream")


class _Invocation(Invocation):
    source = SOURCE

    def raised(self, error: BaseException) -> None:
        # What it raises in place of a model's or a tool's error is worded as advice to the model.
        if isinstance(error, utils.AgentError) and error.__cause__:
            error = error.__cause__
        super().raised(error)


class _AgentRun(_Invocation):
    def describe(self) -> Step:
        return Step("agent", self.instance.name or type(self.instance).__name__)

    def yielded(self, item: Any) -> None:
        step = self.call.step
        if isinstance(item, agents.ToolOutput) and item.is_final_answer and self.call.run:
            self.call.run.timeline.offers.take(item.id)
        if isinstance(item, memory.FinalAnswerStep):
            step.output = self.tracer.content.keep(item.output)
            # It answers even then, and calls the run's state an error.
            error = getattr(self.instance.memory.steps[-1], "error", None)
            if isinstance(error, utils.AgentMaxStepsError):
                step.failure = StepError.of(error)
            self.end()  # a reader that has the answer need not ask for more

    def returned(self, result: Any) -> None:
        pass

    def raised(self, error: BaseException) -> None:
        super().raised(error)
        failure = self.call.step.failure
        if failure and self.instance.interrupt_switch and type(error) is utils.AgentError:
            failure.status = "cancelled"


class _AnswerCheck(_Invocation):
    def describe(self) -> Step:
        checks = self.instance.final_answer_checks
        names = [getattr(check, "__name__", type(check).__name__) for check in checks]
        return Step("guardrail", ", ".join(names))

    def raised(self, error: BaseException) -> None:
        super().raised(error)
        if self.call.step.failure and isinstance(error, utils.AgentError):
            self.call.step.failure.status = "blocked"


class _RequestedTool(_Invocation):
    """A call that the model asked for, of a tool or a managed agent that may not exist."""

    def describe(self) -> Step:
        name = self.argument(0, "tool_name")
        step = Step("other" if name == _FINAL_ANSWER else "tool", name)
        self.tracer.content.take_arguments(step, self.argument(1, "arguments"))
        return step

    def raised(self, error: BaseException) -> None:
        super().raised(error)
        self.call.step.kind = "tool"  # an answer that is refused is a failed call like any other


class _ToolInCode(_Invocation):
    def describe(self) -> Step | None:
        step = Step("tool", self.instance.name)
        if step.name == _FINAL_ANSWER or current_call() is None or is_directly_in(SOURCE, step):
            return None
        arguments = dict(zip(self.instance.inputs, self.args, strict=False)) | self.kwargs
        arguments.pop("sanitize_inputs_outputs", None)
        self.tracer.content.take_arguments(step, arguments)
        return step


class _CodeExecution(_Invocation):
    def describe(self) -> Step | None:
        step = Step("tool", "python_interpreter")  # as the agent's memory calls it
        if current_call() is None or is_directly_in(SOURCE, step):
            return None
        self.tracer.content.take_arguments(step, {"code": self.argument(0, "code_action")})
        return step

    def returned(self, result: Any) -> None:
        super().returned({"output": result.output, "logs": result.logs})


class _ModelCall(_Invocation):
    def describe(self) -> Step | None:
        step = Step("llm", self.instance.model_id or type(self.instance).__name__)
        if is_directly_in(SOURCE, step):
            return None
        if self.tracer.content.capture:
            prompt = self.argument(0, "messages")
            step.input = self.tracer.content.messages([_as_dict(each) for each in prompt])
        self._deltas: list[Any] = []
        return step

    def yielded(self, item: Any) -> None:
        self._deltas.append(item)
        write_chunk(self.tracer, self.call, "text", item.content)

    def returned(self, result: Any) -> None:
        self._read(result or models.agglomerate_stream_deltas(self._deltas))

    def raised(self, error: BaseException) -> None:
        super().raised(error)
        if self._deltas:
            self._read(models.agglomerate_stream_deltas(self._deltas))

    def _read(self, answer: Any) -> None:
        step, usage = self.call.step, answer.token_usage
        if usage and usage.total_tokens:  # a stream that reported none adds up to 0
            step.usage = usage_of(usage.input_tokens, usage.output_tokens)
        if choices := getattr(answer.raw, "choices", None):
            step.finish_reason = finish_reason_of(choices[0].finish_reason)
        calls = answer.tool_calls or ()
        asked = [ToolCall(call.id, call.function.name, call.function.arguments) for call in calls]
        self.tracer.offer(self.call, asked)
        step.output = self.tracer.content.messages(_as_dict(answer), "assistant")


def _as_dict(message: Any) -> Any:
    if not isinstance(message, models.ChatMessage):
        return message
    calls = [{"id": call.id, "function": vars(call.function)} for call in message.tool_calls or ()]
    # Results are sent as the user's text: they name no call.
    role = "user" if message.role == models.MessageRole.TOOL_RESPONSE else message.role
    return {"role": role, "content": message.content, "tool_calls": calls}
