"""A model call's prompt and answer, wherever a span has them, as messages."""

from collections.abc import Iterator
from itertools import filterfalse
from typing import Any

from runlens_stream.events.messages import Message, as_messages
from runlens_stream.events.parts import Part, parse_if_json
from runlens_stream.integrations.conventions.attributes import (
    Attributes,
    SpanData,
    first,
    has_any,
    json_object,
    listed,
    under,
)

# Of all keys that are read below, so that a span with no content costs little.
_PROMPT_STARTS = (
    *("gen_ai.input.", "gen_ai.prompt", "gen_ai.system_instructions"),
    *("llm.input_messages.", "llm.prompts.", "input.value", "ai.prompt."),
)
_ANSWER_STARTS = (
    "gen_ai.output.",
    "gen_ai.completion",
    "llm.output_messages.",
    "output.value",
    "ai.response.",
)
_DETAILS_EVENT = "gen_ai.client.inference.operation.details"
_MESSAGE_EVENTS = {
    f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")
}


def read_prompt(span: SpanData) -> list[Message]:
    if not (span.events or has_any(span.attributes, _PROMPT_STARTS)):
        return []
    attributes = _with_details(span)
    messages = next(filter(None, _prompts(span, attributes)), [])
    if span.is_vercels:
        messages = _without_approvals(messages)
    instructions = as_messages(
        parse_if_json(attributes.get("gen_ai.system_instructions")), "system"
    )
    if messages[: len(instructions)] == instructions:
        return messages
    return instructions + messages


def read_answer(span: SpanData) -> list[Message]:
    if not (span.events or has_any(span.attributes, _ANSWER_STARTS)):
        return []
    return next(filter(None, _answers(span, _with_details(span))), [])


def _prompts(span: SpanData, attributes: Attributes) -> Iterator[list[Message]]:
    """What each convention gives, the most exact first."""
    yield _messages(first(attributes, "gen_ai.input.messages", "ai.prompt.messages"), "user")
    yield as_messages(_openinference_messages(attributes, "llm.input_messages.", "user"))
    yield as_messages(_openllmetry_messages(attributes, "gen_ai.prompt."))
    yield [
        message
        for name, fields in span.events
        if name in _MESSAGE_EVENTS
        for message in as_messages(_event_message(fields, _MESSAGE_EVENTS[name]))
    ]
    yield as_messages([prompt.get("prompt.text") for prompt in listed(attributes, "llm.prompts.")])
    yield _messages(span.last_event("gen_ai.content.prompt").get("gen_ai.prompt"), "user")
    yield _messages(first(attributes, "gen_ai.prompt", "input.value"), "user")


def _answers(span: SpanData, attributes: Attributes) -> Iterator[list[Message]]:
    yield _messages(attributes.get("gen_ai.output.messages"), "assistant")
    yield as_messages(_vercel_answer(attributes), "assistant")
    yield as_messages(_openinference_messages(attributes, "llm.output_messages.", "assistant"))
    yield as_messages(_openllmetry_messages(attributes, "gen_ai.completion."), "assistant")
    yield [
        message
        for name, fields in span.events
        if name == "gen_ai.choice"
        for message in _choice(fields)
    ]
    completion = span.last_event("gen_ai.content.completion")
    yield _messages(completion.get("gen_ai.completion"), "assistant")
    yield _messages(first(attributes, "gen_ai.completion", "output.value"), "assistant")


def _messages(value: object, role: str) -> list[Message]:
    return as_messages(parse_if_json(value), role)


def _with_details(span: SpanData) -> Attributes:
    """The same attributes may come on events instead, a few on each."""
    attributes = span.attributes
    details = [fields for name, fields in span.events if name == _DETAILS_EVENT]
    if not details:
        return attributes
    return {key: value for fields in (*details, attributes) for key, value in fields.items()}


def _without_approvals(messages: list[Message]) -> list[Message]:
    """The AI SDK keeps them in its history, but does not send them to the model."""
    sent = ({**each, "parts": list(filterfalse(_is_approval, each["parts"]))} for each in messages)
    return [message for message in sent if message["parts"]]


def _is_approval(part: Part) -> bool:
    return part["type"] == "other" and str(part.get("name")).startswith("tool_approval_")


def _vercel_answer(attributes: Attributes) -> Message | None:
    answer = under(attributes, "ai.response.")
    if not answer:
        return None
    return {
        "role": "assistant",
        "content": first(answer, "text", "object"),
        "reasoning": answer.get("reasoning"),
        "tool_calls": parse_if_json(answer.get("toolCalls")),
    }


def _openinference_messages(attributes: Attributes, prefix: str, unnamed: str) -> list[Message]:
    """In the shape of Chat Completions."""
    messages = []
    for flat in listed(attributes, prefix):
        message = under(flat, "message.")
        blocks = [_openinference_block(block) for block in listed(message, "contents.")]
        calls = [_openinference_call(call) for call in listed(message, "tool_calls.")]
        if name := message.get("function_call_name"):
            calls.append({"name": name, "arguments": message.get("function_call_arguments_json")})
        content = message.get("content")
        if content and blocks and not any(block.get("text") == content for block in blocks):
            blocks.insert(0, {"type": "text", "text": content})
        role = message.get("role") or unnamed
        if message.get("tool_call_id"):  # Anthropic's results come in a user's message
            role = "tool"
        messages.append(
            {
                "role": role,
                "content": blocks or content,
                "tool_calls": calls,
                "tool_call_id": message.get("tool_call_id"),
            }
        )
    return messages


def _openinference_block(flat: Attributes) -> dict[str, Any]:
    if "tool_call.function.name" in flat:
        return {"type": "tool_call", **_openinference_call(flat)}
    block = under(flat, "message_content.")
    url = next((value for key, value in block.items() if key.endswith(".url")), None)
    if url:
        return {"type": block.get("type", "file"), "url": url}
    return {"type": "text", **block}


def _openinference_call(flat: Attributes) -> dict[str, Any]:
    return {"id": flat.get("tool_call.id"), **under(flat, "tool_call.function.")}


def _openllmetry_messages(attributes: Attributes, prefix: str) -> list[Message]:
    """As its earlier releases write them, with blocks as JSON."""
    return [
        {
            **message,
            "content": _blocks(message.get("content")),
            "tool_calls": listed(message, "tool_calls."),
        }
        for message in listed(attributes, prefix)
    ]


def _event_message(fields: Attributes, role: str) -> Message:
    return {
        "role": role,
        "content": _blocks(fields.get("content")),
        "tool_calls": parse_if_json(fields.get("tool_calls")),
        "tool_call_id": fields.get("id"),
    }


def _choice(fields: Attributes) -> list[Message]:
    message = json_object(fields.get("message"))
    if not message.keys() & {"role", "content", "tool_calls"}:
        message = {"content": _blocks(fields.get("message"))}
    return as_messages({**message, "role": "assistant"})


def _blocks(content: object) -> Any:
    """A list of blocks, if that is what the text holds. Other JSON is what someone said."""
    parsed = parse_if_json(content)
    if isinstance(parsed, list) and all(isinstance(block, dict) for block in parsed):
        return parsed
    return content
