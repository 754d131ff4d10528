"""Finding the whole name around a telling word in a text."""

import re
import string
from typing import NamedTuple

from runlens_stream.events.sanitizing.names import LONGEST_NAME, Name, Telling, read_name
from runlens_stream.events.sanitizing.values import looks_random

_NAME_CHARACTERS = string.ascii_letters + string.digits + "_.-"
_NAME_END = re.compile(rf"(?:[A-Za-z0-9_]|[.-](?=[A-Za-z0-9_])){{0,{LONGEST_NAME}}}+")
_BASE64 = re.compile(r"[A-Za-z0-9+/]{40}")
_WORD_BEFORE = re.compile(r"[A-Za-z]{2,12} \Z")


class Mention(NamedTuple):
    """A telling name in a text."""

    text: str
    name: Name
    spelling: str
    before: str  # the end of its line up to the name

    def at_most(self, telling: Telling) -> Name:
        return Name(min(self.name.telling, telling), self.name.word)

    @property
    def starts_line(self) -> bool:
        return not self.before.strip(" \t<>-*#\"'`")


def mention_at(text: str, stem: re.Match[str]) -> tuple[Mention, int]:
    """The name that holds the stem, and where it ends."""
    lead = text[max(0, stem.start() - LONGEST_NAME) : stem.start()]
    before = lead.rstrip(_NAME_CHARACTERS)
    rest = _NAME_END.match(text, stem.end())
    assert rest
    spelling = lead[len(before) :] + text[stem.start() : rest.end()]
    if spelling.endswith(".equals"):
        return Mention(text, read_name(spelling[:-7]), spelling, before), rest.end()
    if before.endswith("\\") and spelling.startswith("n"):  # an escaped newline
        before, spelling = "", spelling[1:]
    before = before.rpartition("\n")[2]
    name = read_name(spelling)
    if name.telling and _is_in_base64((before + spelling)[-40:]):
        name = Name(Telling.NO)
    if spelling.lower() in ("key", "keys", "token", "pass") and (
        word := _WORD_BEFORE.search(before[-13:])
    ):
        phrase = read_name(word[0] + spelling)  # "API key", "page token"
        if phrase.telling not in (Telling.FAINT, name.telling):
            name, before = phrase, before[: -len(word[0])]
    return Mention(text, name, spelling, before), rest.end()


def _is_in_base64(end: str) -> bool:
    return _BASE64.fullmatch(end) is not None and looks_random(end[-16:])
