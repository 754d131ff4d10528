"""Reading OpenTelemetry spans with GenAI or OpenInference attributes, live or from OTLP."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

from runlens_stream.integrations.steps import (
    Calls,
    ContentPolicy,
    Kind,
    Step,
    StepError,
    parse_if_json,
    usage_of,
)

Attributes = Mapping[str, Any]

_OPERATIONS: dict[str | None, Kind] = {
    "invoke_agent": "agent",
    "invoke_workflow": "agent",
    "chat": "llm",
    "generate_content": "llm",
    "text_completion": "llm",
    "execute_tool": "tool",
}
_OPENINFERENCE_KINDS: dict[str | None, Kind] = {
    "AGENT": "agent",
    "CHAIN": "chain",
    "LLM": "llm",
    "TOOL": "tool",
}
_NAME_KEYS = {
    "agent": ("gen_ai.agent.name", "gen_ai.workflow.name", "agent.name"),
    "llm": ("gen_ai.request.model", "llm.model_name", "gen_ai.response.model"),
    "tool": ("gen_ai.tool.name", "tool.name"),
}
_INPUT_TOKENS = (
    "gen_ai.usage.input_tokens",
    "gen_ai.usage.prompt_tokens",
    "llm.token_count.prompt",
)
_OUTPUT_TOKENS = (
    "gen_ai.usage.output_tokens",
    "gen_ai.usage.completion_tokens",
    "llm.token_count.completion",
)
_RESULT_KEYS = ("gen_ai.tool.call.result", "gen_ai.output.messages", "output.value", "final_result")
_INTERRUPT = "GraphInterrupt"


class SpanData(NamedTuple):
    """The parts of a span that matter here, whether it has ended or not."""

    id: str
    name: str
    scope: str
    started_ns: int
    ended_ns: int | None
    attributes: Attributes
    error: str | None  # the description of an error status
    events: Sequence[tuple[str, Attributes]]


def read_span(span: SpanData, content: ContentPolicy) -> Step:
    attributes = span.attributes
    operation, _, subject = span.name.partition(" ")
    kind = _kind(span, operation)
    ended = None if span.ended_ns is None else span.ended_ns / 1e9
    step = Step(kind, None, span.id, span.started_ns / 1e9, ended)
    if kind == "other":
        # Only that it failed: what an unrelated span says is none of our business.
        step.failure = None if span.error is None else StepError("error")
        return step
    step.name = _text(attributes, *_NAME_KEYS.get(kind, ()))
    if step.name is None and operation in _OPERATIONS:
        step.name = subject or None
    elif step.name is None and kind != "llm":
        step.name = span.name
    step.failure = _failure(span)
    step.output = content.keep(_first(attributes, *_RESULT_KEYS))
    if span.events:
        _read_approvals(span, step)
    if kind == "llm":
        _read_model_call(attributes, step, content)
    elif kind == "tool":
        _read_tool_call(attributes, step, content)
    else:
        _read_agent(span, step)
    return step


def _kind(span: SpanData, first_word: str) -> Kind:
    operation = _text(span.attributes, "gen_ai.operation.name")
    if operation is None and span.scope.startswith("strands"):
        operation = first_word  # Strands sets its attributes after the start
    if kind := _OPERATIONS.get(operation):
        return kind
    kind = _OPENINFERENCE_KINDS.get(_text(span.attributes, "openinference.span.kind"), "other")
    # There, any graph node with "agent" in its name is labelled as one.
    return "chain" if kind == "agent" and "langchain" in span.scope else kind


def _read_agent(span: SpanData, step: Step) -> None:
    attributes = span.attributes
    step.conversation_id = _text(attributes, "gen_ai.conversation.id", "session.id")
    is_workflow = attributes.get("gen_ai.operation.name") == "invoke_workflow"
    step.is_workflow = is_workflow or span.scope.replace("-", "_").endswith("openai_agents")
    result = _text(attributes, "final_result")  # absent if the span has no content
    if not step.failure and (result is None or '"approvals"' in result):
        step.unanswered = _unanswered_calls(attributes.get("pydantic_ai.all_messages"))


def _unanswered_calls(messages: object) -> Calls:
    """pydantic-ai ends a run cleanly when a tool needs approval, and gives that tool no span."""
    messages, unanswered = parse_if_json(messages), {}
    for message in messages[-2:] if isinstance(messages, list) else ():
        parts = message.get("parts") if isinstance(message, dict) else None
        for part in parts if isinstance(parts, list) else ():
            match part:
                case {"type": "tool_call", "id": str(call_id), "name": str(name)}:
                    unanswered[call_id] = name
                case {"type": "tool_call_response", "id": str(call_id)}:
                    unanswered.pop(call_id, None)
    return tuple((name, call_id) for call_id, name in unanswered.items())


def _read_model_call(attributes: Attributes, step: Step, content: ContentPolicy) -> None:
    step.provider = _text(
        attributes, "gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system"
    )
    step.usage = usage_of(_count(attributes, _INPUT_TOKENS), _count(attributes, _OUTPUT_TOKENS))
    step.input = content.keep(_first(attributes, "gen_ai.input.messages", "input.value"))
    step.offers = _offers(attributes)
    parameters = _text(attributes, "model_request_parameters") or ""
    if '"output_tools":[{' in parameters:  # so that most calls need no parsing
        step.output_tools = _output_tools(parameters)


def _output_tools(parameters: str) -> tuple[str, ...]:
    match parse_if_json(parameters):
        case {"output_tools": list(tools)}:
            return tuple(_text(tool, "name") or "" for tool in tools if isinstance(tool, dict))
    return ()


def _offers(attributes: Attributes) -> Calls:
    offers = []
    for message in count():
        prefix = f"llm.output_messages.{message}.message"
        for call in count():
            place = f"{prefix}.tool_calls.{call}.tool_call"
            call_id = _text(attributes, f"{place}.id")
            if call_id is None:
                break
            offers.append((_text(attributes, f"{place}.function.name") or "", call_id))
        if f"{prefix}.role" not in attributes:
            break
    return tuple(offers)


def _read_tool_call(attributes: Attributes, step: Step, content: ContentPolicy) -> None:
    step.call_id = _text(attributes, "gen_ai.tool.call.id", "tool.id")
    content.take_arguments(step, _first(attributes, "gen_ai.tool.call.arguments", "input.value"))
    if "pydantic_ai.tool.deferral.name" in attributes:
        step.approval, step.failure = "pending", None
    message = _langchain_tool_message(attributes.get("output.value"))
    step.call_id = step.call_id or _text(message, "tool_call_id")
    if "error" in (message.get("status"), attributes.get("gen_ai.tool.status")):
        step.failure = step.failure or StepError("tool_error")
    if step.failure and "pydantic_ai.tool.retry.cause" in attributes:
        attempt = _count(attributes, ("pydantic_ai.tool.retry.attempt",)) or 0
        allowed = _count(attributes, ("pydantic_ai.tool.retry.max_retries",)) or 0
        step.failure.retryable = attempt <= allowed


def _langchain_tool_message(output: object) -> Attributes:
    """An error that LangChain handled shows only here: the span itself looks like a success."""
    if isinstance(output, str) and '"tool_call_id"' in output:
        match parse_if_json(output):
            case {"type": "tool", "data": dict(message)}:
                return message
    return {}


def _failure(span: SpanData) -> StepError | None:
    code = _text(span.attributes, "error.type")
    if span.error is None and code is None:
        return None
    raised = next((fields for name, fields in reversed(span.events) if name == "exception"), {})
    if code in (None, "_OTHER"):
        code = _text(raised, "exception.type")
    description = (span.error or "").partition("Traceback (most recent call last)")[0].strip()
    message = _text(raised, "exception.message") or description or None
    return StepError((code or "error").rpartition(".")[2], message)


def _read_approvals(span: SpanData, step: Step) -> None:
    denials = []
    for name, fields in span.events:
        if name == "exception" and (_text(fields, "exception.type") or "").endswith(_INTERRUPT):
            step.approval, step.failure = "pending", None
        elif fields.get("pydantic_ai.approval.approved") is False:
            tool_name = _text(fields, "gen_ai.tool.name") or "unknown"
            denials.append((tool_name, _text(fields, "gen_ai.tool.call.id") or span.id))
    step.denials = tuple(denials)


def _first(attributes: Attributes, *keys: str) -> Any:
    for key in keys:
        if (value := attributes.get(key)) is not None:
            return value
    return None


def _text(attributes: Attributes, *keys: str) -> str | None:
    for key in keys:
        if (value := attributes.get(key)) and isinstance(value, str):
            return value
    return None


def _count(attributes: Attributes, keys: tuple[str, ...]) -> int | None:
    """JavaScript has only doubles, and some instrumentations send counts as text."""
    value = _first(attributes, *keys)
    if isinstance(value, str) and value.isdecimal() and len(value) < 16:
        return int(value)
    return int(value) if type(value) in (int, float) and 0 <= value < 2**53 else None
