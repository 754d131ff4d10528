"""Google ADK reports through spans, but by default leaves a tool's result out of them.

Only the result tells of a wait for approval, and of an error that the model is given.
"""

from collections.abc import Callable
from typing import Any

from opentelemetry import trace
from wrapt import wrap_function_wrapper

from runlens_stream.integrations.conventions.tool_calls import read_adks_outcome
from runlens_stream.integrations.watching import otel
from runlens_stream.integrations.watching.tracer import Tracer


def attach(tracer: Tracer) -> None:
    def trace_tool_call(describe: Callable[..., None], _: None, args: Any, kwargs: Any) -> None:
        describe(*args, **kwargs)
        with tracer.guard():
            # Without one the tool has raised or was cancelled, which its span does show.
            if event := kwargs.get("function_response_event"):
                _end_tool(tracer, kwargs["args"], event.get_function_responses()[0].response)

    wrap_function_wrapper("google.adk.telemetry.tracing", "trace_tool_call", trace_tool_call)


def _end_tool(tracer: Tracer, arguments: object, result: object) -> None:
    context = trace.get_current_span().get_span_context()
    key = context.trace_id, context.span_id
    call = tracer.find(otel.SOURCE, key)
    if call is None or call.refresh is None:
        return
    step = call.refresh()
    tracer.content.take_arguments(step, arguments)
    step.output = tracer.content.keep(result)
    read_adks_outcome(step, result)
    tracer.end(otel.SOURCE, key, step)
