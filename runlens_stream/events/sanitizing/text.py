"""Cleaning one text: secrets, then paths, then its length. A second pass changes nothing.

The rules are applied until they change nothing, so none of them need be idempotent by itself.
"""

import re
import sys

from runlens_stream.events.limits import MAX_TEXT_CHARACTERS
from runlens_stream.events.sanitizing.paths import EXTERNAL_PATH, hide_paths
from runlens_stream.events.sanitizing.routes import Expected
from runlens_stream.events.sanitizing.secrets import redact_secrets
from runlens_stream.events.sanitizing.shapes import may_hold_vendor_key
from runlens_stream.events.sanitizing.values import REDACTED

_MOST_ROUNDS = 6
_ONE_WORD = re.compile(r"[A-Za-z0-9_./-]++")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_MARKER = re.compile(r"… \[TRUNCATED from (\d{1,12}) characters\] …")
COLOUR = re.compile(r"(?:\x1b|\\(?:u001[bB]|x1[bB]|033|e))\[[\d;]{0,32}[mK]")


def clean_text(
    text: str, folders: tuple[str, ...], expected: Expected, limit: int = MAX_TEXT_CHARACTERS
) -> str:
    if len(text) <= MAX_TEXT_CHARACTERS and _ONE_WORD.fullmatch(text):
        # An id or a path, which are the usual cases: nothing stands beside a name.
        if text[0] == "/" and hide_paths(text, folders, expected) == EXTERNAL_PATH:
            return EXTERNAL_PATH
        if text[0] not in "/-" and ".env" not in text and not may_hold_vendor_key(text):
            return text
    if not text.isascii():
        text = _SURROGATE.sub("\ufffd", text)
    cleaned = _redact(text, folders, expected)
    if len(cleaned) <= limit:
        return cleaned
    return _cut(cleaned, len(text), limit, folders, expected)


def clean_whole(text: str, folders: tuple[str, ...]) -> str:
    """Without cutting it, however long it is."""
    return clean_text(text, folders, Expected.ANYTHING, sys.maxsize)


def shorten(cleaned: str, limit: int) -> str:
    """Cut a text that is clean and longer than `limit`, and that may have been cut before."""
    middle = len(cleaned) // 2
    marker = _MARKER.search(cleaned, middle - 32, middle + 32)
    length = int(marker[1]) if marker else len(cleaned)
    return _cut(cleaned, length, limit, (), Expected.ANYTHING)


def _cut(
    cleaned: str, length: int, limit: int, folders: tuple[str, ...], expected: Expected
) -> str:
    marker = f"… [TRUNCATED from {length} characters] …"
    keep = limit - len(marker)
    step = limit // 512  # so that there are ten tries at most, however long the text is
    # A cut can leave something that reads as a secret or path; back off until it does not.
    while _redact(cut := _ends(cleaned, keep, marker), folders, expected) != cut:
        keep = max(0, keep - step)
        step *= 2
    return cut


def _ends(text: str, keep: int, marker: str) -> str:
    tail = keep // 2
    return text[: keep - tail] + marker + text[len(text) - tail :]


def _redact(text: str, folders: tuple[str, ...], expected: Expected) -> str:
    for _ in range(_MOST_ROUNDS):
        if "[" in text and COLOUR.search(text):
            cleaned = _apply_through_colours(text, folders, expected)
        else:
            cleaned = _apply(text, folders, expected)
        if cleaned in (text, EXTERNAL_PATH):
            return cleaned
        text = cleaned
    return REDACTED


def _apply(text: str, folders: tuple[str, ...], expected: Expected) -> str:
    text = redact_secrets(text)
    if "/" in text or "\\" in text or ".env" in text:
        return hide_paths(text, folders, expected)
    return text


def _apply_through_colours(text: str, folders: tuple[str, ...], expected: Expected) -> str:
    """A text keeps its colours only if it has nothing to hide, whether they join or part words."""
    for gap in ("", " "):
        plain = COLOUR.sub(gap, text)
        cleaned = _apply(plain, folders, expected)
        if cleaned != plain:
            return cleaned
    return text
