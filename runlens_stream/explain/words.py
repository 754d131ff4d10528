"""Splitting events and queries into words, the same way for every store's search index."""

import re
import unicodedata
from typing import Any, NamedTuple

from pydantic_core import to_json

from runlens_stream.errors import InvalidRequestError

# Scripts without spaces: each character is a word, so any stretch can be found as a phrase.
_UNSPACED = (
    r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff"
    r"\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003134f"
)
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_ACCENTS = re.compile(r"[\u0300-\u036f]")
_ASCII_WORDS = bytes(
    ord(chr(n).lower()) if n < 128 and chr(n).isalnum() else 32 for n in range(256)
)
_JSON_ESCAPE = re.compile(r"\\(?:u....|.)")
_TERM = re.compile(r'"([^"]*)"?|(\S+)')
_NOT_SEARCHED = ("run_id", "sequence", "timestamp", "duration_ms", "parent_event_id")
_MAX_WORDS = 64


class Phrase(NamedTuple):
    words: tuple[str, ...]
    is_prefix: bool  # the last word may go on


def spaced_words(text: str) -> str:
    if text.isascii():
        return text.encode().translate(_ASCII_WORDS).decode()
    plain = _ACCENTS.sub("", unicodedata.normalize("NFKD", text.casefold()))
    return " ".join(_WORD.findall(unicodedata.normalize("NFC", plain).lower()))


def event_words(event: dict[str, Any]) -> str:
    """The words of an event's id, type, source, data and extra fields."""
    text = to_json([value for key, value in event.items() if key not in _NOT_SEARCHED]).decode()
    return spaced_words(_JSON_ESCAPE.sub(" ", text) if "\\" in text else text)


def parse_phrases(query: str) -> list[Phrase]:
    """Words, "quoted phrases" and prefixes*. Nothing else in a query has a meaning."""
    terms = [quoted or bare for quoted, bare in _TERM.findall(query)]
    phrases = [Phrase(tuple(spaced_words(term).split()), term.endswith("*")) for term in terms]
    phrases = [phrase for phrase in phrases if phrase.words]
    if terms and not phrases:
        raise InvalidRequestError("q has no letters or digits to search for", field="q")
    if sum(len(phrase.words) for phrase in phrases) > _MAX_WORDS:
        raise InvalidRequestError(f"q may have at most {_MAX_WORDS} words", field="q")
    return phrases
