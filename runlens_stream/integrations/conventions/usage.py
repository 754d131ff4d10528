"""The tokens of a model call. Ours include the cached ones in the input, which not all spans do."""

from runlens_stream.integrations.conventions.attributes import (
    Attributes,
    SpanData,
    count,
    json_object,
    text,
)
from runlens_stream.integrations.steps import usage_of

_INPUT = (
    "gen_ai.usage.input_tokens",
    "gen_ai.usage.prompt_tokens",
    "llm.token_count.prompt",
    "ai.usage.inputTokens",
    "ai.usage.promptTokens",
    "ai.usage.tokens",
)
_OUTPUT = (
    "gen_ai.usage.output_tokens",
    "gen_ai.usage.completion_tokens",
    "llm.token_count.completion",
    "ai.usage.outputTokens",
    "ai.usage.completionTokens",
)
_CACHE_READ = (
    "gen_ai.usage.cache_read.input_tokens",
    "gen_ai.usage.cache_read_input_tokens",
    "gen_ai.usage.details.cache_read_tokens",
    "llm.token_count.prompt_details.cache_read",
    "ai.usage.inputTokenDetails.cacheReadTokens",
    "ai.usage.cachedInputTokens",
)
_CACHE_WRITE = (
    "gen_ai.usage.cache_write.input_tokens",
    "gen_ai.usage.cache_creation.input_tokens",
    "gen_ai.usage.cache_write_input_tokens",
    "gen_ai.usage.cache_creation_input_tokens",
    "gen_ai.usage.details.cache_write_tokens",
    "llm.token_count.prompt_details.cache_write",
    "ai.usage.inputTokenDetails.cacheWriteTokens",
)
_REASONING = (
    "gen_ai.usage.reasoning.output_tokens",
    "gen_ai.usage.reasoning_tokens",
    "gen_ai.usage.details.reasoning_tokens",
    "llm.token_count.completion_details.reasoning",
    "ai.usage.outputTokenDetails.reasoningTokens",
    "ai.usage.reasoningTokens",
)
_TOTAL = (
    "gen_ai.usage.total_tokens",
    "llm.token_count.total",
    "llm.usage.total_tokens",
    "ai.usage.totalTokens",
)


def read_usage(span: SpanData) -> dict[str, int] | None:
    attributes = span.attributes
    read = count(attributes, *_INPUT)
    written = count(attributes, *_OUTPUT)
    cache_read = count(attributes, *_CACHE_READ)
    cache_write = count(attributes, *_CACHE_WRITE)
    reasoning = count(attributes, *_REASONING)
    if anthropics := _anthropics_own_usage(attributes):
        read = count(anthropics, "input_tokens")
        cache_read = count(anthropics, "cache_read_input_tokens")
        cache_write = count(anthropics, "cache_creation_input_tokens")
    cached = (cache_read or 0) + (cache_write or 0)
    uncounted = (count(attributes, *_TOTAL) or 0) - (read or 0) - (written or 0)
    if read is not None and (anthropics or cached > read or cached == uncounted):
        read += cached
    elif written is not None and reasoning and (reasoning > written or reasoning == uncounted):
        written += reasoning
    if written and reasoning and _counts_reasoning_twice(span) and written >= 2 * reasoning:
        written -= reasoning
    return usage_of(
        read, written, cache_read=cache_read, cache_write=cache_write, reasoning=reasoning
    )


def _anthropics_own_usage(attributes: Attributes) -> Attributes:
    """AI SDK 5 passes on an input that leaves the cache out, and has its counts only here."""
    if "ai.usage.inputTokenDetails.noCacheTokens" in attributes:
        return {}
    metadata = json_object(attributes.get("ai.response.providerMetadata"))
    return json_object(json_object(metadata.get("anthropic")).get("usage"))


def _counts_reasoning_twice(span: SpanData) -> bool:
    """ADK adds reasoning to the output, as Gemini needs. LiteLLM's output has it already."""
    provider, _, model = (text(span.attributes, "gen_ai.request.model") or "").partition("/")
    return span.is_adks and bool(model) and provider not in ("projects", "models")
