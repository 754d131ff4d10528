"""Strands reports through spans, which show neither a pause for a person nor its resume."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from wrapt import wrap_function_wrapper

from runlens_stream.integrations.recording.calls import LiveCall
from runlens_stream.integrations.steps import Step, new_event_id
from runlens_stream.integrations.watching import otel
from runlens_stream.integrations.watching.tracer import Tracer

_MODULE = "strands.agent.agent"


def attach(tracer: Tracer) -> None:
    conversations = WeakKeyDictionary[object, str]()  # an agent holds one

    def find(span: Any) -> LiveCall | None:
        context = span.get_span_context()
        return tracer.find(otel.SOURCE, (context.trace_id, context.span_id))

    def start(start_span: Callable[..., Any], agent: object, args: Any, kwargs: Any) -> Any:
        span = start_span(*args, **kwargs)
        with tracer.guard():
            if call := find(span):
                _open_in(call, conversations.setdefault(agent, new_event_id()))
        return span

    def end(end_span: Callable[..., Any], agent: Any, args: Any, kwargs: Any) -> Any:
        with tracer.guard():
            result = kwargs.get("response")
            call = find(agent.trace_span)
            if result and result.stop_reason == "interrupt" and call and call.run:
                call.run.timeline.is_interrupted = True
        return end_span(*args, **kwargs)

    wrap_function_wrapper(_MODULE, "Agent._start_agent_trace_span", start)
    wrap_function_wrapper(_MODULE, "Agent._end_agent_trace_span", end)


def _open_in(call: LiveCall, conversation_id: str) -> None:
    """A run that waits goes on when the next call of its conversation opens."""
    read_span = call.refresh

    def read_with_conversation() -> Step:
        step = read_span() if read_span else call.step
        step.conversation_id = conversation_id
        return step

    call.refresh = read_with_conversation
    call.open()
    call.step.conversation_id = conversation_id  # in case it was open already
