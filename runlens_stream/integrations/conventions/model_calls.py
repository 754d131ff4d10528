"""Reading the span of a model call."""

import re

from runlens_stream.events.parts import parse_if_json
from runlens_stream.integrations.conventions.attributes import (
    SpanData,
    count,
    first,
    json_object,
    number,
    text,
)
from runlens_stream.integrations.conventions.content import read_answer, read_prompt
from runlens_stream.integrations.conventions.kinds import is_embedding
from runlens_stream.integrations.conventions.usage import read_usage
from runlens_stream.integrations.steps import ContentPolicy, Step, finish_reason_of

_PROVIDER = (
    "gen_ai.provider.name",
    "gen_ai.system",
    "llm.provider",
    "llm.system",
    "ai.model.provider",
)
_FINISH_REASON = (
    "gen_ai.response.finish_reasons",
    "llm.finish_reason",
    "ai.response.finishReason",
    "anthropic.message.stop_reason",
    "gen_ai.completion.0.finish_reason",
)
_FIRST_TOKEN_SECONDS = (
    "gen_ai.response.time_to_first_chunk",
    "gen_ai.client.operation.time_to_first_chunk",
)
_FIRST_TOKEN_MS = ("ai.response.msToFirstChunk", "ai.stream.msToFirstChunk")
_CHUNK_EVENTS = (
    "First Token Stream Event",
    "gen_ai.content.completion.chunk",
    "llm.content.completion.chunk",
    "ai.stream.firstChunk",
)
_GAVE_UP = re.compile(r"Failed after (\d{1,3}) attempts")  # the AI SDK's RetryError


def read_model_call(span: SpanData, step: Step, content: ContentPolicy) -> None:
    attributes = span.attributes
    step.provider = text(attributes, *_PROVIDER)
    if span.is_adks and "gemini" not in (step.name or ""):  # it calls any provider Google
        step.provider = None
    if step.provider and "ai.operationId" in attributes:
        step.provider = step.provider.partition(".")[0]  # such as `openai.chat`
    step.usage = read_usage(span)
    step.cost_usd = number(attributes, "gen_ai.usage.cost", "llm.cost.total", "cost_usd")
    step.attempts = _attempts(span)
    if is_embedding(span):
        step.operation = "embeddings"
        return
    step.finish_reason = _finish_reason(span)
    step.first_token_ms = _first_token_ms(span)
    answer = read_answer(span)
    step.offers = tuple(
        (part["name"], part["id"])
        for message in answer
        for part in message["parts"]
        if part["type"] == "tool_call" and part["id"]
    )
    if step.offers and step.finish_reason == "stop":  # as Gemini and the Responses API have it
        step.finish_reason = "tool_calls"
    if content.capture:
        step.input = read_prompt(span) or None
        step.output = answer or None
    parameters = text(attributes, "model_request_parameters") or ""
    if '"output_tools":[{' in parameters:  # so that most calls need no parsing
        step.output_tools = _output_tools(parameters)


def _finish_reason(span: SpanData) -> str | None:
    word = first(span.attributes, *_FINISH_REASON) or span.last_event("gen_ai.choice").get(
        "finish_reason"
    )
    word = parse_if_json(word)
    if isinstance(word, list | tuple) and word:  # one for each choice
        word = word[0]
    return finish_reason_of(word)


def _first_token_ms(span: SpanData) -> float | None:
    if (seconds := number(span.attributes, *_FIRST_TOKEN_SECONDS)) is not None:
        return round(seconds * 1000, 3)
    # By the conventions this one is a metric in seconds. Strands makes it an attribute, in ms.
    keys = ("gen_ai.server.time_to_first_token",) if "strands" in span.scope else _FIRST_TOKEN_MS
    if (milliseconds := number(span.attributes, *keys)) is not None:
        return round(milliseconds, 3)
    for (name, _), at in zip(span.events, span.event_times_ns, strict=False):
        if name in _CHUNK_EVENTS and at >= span.started_ns:
            return round((at - span.started_ns) / 1e6, 3)
    return None


def _attempts(span: SpanData) -> int | None:
    if attempt := count(span.last_event("gen_ai.request.attempt"), "attempt"):
        return attempt
    if resent := count(span.attributes, "http.request.resend_count"):
        return resent + 1
    if gave_up := _GAVE_UP.match(span.error or ""):
        return int(gave_up[1])
    return 1 if _is_one_try(span) else None


def _is_one_try(span: SpanData) -> bool:
    """AI SDK 5 and 6 give each try a span. Version 7 can write their form too, but does not."""
    sender = text(span.attributes, "ai.request.headers.user-agent") or ""
    is_later = sender.startswith("ai/7.") or bool(span.last_event("ai.stream.finish"))
    return "ai.operationId" in span.attributes and not is_later


def _output_tools(parameters: str) -> tuple[str, ...]:
    match json_object(parameters):
        case {"output_tools": list(tools)}:
            return tuple(text(tool, "name") or "" for tool in tools if isinstance(tool, dict))
    return ()
