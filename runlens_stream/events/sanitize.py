"""Turning any value into JSON that is safe to store and show. A second pass changes nothing."""

import math
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sized
from datetime import date, time
from enum import Enum
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from pydantic_core import to_json

from runlens_stream.events.catalog import CONTENT_KEYS
from runlens_stream.events.limits import (
    MAX_CONTENT_CHARACTERS,
    MAX_STORED_BYTES,
    MAX_TEXT_CHARACTERS,
    Limits,
)
from runlens_stream.events.sanitizing import fields
from runlens_stream.events.sanitizing.names import Name, Telling, read_name
from runlens_stream.events.sanitizing.paths import own_folders
from runlens_stream.events.sanitizing.routes import Expected
from runlens_stream.events.sanitizing.text import clean_text
from runlens_stream.events.shrink import shorten_texts, shrink

# Raise it when any input gives another output: saved scans of others' logs are then made anew.
SANITIZER_VERSION = 3

_Container = TypeVar("_Container", bound=Sized)
_Folder = str | os.PathLike[str] | None

_MAX_INTEGER_BITS = 13_000  # just under the 4,300 digits that JSON parsers take
_CACHED_CHARACTERS = 48
_COUNT_BOUND = 2**63
_NUMPY_KINDS = {"b": bool, "i": int, "u": int, "f": float}
_ANYTHING = Expected.ANYTHING
_ROUTE_KEY = re.compile(r"(?:url|uri|route|endpoint|href)s?\Z", re.IGNORECASE)
_FILE_KEY = re.compile(r"(?:file(?:_?path|_?name)?|dir|directory|folder|cwd)s?\Z", re.IGNORECASE)
_WINDOWS_FOLDER = re.compile(r"[A-Za-z]:[/\\]")


def sanitize_event_data(
    data: Mapping[Any, Any], run_dir: _Folder = None, workspace: _Folder = None
) -> dict[str, Any]:
    """Return a copy of `data` with secrets and outside paths hidden and long values cut.

    Paths inside `run_dir` or `workspace` become relative. What JSON cannot carry becomes text.
    """
    cleaned = Sanitizer(_absolute(run_dir), workspace=_absolute(workspace)).data(data)
    shrink(cleaned, shorten_texts(cleaned, len(to_json(cleaned)) - MAX_STORED_BYTES))
    return cleaned


def _absolute(folder: _Folder) -> str | None:
    if folder is None:
        return None
    path = os.fspath(folder)
    return path if _WINDOWS_FOLDER.match(path) else os.path.abspath(path)


def sanitize_text(text: str, run_dir: str | None = None, workspace: str | None = None) -> str:
    """Apply the rules for text to one string. The folders are absolute."""
    return clean_text(text, own_folders(run_dir, workspace), _ANYTHING)


@lru_cache(maxsize=8192)
def _is_clean(short_text: str) -> bool:
    """Whatever the folders are. False may be wrong, and only costs a closer look."""
    is_path = "/" in short_text or "\\" in short_text
    return not is_path and clean_text(short_text, (), _ANYTHING) == short_text


class _Key(NamedTuple):
    is_clean: bool
    name: Name
    expected: Expected
    is_paired: bool  # like `value`, which a key beside it names


_ORDINARY = _Key(True, Name(Telling.NO), _ANYTHING, False)
_MEASURE = _Key(True, Name(Telling.FAINT, "token"), _ANYTHING, False)


def _classify(name: str) -> _Key:
    expected = _ANYTHING
    if _ROUTE_KEY.search(name[-16:]):
        expected = Expected.ROUTE
    elif _FILE_KEY.search(name[-16:]):
        expected = Expected.FILE
    is_clean = _is_clean.__wrapped__(name)
    key = _Key(is_clean, read_name(name), expected, fields.is_paired(name))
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


def _is_numpy_number(value: Any) -> bool:
    """Its integers and booleans are no `int` or `bool`, and numpy need not be installed."""
    if type(value).__module__ != "numpy" or getattr(value, "ndim", None) != 0:
        return False
    return value.dtype.kind in _NUMPY_KINDS


class Sanitizer:
    """Cleans one event. With `limits`, input past them is refused instead of shortened."""

    __slots__ = (
        "_content_keys",
        "_folders",
        "_limits",
        "_long_text_bytes",
        "_max_characters",
        "_max_depth",
        "_values",
        "cut_bytes",
    )

    def __init__(
        self, run_dir: str | None, limits: Limits | None = None, workspace: str | None = None
    ) -> None:
        self._folders = own_folders(run_dir, workspace)
        self._limits = limits
        self._max_depth = limits.max_event_depth if limits else Limits.DEEPEST
        self._values = 0
        self._content_keys: Collection[str] = ()
        self._max_characters = MAX_TEXT_CHARACTERS
        self._long_text_bytes = 0
        self.cut_bytes = 0  # which count towards the event's size, since they were sent

    def data(
        self, source: Mapping[Any, Any], content_keys: Collection[str] = CONTENT_KEYS
    ) -> dict[str, Any]:
        """An event's `data`. The texts under its `content_keys` may be longer than others."""
        self._content_keys = content_keys
        cleaned = self.mapping(source)
        self._content_keys = ()
        return cleaned

    def mapping(self, source: Mapping[Any, Any], parents: tuple[int, ...] = ()) -> dict[str, Any]:
        parents = (*parents, id(source))
        cleaned: dict[str, Any] = {}
        has_paired = False
        for name, value in source.items():
            # Nearly every pair is settled by these few checks, which is why they are spelled out.
            is_short = type(name) is str and len(name) <= _CACHED_CHARACTERS
            key, kind = _classify_short(name) if is_short else None, type(value)
            if key is _ORDINARY and name not in cleaned:
                if len(parents) == 1 and name in self._content_keys:
                    cleaned[name] = self._content(value, parents)
                elif kind is not str:
                    cleaned[name] = self.value(value, parents)
                elif len(value) <= _CACHED_CHARACTERS and _is_clean(value):
                    cleaned[name] = value
                elif name == "path" and fields.is_request(source):
                    cleaned[name] = self.text(value, Expected.ROUTE)
                else:
                    cleaned[name] = self.text(value)
            elif key is _MEASURE and kind is int and -_COUNT_BOUND < value < _COUNT_BOUND:
                cleaned[name] = value
            else:
                has_paired |= self._add_pair(cleaned, name, value, parents, source).is_paired
        if has_paired:
            fields.hide_paired(cleaned)
        return cleaned

    def _content(self, value: object, parents: tuple[int, ...]) -> Any:
        self._max_characters = MAX_CONTENT_CHARACTERS
        cleaned = self.value(value, parents)
        self._max_characters = MAX_TEXT_CHARACTERS
        return cleaned

    def _add_pair(
        self,
        cleaned: dict[str, Any],
        given: object,
        value: object,
        parents: tuple[int, ...],
        source: Mapping[Any, Any],
    ) -> _Key:
        name = given if type(given) is str else _as_text(self.value(given, parents))
        classify = _classify_short if len(name) <= _CACHED_CHARACTERS else _classify
        first = key = classify(name)
        if not key.is_clean:
            name = self.text(name)
        while name in cleaned:  # two keys were hidden as the same text
            name = self.text(f"({len(cleaned) + 1}) {name}")
        if name is not given:
            key = _classify(name)  # as a second pass will see it
        item = self.value(value, parents, key.expected)
        if (first.name.telling or key.name.telling) and not fields.is_exempt(name, item, source):
            item = fields.hide_under(key.name, fields.hide_under(first.name, item))
        cleaned[name] = item
        return key

    def text(self, text: str, expected: Expected = _ANYTHING) -> str:
        if len(text) <= _CACHED_CHARACTERS:
            if _is_clean(text):
                return text
        elif len(text) > MAX_TEXT_CHARACTERS and self._limits:
            return self._long_text(text, expected, self._limits)
        return clean_text(text, self._folders, expected, self._max_characters)

    def _long_text(self, text: str, expected: Expected, limits: Limits) -> str:
        size = len(text.encode(errors="replace"))
        self._long_text_bytes += size
        limits.check_size(self._long_text_bytes)  # before the work is done
        cleaned = clean_text(text, self._folders, expected, self._max_characters)
        self.cut_bytes += max(0, size - len(cleaned.encode()))
        return cleaned

    def value(self, value: Any, parents: tuple[int, ...], expected: Expected = _ANYTHING) -> Any:
        if type(value) is dict and len(parents) < self._max_depth and id(value) not in parents:
            return self.mapping(self._counted(value), parents)
        if type(value) is list and len(parents) < self._max_depth and id(value) not in parents:
            return self._items(self._counted(value), (*parents, id(value)), expected)
        if value is None or value is True or value is False:
            return value
        if isinstance(value, int):
            return int(value) if value.bit_length() < _MAX_INTEGER_BITS else "[TRUNCATED integer]"
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else to_json(float(value)).decode()
        if type(value) is str:
            return self.text(value, expected)
        if not isinstance(value, (dict, list, tuple, set, frozenset, Mapping)):
            if isinstance(value, Enum):
                return self.value(value.value, parents, expected)
            if _is_numpy_number(value):
                return self.value(_NUMPY_KINDS[value.dtype.kind](value), parents)
            return self.text(_as_text(value), expected)
        if len(parents) >= self._max_depth or id(value) in parents:
            if self._limits:
                raise self._limits.too_deep()
            return "[TRUNCATED nesting]"
        if isinstance(value, Mapping):
            return self.mapping(self._counted(value), parents)
        return self._items(self._counted(value), (*parents, id(value)), expected)

    def _counted(self, container: _Container) -> _Container:
        """Refuse before the work is done: a value takes two bytes at the least."""
        if self._limits:
            self._values += len(container)
            self._limits.check_size(2 * self._values)
        return container

    def _items(self, items: Iterable[object], parents: tuple[int, ...], expected: Expected) -> Any:
        cleaned = [
            self.text(item, expected) if type(item) is str else self.value(item, parents, expected)
            for item in items
        ]
        if len(cleaned) > 1 and type(cleaned[0]) is str:
            fields.hide_in_list(cleaned)
        return cleaned
