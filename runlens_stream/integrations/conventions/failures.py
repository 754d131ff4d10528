"""Whether what a span stands for failed, was cancelled, or waits for approval."""

from runlens_stream.events.parts import parse_if_json
from runlens_stream.integrations.conventions.attributes import SpanData, first, text
from runlens_stream.integrations.steps import Calls, Step, StepError

_CANCELLATIONS = (
    "CancelledError",
    "GeneratorExit",
    "KeyboardInterrupt",
    "AbortError",
    "ResponseAborted",
)
_PASSING = ("TimeoutError", "ConnectionError")
_INTERRUPT = "GraphInterrupt"
_VERCELS_STREAMS = ("chat", "invoke_agent", "ai.streamText", "ai.streamText.doStream")


def read_failure(span: SpanData) -> StepError | None:
    code = text(span.attributes, "error.type")
    if span.attributes.get("runlens.cancelled") is True:  # from another server's exporter
        return StepError("cancelled", status="cancelled")
    if span.error is None and code is None:
        return StepError("AbortError", status="cancelled") if _was_aborted(span) else None
    raised = span.last_event("exception")
    if code in (None, "_OTHER"):
        code = text(raised, "exception.type")
    description = (span.error or "").partition("Traceback (most recent call last)")[0].strip()
    if code is None and description.startswith(_CANCELLATIONS):
        code = next(name for name in _CANCELLATIONS if description.startswith(name))
    code = (code or "error").rpartition(".")[2]
    if code in _CANCELLATIONS:
        return StepError(code, status="cancelled")
    message = text(raised, "exception.message") or description or None
    return StepError(code, message, retryable=code in _PASSING)


def _was_aborted(span: SpanData) -> bool:
    """AI SDK 7 ends the spans of an aborted stream with no error, and with no reason either."""
    return (
        span.is_vercels
        and span.ended_ns is not None
        and text(span.attributes, "gen_ai.operation.name", "ai.operationId") in _VERCELS_STREAMS
        and first(span.attributes, "gen_ai.request.model", "ai.settings.maxRetries") is not None
        and not first(span.attributes, "gen_ai.response.finish_reasons", "ai.response.finishReason")
        and not any(key.startswith(("gen_ai.usage.", "ai.usage.")) for key in span.attributes)
    )


def read_approvals(span: SpanData, step: Step) -> None:
    denials = []
    for name, fields in span.events:
        if name == "exception" and (text(fields, "exception.type") or "").endswith(_INTERRUPT):
            step.approval = "pending"
            step.failure = None
        elif fields.get("pydantic_ai.approval.approved") is False:
            tool_name = text(fields, "gen_ai.tool.name") or "unknown"
            denials.append((tool_name, text(fields, "gen_ai.tool.call.id") or span.id))
    step.denials = tuple(denials)


def unanswered_calls(span: SpanData) -> Calls:
    """pydantic-ai and AI SDK 7 end well when a tool needs approval, and give that tool no span."""
    result = text(span.attributes, "final_result")  # absent if the span has no content
    messages = None
    if span.is_vercels:
        messages = text(span.attributes, "gen_ai.output.messages") or ""
        if '"tool_approval_request"' not in messages:
            return ()
    elif result is None or '"approvals"' in result:
        messages = span.attributes.get("pydantic_ai.all_messages")
    messages = parse_if_json(messages)
    unanswered = {}
    for message in messages[-2:] if isinstance(messages, list) else ():
        parts = message.get("parts") if isinstance(message, dict) else None
        for part in parts if isinstance(parts, list) else ():
            match part:
                case {"type": "tool_call", "id": str(call_id), "name": str(name)}:
                    unanswered[call_id] = name
                case {"type": "tool_call_response", "id": str(call_id)}:
                    unanswered.pop(call_id, None)
    return tuple((name, call_id) for call_id, name in unanswered.items())
