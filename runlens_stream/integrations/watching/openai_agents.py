"""The trace processor for the OpenAI Agents SDK.

The runner announces each model call, whatever the model. A model may add a span of its own,
which then describes that same call.
"""

import sys
from collections.abc import Callable
from typing import Any

from agents import Usage, exceptions
from agents.tracing import (
    AgentSpanData,
    FunctionSpanData,
    GenerationSpanData,
    GuardrailSpanData,
    HandoffSpanData,
    ResponseSpanData,
    Span,
    Trace,
    TracingProcessor,
    add_trace_processor,
    get_current_span,
    get_current_trace,
    get_trace_provider,
)
from agents.tracing.provider import DefaultTraceProvider
from wrapt import wrap_function_wrapper

from runlens_stream._support.cache import LruCache
from runlens_stream.integrations.recording.calls import LiveCall
from runlens_stream.integrations.recording.context import current_call, enclosing, make_current
from runlens_stream.integrations.steps import Step, StepError, usage_of
from runlens_stream.integrations.watching.tracer import Tracer

SOURCE = "openai-agents"
_REPORTED = "error"  # the code of a failure that the SDK reports, which has no type
_MODEL_SPANS = (GenerationSpanData, ResponseSpanData)


class RunLensTraceProcessor(TracingProcessor):
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._resumed: LruCache[str, str] = LruCache(10_000)  # outermost span to its trace
        self._describing: LruCache[str, LiveCall] = LruCache(10_000)  # a model's span to its call
        self._answered: LruCache[LiveCall, None] = LruCache(10_000)  # by their models' spans
        add_trace_processor(self)
        wrap_function_wrapper("agents.tracing.spans", "SpanImpl.set_error", self._on_set_error)
        wrap_function_wrapper("agents.tracing.traces", "TraceImpl.__enter__", self._on_enter)
        wrap_function_wrapper(DefaultTraceProvider, "set_processors", self._stay_registered)
        if hasattr(exceptions, "ToolTimeoutError"):
            wrap_function_wrapper(exceptions, "ToolTimeoutError.__init__", self._on_timeout)
        knows_approvals = hasattr(TracingProcessor, "on_function_tool_call_id")
        if knows_approvals and not hasattr(TracingProcessor, "on_local_tool_start"):  # before 0.30
            runner = "agents.run_internal.tool_execution"
            wrap_function_wrapper(runner, "_invoke_function_tool_with_metadata", self._on_invoke)

    def _on_invoke(self, invoke: Callable[..., Any], _: None, args: Any, kwargs: Any) -> Any:
        self._start_tool()
        return invoke(*args, **kwargs)

    def _stay_registered(
        self, set_processors: Callable[..., Any], provider: Any, args: Any, kwargs: Any
    ) -> None:
        """Programs and instrumentors replace the processors to stop the upload, not to stop us."""
        set_processors(*args, **kwargs)
        if self not in provider.get_processors():
            provider.register_processor(self)

    def register(self) -> None:
        """Join a provider that has replaced the one that we were on."""
        provider = get_trace_provider()
        if isinstance(provider, DefaultTraceProvider) and self not in provider.get_processors():
            add_trace_processor(self)

    def obstacle(self) -> str | None:
        provider = get_trace_provider()
        if not isinstance(provider, DefaultTraceProvider):
            return None
        if provider.is_disabled():
            return "its tracing is disabled; set_trace_processors([]) stops only the upload"
        return None if self in provider.get_processors() else "its trace provider was replaced"

    def on_trace_start(self, trace: Trace) -> None:
        with self._tracer.guard():
            step = Step("agent", trace.name, conversation_id=trace.trace_id, is_workflow=True)
            metadata = dict(getattr(trace, "metadata", None) or {})
            step.label(
                session_id=getattr(trace, "group_id", None),
                user_id=metadata.pop("user_id", None),
                metadata=metadata,
            )
            self._tracer.start(SOURCE, trace.trace_id, None, step, encloses=False).open()

    def on_trace_end(self, trace: Trace) -> None:
        with self._tracer.guard():
            self._end_trace(trace.trace_id)

    def on_span_start(self, span: Span[Any]) -> None:
        with self._tracer.guard():
            self._resume_trace(span)
            data, parent_key = span.span_data, span.parent_id or span.trace_id
            if isinstance(data, _MODEL_SPANS):
                self._start_model(span, parent_key)
            elif isinstance(data, FunctionSpanData):
                call = self._tracer.start(SOURCE, span.span_id, parent_key, Step("tool", data.name))
                self._tracer.open_soon(call, lambda: self._with_arguments(call.step, data))
            else:
                self._tracer.start(SOURCE, span.span_id, parent_key, _step(data)).open()

    def on_function_tool_call_id(self, span: Span[FunctionSpanData], call_id: str) -> None:
        with self._tracer.guard():
            if call := self._tracer.find(SOURCE, span.span_id):
                # The span of a call that waits for approval looks just like a success.
                call.step.call_id, call.step.approval, call.refresh = call_id, "pending", None

    def on_local_tool_start(self, span: Span[AgentSpanData]) -> None:
        self._start_tool()

    def _start_tool(self) -> None:
        with self._tracer.guard():
            tool = get_current_span()
            call = tool and self._tracer.find(SOURCE, tool.span_id)
            if tool and call and isinstance(tool.span_data, FunctionSpanData):
                self._with_arguments(call.step, tool.span_data).approval = None
                call.open()

    def on_model_call_start(self, span: Span[AgentSpanData]) -> None:
        with self._tracer.guard():
            call = self._tracer.start(SOURCE, (span.span_id, "model"), span.span_id, Step("llm"))
            self._tracer.open_soon(call, lambda: call.step)

    def on_model_call_end(self, span: Span[AgentSpanData], usage: Usage) -> None:
        with self._tracer.guard():
            call = self._announced_call(span.span_id)
            if call and (usage.input_tokens or usage.output_tokens):  # the SDK's 0 is unknown
                call.step.usage = usage_of(usage.input_tokens, usage.output_tokens)
            self._tracer.end(SOURCE, (span.span_id, "model"))

    def on_span_end(self, span: Span[Any]) -> None:
        with self._tracer.guard():
            if announced := self._describing.pop(span.span_id):
                self._end_announced_model(span, announced)
            elif call := self._tracer.find(SOURCE, span.span_id):
                self._describe_ending(span, call)
            self._tracer.end(SOURCE, span.span_id)
            if trace_id := self._resumed.pop(span.span_id):
                self._end_trace(trace_id)

    def shutdown(self) -> None:
        """The recorder flushes at exit by itself."""

    def force_flush(self) -> None:
        self._tracer.recorder.flush()

    def _on_set_error(
        self, set_error: Callable[..., Any], span: Any, args: Any, kwargs: Any
    ) -> Any:
        """The SDK redacts an error that it handles, but says so while it is handling it."""
        with self._tracer.guard():
            call = self._tracer.find(SOURCE, span.span_id)
            if call and call.step.kind == "tool":
                call.unreported_failure = self._tracer.escaping(SOURCE, span.span_id)
        return set_error(*args, **kwargs)

    def _on_enter(self, enter: Callable[..., Any], trace: Trace, args: Any, kwargs: Any) -> Any:
        """All in a `with trace()` is in its run. The runner's own trace may outlast its caller."""
        entered = enter(*args, **kwargs)
        with self._tracer.guard():
            call = self._tracer.find(SOURCE, trace.trace_id)
            if call and call not in enclosing(current_call()):
                make_current(call)
        return entered

    def _on_timeout(self, init: Callable[..., None], error: Any, args: Any, kwargs: Any) -> None:
        """By default the SDK makes a result of this error, and the span shows a success."""
        init(*args, **kwargs)
        with self._tracer.guard():
            tool = current_call()
            if tool and tool.step.kind == "tool" and tool.step.name == error.tool_name:
                tool.unreported_failure = StepError(type(error).__name__, str(error), True)

    def _resume_trace(self, span: Span[Any]) -> None:
        """A run that goes on after an approval reports neither a trace's start nor its end."""
        root = self._tracer.find(SOURCE, span.trace_id)
        is_lost = span.parent_id is None and (root is None or root.is_closed)
        if is_lost and (trace := get_current_trace()):
            self._resumed[span.span_id] = trace.trace_id
            self.on_trace_start(trace)

    def _end_trace(self, trace_id: str) -> None:
        if call := self._tracer.find(SOURCE, trace_id):
            call.step.failure = self._tracer.escaping(SOURCE, trace_id)
        self._tracer.end(SOURCE, trace_id)

    def _announced_call(self, agent_id: str) -> LiveCall | None:
        call = self._tracer.find(SOURCE, (agent_id, "model"))
        return call if call and not call.is_closed else None

    def _start_model(self, span: Span[Any], parent_key: str) -> None:
        call = current_call()
        if call and call.source == SOURCE and call.step.kind == "llm":
            self._describing[span.span_id] = call
        else:  # a retry, or a model that is called outside the runner
            call = self._tracer.start(SOURCE, span.span_id, parent_key, Step("llm"))
        self._describe_model(call.step, span.span_data)
        if call.step.name:
            call.open()
        else:  # the wire will name it, though an SDK's first request is slow to go out
            self._tracer.open_soon(call, lambda: call.step, seconds=2)

    def _end_announced_model(self, span: Span[Any], call: LiveCall) -> None:
        self._describe_model(call.step, span.span_data)
        failure = _failure(span) and (StepError.of(sys.exception()) or _failure(span))
        if failure:
            call.step.failure = failure
            call.close()
        else:
            self._answered[call] = None

    def _describe_model(self, step: Step, data: GenerationSpanData | ResponseSpanData) -> None:
        content, usage = self._tracer.content, data.usage or {}
        step.input = content.messages(data.input)
        if isinstance(data, GenerationSpanData):
            step.name, step.output = data.model, content.messages(data.output, "assistant")
        else:
            step.provider = "openai"
            if data.response:
                step.name = data.response.model
                step.output = content.messages(data.response.output, "assistant")
        if usage.get("input_tokens") or usage.get("output_tokens"):
            step.usage = usage_of(usage.get("input_tokens"), usage.get("output_tokens"))

    def _describe_ending(self, span: Span[Any], call: LiveCall) -> None:
        step, data = call.step, span.span_data
        # The SDK redacts its own account of an error, and gives none of a cancellation.
        step.failure = self._tracer.escaping(SOURCE, span.span_id) or step.failure or _failure(span)
        if isinstance(data, _MODEL_SPANS):
            self._describe_model(step, data)
        elif isinstance(data, FunctionSpanData):
            self._with_arguments(step, data).output = self._tracer.content.keep(data.output)
            if step.approval and step.failure:  # it never ran
                is_refusal = step.failure.code == _REPORTED
                step.approval = "denied" if is_refusal else None
        elif isinstance(data, GuardrailSpanData):
            if data.triggered:
                step.failure = StepError("tripwire", "its tripwire was triggered", status="blocked")
            if data.triggered and call.parent and call.parent.step.approval:
                call.parent.step.failure = StepError(_REPORTED, f"blocked by {data.name}")
        elif isinstance(data, HandoffSpanData) and data.to_agent:
            step.kind, step.name, step.input = "handoff", data.to_agent, data.from_agent
            _withdraw_handoffs(call)
        elif isinstance(data, AgentSpanData):
            model = self._announced_call(span.span_id)  # the runner raised, so it has no end
            if model and model not in self._answered:
                model.step.failure = step.failure or StepError("CancelledError", status="cancelled")
            self._tracer.end(SOURCE, (span.span_id, "model"))

    def _with_arguments(self, step: Step, data: FunctionSpanData) -> Step:
        self._tracer.content.take_arguments(step, data.input)
        return step


def _step(data: object) -> Step:
    if isinstance(data, AgentSpanData):
        return Step("agent", data.name)
    if isinstance(data, GuardrailSpanData):
        return Step("guardrail", data.name)
    return Step("other")  # a handoff too, until its target is known


def _withdraw_handoffs(handoff: LiveCall) -> None:
    """A model asks for one as for a tool. The turn's real tools have all been run by now."""
    if run := handoff.find_run():
        offers = run.timeline.offers
        for offer in offers:
            if offer.tool.call_id and not offer.tool.failure:
                offers.take(offer.tool.call_id)


def _failure(span: Span[Any]) -> StepError | None:
    if not span.error:
        return None
    detail = (span.error.get("data") or {}).get("error")
    return StepError(
        _REPORTED, f"{span.error['message']}: {detail}" if detail else span.error["message"]
    )
