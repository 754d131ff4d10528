"""Secrets that follow a telling name in text.

`_FORMS` lists the ways in which a value can be tied to its name. The first form that fits says
where the value is and, by its looks, whether it is a secret rather than code or prose.

To stay linear, a form either hides what it has read, which is then skipped, or reads no more
than a fixed number of characters.
"""

import re
import string
from collections.abc import Callable, Iterator
from typing import NamedTuple

from runlens_stream.events.sanitizing import unquoted
from runlens_stream.events.sanitizing.names import (
    LONGEST_NAME,
    STEM,
    Name,
    Telling,
    read_name,
)
from runlens_stream.events.sanitizing.values import (
    REDACTED,
    Span,
    is_placeholder,
    is_plain,
    is_secret,
    is_template,
    looks_random,
)

_NEAR = 256
_NAME_CHARACTERS = string.ascii_letters + string.digits + "_.-"
_NAME_END = re.compile(rf"(?:[A-Za-z0-9_]|[.-](?=[A-Za-z0-9_])){{0,{LONGEST_NAME}}}+")
_BASE64 = re.compile(r"[A-Za-z0-9+/]{40}")
_WORD_BEFORE = re.compile(r"[A-Za-z]{2,12} \Z")


class _Mention(NamedTuple):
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


def named_secrets(text: str) -> Iterator[Span]:
    lowered = text.replace("İ", "I").lower()  # the one letter that grows when it is lowered
    position = 0
    while stem := STEM.search(lowered, position):
        mention, position = _mention_at(text, stem)
        if mention.name.telling:
            yield from _value_before(mention, position)
            for start, end in _value_of(mention, position):
                yield start, end
                position = max(position, end)


def _mention_at(text: str, stem: re.Match[str]) -> tuple[_Mention, int]:
    lead = text[max(0, stem.start() - LONGEST_NAME) : stem.start()]
    before = lead.rstrip(_NAME_CHARACTERS)
    rest = _NAME_END.match(text, stem.end())
    assert rest
    spelling = lead[len(before) :] + text[stem.start() : rest.end()]
    if spelling.endswith(".equals"):
        return _Mention(text, read_name(spelling[:-7]), spelling, before), rest.end()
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
    return _Mention(text, name, spelling, before), rest.end()


def _is_in_base64(end: str) -> bool:
    return _BASE64.fullmatch(end) is not None and looks_random(end[-16:])


def _value_of(mention: _Mention, end: int) -> list[Span]:
    for link, find in _FORMS:
        if (tie := link.match(mention.text, end)) and (spans := find(mention, tie)) is not None:
            return spans
    return []


_VALUE_FIRST = re.compile(
    r"""["']([^"'\s]++)["'](?: [=!]==? |,\s?["']?name["']?:\s?["']| (?:name|key)=")\Z"""
)


def _value_before(mention: _Mention, end: int) -> Iterator[Span]:
    """`"…" == password`, and a pair whose value comes before its name."""
    if mention.before.endswith(("= ", '"', "'")) and (first := _VALUE_FIRST.search(mention.before)):
        is_value = "==" in first[0] or "value" in mention.before[: first.start()][-9:].lower()
        if is_value and is_secret(mention.at_most(Telling.LIKELY), first[1]):
            offset = end - len(mention.spelling) - len(mention.before)
            if mention.text.startswith(mention.before, offset):
                yield offset + first.start(1), offset + first.end(1)


# Each of these gives the spans to hide, or None to let the next form try.
_Found = list[Span] | None

_QUOTED = re.compile(
    r"""(?:[bBuUrRfN@]{1,2}|r\#)?
        (?: (?P<triple>\"{3}|'{3}) (?P<a>.*?) (?:(?P=triple)|\Z)
          | (?P<quote>["'`]) (?P<b>(?:(?!(?P=quote))[^\\]|\\.?|(?P=quote){2}(?=\w))*+) (?P=quote)?
          | (?P<escaped>\\{1,16}+["']) (?P<c>.*?) (?:(?<!\\)(?P=escaped)|\Z)
          | [“‘「『] (?P<d>[^”’」』\n]*+) [”’」』]?
          | &quot; (?P<e>[^&\n]*+) )""",  # noqa: RUF001
    re.VERBOSE | re.DOTALL,
)
_JOINED = re.compile(r"(?:\s{0,80}+\+\s{0,80}+|[ \t\\]{0,8}+\n[ \t]{1,80}+)(?=[\"'])")
_NOT_A_VALUE = re.compile(r"\s|\Z|[+%]\s|[,;)\]}]{1,3}(?:\s|\Z)|\.format\(")


def _literal(text: str, start: int, name: Name) -> _Found:
    """The quoted value at `start`, with the pieces that are joined to it."""
    near = _QUOTED.match(text, start, start + _NEAR)
    if not near:
        return None
    group = near.lastgroup or ""
    value = near[group]
    if not any(map(str.isalnum, value)) and name.word != "password" and near.end() < start + _NEAR:
        return []
    is_prefix = value.lower() in ("bearer ", "basic ", "token ")
    if is_prefix or value in ("include", "same-origin") or not is_secret(name, value):
        return []
    if is_template(value):
        return []
    spans = []
    while quoted := _QUOTED.match(text, start):
        if spans and text.startswith(":", quoted.end()):  # the next key
            break
        spans.append(quoted.span(quoted.lastgroup or ""))
        if not (joined := _JOINED.match(text, quoted.end())):
            break
        start = joined.end()
    return spans


def _compared(mention: _Mention, tie: re.Match[str]) -> _Found:
    is_lexer = mention.name.word == "token"
    name = mention.at_most(Telling.LIKELY) if is_lexer else mention.name
    return _literal(mention.text, tie.end(), name)


_BLOCK_LINE = re.compile(r"(?:\r?\n)++([ \t]++)([^\r\n]*+)")


def _yaml_block(mention: _Mention, tie: re.Match[str]) -> _Found:
    """The lines that are indented under the name."""
    text = mention.text
    first = last = _BLOCK_LINE.match(text, tie.end())
    depth = len(mention.before) - len(mention.before.lstrip(" \t-"))
    if not first or not last or len(first[1]) <= depth:
        return []
    if not is_secret(mention.name, first[2][:_NEAR]):
        return []
    while (line := _BLOCK_LINE.match(text, last.end())) and len(line[1]) >= len(first[1]):
        last = line
    return [(first.start(2), last.end())]


_ITEM = re.compile(
    r"""[ \t]{0,8}+(?:\r?\n){1,2}(?:```\w{0,16}\r?\n)?
        (?P<indent>[ \t]{0,80}+)(?:(?P<dash>-\ )|(?P<key>[\w.-]{1,64}+):\ )?
        ["']?(?P<value>[^\s"':(]{1,2048}+)["']?,?(?=\r?\n|\Z)""",
    re.VERBOSE,
)


def _next_lines(mention: _Mention, tie: re.Match[str]) -> _Found:
    """One word a line below a name that ends its own: a prompt, or YAML's list or mapping."""
    if mention.spelling[0].isupper() and mention.before.lstrip().startswith("class "):
        return []
    spans = []
    position = tie.end()
    while item := _ITEM.match(mention.text, position):
        if item["key"] and (
            len(item["indent"]) <= len(mention.before) or STEM.search(item["key"].lower())
        ):
            break
        is_own = mention.starts_line and not item["key"] and (item["indent"] or item["dash"])
        is_sure = is_own and mention.name.word == "password" and not item["dash"]
        telling = Telling.SURE if is_sure else Telling.LIKELY if is_own else Telling.FAINT
        if is_secret(mention.at_most(telling), item["value"]):
            spans.append(item.span("value"))
        elif not item["key"] or item.end() > tie.end() + _NEAR:
            break
        position = item.end()
    return spans or None


_COLLECTION = re.compile(r"""[\[{(]\s{0,80}+(?:\{\s*+)?(?:\\*+["']|\w{1,64}+\s?[:=]\s?["'])""")
_SCHEMA = re.compile(
    r"""\{\s*+\\*+["']?(?:type\\*+["']?:\ ?\\*+["'](?:string|object|array|integer|boolean)
        |(?:description|title|anyOf|\$ref)\b)""",
    re.VERBOSE,
)
_NESTING = re.compile(r""""(?:[^"\\]|\\.)*+"?|'[^'\n]{0,256}+'|\\.|[\[{(]|[\]})]""", re.DOTALL)
_STRING = re.compile(r"""["']([^\s"']{1,256}+)["']""")


def _collection(mention: _Mention, start: int) -> _Found:
    text = mention.text
    if _SCHEMA.match(text, start, start + _NEAR):
        return []
    if not _COLLECTION.match(text, start, start + _NEAR):
        return None
    if mention.name.telling is not Telling.SURE:
        near = re.split(r"[\]})]", text[start : start + _NEAR], maxsplit=1)[0]
        if not any(is_secret(mention.name, item) for item in _STRING.findall(near)):
            return []
    depth = 0
    for piece in _NESTING.finditer(text, start):
        if piece[0] in ("[", "{", "("):
            depth += 1
        elif piece[0] in ("]", "}", ")"):
            depth -= 1
        if depth == 0:
            return [(start, piece.end())]
    return [(start, len(text))]


# SecretStr("…"), []byte("…"), String::from("…"), os.getenv("NAME") or "…"
_WRAPPED = re.compile(
    r"""(?P<calls>(?:(?:new\ )?[\w.:\[\]]{1,48}+\((?:default=)?){1,3})(?=b?["'])
      | [^\n;,]{1,100}?\ (?:\|\||\?\?|or|\?:)\ (?=["'])""",
    re.VERBOSE,
)
_CONVERSION = re.compile(r"(?:(?:new )?(?:Secret\w*|String(?:::from)?|Some|\[\]byte|str)\()+")


def _assigned(mention: _Mention, tie: re.Match[str]) -> _Found:
    text, start = mention.text, tie.end()
    opening = mention.before[-1:]
    closing = tie.groupdict().get("closing") or ""
    if opening in "\"'" and mention.before.endswith(("? '", '? "')) and closing:
        return []  # shown ? "password" : "text"
    if text.startswith(("'", '"'), start) and not closing and _is_end_of_string(mention, start):
        return []
    name = mention.name
    if name.word == "token" and unquoted.is_complaint(mention.before):
        name = mention.at_most(Telling.LIKELY)  # Unexpected token: 'else'
    if (spans := _literal(text, start, name)) is not None:
        return spans
    if (spans := _collection(mention, start)) is not None:
        return spans
    place = unquoted.Place(mention.spelling, mention.before, tie[0], mention.starts_line)
    if span := unquoted.find(text, start, name, place):
        return [span]
    if wrapped := _WRAPPED.match(text, start):
        is_value = not wrapped["calls"] or _CONVERSION.fullmatch(wrapped["calls"])
        return _literal(text, wrapped.end(), name if is_value else mention.at_most(Telling.FAINT))
    return None


def _is_end_of_string(mention: _Mention, start: int) -> bool:
    """Whether the quote at `start` closes the string that holds the name: input("Password: ")."""
    text = mention.text
    is_open = mention.before.count(text[start]) % 2 == 1
    return is_open and _NOT_A_VALUE.match(text, start + 1) is not None


def _typed(mention: _Mention, tie: re.Match[str]) -> _Found:
    kind = tie["type"]
    if kind != REDACTED and not unquoted.is_type(kind.strip('"')):
        return None
    return _assigned(mention, tie) or []


def _paired(mention: _Mention, tie: re.Match[str]) -> _Found:
    """('X-Api-Key', '…') and getenv('API_KEY', '…'), but not a list of names."""
    spelling = mention.spelling
    is_setting = spelling.isupper() or "-" in spelling or spelling in ("Authorization", "Cookie")
    near = _QUOTED.match(mention.text, tie.end(), tie.end() + _NEAR)
    if not near:
        return None
    value = near[near.lastgroup or ""]
    is_last = mention.text.startswith((")", "]"), near.end())
    is_another_name = is_plain(value) and (value.isupper() or "-" in value or not is_last)
    if is_setting and not is_another_name:
        return _literal(mention.text, tie.end(), mention.name)
    return _literal(mention.text, tie.end(), mention.at_most(Telling.LIKELY))


_WORD = re.compile(r"""(?![-=:<\[|&>])(?:[^\s"'`]|["'](?=\w))++""")


def _argument(mention: _Mention, start: int, name: Name) -> _Found:
    text = mention.text
    if (spans := _literal(text, start, name)) is not None:
        return spans
    near = _WORD.match(text, start, start + _NEAR)
    if not near or text.startswith(("$(", "${{", "{{"), start) or not is_secret(name, near[0]):
        return None
    word = _WORD.match(text, start)
    return [word.span()] if word else None


def _labelled(mention: _Mention, tie: re.Match[str]) -> _Found:
    """name: DB_PASSWORD, value: …"""
    if tie[0].lstrip().startswith("--"):
        return _argument(mention, tie.end(), mention.name)
    return _assigned(mention._replace(before=""), tie)


def _element(mention: _Mention, tie: re.Match[str]) -> _Found:
    is_tag = mention.before.endswith(("<", ":", '="', "<key>", "<name>", "<td>", "<th>"))
    return [tie.span("value")] if is_tag and is_secret(mention.name, tie["value"].strip()) else None


def _cell(mention: _Mention, tie: re.Match[str]) -> _Found:
    if "|" in mention.before and is_secret(mention.at_most(Telling.LIKELY), tie["value"]):
        return [tie.span("value")]
    return None


# Where a name and its value stand side by side, with no sign between them.
_DIRECTIVE = re.compile(
    r"\b(?:ENV|ARG|set(?: -\w+)?|setx|setenv|SET|SetEnv|define) \Z"
)
_STARTS_A_WORD = re.compile(r"""["']?\w""")
_NETRC = re.compile(r"\bmachine \S+ login \S+ \Z")
_PROSE_AFTER_FLAG = frozenset(
    "is to and or flag option argument for the if when with was must can in on instead".split()
)


def _beside(mention: _Mention, tie: re.Match[str]) -> _Found:
    text, spelling, start = mention.text, mention.spelling, tie.end()
    word = re.split(r"\s", text[start : start + 64], maxsplit=1)[0]
    if spelling.startswith("--"):
        is_help = word.isupper() and word.replace("_", "-").lower() in spelling
        is_switch = spelling.endswith("-stdin") or spelling.startswith(("--ask", "--with", "--no"))
        if is_help or is_switch or word in _PROSE_AFTER_FLAG:
            return None
        return _argument(mention, start, mention.name)
    is_directive = (
        spelling in ("requirepass", "masterauth")
        or ("_" in spelling and _DIRECTIVE.search(mention.before[-16:]))
        or _NETRC.search(mention.before)
    )
    is_sql = spelling == "PASSWORD" or mention.before.endswith(("with ", "encrypted "))
    if is_directive or (is_sql and word.startswith("'")):
        return _argument(mention, start, mention.name)
    if mention.name.telling is Telling.SURE and (mention.name.word == "password" or "_" in spelling):
        is_word = _STARTS_A_WORD.match(word) and "(" not in word and "=" not in word.rstrip("=")
        if is_word and not is_plain(word.rstrip(".,;:!")) and spelling.lower() != "pass":
            return _argument(mention, start, mention.at_most(Telling.LIKELY))
    return None


def _stated(mention: _Mention, tie: re.Match[str]) -> _Found:
    """The password is hunter2."""
    if mention.name.telling is not Telling.SURE:
        return None
    is_password = mention.name.word == "password"
    name = mention.name if is_password else mention.at_most(Telling.LIKELY)
    if (spans := _literal(mention.text, tie.end(), name)) is not None:
        return spans
    word = _LOOSE_WORD.match(mention.text, tie.end())
    if not word or not is_password:
        return None
    value = word["value"]
    is_pin = value.isdigit() and len(value) > 3
    return [word.span("value")] if is_pin or is_secret(name._replace(telling=Telling.LIKELY), value) else None


_LOOSE_WORD = re.compile(
    r"""(?:</?\w{1,8}>|'[^'\s]{0,80}://[^'\s]{1,80}'|[^\w\n+/$<.;]){0,12}+
        (?P<below>(?:\n[ \t`*]{0,80}+){1,2})?
        (?P<value>[\w+/$][\w+/.~!@\#$%^&*=-]{0,2048}(?<![.*]))""",
    re.VERBOSE | re.ASCII,
)
_ENDS_THE_SEARCH = re.compile(
    r"(?i:\w*ids?|redacted|commit|sha\d*|hash|request|trace|version|at|in|from|file|fingerprint|run|job)"
)
_MOST_WORDS_BETWEEN = 4


def _nearby(mention: _Mention, tie: re.Match[str]) -> _Found:
    """A random word a few plain ones after the name: "Incorrect API key provided: …"."""
    text = mention.text
    position = tie.end()
    is_faint = mention.name.telling is Telling.FAINT
    for _ in range(_MOST_WORDS_BETWEEN + 1):
        word = _LOOSE_WORD.match(text, position)
        if not word:
            return None
        value = word["value"]
        position = word.end()
        is_code = text.startswith(("(", ":"), position) or "=" in value.rstrip("=")
        if len(value) >= 12 and looks_random(value):
            is_file = value.startswith("/") or "." in value[-5:]
            is_alone = text[position : position + 1] in "\r\n`*"
            if is_code or is_file or (word["below"] and not is_alone):
                return None
            return [word.span("value")] if is_secret(mention.name, value) else None
        if word["below"] or _ENDS_THE_SEARCH.fullmatch(value) or (is_faint and value != "is"):
            return None
        if text.startswith("(", position) or read_name(value).telling:
            return None
    return None


_CLOSING = r"""(?P<closing>\\{0,16}+["'][\])]?|&quot;|\]|\*\*|__|`|[”」])?"""
_SPACE = r"[ \t\u3000\xa0]{0,80}+"
_BREAK = r"(?:\s{0,80}+(?=[\"'])|\\\n\s{0,80}+)?"
_SIGN = r"(?:=>|:=|\?=|<-|->(?= )|=(?![=~])|:-(?=\w)|:(?!:|//)|[是为]?[：＝]|%3[AD])"  # noqa: RUF001
_DECORATION = r"(?:\*\*(?=\s)|</\w{1,8}>| [!&]{1,2}[a-z]{1,16}(?= ))?"  # bold's end, a YAML tag
_TYPE = r"""(?P<type>[\w&*\["](?:[\w.&'"*\[\]<>|?: ]|, (?=[^\n]{1,60}[\]>])|\([^()\n]{0,60}\)){0,80}?)"""

_FORMS: tuple[tuple[re.Pattern[str], Callable[[_Mention, re.Match[str]], _Found]], ...] = tuple(
    (re.compile(link), find)
    for link, find in (
        (rf"{_CLOSING}{_SPACE}(?:[=!]==?{_SPACE})", _compared),
        (r"(?<=\.equals)\(", _compared),
        (r"""(?:["'][\])])? (?:\|\||\?\?) """, _compared),
        (rf"{_CLOSING}:{_SPACE}[|>][+\d-]{{0,2}}(?=\r?\n)", _yaml_block),
        (rf"{_CLOSING}[:：](?:\*\*| +#[^\n]{{0,120}}+)?(?={_SPACE}\r?\n)", _next_lines),  # noqa: RUF001
        (rf"(?:\??: ?| ){_TYPE} ?=(?![=>]){_SPACE}{_BREAK}", _typed),
        (rf"{_CLOSING}{_SPACE}=(?={_SPACE}\\?\r?\n){_SPACE}{_BREAK}(?<=[ \t])(?=[\"'])", _assigned),
        (rf"(?:\[\d{{0,3}}\])?{_CLOSING}{_SPACE}{_SIGN}{_DECORATION}{_SPACE}", _assigned),
        (r"""["']:\s{1,80}+(?=["'])""", _assigned),
        (
            r"""\\?["']?[\s,]{1,80}+(?:type="\w{1,16}" )?\\?["']?(?:--|Parameter)?(?i:value)"""
            rf"""(?P<closing>\\?["'])?(?:{_SPACE}[:=]|(?<=--value) ){_SPACE}""",
            _labelled,
        ),
        (r"""\\?["'],\s{0,80}+(?:default=)?""", _paired),
        (
            r"""(?:"?(?: [^<>\n]{0,200}+)?>|</\w{1,8}>)(?:\s{0,80}+<(?:string|value|td)>)?"""
            r"(?:<!\[CDATA\[)?(?P<value>[^<>]{1,8192}?)(?:\]\]>)?</",
            _element,
        ),
        (r"[*`]{0,3} {0,80}+\| {0,80}+[*`]{0,3}+(?P<value>[^\s|`]{1,2048}+)`? {0,80}+\|", _cell),
        (r"[ \t]{1,80}+", _beside),
        (r"""["'`*]{0,2}(?: for \S{1,64}+)? (?:is|was|(?:set |changed )?to):? |[是为][:：]?""", _stated),  # noqa: RUF001
        (r"(?![A-Za-z0-9_./+])", _nearby),
    )
)
