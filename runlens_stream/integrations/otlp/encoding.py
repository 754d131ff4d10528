"""A run's events as GenAI spans. The same events always give the same spans and ids."""

import hashlib
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from runlens_stream import __version__
from runlens_stream.events.catalog import RUN_ENDINGS
from runlens_stream.explain.call_tree import CallTree
from runlens_stream.explain.calls import Call, text_of
from runlens_stream.explain.metrics import Fields
from runlens_stream.explain.model_calls import ModelCall

Attributes = dict[str, Any]

_OPERATIONS = {
    "llm": ("chat", "gen_ai.request.model"),
    "tool": ("execute_tool", "gen_ai.tool.name"),
    "agent": ("invoke_agent", "gen_ai.agent.name"),
    "retrieval": ("retrieval", "gen_ai.data_source.id"),
}
_LABELS = {"session_id": "gen_ai.conversation.id", "user_id": "user.id"}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class RunSpans:
    """Give it a run's events in order. A span comes out when its call, or the run, ends."""

    def __init__(self, run_id: str) -> None:
        self.is_finished = False
        self._run_id = run_id
        self._tree = CallTree()
        self._providers: dict[Call, str | None] = {}  # of the calls that have no span yet
        self._trace_id = b""
        self._name: str | None = None
        self._labels: Attributes = {}
        self._start: Fields = {}  # the event that began the run, or reopened it

    def add(self, event: Fields) -> Span | None:
        event_type, data = event["event_type"], event["data"]
        if not self._start:
            # With the first event, so that a run id that is used again makes another trace.
            self._trace_id = _hash(16, self._run_id.encode(), event["event_id"], event["timestamp"])
        if not self._start or (self.is_finished and event_type == "run.started"):
            self._start, self.is_finished = event, False
        if event_type.startswith("run."):
            self._name = self._name or text_of(data, ("name", "plugin"))
            for key, attribute in _LABELS.items():
                self._labels[attribute] = self._labels.get(attribute) or text_of(data, (key,))
        call = self._tree.add(event)
        if event_type in RUN_ENDINGS and not self.is_finished:
            self.is_finished = True
            return self._run_span(event)
        if call.kind not in _OPERATIONS or (len(call.steps) > 1 and call not in self._providers):
            return None
        provider = self._providers.pop(call, None) or text_of(data, ("provider",))
        if call.status == "open":
            self._providers[call] = provider
            return None
        return self._call_span(call, provider, event)

    def _run_span(self, ending: Fields) -> Span:
        span = self._span("agent", self._name or self._run_id, self._start["timestamp"], ending, {})
        span.span_id = self._run_span_id()
        if ending["event_type"] == "run.failed":
            _mark_failed(span, ending, text_of(ending["data"], ("error_message",)))
        return span

    def _call_span(self, call: Call, provider: str | None, ending: Fields) -> Span:
        attributes: Attributes = {
            "gen_ai.provider.name": provider,
            "gen_ai.tool.call.id": call.call_id if call.kind == "tool" else None,
        }
        if call.kind == "llm":
            attributes |= _model_attributes(call.model)
        span = self._span(call.kind, call.name, call.started_at, ending, attributes)
        if len(call.steps) == 1 and call.duration_ms:  # only its ending was recorded
            lasted = int(min(call.duration_ms * 1e6, span.end_time_unix_nano))
            span.start_time_unix_nano = span.end_time_unix_nano - lasted
        parent = call.parent
        # A tool may name the model call that asked for it as its cause, but is not inside it.
        while parent and parent.kind not in ("agent", "tool"):
            parent = parent.parent
        span.span_id = _hash(8, self._trace_id, call.span_id)
        span.parent_span_id = (
            _hash(8, self._trace_id, parent.span_id) if parent else self._run_span_id()
        )
        if call.went_wrong:
            _mark_failed(span, ending, call.error)
        return span

    def _run_span_id(self) -> bytes:
        return _hash(8, self._trace_id, "run", self._start["event_id"])

    def _span(
        self, kind: str, name: str | None, started_at: str, ending: Fields, more: Attributes
    ) -> Span:
        operation, name_key = _OPERATIONS[kind]
        attributes = {"gen_ai.operation.name": operation, name_key: name, **self._labels, **more}
        operation = attributes["gen_ai.operation.name"]
        if ending["event_type"].endswith(".cancelled"):  # no error, and no success either
            attributes["runlens.cancelled"] = True
        start = _nanoseconds(started_at)
        return Span(
            trace_id=self._trace_id,
            name=f"{operation} {name}" if name else operation,
            kind=Span.SPAN_KIND_CLIENT if kind == "llm" else Span.SPAN_KIND_INTERNAL,
            start_time_unix_nano=start,
            end_time_unix_nano=max(start, _nanoseconds(ending["timestamp"])),
            attributes=_pairs(attributes | {"runlens.run_id": self._run_id}),
        )


def encode_request(spans: Iterable[Span], service_name: str) -> bytes:
    request = ExportTraceServiceRequest()
    part = request.resource_spans.add()
    part.resource.attributes.extend(_pairs({"service.name": service_name}))
    scoped = part.scope_spans.add(spans=spans)
    scoped.scope.name, scoped.scope.version = "runlens-stream", __version__
    return request.SerializeToString()


def _mark_failed(span: Span, ending: Fields, message: str | None) -> None:
    span.status.code, span.status.message = Status.STATUS_CODE_ERROR, message or ""
    error_type = text_of(ending["data"], ("error_code",)) or ending["event_type"]
    span.attributes.extend(_pairs({"error.type": error_type}))


def _model_attributes(model: ModelCall) -> Attributes:
    usage = model.usage
    attributes: Attributes = {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
        "http.request.resend_count": model.retries or None,
        "runlens.cached": model.is_cached or None,
    }
    if model.is_embedding:
        attributes["gen_ai.operation.name"] = "embeddings"
    if model.finish_reason:
        attributes["gen_ai.response.finish_reasons"] = [model.finish_reason]
    if model.first_token_ms is not None:
        attributes["gen_ai.response.time_to_first_chunk"] = model.first_token_ms / 1000
    return attributes


def _pairs(attributes: Attributes) -> list[KeyValue]:
    return [KeyValue(key=key, value=_value(v)) for key, v in attributes.items() if v is not None]


def _value(value: Any) -> AnyValue:
    match value:
        case str():
            return AnyValue(string_value=value)
        case bool():
            return AnyValue(bool_value=value)
        case int():
            return AnyValue(int_value=value)
        case float():
            return AnyValue(double_value=value)
    return AnyValue(array_value=ArrayValue(values=map(_value, value)))


def _hash(size: int, scope: bytes, *parts: str) -> bytes:
    return hashlib.blake2b(scope + ascii(parts).encode(), digest_size=size).digest()


def _nanoseconds(timestamp: str) -> int:
    microseconds = (datetime.fromisoformat(timestamp) - _EPOCH) // timedelta(microseconds=1)
    return min(max(0, microseconds * 1000), 2**64 - 1)
