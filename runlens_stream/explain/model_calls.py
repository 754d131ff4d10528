"""What the event that ends a model call says about that call."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from runlens_stream.explain.usage import (
    NO_USAGE,
    Usage,
    count_of,
    is_cache_hit,
    is_embedding,
    read_usage,
)

_WORD_CHARACTERS = 60
_KEPT_TRIES = 20
_LONGEST_MS = 2**53


class ModelCall(NamedTuple):
    usage: Usage = NO_USAGE
    finish_reason: str | None = None
    attempts: int | None = None
    retried: tuple[str, ...] = ()  # what the earlier HTTP tries got
    first_token_ms: float | None = None
    is_cached: bool = False
    is_embedding: bool = False

    @staticmethod
    def ended_with(data: Mapping[str, Any]) -> "ModelCall":
        reason = data.get("finish_reason")
        wait = data.get("time_to_first_token_ms")
        is_wait = isinstance(wait, int | float) and 0 <= wait < _LONGEST_MS
        return ModelCall(
            usage=read_usage(data),
            finish_reason=reason[:_WORD_CHARACTERS] if isinstance(reason, str) else None,
            attempts=count_of(data, "attempts"),
            retried=_words(data.get("retried")),
            first_token_ms=wait if is_wait else None,
            is_cached=is_cache_hit(data),
            is_embedding=is_embedding(data),
        )

    @property
    def retries(self) -> int:
        return max(len(self.retried), (self.attempts or 0) - 1)


NO_MODEL_CALL = ModelCall()


def _words(values: object) -> tuple[str, ...]:
    if not isinstance(values, list):
        return ()
    return tuple(str(value)[:_WORD_CHARACTERS] for value in values[:_KEPT_TRIES])
