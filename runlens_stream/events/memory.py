"""Estimating the memory that input will take, so that it is refused before it takes it.

Its size in bytes says little: `[]` becomes 64 bytes, and one emoji widens a whole text to four
bytes a character. The weights here are CPython's sizes, rounded up. tests/server/test_memory.py
holds them against a real server.
"""

import json
import re
from collections.abc import Iterator
from sys import getsizeof
from typing import Any, NamedTuple

from pydantic_core import from_json

from runlens_stream.errors import LimitExceededError
from runlens_stream.events.codec import parse_json
from runlens_stream.events.limits import KIB, MAX_CONTENT_CHARACTERS, MIB

MEMORY_LIMIT = "max_request_memory"
# No body of this size comes near the limit, so the usual request is spared all estimates.
SMALL_BODY_BYTES = 128 * KIB

_ESTIMATED_SHARE = 0.9  # the rest is for the allocator's slack
_CHUNK_BYTES = 64 * KIB
_MARK_WEIGHTS = {b"{": 168, b"{}": -104, b"[": 96, b":": 24, b",": 16}
_NUMBER = 32
_STRING = 64
_NEW_KEY = 120
_NUMBERS_AS_ZEROS = bytes(ord("0" if chr(c) in "0123456789+-.eE" else ",") for c in range(256))
_WIDE = re.compile(rb"[\x80-\xff]|\\u")
_WIDEST = re.compile(rb"[\xf0-\xff]|\\u[dD]")

_LONG_TEXT_CHARACTERS = 16 * KIB
_ASTRAL = re.compile("[\U00010000-\U0010ffff]")
_NOT_SEPARATORS = bytes(c for c in range(256) if chr(c).isalnum() and c < 128)
_WORKING_COPIES = 4  # of one object or text, while it is cleaned, checked and encoded


class Budget:
    """What one request may take. `spend` and `require` raise LimitExceededError."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._left = int(limit * _ESTIMATED_SHARE)

    def require(self, size: int) -> None:
        """Make sure of room for something that is freed again at once."""
        if size > self._left:
            raise LimitExceededError(
                f"this request could take over {self._limit / MIB:g} MiB of memory "
                "(max_request_memory); send fewer values or shorter texts at a time",
                limit=MEMORY_LIMIT,
            )

    def spend(self, size: int) -> None:
        self.require(size)
        self._left -= size

    def refund(self, size: int) -> None:
        self._left += size

    def anew(self) -> "Budget":
        """For a later stage, by which all that is spent here has been freed."""
        return Budget(self._limit)


def parse_within(text: bytes, budget: Budget) -> Any:
    """`parse_json`, for a text whose `parsed_size` is spent already."""
    try:
        return from_json(text, cache_strings="keys")
    except ValueError:
        pass
    budget.require(_decoded_size(text))  # the second parser starts from a `str`
    return parse_json(text)


def parsed_size(text: bytes) -> int:
    """The most that JSON or NDJSON takes once parsed, even if only its start is valid."""
    size = 0
    for parts in _split_at_quotes(text):
        marks = b'"'.join(parts[::2])
        strings = parts[1::2]
        size += sum(marks.count(mark) * weight for mark, weight in _MARK_WEIGHTS.items())
        size += marks.translate(_NUMBERS_AS_ZEROS).count(b",00") * _NUMBER  # 0 to 9 are shared
        keys = min(marks.count(b":"), len(strings))
        size += (len(strings) - keys) * _STRING
        size += min(keys, len(set(strings))) * _NEW_KEY  # a repeated key is shared
        characters = b"".join(strings)
        size += sum(map(_decoded_size, strings)) if _WIDE.search(characters) else len(characters)
    return size


def blank_strings(text: bytes) -> bytes:
    """The same JSON with each string's characters, which may be brackets, set to zero."""
    chunks = []
    for parts in _split_at_quotes(text):
        parts[1::2] = [bytes(len(string)) for string in parts[1::2]]
        chunks.append(b'"'.join(parts))
    return b"".join(chunks)


def _split_at_quotes(text: bytes) -> Iterator[list[bytes]]:
    """By turns what stands outside a string and inside one, in chunks that cut no string."""
    text = text.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    start = 0
    while start < len(text):
        end = start + _CHUNK_BYTES
        if text.count(b'"', start, end) % 2:
            end = text.find(b'"', end) + 1 or len(text)
        yield text[start:end].split(b'"')
        start = end


def _decoded_size(text: bytes) -> int:
    if not _WIDE.search(text):
        return len(text)
    return len(text) * (4 if _WIDEST.search(text) else 2)


class Footprint(NamedTuple):
    """What a parsed value takes, in bytes."""

    containers: int  # its objects and lists, which are freed with it
    copy: int  # a sanitized copy, with long texts cut
    work: int  # more, for a moment, while that copy is made and encoded
    width: int  # of its widest character, which every `str` that holds its JSON takes on


def footprint(value: object) -> Footprint:
    containers = 0
    leaves = 0
    work = 0
    width = 1
    waiting: list[Any] = [[value]]
    while waiting:
        container = waiting.pop()
        containers += getsizeof(container)
        if type(container) is dict:
            work = max(work, _WORKING_COPIES * getsizeof(container))
            if max(map(len, container), default=0) > _LONG_TEXT_CHARACTERS:
                waiting.append(list(container))
            container = container.values()
        for item in container:
            if type(item) is str:
                if len(item) > _LONG_TEXT_CHARACTERS:
                    work = max(work, _cleaning_size(item))
                leaves += _STRING + min(len(item), MAX_CONTENT_CHARACTERS)
                if not (item.isascii() and item.isprintable()):
                    width = max(width, _width(item))
                    leaves += _encoding_growth(item)
            elif type(item) in (dict, list, tuple):
                waiting.append(item)
            else:
                leaves += _NUMBER
    return Footprint(containers, containers + leaves, work + leaves, width)


def _width(text: str) -> int:
    if text.isascii():
        return 1
    return 4 if _ASTRAL.search(text) else 2


def _encoding_growth(text: str) -> int:
    """How many more bytes than characters the JSON of a text has, once it is cut."""
    if len(text) > MAX_CONTENT_CHARACTERS:
        half = MAX_CONTENT_CHARACTERS // 2
        text = text[:half] + text[-half:]
    return len(json.dumps(text, ensure_ascii=False).encode(errors="replace")) - len(text)


def _cleaning_size(text: str) -> int:
    """The sanitizer copies a text, and holds a few pieces for each word that it might hide."""
    separators = len(text.encode("ascii", "ignore").translate(None, _NOT_SEPARATORS))
    if text.isascii():
        return 5 * len(text) + 100 * separators
    return 24 * len(text) + 130 * separators


def embedded_size(value: object) -> int:
    """What a text that holds JSON takes once parsed, as a tool's arguments and results are."""
    if type(value) is str and value.startswith(("{", "[")):
        return parsed_size(value.encode(errors="replace"))
    return 0
