"""The span processor, for frameworks that speak OpenTelemetry."""

from collections.abc import Callable
from typing import Any

from opentelemetry import propagate, trace
from opentelemetry.context import Context
from opentelemetry.propagators.textmap import TextMapPropagator
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, DEFAULT_OFF, Sampler

from runlens_stream.integrations.spans import SpanData, read_span
from runlens_stream.integrations.steps import Step, new_event_id
from runlens_stream.integrations.watching.tracer import Tracer

SOURCE = "otel"


class RunLensSpanProcessor(SpanProcessor):
    """`is_covered(scope)` tells of instrumentations whose framework is followed directly."""

    def __init__(self, tracer: Tracer, is_covered: Callable[[str], bool]) -> None:
        self._tracer = tracer
        self._is_covered = is_covered

    def on_start(self, span: ReadableSpan, parent_context: Context | None = None) -> None:
        with self._tracer.guard():
            step = self._read(span)
            parent_key = span.parent and (span.parent.trace_id, span.parent.span_id)
            call = self._tracer.start(
                SOURCE, _key(span), parent_key, step, encloses=step.kind != "other"
            )
            if (step.kind == "agent" and span.attributes) or step.call_id:
                call.open()
            else:
                self._tracer.open_soon(call, lambda: self._read(span))

    def on_end(self, span: ReadableSpan) -> None:
        with self._tracer.guard():
            step = self._read(span)
            # OpenTelemetry leaves the status of a cancelled span unset.
            escaping = self._tracer.escaping(SOURCE, _key(span))
            if escaping and escaping.status == "cancelled":
                step.failure = escaping
            self._tracer.end(SOURCE, _key(span), step)

    def _read(self, span: ReadableSpan) -> Step:
        scope = span.instrumentation_scope.name if span.instrumentation_scope else ""
        # Whoever asks an MCP server reports the tool call too, and under its own id.
        is_echo = span.kind is trace.SpanKind.CLIENT and "mcp.method.name" in (
            span.attributes or ()
        )
        if is_echo or self._is_covered(scope):
            return Step("other")
        failed = span.status.status_code is trace.StatusCode.ERROR
        parts = SpanData(
            new_event_id(),
            span.name,
            scope,
            span.start_time or 0,
            span.end_time,
            span.attributes or {},
            (span.status.description or "") if failed else None,
            [(event.name, event.attributes or {}) for event in span.events],
            [event.timestamp for event in span.events],
        )
        return read_span(parts, self._tracer.content)


def _key(span: ReadableSpan) -> tuple[int, int]:
    return span.context.trace_id, span.context.span_id


class _WithoutSpans(TextMapPropagator):
    """Spans that exist only on our account must not add a `traceparent` to the agent's requests."""

    def __init__(self, propagator: TextMapPropagator) -> None:
        self._propagator = propagator

    @property
    def fields(self) -> set[str]:
        return self._propagator.fields

    def extract(self, *args: Any, **kwargs: Any) -> Context:
        return self._propagator.extract(*args, **kwargs)

    def inject(
        self, carrier: Any, context: Context | None = None, *args: Any, **kwargs: Any
    ) -> None:
        without = trace.set_span_in_context(trace.INVALID_SPAN, context)
        self._propagator.inject(carrier, without, *args, **kwargs)


class OpenTelemetry:
    """Joins the global tracer provider, or installs one if there is none."""

    def __init__(self, tracer: Tracer, is_covered: Callable[[str], bool]) -> None:
        self._is_ours = isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
        if self._is_ours:
            trace.set_tracer_provider(TracerProvider())
            propagate.set_global_textmap(_WithoutSpans(propagate.get_global_textmap()))
        # Not checked for its class: Logfire's wraps the SDK's and has the same method.
        self._provider = trace.get_tracer_provider()
        self._provider.add_span_processor(  # type: ignore[attr-defined]
            RunLensSpanProcessor(tracer, is_covered)
        )
        self._tracer = tracer
        self._pydantic_ai_settings: object = False

    def obstacle(self) -> str | None:
        if isinstance(self._provider.get_tracer(__name__), trace.NoOpTracer):
            return "OTEL_SDK_DISABLED is set"
        sampler = getattr(self._provider, "sampler", None)
        never: tuple[Sampler, ...] = (ALWAYS_OFF, DEFAULT_OFF)
        if sampler and sampler.get_description() in [off.get_description() for off in never]:
            return "the tracer provider's sampler is always off"
        return None

    def instrument_pydantic_ai(self) -> None:
        """Switch its spans on, unless the user has."""
        from pydantic_ai import Agent, InstrumentationSettings

        if Agent._instrument_default in (False, self._pydantic_ai_settings):
            # Digests need arguments, but the user's exporters must not get prompts on our account.
            with_content = self._is_ours or self._tracer.content.capture
            settings = InstrumentationSettings(
                include_content=with_content, include_binary_content=False
            )
            self._pydantic_ai_settings = settings
            Agent.instrument_all(settings)
