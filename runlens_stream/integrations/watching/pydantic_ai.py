"""The capability that is added to each run of a pydantic-ai agent."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from pydantic_ai import Agent, DeferredToolRequests, RunContext, capabilities, exceptions, messages
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.instrumented import InstrumentationSettings
from pydantic_ai.result import AgentStream
from wrapt import wrap_function_wrapper

from runlens_stream.events.messages import Message
from runlens_stream.integrations.offers import Outcome, ToolCall, ToolResult
from runlens_stream.integrations.recording.calls import LiveCall
from runlens_stream.integrations.recording.leaving import Leaving
from runlens_stream.integrations.steps import Step, StepError, finish_reason_of, usage_of
from runlens_stream.integrations.watching.tracer import Tracer

SOURCE = "pydantic-ai"
_MODEL = "model"
_OUTCOMES: dict[str, Outcome] = {"success": "succeeded", "denied": "refused", "skipped": "skipped"}


def attach(tracer: Tracer) -> None:
    inspect.signature(Agent.iter).bind_partial(capabilities=())  # raises in versions without
    capability = RunLens(tracer)

    def add_capability(iterate: Callable[..., Any], agent: object, args: Any, kwargs: Any) -> Any:
        given = kwargs.get("capabilities") or ()
        return iterate(*args, **kwargs | {"capabilities": [*given, capability]})

    def tap_stream(iterate: Callable[..., Any], stream: Any, args: Any, kwargs: Any) -> Any:
        with tracer.guard():
            capability.tap(stream._run_ctx.run_id, stream._raw_stream_response)
        return iterate(*args, **kwargs)

    wrap_function_wrapper(Agent, "iter", add_capability)
    # The public hook for a stream's events would make every request stream.
    wrap_function_wrapper(AgentStream, "__aiter__", tap_stream)


@dataclass
class RunLens(AbstractCapability[Any]):
    tracer: Tracer

    def __post_init__(self) -> None:
        self._converter = InstrumentationSettings()

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    def durable_traits(self) -> Any:
        return capabilities.abstract.DurableTraits(safe_at_runtime=True)

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Callable[[], Awaitable[Any]]) -> Any:
        with self._following(ctx.run_id, None, lambda: _agent(ctx)):
            result = await handler()
            with self.tracer.guard():
                if agent := self.tracer.find(SOURCE, ctx.run_id):
                    self._read_result(agent.step, result.output)
            return result

    async def wrap_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        handler: Callable[[ModelRequestContext], Awaitable[messages.ModelResponse]],
    ) -> messages.ModelResponse:
        key = ctx.run_id, _MODEL
        with self._following(key, ctx.run_id, lambda: self._request(ctx, request_context)):
            response = await handler(request_context)
            with self.tracer.guard():
                if call := self.tracer.find(SOURCE, key):
                    self._read_response(call, request_context, response)
            return response

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: messages.ToolCallPart,
        args: Any,
        handler: Callable[[Any], Awaitable[Any]],
        **_: Any,
    ) -> Any:
        key = ctx.run_id, call.tool_call_id
        with self._following(key, ctx.run_id, lambda: self._tool(call), ctx):
            result = await handler(args)
            with self.tracer.guard():
                value = result.return_value if isinstance(result, messages.ToolReturn) else result
                if tool := self.tracer.find(SOURCE, key):
                    tool.step.output = self.tracer.content.keep(value)
            return result

    async def on_tool_validate_error(
        self, ctx: RunContext[Any], *, call: messages.ToolCallPart, error: Exception, **_: Any
    ) -> Any:
        key = ctx.run_id, call.tool_call_id
        with self._following(key, ctx.run_id, lambda: self._tool(call), ctx):
            raise error

    def tap(self, run_id: str, response: Any) -> None:
        """Show the text of a model that the wire does not see."""
        call = self.tracer.find(SOURCE, (run_id, _MODEL))
        if call is None or call.wire or response._event_iterator is not None:
            return
        events = response._get_event_iterator

        def tapped() -> AsyncIterator[Any]:
            del response._get_event_iterator
            return self._show(call, events())

        response._get_event_iterator = tapped

    async def _show(self, call: LiveCall, events: Any) -> AsyncIterator[Any]:
        try:
            async for event in events:
                if call.wire is None:
                    with self.tracer.guard():
                        call.write(SOURCE, *_chunk(event), capture=self.tracer.content.capture)
                yield event
        except Exception as error:
            call.unreported_failure = StepError.of(error)  # the call itself is only cancelled
            raise
        finally:
            if not getattr(events, "ag_running", True):
                await events.aclose()

    def _following(
        self,
        key: object,
        parent_key: object,
        describe: Callable[[], Step],
        tool_context: RunContext[Any] | None = None,
    ) -> Leaving:
        step = Step("other")
        with self.tracer.guard():
            step = describe()
            call = self.tracer.start(SOURCE, key, parent_key, step)
            call.open()
            if step.kind == "llm" and call.parent:  # a stream is opened by the task that reads it
                call.parent.model_call = call

        def leave(error: BaseException | None) -> None:
            if error is not None:
                with self.tracer.guard():
                    _read_error(step, error, tool_context)
            with self.tracer.guard():
                self.tracer.end(SOURCE, key)

        return Leaving(leave)

    def _read_result(self, step: Step, output: object) -> None:
        if isinstance(output, DeferredToolRequests):
            step.approval = "pending"
            waiting = (*output.approvals, *output.calls)
            step.unanswered = tuple((call.tool_name, call.tool_call_id) for call in waiting)
        else:
            step.output = self.tracer.content.keep(output)

    def _request(self, ctx: RunContext[Any], request: ModelRequestContext) -> Step:
        agent = self.tracer.find(SOURCE, ctx.run_id)
        if agent and agent.run and request.messages:
            agent.run.note_results(_results(request.messages[-1]), self.tracer.content)
        model = request.model
        step = Step("llm", model.model_name, provider=model.system)
        sdk = type(getattr(model, "client", None)).__module__.partition(".")[0]
        # The wire shows the prompt as it is once history processors have had their turn.
        if self.tracer.content.capture and sdk not in ("openai", "anthropic"):
            instructions = getattr(request.messages[-1], "instructions", None)
            system = self.tracer.content.messages(instructions, "system") or []
            step.input = system + self._messages(request.messages)
        return step

    def _read_response(
        self, call: LiveCall, request: ModelRequestContext, response: messages.ModelResponse
    ) -> None:
        step, usage = call.step, response.usage
        if isinstance(request.model, FallbackModel):  # whose own name lists all of its models
            step.name = response.model_name
            step.provider = response.provider_name
        if usage.input_tokens or usage.output_tokens:  # its 0 is unknown
            step.usage = usage_of(
                usage.input_tokens,
                usage.output_tokens,
                cache_read=usage.cache_read_tokens or None,
                cache_write=usage.cache_write_tokens or None,
                reasoning=usage.details.get("reasoning_tokens")
                or usage.details.get("thoughts_tokens"),
            )
        step.finish_reason = finish_reason_of(response.finish_reason)
        if self.tracer.content.capture:
            step.output = self._messages([response])
        parameters = request.model_request_parameters
        answers = {tool.name for tool in parameters.output_tools}
        calls = [ToolCall(c.tool_call_id, c.tool_name, c.args) for c in response.tool_calls]
        tools = answers | {tool.name for tool in parameters.function_tools}
        self.tracer.offer(call, calls, tools)
        for asked in calls:
            if asked.name in answers and call.run:  # the model's way to answer, and no tool
                call.run.timeline.offers.take(asked.id)

    def _messages(self, history: list[messages.ModelMessage]) -> list[Message]:
        return (
            self.tracer.content.messages(self._converter.messages_to_otel_messages(history)) or []
        )

    def _tool(self, call: messages.ToolCallPart) -> Step:
        step = Step("tool", call.tool_name, call_id=call.tool_call_id)
        self.tracer.content.take_arguments(step, call.args)
        return step


def _agent(ctx: RunContext[Any]) -> Step:
    step = Step("agent", (ctx.agent and ctx.agent.name) or "agent")
    step.conversation_id = getattr(ctx, "conversation_id", None)
    step.label(
        session_id=step.conversation_id,
        user_id=getattr(ctx, "user_id", None) or (ctx.metadata or {}).get("user_id"),
        metadata=ctx.metadata,
    )
    return step


def _read_error(step: Step, error: BaseException, tool_context: RunContext[Any] | None) -> None:
    if isinstance(error, exceptions.ApprovalRequired | exceptions.CallDeferred):
        step.approval = "pending"
    elif not isinstance(error, exceptions.SkipToolExecution | exceptions.SkipModelRequest):
        step.failure = StepError.of(error)
    may_retry = isinstance(
        error, exceptions.ToolRetryError | exceptions.ModelRetry | ValidationError
    )
    if step.failure and tool_context and may_retry:
        step.failure.retryable = tool_context.retry < tool_context.max_retries


def _results(request: messages.ModelMessage) -> Iterator[ToolResult]:
    for part in request.parts:
        if isinstance(part, messages.ToolReturnPart):
            outcome = _OUTCOMES.get(part.outcome, "failed")
            yield ToolResult(part.tool_call_id, part.content, outcome)
        elif part.part_kind == "retry-prompt":
            yield ToolResult(part.tool_call_id, part.model_response(), "failed")


def _chunk(event: object) -> tuple[str, str]:
    match event:
        case messages.PartStartEvent(part=messages.TextPart(content=text)):
            return "text", text
        case messages.PartStartEvent(part=messages.ThinkingPart(content=text)):
            return "reasoning", text
        case messages.PartDeltaEvent(delta=messages.TextPartDelta(content_delta=text)):
            return "text", text
        case messages.PartDeltaEvent(delta=messages.ThinkingPartDelta(content_delta=str(text))):
            return "reasoning", text
    return "arguments", ""
