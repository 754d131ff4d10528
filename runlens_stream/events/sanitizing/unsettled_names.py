"""Which telling names in an unfinished text may still get a value, or another than they have."""

import re
from collections.abc import Iterator

from runlens_stream.events.sanitizing.assignments import (
    SOME_WORDS,
    may_open_element,
    telling_mentions,
    ties,
)
from runlens_stream.events.sanitizing.literals import QUOTED
from runlens_stream.events.sanitizing.mentions import Mention
from runlens_stream.events.sanitizing.names import Telling
from runlens_stream.events.sanitizing.values import NEAR

REACH = NEAR + 64  # no form looks further past a value

# Forms whose value stands inside the tie, which therefore matches only once that is over.
_OPEN_ELEMENT = re.compile(
    r"""(?:"?(?:\ [^<>\n]{0,200}+)?(?:>|\Z)|</\w{1,8}>)(?:\s{0,80}+<(?:string|value|td)>)?
        (?:<!\[CDATA\[)?[^<>]{0,8192}+(?:>|<[^\s>]{0,16}+)?\Z""",
    re.VERBOSE,
)
_OPEN_CELL = re.compile(r"[*`]{0,3} {0,80}+\| {0,80}+[^\s|]*+ {0,80}+\Z")

_OPEN_WORD = re.compile(r"\S+\Z")
_OPEN_BRACKET = re.compile(r"[(\[{<][^)\]}>]*+\Z")
_NEXT_LINE = re.compile(r"\n\s*+\S[^\n]*+\n")


def open_values(text: str) -> Iterator[int]:
    """The ends of the names whose values what follows `text` could change."""
    for mention, end, spans in telling_mentions(text):
        hidden_end = max([end, *(span_end for _, span_end in spans)])
        if _is_open(mention, end, hidden_end):
            yield end


def _is_open(mention: Mention, end: int, hidden_end: int) -> bool:
    text = mention.text
    if may_open_element(mention, end) and _OPEN_ELEMENT.match(text, end):
        return True
    if len(text) - hidden_end > 2 * REACH:  # a tie is shorter than one
        return False
    if "|" in mention.before and _OPEN_CELL.match(text, end):
        return True
    for tie, is_loose in ties(text, end):
        start = tie.end()
        if is_loose and not QUOTED.match(text, start, start + 8):
            if _is_open_word(mention, start):
                return True
        elif not _is_over(mention, start, max(start, hidden_end)):
            return True
    return False


def _is_open_word(mention: Mention, start: int) -> bool:
    """As after `--password`. Only a script without spaces gets here with a word unfinished."""
    if mention.name.telling is Telling.FAINT:
        return False
    takes_any_word = mention.name.word == "password" or not mention.spelling.isalpha()
    is_near = len(mention.text) - start < REACH
    is_beside = mention.text[start - 1].isspace()
    return takes_any_word and is_near and is_beside and bool(_OPEN_WORD.match(mention.text, start))


def _is_over(mention: Mention, start: int, end: int) -> bool:
    """Whether enough follows a value that begins at `start`, and is hidden up to `end`."""
    text = mention.text
    if len(text) - end > REACH:
        return True
    literal = QUOTED.match(text, start)
    if literal:
        end = max(end, literal.end())
    if _OPEN_BRACKET.search(text, max(start, end - REACH)):
        return False
    if _NEXT_LINE.search(text, end):
        return True
    is_in_connection_string = mention.before.endswith(";") and ";" not in text[end:]
    is_in_quotes = text.count('"', end) % 2 == 1 and not literal
    return not is_in_connection_string and not is_in_quotes and bool(SOME_WORDS.search(text, end))
