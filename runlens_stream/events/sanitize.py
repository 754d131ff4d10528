"""Turning any value into JSON that is safe to store and show. A second pass changes nothing."""

import math
import os
import re
from collections.abc import Iterable, Mapping, Sized
from datetime import date, time
from enum import Enum
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from pydantic_core import to_json

from runlens_stream.events.limits import Limits
from runlens_stream.events.paths import EXTERNAL_PATH, hide_paths
from runlens_stream.events.secrets import (
    REDACTED,
    is_secret_flag,
    is_secret_key,
    is_token_count,
    redact_secrets,
)
from runlens_stream.events.shrink import MAX_STORED_BYTES, shrink

# Raise it when any input gives another output: saved scans of others' logs are then made anew.
SANITIZER_VERSION = 1

MAX_TEXT_CHARACTERS = 4096

_Container = TypeVar("_Container", bound=Sized)

_MAX_INTEGER_BITS = 13_000  # just under the 4,300 digits that JSON parsers take
_CACHED_CHARACTERS = 48
_COUNT_BOUND = 2**63
_REDACTION_ROUNDS = 4
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_ROUTE_KEY = re.compile(r"(?:url|uri|route|endpoint|href)s?\Z", re.IGNORECASE)


def sanitize_event_data(
    data: Mapping[Any, Any], run_dir: str | os.PathLike[str] | None = None
) -> dict[str, Any]:
    """Return a copy of `data` with secrets and outside paths hidden and long values cut.

    Paths inside `run_dir` become relative. What JSON cannot carry becomes text.
    """
    cleaned = Sanitizer(None if run_dir is None else os.path.abspath(run_dir)).mapping(data)
    shrink(cleaned, len(to_json(cleaned)) - MAX_STORED_BYTES)
    return cleaned


def sanitize_text(text: str, run_dir: str | None = None, is_route: bool = False) -> str:
    """Apply the rules for text to one string."""
    if not text.isascii():
        text = _SURROGATE.sub("\ufffd", text)
    cleaned = _redact(text, run_dir, is_route)
    if len(cleaned) <= MAX_TEXT_CHARACTERS:
        return cleaned
    marker = f"… [TRUNCATED from {len(text)} characters]"
    keep, step = MAX_TEXT_CHARACTERS - len(marker), 8
    # A cut can leave something that reads as a secret or path; back off until it does not.
    while _redact(cut := cleaned[:keep] + marker, run_dir, is_route) != cut:
        keep, step = max(0, keep - step), step * 2
    return cut


def _redact(text: str, run_dir: str | None, is_route: bool) -> str:
    for _ in range(_REDACTION_ROUNDS):
        cleaned = redact_secrets(text)
        if ("/" in cleaned or "\\" in cleaned or ".env" in cleaned) and not (
            is_route and cleaned.startswith("/")
        ):
            cleaned = hide_paths(cleaned, run_dir)
        if cleaned in (text, EXTERNAL_PATH):
            return cleaned
        text = cleaned
    return REDACTED


@lru_cache(maxsize=8192)
def _is_clean(short_text: str) -> bool:
    """False may be wrong, and only costs a closer look."""
    return (
        "/" not in short_text
        and _redact(short_text, None, False) == short_text
        and (short_text.isascii() or not _SURROGATE.search(short_text))
    )


class _Key(NamedTuple):
    is_clean: bool
    is_secret: bool
    is_measure: bool  # secret by its name, but a number under it is a count
    is_route: bool


_ORDINARY = _Key(is_clean=True, is_secret=False, is_measure=False, is_route=False)
_MEASURE = _Key(is_clean=True, is_secret=True, is_measure=True, is_route=False)


def _classify(name: str) -> _Key:
    is_route = _ROUTE_KEY.search(name[-16:]) is not None
    key = _Key(sanitize_text(name) == name, is_secret_key(name), is_token_count(name, 0), is_route)
    return next((known for known in (_ORDINARY, _MEASURE) if known == key), key)


_classify_short = lru_cache(maxsize=8192)(_classify)


def _as_text(value: object) -> str:
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value).decode(errors="replace")
    if isinstance(value, date | time):
        return value.isoformat()
    try:
        return str(value)
    except Exception:  # noqa: BLE001 - the caller's own __str__ failed
        return f"<{type(value).__name__}>"


class Sanitizer:
    """Cleans one event. With `limits`, input past them is refused instead of shortened."""

    __slots__ = ("_limits", "_max_depth", "_run_dir", "_values", "long_text_bytes")

    def __init__(self, run_dir: str | None, limits: Limits | None = None) -> None:
        self._run_dir = run_dir
        self._limits = limits
        self._max_depth = limits.max_event_depth if limits else Limits.DEEPEST
        self._values = 0
        self.long_text_bytes = 0

    def mapping(self, source: Mapping[Any, Any], parents: tuple[int, ...] = ()) -> dict[str, Any]:
        parents = (*parents, id(source))
        cleaned: dict[str, Any] = {}
        for name, value in source.items():
            # Nearly every pair is settled by these few checks, which is why they are spelled out.
            is_short = type(name) is str and len(name) <= _CACHED_CHARACTERS
            key, kind = _classify_short(name) if is_short else None, type(value)
            if key is _ORDINARY and name not in cleaned:
                if kind is not str:
                    cleaned[name] = self.value(value, parents)
                elif len(value) <= _CACHED_CHARACTERS and _is_clean(value):
                    cleaned[name] = value
                else:
                    cleaned[name] = self.text(value)
            elif key is _MEASURE and kind is int and -_COUNT_BOUND < value < _COUNT_BOUND:
                cleaned[name] = value
            else:
                self._add_pair(cleaned, name, value, parents)
        return cleaned

    def _add_pair(
        self, cleaned: dict[str, Any], given: object, value: object, parents: tuple[int, ...]
    ) -> None:
        name = given if type(given) is str else _as_text(self.value(given, parents))
        classify = _classify_short if len(name) <= _CACHED_CHARACTERS else _classify
        key = classify(name)
        is_hidden = key.is_secret and not (key.is_measure and is_token_count(name, value))
        if not key.is_clean:
            key = _classify(name := self.text(name))
        item = REDACTED if is_hidden else self.value(value, parents, key.is_route)
        # Again, as a second pass will see the pair.
        if key.is_secret and not is_hidden and not is_token_count(name, item):
            item = REDACTED
        while name in cleaned:  # two keys were hidden as the same text
            name = self.text(f"({len(cleaned) + 1}) {name}")
        cleaned[name] = item

    def text(self, text: str, is_route: bool = False) -> str:
        if len(text) <= _CACHED_CHARACTERS:
            if _is_clean(text):
                return text
        elif len(text) > MAX_TEXT_CHARACTERS and self._limits:
            self.long_text_bytes += len(text.encode(errors="replace")) - MAX_TEXT_CHARACTERS
            self._limits.check_size(self.long_text_bytes)
        return sanitize_text(text, self._run_dir, is_route)

    def value(self, value: object, parents: tuple[int, ...], is_route: bool = False) -> Any:
        if type(value) is dict and len(parents) < self._max_depth and id(value) not in parents:
            return self.mapping(self._counted(value), parents)
        if value is None or value is True or value is False:
            return value
        if isinstance(value, int):
            return int(value) if value.bit_length() < _MAX_INTEGER_BITS else "[TRUNCATED integer]"
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else to_json(float(value)).decode()
        if type(value) is str:
            return self.text(value, is_route)
        if not isinstance(value, (dict, list, tuple, set, frozenset, Mapping)):
            if isinstance(value, Enum):
                return self.value(value.value, parents, is_route)
            return self.text(_as_text(value), is_route)
        if len(parents) >= self._max_depth or id(value) in parents:
            if self._limits:
                raise self._limits.too_deep()
            return "[TRUNCATED nesting]"
        if isinstance(value, Mapping):
            return self.mapping(self._counted(value), parents)
        return self._items(self._counted(value), (*parents, id(value)), is_route)

    def _counted(self, container: _Container) -> _Container:
        """Refuse before the work is done: a value takes two bytes at the least."""
        if self._limits:
            self._values += len(container)
            self._limits.check_size(2 * self._values)
        return container

    def _items(self, items: Iterable[object], parents: tuple[int, ...], is_route: bool) -> Any:
        cleaned = []
        after_secret_flag = False
        for item in items:
            value = REDACTED if after_secret_flag else self.value(item, parents, is_route)
            after_secret_flag = type(value) is str and value[:1] == "-" and is_secret_flag(value)
            cleaned.append(value)
        return cleaned
