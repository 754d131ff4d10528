"""What the rest of an unfinished text could still change, and what the rules need of its past.

Each rule that looks past the end of a word has its counterpart here. When in doubt, these hold
back: that costs a moment, whereas text that was let go cannot be taken back.
"""

# ruff: noqa: RUF001 - full-width punctuation is meant

import re
from collections.abc import Iterator

from runlens_stream.events.sanitizing import commands, shapes, tables
from runlens_stream.events.sanitizing.names import STEM
from runlens_stream.events.sanitizing.paths import UNSPACED, open_paths
from runlens_stream.events.sanitizing.text import COLOUR, clean_whole
from runlens_stream.events.sanitizing.unsettled_names import REACH, open_values
from runlens_stream.events.sanitizing.values import is_plain

_MOST_PATHS = 8  # in a row, of which each waits for the next; with more, the whole line waits
_UNSPACED = re.compile(f"[{UNSPACED}]")
_WORD_BACKWARDS = re.compile(rf"[^\s{UNSPACED}]*+")
_SIGN = re.compile(r"""[/\\:="'`\x1b]|~[a-z]|\.env""")
_END_OF_CLAUSE = "，。；：）"
# These go on past the end of a clause, up to a space.
_OPEN_URL = re.compile(
    r"://[^/:]*+(?:\Z|:(?!\d+[/?#]))"
    rf"|[?&](?=[\w;-]{{0,32}}?(?i:{STEM.pattern}|{shapes.SIGNED_NAMES}))[\w;-]{{1,32}}+="
)


def end_of_words(text: str) -> int:
    """Where the last word begins. Any word may turn out a key, a path or the folder of a `.env`."""
    if not text or text[-1].isspace():
        return len(text)
    start = len(text) - len(text.rsplit(None, 1)[-1])
    if not _UNSPACED.search(text, start):
        return start
    clause = max(start, *(text.rfind(mark, start) + 1 for mark in _END_OF_CLAUSE))
    signs = (_OPEN_URL.search(text, start), _SIGN.search(text, clause))
    return start_of_word(text, min((sign.start() for sign in signs if sign), default=len(text)))


_LAST_WORD = re.compile(r"""[(*"'“]*+[\w'’%°,-]{1,24}+[)*"'”]*+[.!?…]++[)*"'”]*+""")


def ends_sentence(before: str, word: str) -> bool:
    """Whether `word` ends a sentence, with no sign that it is the start of a secret."""
    if not _LAST_WORD.fullmatch(word) or before[-1:].strip():
        return False
    near = before[-REACH:] + word
    return not STEM.search(near.lower()) and not shapes.may_hold_vendor_key(word)


def start_of_word(text: str, position: int) -> int:
    word = _WORD_BACKWARDS.match(text[:position][::-1])
    assert word
    return position - word.end()


def settled_length(text: str, folders: tuple[str, ...]) -> int:
    """How much of `text`, which ends with a whole word, is sanitized alike whatever follows."""
    # Colours go if anything in the whole text is hidden, which only its end can tell.
    if "[" in text and (colour := COLOUR.search(text)):
        text = text[: end_of_words(text[: colour.start()] + "\x1b")]
    start = min(_open_constructs(text), default=len(text))
    if start < len(text):
        text = text[: start_of_word(text, start)]
    # A path is judged by the words after it, so those must be settled too.
    for _ in range(_MOST_PATHS):
        if "/" not in text and "\\" not in text:
            return len(text)
        starts = open_paths(text, folders, lambda after: len(clean_whole(f".{after}", folders)) - 1)
        if (start := min(starts, default=len(text))) == len(text):
            return start
        text = text[: start_of_word(text, start)]
    return text.rfind("\n") + 1


# A hint in lower case, and the unfinished form. It is held from its group, if it has one.
_OPEN_FORMS = tuple(
    (hint, re.compile(rf"(?:{form})\Z"))
    for hint, form in (
        ("-----begin", r"-----BEGIN [A-Z0-9 ]{0,64}+"),
        ("login(", r"""login\([^,()\n]{0,128}+(?:, ?(?:["'][^"'\n]{0,256}+["']?)?)?"""),
        ("echo ", r"""\becho (?:-n )?(["']?[^\s"'|]{1,512}+["']? ?(?:\|[^\n|]{0,200}+)?)"""),
        ("printf ", r"""\bprintf (?:-n )?(["']?[^\s"'|]{1,512}+["']? ?(?:\|[^\n|]{0,200}+)?)"""),
        (
            "identified",
            r"(?i:\bidentified\s++(?:with\s++\w{1,64}\s++)?(?:by|as)\s++(?:password\s++)?)"
            r"""(['"][^\n]{0,512}+|\S++\s*+)""",
        ),
        (
            "password",
            r"""(?i:\bpassword\s++for\s++\S{1,128}+\s*+=\s*+)(['"][^\n]{0,512}+|\S++\s*+)""",
        ),
    )
)
# "…" == password, and {"value": "…", "name": "password"}
_VALUE_FIRST = re.compile(
    r"""["'](?=([^"'\s]{1,96}+)["']
               (?:\ (?:[=!]==?\ (?:\w+\ )?|(?:name|key)="\w*\ ?)?
                 |,\s?(?:["']?name["']?:\s?(?:["']\w*\ ?)?)?)\Z)""",
    re.VERBOSE,
)
_ARGUMENT = re.compile(r""" -[-\w]|(?i: auth )|(?<=login) |(?<=SecureString) """)


def _open_constructs(text: str) -> Iterator[int]:
    lowered = text.lower()
    for hint, form in _OPEN_FORMS:
        if hint in lowered and (found := form.search(text)):
            yield found.start(found.lastindex or 0)
    if "-----begin" in lowered and (block := shapes.open_pem_block(text)) is not None:
        yield block
    for first in _VALUE_FIRST.finditer(text, max(0, len(text) - 160)):
        if not is_plain(first[1]):
            yield first.start()
    if any(hint in lowered for hint in commands.HINTS):
        program = _open_command(text)
        if program and (argument := _ARGUMENT.search(text, program.end())):
            yield argument.start() + 1
    if STEM.search(lowered):
        yield from open_values(text)
        line_start = _start_of_line(text)
        table = tables.open_table(text[:line_start])
        if table and any(column.telling for column in table.columns):
            yield line_start
        if "values" in lowered and (insert := tables.open_insert(text)):
            yield insert[1]


def _start_of_line(text: str) -> int:
    return max(text.rfind("\n"), text.rfind("\r")) + 1


def _open_command(text: str) -> re.Match[str] | None:
    """The first program on the last line, which backslashes may have continued."""
    start = text.rfind("\n")
    while start > 0 and text.endswith(("\\", "\\\r"), 0, start):
        start = text.rfind("\n", 0, start)
    return commands.PROGRAM.search(text, start + 1)


_OPEN_COLUMNS = re.compile(r"""\([\w\s,`"\[\]]{0,1024}+(?:\)\s*+(?:(?i:values)\s*+)?)?\Z""")
_RUN_BACKWARDS = re.compile(r"\S*+")


def start_of_context(text: str) -> int:
    """From where on the rules need `text` to judge what follows it."""
    starts = [len(text) - REACH]
    line_start = _start_of_line(text)
    open_tables = (tables.open_table(text[:line_start]), tables.open_table(text))
    starts += [table.start for table in open_tables if table]
    open_lists = (_open_command(text), _OPEN_COLUMNS.search(text))
    starts += [found.start() for found in open_lists if found]
    if insert := tables.open_insert(text):
        starts.append(insert[0])
    if (block := shapes.open_pem_block(text)) is not None:
        starts.append(block)
    start = max(0, min(starts))
    run = _RUN_BACKWARDS.match(text[:start][::-1])
    assert run
    if "//:" in run[0]:  # what follows in a URL is no path
        return start - run.end()
    return start_of_word(text, start)
