"""Reading token counts from an `llm.responded` event."""

from collections.abc import Mapping
from typing import Any

_MAX_COUNT = 2**53


def token_counts(data: Mapping[str, Any]) -> tuple[int | None, int | None]:
    """Input and output tokens. A count that is absent or redacted is None, never zero."""
    usage = data.get("usage")
    if not isinstance(usage, dict):
        return None, None
    return (
        _count(usage, "input_tokens", "prompt_tokens"),
        _count(usage, "output_tokens", "completion_tokens"),
    )


def total_tokens(data: Mapping[str, Any]) -> int | None:
    """The call's own total or, failing that, the sum if both parts are known."""
    usage = data.get("usage")
    reported = _count(usage, "total_tokens") if isinstance(usage, dict) else None
    input_tokens, output_tokens = token_counts(data)
    if reported is None and input_tokens is not None and output_tokens is not None:
        return input_tokens + output_tokens
    return reported


def spent_tokens(data: Mapping[str, Any]) -> int:
    """At least this many were used."""
    return total_tokens(data) or sum(filter(None, token_counts(data)))


def _count(usage: dict[str, Any], *spellings: str) -> int | None:
    for spelling in spellings:
        value = usage.get(spelling)
        if type(value) is int and 0 <= value < _MAX_COUNT:
            return value
        if isinstance(value, str) and value.isdecimal() and len(value) < 16:
            return int(value)
        if type(value) is float and 0 <= value < _MAX_COUNT:
            return int(value)
    return None
