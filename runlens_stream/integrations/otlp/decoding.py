"""Reading the body of an OTLP trace request, in protobuf or JSON."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from runlens_stream.errors import InvalidEventError, InvalidRequestError, MissingExtraError
from runlens_stream.events.codec import describe_validation_error, parse_json
from runlens_stream.events.memory import Budget, footprint, parse_within, parsed_size
from runlens_stream.integrations.otlp.wire import MalformedError, spend_on_message
from runlens_stream.integrations.spans import SpanData

Item = TypeVar("Item")

PROTOBUF = "application/x-protobuf"

_TRACE_ID = re.compile(r"(?!0{32})[0-9a-f]{32}")
_SPAN_ID = re.compile(r"(?!0{16})[0-9a-f]{16}")
_PARENT_IS_REMOTE = 0x200
_ERROR_STATUSES = (2, "STATUS_CODE_ERROR")


class Received(NamedTuple):
    trace_id: str
    parent_id: str | None
    parent_is_remote: bool
    span: SpanData

    @property
    def has_valid_ids(self) -> bool:
        return bool(_TRACE_ID.fullmatch(self.trace_id) and _SPAN_ID.fullmatch(self.span.id))


def _received(trace_id: str, parent_id: str, flags: int, span: SpanData) -> Received:
    parent = parent_id if _SPAN_ID.fullmatch(parent_id) else None
    return Received(trace_id, parent, bool(flags & _PARENT_IS_REMOTE), span)


@dataclass(frozen=True)
class Refusal:
    """Some spans of a request were not taken, which OTLP calls a partial success."""

    spans: int
    cause: str = "a span needs a trace id of 16 bytes and a span id of 8, in JSON as hex"


def require_protobuf(feature: str) -> None:
    try:
        import opentelemetry.proto.collector.trace.v1.trace_service_pb2  # noqa: F401
    except ImportError:
        raise MissingExtraError(feature, "otel") from None


def read_protobuf(body: bytes, budget: Budget | None = None) -> Iterator[Received]:
    require_protobuf("OTLP in protobuf")
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    try:
        if budget:
            spend_on_message(body, ExportTraceServiceRequest.DESCRIPTOR, budget)
        request = ExportTraceServiceRequest.FromString(body)
    except (DecodeError, MalformedError):
        raise InvalidRequestError("the body is not an ExportTraceServiceRequest") from None
    for scoped in (scoped for part in request.resource_spans for scoped in part.scope_spans):
        scope = scoped.scope.name
        for span in scoped.spans:
            parts = SpanData(
                span.span_id.hex(),
                span.name,
                scope,
                span.start_time_unix_nano,
                span.end_time_unix_nano,
                _protobuf_attributes(span.attributes),
                span.status.message if span.status.code in _ERROR_STATUSES else None,
                [(event.name, _protobuf_attributes(event.attributes)) for event in span.events],
                [event.time_unix_nano for event in span.events],
            )
            yield _received(span.trace_id.hex(), span.parent_span_id.hex(), span.flags, parts)


def protobuf_reply(refusal: Refusal | None) -> bytes:
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

    reply = ExportTraceServiceResponse()
    if refusal:
        reply.partial_success.rejected_spans = refusal.spans
        reply.partial_success.error_message = refusal.cause
    return reply.SerializeToString()


def _protobuf_attributes(pairs: Iterable[Any]) -> dict[str, Any]:
    return {
        pair.key: (value := pair.value).string_value or _protobuf_value(value) for pair in pairs
    }


def _protobuf_value(value: Any) -> Any:
    match value.WhichOneof("value"):
        case None | "bytes_value":
            return None
        case "array_value":
            return [_protobuf_value(item) for item in value.array_value.values]
        case "kvlist_value":
            return _protobuf_attributes(value.kvlist_value.values)
        case field:
            return getattr(value, field)


# The JSON encoding. Any field may be absent or null, and 64-bit numbers may be text.
_Unsigned = Annotated[int, Field(ge=0, lt=2**64)]
# Failing fast, or each of a million bad items would get an error of its own.
_List = Annotated[list[Item], Field(fail_fast=True)]


class _Value(TypedDict, total=False):
    stringValue: str | None
    boolValue: bool | None
    intValue: int | None
    doubleValue: float | None
    arrayValue: "_Array | None"
    kvlistValue: "_Pairs | None"


class _Pair(TypedDict, total=False):
    key: str | None
    value: _Value | None


class _Array(TypedDict, total=False):
    values: _List[_Value] | None


class _Pairs(TypedDict, total=False):
    values: _List[_Pair] | None


class _Named(TypedDict, total=False):
    name: str | None
    attributes: _List[_Pair] | None


class _Event(_Named, total=False):
    timeUnixNano: _Unsigned | None


class _Status(TypedDict, total=False):
    code: int | str | None
    message: str | None


class _Span(_Named, total=False):
    traceId: str | None
    spanId: str | None
    parentSpanId: str | None
    flags: _Unsigned | None
    startTimeUnixNano: _Unsigned | None
    endTimeUnixNano: _Unsigned | None
    status: _Status | None
    events: _List[_Event] | None


class _Scope(TypedDict, total=False):
    name: str | None


# The outer lists are checked an item at a time, so that the request is never held twice.
class _ScopeSpans(TypedDict, total=False):
    scope: _Scope | None
    spans: list[Any] | None


class _ResourceSpans(TypedDict, total=False):
    scopeSpans: list[Any] | None


class _Request(TypedDict, total=False):
    resourceSpans: list[Any] | None


_REQUEST = TypeAdapter(_Request)
_RESOURCE_SPANS = TypeAdapter(_ResourceSpans)
_SCOPE_SPANS = TypeAdapter(_ScopeSpans)
_SPAN = TypeAdapter(_Span)


def read_json(body: bytes, budget: Budget | None = None) -> Iterator[Received]:
    request = _validate(_REQUEST, _parse(body, budget), "")
    for part, outer in _take_each(_RESOURCE_SPANS, request.get("resourceSpans"), "resourceSpans"):
        for scoped, inner in _take_each(_SCOPE_SPANS, part.get("scopeSpans"), f"{outer}scopeSpans"):
            scope = (scoped.get("scope") or {}).get("name") or ""
            for span, _ in _take_each(_SPAN, scoped.get("spans"), f"{inner}spans", budget):
                yield _json_span(span, scope)


def _parse(body: bytes, budget: Budget | None) -> Any:
    try:
        if budget is None:
            return parse_json(body)
        budget.spend(parsed_size(body))
        return parse_within(body, budget)
    except InvalidEventError as error:
        raise InvalidRequestError(f"the body is {error.message}") from None


def _take_each(
    adapter: TypeAdapter[Item], items: list[Any] | None, field: str, budget: Budget | None = None
) -> Iterator[tuple[Item, str]]:
    """Empty the list. Each item comes checked, with the start of its own fields' names."""
    items = items or []
    items.reverse()
    for index in range(len(items)):
        prefix = f"{field}.{index}."
        size = 0
        if budget:
            size = footprint(items[-1]).containers
            budget.require(size)
        yield _validate(adapter, items.pop(), prefix), prefix
        if budget:
            budget.refund(size)


def _validate(adapter: TypeAdapter[Item], value: object, prefix: str) -> Item:
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        field, message = describe_validation_error(error)
        place = prefix if field else prefix.removesuffix(".")
        cause = (place + message).strip()
        raise InvalidRequestError(f"not an OTLP request: {cause}", field=place + field) from None


def json_reply(refusal: Refusal | None) -> dict[str, Any]:
    if refusal is None:
        return {}
    return {"partialSuccess": {"rejectedSpans": str(refusal.spans), "errorMessage": refusal.cause}}


def _json_span(span: _Span, scope: str) -> Received:
    status = span.get("status") or {}
    parts = SpanData(
        (span.get("spanId") or "").lower(),
        span.get("name") or "",
        scope,
        span.get("startTimeUnixNano") or 0,
        span.get("endTimeUnixNano") or 0,
        _json_attributes(span.get("attributes")),
        (status.get("message") or "") if status.get("code") in _ERROR_STATUSES else None,
        [
            (event.get("name") or "", _json_attributes(event.get("attributes")))
            for event in span.get("events") or ()
        ],
        [event.get("timeUnixNano") or 0 for event in span.get("events") or ()],
    )
    trace_id, parent_id = span.get("traceId") or "", span.get("parentSpanId") or ""
    return _received(trace_id.lower(), parent_id.lower(), span.get("flags") or 0, parts)


def _json_attributes(pairs: list[_Pair] | None) -> dict[str, Any]:
    return {pair.get("key") or "": _json_value(pair.get("value") or {}) for pair in pairs or ()}


def _json_value(value: _Value) -> Any:
    if array := value.get("arrayValue"):
        return [_json_value(item) for item in array.get("values") or ()]
    if pairs := value.get("kvlistValue"):
        return _json_attributes(pairs.get("values"))
    return next((item for item in value.values() if item is not None), None)
