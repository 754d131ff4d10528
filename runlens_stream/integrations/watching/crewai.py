"""Following CrewAI.

Its event bus reports no end for a call that is cancelled, words errors without their types and
hears nothing of a user's own model class. So crews, flows, agents and models are followed by their
methods, and the bus supplies only what happens inside of those.
"""

from collections.abc import Callable
from typing import Any
from weakref import WeakSet

from crewai import Agent, Crew, Flow
from crewai.agents.agent_builder.base_agent import BaseAgent
from crewai.agents.agent_executor import AgentExecutor
from crewai.events import crewai_event_bus
from crewai.events.types import flow_events, llm_events, llm_guardrail_events, tool_usage_events
from crewai.flow.async_feedback import HumanFeedbackPending
from crewai.knowledge.knowledge import Knowledge
from crewai.llms.base_llm import BaseLLM
from crewai.memory.unified_memory import Memory
from crewai.tools.tool_failure import ToolExecutionFailedError
from crewai.types.usage_metrics import UsageMetrics
from crewai.utilities.agent_utils import extract_tool_call_info, is_inside_event_loop

from runlens_stream.integrations.recording.calls import LiveCall
from runlens_stream.integrations.recording.context import current_call
from runlens_stream.integrations.steps import Kind, Step, StepError, finish_reason_of, usage_of
from runlens_stream.integrations.watching.tracer import Tracer
from runlens_stream.integrations.watching.wrapping import (
    Invocation,
    follow,
    follow_subclasses,
    is_directly_in,
    write_chunk,
)

SOURCE = "crewai"

_BLOCKED = "Tool execution blocked by hook."


def attach(tracer: Tracer) -> None:
    follow(tracer, _CrewRun, Crew, "kickoff", "akickoff")
    follow(tracer, _FlowRun, Flow, "kickoff_async", "resume_async")
    follow(tracer, _FlowMethod, Flow, "_execute_method")
    follow(tracer, _AgentKickoff, Agent, "kickoff")
    follow(tracer, _AgentRun, Agent, "kickoff_async")
    follow_subclasses(tracer, _AgentRun, BaseAgent, "execute_task", "aexecute_task")
    follow(tracer, _ToolCall, AgentExecutor, "_execute_single_native_tool_call")
    follow(tracer, _Retrieval, Knowledge, "query", "aquery")
    follow(tracer, _Retrieval, Memory, "recall")
    follow_subclasses(tracer, _ModelCall, BaseLLM, "call", "acall")
    _Listener(tracer).listen()


class _Invocation(Invocation):
    source = SOURCE

    def returned(self, result: Any) -> None:
        super().returned(getattr(result, "raw", result))

    def raised(self, error: BaseException) -> None:
        super().raised(error)
        if isinstance(error, ToolExecutionFailedError):  # its own message quotes the task
            self.call.step.failure = _error_of(error.record.failure)


class _CrewRun(_Invocation):
    def describe(self) -> Step | None:
        if self.instance.stream:  # it calls itself again, unstreamed, once somebody reads
            return None
        step = Step("agent", self.instance.name or "crew")
        return None if is_directly_in(SOURCE, step) else step


class _FlowRun(_Invocation):
    def describe(self) -> Step | None:
        flow = self.instance
        if flow.is_crewai_internal or flow.stream:
            return None
        step = Step("agent", flow.name or type(flow).__name__)
        inputs = self.argument(0, "inputs")
        # The id under which its state is kept between turns and across a pause.
        given_id = inputs.get("id") if isinstance(inputs, dict) else None
        step.label(session_id=given_id)
        step.conversation_id = step.session_id or flow.flow_id
        return step

    def returned(self, result: Any) -> None:
        if isinstance(result, HumanFeedbackPending):
            self.call.step.approval = "pending"
        else:
            super().returned(result)


class _FlowMethod(_Invocation):
    def describe(self) -> Step | None:
        if self.instance.is_crewai_internal:
            return None
        return Step("node", str(self.argument(0, "method_name")))

    def returned(self, result: Any) -> None:
        super().returned(result[0])

    def raised(self, error: BaseException) -> None:
        if isinstance(error, HumanFeedbackPending):
            self.call.step.approval = "pending"
        else:
            super().raised(error)


class _AgentRun(_Invocation):
    def describe(self) -> Step | None:
        step = Step("agent", self.instance.role.strip())
        return None if is_directly_in(SOURCE, step) else step  # it retries by calling itself


class _AgentKickoff(_AgentRun):
    def describe(self) -> Step | None:
        # In a loop it only returns the coroutine of `kickoff_async`.
        return None if is_inside_event_loop() else super().describe()


class _ToolCall(_Invocation):
    def describe(self) -> Step | None:
        request = extract_tool_call_info(self.argument(0, "tool_call"))
        if request is None:
            return None
        call_id, name, arguments = request
        step = Step("tool", name, call_id=call_id)
        self.tracer.content.take_arguments(step, arguments)
        return step

    def returned(self, result: Any) -> None:
        _conclude_tool(self.tracer, self.call.step, result["result"], result.get("tool_failure"))


class _Retrieval(_Invocation):
    def describe(self) -> Step:
        return Step("retrieval", type(self.instance).__name__)


class _ModelCall(_Invocation):
    def describe(self) -> Step | None:
        step = Step("llm", self.instance.model, provider=self.instance.provider)
        if is_directly_in(SOURCE, step):
            return None
        step.input = self.tracer.content.messages(self.argument(0, "messages"))
        return step

    def returned(self, result: Any) -> None:
        answer = result
        if isinstance(result, list):
            requests = filter(None, map(extract_tool_call_info, result))
            calls = [
                {"id": call_id, "name": name, "arguments": arguments}
                for call_id, name, arguments in requests
            ]
            answer = {"tool_calls": calls}
        elif hasattr(result, "model_dump_json"):
            answer = result.model_dump_json()
        self.call.step.output = self.tracer.content.messages(answer, "assistant")


def _error_of(failure: Any) -> StepError:
    return StepError(failure.code or failure.reason.value, failure.message, failure.retryable)


def _conclude_tool(tracer: Tracer, step: Step, result: Any, failure: Any) -> None:
    if failure:
        step.failure = _error_of(failure)
    elif isinstance(result, str) and result.startswith(_BLOCKED):
        step.approval = "denied"
        step.failure = StepError("blocked", result)
    else:
        step.output = tracer.content.keep(result)


class _Listener:
    """Its handlers run where the event is emitted, so an event is about the current call."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._refused: WeakSet[Any] = WeakSet()

    def listen(self) -> None:
        handlers = {
            llm_events.LLMStreamChunkEvent: self._on_text,
            llm_events.LLMThinkingChunkEvent: self._on_reasoning,
            llm_events.LLMCallCompletedEvent: self._on_answer,
            tool_usage_events.ToolUsageStartedEvent: self._on_tool_start,
            tool_usage_events.ToolUsageFinishedEvent: self._on_tool_end,
            tool_usage_events.ToolUsageErrorEvent: self._on_tool_error,
            llm_guardrail_events.LLMGuardrailStartedEvent: self._on_guardrail_start,
            llm_guardrail_events.LLMGuardrailCompletedEvent: self._on_guardrail_end,
            flow_events.FlowInputRequestedEvent: self._on_question,
            flow_events.FlowInputReceivedEvent: self._on_reply,
            flow_events.HumanFeedbackRequestedEvent: self._on_question,
            flow_events.HumanFeedbackReceivedEvent: self._on_reply,
        }
        for event_type, handler in handlers.items():
            # Those of `on()` run later, in a pool and in no order.
            crewai_event_bus._register_inline_handler(event_type, self._guarded(handler))
        crewai_event_bus._register_inline_handler(
            tool_usage_events.ToolSelectionErrorEvent, self._on_tool_refused
        )
        crewai_event_bus._register_inline_handler(
            tool_usage_events.ToolValidateInputErrorEvent, self._on_tool_refused
        )

    def _guarded(self, handler: Callable[[LiveCall, Any], None]) -> Callable[[Any, Any], None]:
        def handle(source: Any, event: Any) -> None:
            with self._tracer.guard():
                if call := current_call():
                    handler(call, event)

        return handle

    def _on_text(self, call: LiveCall, event: Any) -> None:
        if _is_our_model(call):
            write_chunk(self._tracer, call, "text", None if event.tool_call else event.chunk)

    def _on_reasoning(self, call: LiveCall, event: Any) -> None:
        if _is_our_model(call):
            write_chunk(self._tracer, call, "reasoning", event.chunk)

    def _on_answer(self, call: LiveCall, event: Any) -> None:
        if not _is_our_model(call):
            return
        call.step.finish_reason = finish_reason_of(event.finish_reason)
        tokens = UsageMetrics.from_provider_dict(event.usage)
        if tokens and tokens.total_tokens:  # it says 0 for whatever was not reported
            call.step.usage = usage_of(
                tokens.prompt_tokens,
                tokens.completion_tokens,
                cache_read=tokens.cached_prompt_tokens or None,
                cache_write=tokens.cache_creation_tokens or None,
                reasoning=tokens.reasoning_tokens or None,
            )

    def _on_tool_start(self, call: LiveCall, event: Any) -> None:
        """For tools that a model asks for in plain text, or that a model's class runs itself."""
        step = Step("tool", event.tool_name)
        if not is_directly_in(SOURCE, step):
            self._tracer.content.take_arguments(step, event.tool_args)
            self._start(step)

    def _on_tool_end(self, call: LiveCall, event: Any) -> None:
        if self._has_started(call, "tool"):
            _conclude_tool(self._tracer, call.step, event.output, event.failure)
            self._end(call)

    def _on_tool_error(self, call: LiveCall, event: Any) -> None:
        if self._has_started(call, "tool"):
            error = event.error
            is_exception = isinstance(error, BaseException)
            call.step.failure = StepError.of(error) if is_exception else StepError("error", error)
            self._end(call)

    def _on_tool_refused(self, request: Any, event: Any) -> None:
        with self._tracer.guard():
            if request in self._refused:  # it parses one request several times before it gives up
                return
            self._refused.add(request)
            step = Step("tool", event.tool_name, failure=StepError(event.type, str(event.error)))
            self._tracer.content.take_arguments(step, event.tool_args)
            self._end(self._start(step))

    def _on_guardrail_start(self, call: LiveCall, event: Any) -> None:
        # The name of one that a model judges is its whole instruction.
        is_worded = event.guardrail_type in ("llm", "hallucination")
        name = f"{event.guardrail_type} guardrail" if is_worded else event.guardrail_name
        self._start(Step("guardrail", name))

    def _on_guardrail_end(self, call: LiveCall, event: Any) -> None:
        if self._has_started(call, "guardrail"):
            if not event.success:
                call.step.failure = StepError("guardrail", event.error, status="blocked")
            self._end(call)

    def _on_question(self, call: LiveCall, event: Any) -> None:
        if run := call.find_run():
            run.wait()

    def _on_reply(self, call: LiveCall, event: Any) -> None:
        if run := call.find_run():
            run.go_on()

    def _start(self, step: Step) -> LiveCall:
        call = self._tracer.start(SOURCE, id(step), None, step)
        call.open()
        return call

    def _has_started(self, call: LiveCall, kind: Kind) -> bool:
        """Whether an event began it. One that a method began ends with that method."""
        return call.step.kind == kind and self._tracer.find(SOURCE, id(call.step)) is call

    def _end(self, call: LiveCall) -> None:
        self._tracer.end(SOURCE, id(call.step))


def _is_our_model(call: LiveCall) -> bool:
    return call.source == SOURCE and call.step.kind == "llm"
