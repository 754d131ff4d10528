"""Reading the span of a tool call."""

from typing import Any

from runlens_stream.events.parts import parse_if_json, tool_response
from runlens_stream.integrations.conventions.attributes import (
    Attributes,
    SpanData,
    count,
    first,
    json_object,
    result_of,
    text,
)
from runlens_stream.integrations.conventions.failures import read_failure
from runlens_stream.integrations.steps import ContentPolicy, Step, StepError

_CALL_ID = (
    "gen_ai.tool.call.id",
    "tool.id",
    "ai.toolCall.id",
    "traceloop.association.properties.lc_tool_call_id",
)
_ARGUMENTS = (
    "gen_ai.tool.call.arguments",
    "tool_arguments",
    "ai.toolCall.args",
    "gcp.vertex.agent.tool_call_args",
    "input.value",
    "traceloop.entity.input",
)
_RESULT = (
    "gen_ai.tool.call.result",
    "tool_response",
    "ai.toolCall.result",
    "gcp.vertex.agent.tool_response",
    "gen_ai.output.messages",
    "output.value",
    "traceloop.entity.output",
)
_CLAUDE_CODES_DETAILS = ("file_path", "full_command", "subagent_type", "skill_name")


def read_tool_call(span: SpanData, step: Step, content: ContentPolicy) -> None:
    attributes = span.attributes
    result = _result(span)
    message = _langchain_tool_message(result)
    step.call_id = text(attributes, *_CALL_ID) or text(message, "tool_call_id")
    content.take_arguments(step, _arguments(span))
    if step.input is None and span.name == "claude_code.tool":
        # Only some of the arguments, so equal ones make no equal calls: there is no digest.
        details = {key: attributes[key] for key in _CLAUDE_CODES_DETAILS if key in attributes}
        step.input = content.keep(details or None)
    if content.capture:
        step.output = tool_response({"response": message.get("content", result)})["response"]
    if "pydantic_ai.tool.deferral.name" in attributes:
        step.approval = "pending"
        step.failure = None
    if span.is_adks:
        read_adks_outcome(step, result)
    is_flagged = isinstance(result, dict) and result.get("isError") is True  # by an MCP server
    if is_flagged or "error" in (message.get("status"), attributes.get("gen_ai.tool.status")):
        step.failure = step.failure or StepError("tool_error", _flagged_error(result, message))
    if step.failure and "pydantic_ai.tool.retry.cause" in attributes:
        attempt = count(attributes, "pydantic_ai.tool.retry.attempt") or 0
        allowed = count(attributes, "pydantic_ai.tool.retry.max_retries") or 0
        step.failure.retryable = attempt <= allowed


def read_tool_phase(span: SpanData, step: Step) -> None:
    """Claude Code has a call's permission and its error on spans inside the call's own."""
    step.call_id = text(span.attributes, "gen_ai.tool.call.id", "tool_use_id")
    step.failure = read_failure(span)
    if span.attributes.get("decision") == "reject":
        step.approval = "denied"


def read_adks_outcome(step: Step, result: object) -> None:
    """ADK tells of an approval, and of an error that the model is given, only in the result."""
    if step.call_id == "<not specified>":  # after an exception
        step.call_id = None
    match result:
        case {"error": str(said)} if said.startswith("This tool call requires confirmation"):
            step.approval = "pending"
            step.failure = None
        case {"error": "This tool call is rejected."}:
            step.approval = "denied"
            step.failure = None
        case {"error": str(said)} if step.failure:
            step.failure.message = said
        case {"isError": True} if step.failure:
            step.failure.message = _flagged_error(result, {}) or step.failure.message


def _arguments(span: SpanData) -> Any:
    arguments = first(span.attributes, *_ARGUMENTS)
    if arguments is None:
        return span.last_event("gen_ai.tool.message").get("content")
    arguments = parse_if_json(arguments)
    if "traceloop.span.kind" in span.attributes or span.scope.endswith(
        ("llama_index", "smolagents")
    ):
        match arguments:  # these record the call of their own wrapper
            case {"input_str": given, **rest}:
                return rest.get("inputs") or given
            case {"kwargs": dict(given), **rest} if not rest.get("args"):
                return given
    return arguments


def _result(span: SpanData) -> Any:
    result = result_of(span, *_RESULT)
    match result:
        case {"output": output, "kwargs": _} if "traceloop.span.kind" in span.attributes:
            return output
        case {"raw_output": output} if span.scope.endswith("llama_index"):
            return output
        case None:
            choice = parse_if_json(span.last_event("gen_ai.choice").get("message"))
            return choice or dict(span.last_event("tool.output")) or None
    return result


def _langchain_tool_message(result: object) -> Attributes:
    """An error that LangChain handled shows only here: the span itself looks like a success."""
    match result:
        case {"type": "tool", "data": dict(message)}:
            return message
        case {"lc": _, "kwargs": {"tool_call_id": _} as message}:
            return json_object(message)
    return {}


def _flagged_error(result: object, message: Attributes) -> str | None:
    said = tool_response(message or json_object(result))["response"]
    return said if isinstance(said, str) else None
