"""Reading token counts from the event that ends a model call."""

from collections.abc import Mapping
from typing import Any, NamedTuple

MODEL_ENDINGS = frozenset({"llm.responded", "llm.failed", "llm.cancelled"})
"""The events whose `usage` counts: tokens that were served before a cut are paid for too."""

_MAX_COUNT = 2**53


class Usage(NamedTuple):
    """A count that is absent or redacted is None, never zero."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    total_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None

    @property
    def spent(self) -> int:
        """At least this many were used."""
        return max(self.total_tokens or 0, (self.input_tokens or 0) + (self.output_tokens or 0))

    def plus(self, other: "Usage") -> "Usage":
        if self is NO_USAGE:
            return other
        summed = Usage(*map(add_counts, self, other))
        if (self.total_tokens is None) == (other.total_tokens is None):
            return summed
        # A call that gave half of its counts adds that half.
        return summed._replace(total_tokens=self.spent + other.spent)


NO_USAGE = Usage()


def read_usage(data: Mapping[str, Any]) -> Usage:
    """The total is input plus output. A reported total only stands in for a missing part."""
    usage = data.get("usage")
    if not isinstance(usage, dict):
        return NO_USAGE
    input_tokens = count_of(usage, "input_tokens", "prompt_tokens")
    output_tokens = count_of(usage, "output_tokens", "completion_tokens")
    known = (input_tokens or 0) + (output_tokens or 0)
    total = count_of(usage, "total_tokens")
    if input_tokens is not None and (output_tokens is not None or is_embedding(data)):
        total = known
    elif total is not None:
        total = max(total, known)
    return Usage(
        input_tokens,
        output_tokens,
        total,
        count_of(usage, "cache_read_tokens"),
        count_of(usage, "cache_write_tokens"),
        count_of(usage, "reasoning_tokens"),
    )


def spent_tokens(data: Mapping[str, Any]) -> int:
    return read_usage(data).spent


def is_embedding(data: Mapping[str, Any]) -> bool:
    return data.get("operation") == "embeddings"


def is_cache_hit(data: Mapping[str, Any]) -> bool:
    """Whether a framework's cache gave the answer, so that no provider was called."""
    return data.get("cached") is True and not spent_tokens(data)


def add_counts(first: int | None, second: int | None) -> int | None:
    if first is None:
        return second
    return first + (second or 0)


def count_of(values: Mapping[str, Any], *spellings: str) -> int | None:
    for spelling in spellings:
        value = values.get(spelling)
        if value is None:
            continue
        if type(value) is int and 0 <= value < _MAX_COUNT:
            return value
        if isinstance(value, str) and value.isdecimal() and len(value) < 16:
            return int(value)
        if type(value) is float and 0 <= value < _MAX_COUNT:
            return int(value)
    return None
