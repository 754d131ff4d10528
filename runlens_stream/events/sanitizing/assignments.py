"""Secrets that follow a telling name in text.

`_FORMS` lists the ways in which a value can be tied to its name. The first form that fits says
where the value is and, by its looks, whether it is a secret rather than code or prose. A form
that gives None lets the next one try.

To stay linear, a form either hides what it has read, which is then skipped, or reads no more
than a fixed number of characters.
"""

# ruff: noqa: RUF001 - full-width punctuation is meant

import re
from collections.abc import Callable, Iterator

from runlens_stream.events.sanitizing import unquoted
from runlens_stream.events.sanitizing.literals import QUOTED, Found, collection, quoted
from runlens_stream.events.sanitizing.mentions import Mention, mention_at
from runlens_stream.events.sanitizing.names import (
    LONGEST_NAME,
    STEM,
    Name,
    Telling,
    read_name,
    word_set,
)
from runlens_stream.events.sanitizing.paths import UNSPACED
from runlens_stream.events.sanitizing.values import (
    LONG_WORD,
    NEAR,
    REDACTED,
    Span,
    is_plain,
    is_secret,
    looks_random,
)

# Far more than a text of 256 KiB has by nature. Each takes some tens of microseconds.
MOST_MENTIONS = 16_384

SOME_WORDS = re.compile(rf"(?<!\S)(?:[^\W\d_]++[,.:!?]?\s++){{3}}|[{UNSPACED}]{{8}}")


def named_secrets(text: str) -> Iterator[Span]:
    for _, _, spans in telling_mentions(text):
        yield from spans


def telling_mentions(text: str) -> Iterator[tuple[Mention, int, list[Span]]]:
    """Each telling name, where it ends, and what is hidden on its account."""
    lowered = text.replace("İ", "I").lower()  # the one letter that grows when it is lowered
    position = 0
    for _ in range(MOST_MENTIONS):
        if not (stem := STEM.search(lowered, position)):
            return
        mention, position = mention_at(text, stem)
        if mention.name.telling:
            spans = [*_value_before(mention, position), *_value_of(mention, position)]
            yield mention, position, spans
            position = max([position, *(end for _, end in spans)])
    if stem := STEM.search(lowered, position):
        # What is not examined is not shown, nor is a value that may stand before its name.
        yield *mention_at(text, stem), [(max(0, stem.start() - LONGEST_NAME), len(text))]


def ties(text: str, name_end: int) -> Iterator[tuple[re.Match[str], bool]]:
    """All that may tie a value to the name, and whether only one word or a quote can follow."""
    for link, find in _FORMS:
        if find is not _nearby and (tie := link.match(text, name_end)):
            yield tie, find in (_beside, _stated)


def _value_of(mention: Mention, end: int) -> list[Span]:
    is_faint = mention.name.telling is Telling.FAINT
    if is_faint and not LONG_WORD.search(mention.text, end, end + NEAR):
        return []
    for link, find in _FORMS:
        if (tie := link.match(mention.text, end)) and (spans := find(mention, tie)) is not None:
            return spans
    return []


_VALUE_FIRST = re.compile(
    r"""["']([^"'\s]++)["'](?: [=!]==? |,\s?["']?name["']?:\s?["']| (?:name|key)=")\Z"""
)


def _value_before(mention: Mention, end: int) -> Iterator[Span]:
    """`"…" == password`, and a pair whose value comes before its name."""
    if mention.before.endswith(("= ", '"', "'")) and (first := _VALUE_FIRST.search(mention.before)):
        is_value = "==" in first[0] or "value" in mention.before[: first.start()][-9:].lower()
        if is_value and is_secret(mention.at_most(Telling.LIKELY), first[1]):
            offset = end - len(mention.spelling) - len(mention.before)
            if mention.text.startswith(mention.before, offset):
                yield offset + first.start(1), offset + first.end(1)


def _compared(mention: Mention, tie: re.Match[str]) -> Found:
    is_lexer = mention.name.word == "token"
    name = mention.at_most(Telling.LIKELY) if is_lexer else mention.name
    return quoted(mention.text, tie.end(), name)


_BLOCK_LINE = re.compile(r"(?:\r?\n)++([ \t]++)([^\r\n]*+)")


def _yaml_block(mention: Mention, tie: re.Match[str]) -> Found:
    """The lines that are indented under the name."""
    text = mention.text
    first = last = _BLOCK_LINE.match(text, tie.end())
    depth = len(mention.before) - len(mention.before.lstrip(" \t-"))
    if not first or not last or len(first[1]) <= depth:
        return []
    if not is_secret(mention.name, first[2][:NEAR]):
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


def _next_lines(mention: Mention, tie: re.Match[str]) -> Found:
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
        elif not item["key"] or item.end() > tie.end() + NEAR:
            break
        position = item.end()
    return spans or None


# SecretStr("…"), []byte("…"), String::from("…"), os.getenv("NAME") or "…"
_WRAPPED = re.compile(
    r"""(?P<calls>(?:(?:new\ )?[\w.:\[\]]{1,48}+\((?:default=)?){1,3})(?=b?["'])
      | [^\n;,]{1,100}?\ (?:\|\||\?\?|or|\?:)\ (?=["'])""",
    re.VERBOSE,
)
_CONVERSION = re.compile(r"(?:(?:new )?(?:Secret\w*|String(?:::from)?|Some|\[\]byte|str)\()+")


def _assigned(mention: Mention, tie: re.Match[str]) -> Found:
    text, start = mention.text, tie.end()
    opening = mention.before[-1:]
    closing = tie.groupdict().get("closing") or ""
    if opening in "\"'" and mention.before.endswith(("? '", '? "')) and closing:
        return []  # shown ? "password" : "text"
    if text.startswith(("'", '"'), start) and not closing and _is_end_of_string(mention, start):
        return []
    name = mention.name
    if name.word == "token" and tie[0] == ": " and unquoted.is_complaint(mention.before):
        name = mention.at_most(Telling.LIKELY)  # Unexpected token: 'else'
    if (spans := quoted(text, start, name)) is not None:
        return spans
    if (spans := collection(text, start, mention.name)) is not None:
        return spans
    place = unquoted.Place(mention.spelling, mention.before, tie[0], mention.starts_line)
    if span := unquoted.find(text, start, name, place):
        return [span]
    if wrapped := _WRAPPED.match(text, start):
        is_value = not wrapped["calls"] or _CONVERSION.fullmatch(wrapped["calls"])
        return quoted(text, wrapped.end(), name if is_value else mention.at_most(Telling.FAINT))
    return None


_NOT_A_VALUE = re.compile(r"\s|\Z|[+%]\s|[,;)\]}]{1,3}(?:\s|\Z)|\.format\(")


def _is_end_of_string(mention: Mention, start: int) -> bool:
    """Whether the quote at `start` closes the string that holds the name: input("Password: ")."""
    text = mention.text
    is_open = mention.before.count(text[start]) % 2 == 1
    return is_open and _NOT_A_VALUE.match(text, start + 1) is not None


def _typed(mention: Mention, tie: re.Match[str]) -> Found:
    kind = tie["type"]
    if mention.before.rfind("<") > mention.before.rfind(">") and tie[0].startswith(" "):
        return None  # an attribute of the element
    if kind != REDACTED and not unquoted.is_type(kind.strip('"')):
        return None
    return _assigned(mention, tie) or []


def _paired(mention: Mention, tie: re.Match[str]) -> Found:
    """('X-Api-Key', '…') and getenv('API_KEY', '…'), but not a list of names."""
    spelling = mention.spelling
    is_setting = spelling.isupper() or "-" in spelling or spelling in ("Authorization", "Cookie")
    near = QUOTED.match(mention.text, tie.end(), tie.end() + NEAR)
    if not near:
        return None
    value = near[near.lastgroup or ""]
    is_last = mention.text.startswith((")", "]"), near.end())
    is_another_name = is_plain(value) and (value.isupper() or "-" in value or not is_last)
    if is_setting and not is_another_name:
        return quoted(mention.text, tie.end(), mention.name)
    return quoted(mention.text, tie.end(), mention.at_most(Telling.LIKELY))


_WORD = re.compile(r"""(?![-=:<\[|&>])(?:[^\s"'`]|["'](?=\w))++""")


def _argument(mention: Mention, start: int, name: Name) -> Found:
    text = mention.text
    if (spans := quoted(text, start, name)) is not None:
        return spans
    near = _WORD.match(text, start, start + NEAR)
    if not near or text.startswith(("$(", "${{", "{{"), start) or not is_secret(name, near[0]):
        return None
    word = _WORD.match(text, start)
    return [word.span()] if word else None


def _labelled(mention: Mention, tie: re.Match[str]) -> Found:
    """name: DB_PASSWORD, value: …"""
    if tie[0].lstrip().startswith("--"):
        return _argument(mention, tie.end(), mention.name)
    return _assigned(mention._replace(before=""), tie)


_TAG = ("<", ":", '="', "<key>", "<name>", "<td>", "<th>")
_INSIDE_A_LINE = re.compile(r"[^\s>][ \t]*+<\Z")
_PROSE_AFTER_TAG = re.compile(rf">(?![^\W{UNSPACED}])(?=([^<>]{{96}}))")


def may_open_element(mention: Mention, end: int) -> bool:
    """Whether the name is in a tag, and no stand-in as in "put your <token> here, and then…"."""
    if not mention.before.endswith(_TAG):
        return False
    after = _PROSE_AFTER_TAG.match(mention.text, end)
    return not (after and _INSIDE_A_LINE.search(mention.before) and SOME_WORDS.search(after[1]))


def _element(mention: Mention, tie: re.Match[str]) -> Found:
    if may_open_element(mention, tie.start()) and is_secret(mention.name, tie["value"].strip()):
        return [tie.span("value")]
    return None


def _cell(mention: Mention, tie: re.Match[str]) -> Found:
    if "|" in mention.before and is_secret(mention.at_most(Telling.LIKELY), tie["value"]):
        return [tie.span("value")]
    return None


# Where a name and its value stand side by side, with no sign between them.
_DIRECTIVE = re.compile(r"\b(?:ENV|ARG|set(?: -\w+)?|setx|setenv|SET|SetEnv|define) \Z")
_STARTS_A_WORD = re.compile(r"""["']?\w""")
_NETRC = re.compile(r"\bmachine \S+ login \S+ \Z")
_PROSE_AFTER_FLAG = word_set(
    "is to and or flag option argument for the if when with was must can in on instead"
)


def _beside(mention: Mention, tie: re.Match[str]) -> Found:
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
    if mention.name.telling is Telling.SURE and (
        mention.name.word == "password" or "_" in spelling
    ):
        is_word = _STARTS_A_WORD.match(word) and "(" not in word and "=" not in word.rstrip("=")
        if is_word and not is_plain(word.rstrip(".,;:!")) and spelling.lower() != "pass":
            return _argument(mention, start, mention.at_most(Telling.LIKELY))
    return None


def _stated(mention: Mention, tie: re.Match[str]) -> Found:
    """The password is hunter2."""
    if mention.name.telling is not Telling.SURE:
        return None
    is_password = mention.name.word == "password"
    name = mention.name if is_password else mention.at_most(Telling.LIKELY)
    if (spans := quoted(mention.text, tie.end(), name)) is not None:
        return spans
    word = _LOOSE_WORD.match(mention.text, tie.end())
    if not word or not is_password:
        return None
    value = word["value"]
    is_pin = value.isdigit() and len(value) > 3
    return (
        [word.span("value")]
        if is_pin or is_secret(name._replace(telling=Telling.LIKELY), value)
        else None
    )


_LOOSE_WORD = re.compile(
    r"""(?:</?\w{1,8}>|'[^'\s]{0,80}://[^'\s]{1,80}'|[^\w\n+/$<.;]){0,12}+
        (?P<below>(?:\n[ \t`*]{0,80}+){1,2})?
        (?P<value>[\w+/$][\w+/.~!@\#$%^&*=-]{0,2048}(?<![.*]))""",
    re.VERBOSE | re.ASCII,
)
_ENDS_THE_SEARCH = re.compile(
    r"(?i:\w*ids?|redacted|commit|sha\d*|hash|request|trace|version|at|in|from|file|fingerprint)"
)
_MOST_WORDS_BETWEEN = 4


def _nearby(mention: Mention, tie: re.Match[str]) -> Found:
    """A random word a few plain ones after the name: "Incorrect API key provided: …"."""
    text = mention.text
    position = tie.end()
    if not LONG_WORD.search(text, position, position + NEAR):
        return None
    is_faint = mention.name.telling is Telling.FAINT
    for _ in range(_MOST_WORDS_BETWEEN + 1):
        word = _LOOSE_WORD.match(text, position)
        if not word:
            return None
        value = word["value"]
        position = word.end()
        is_code = text.startswith(("(", ":"), position) or "=" in value.rstrip("=")
        is_listed = is_faint and word[0].startswith((",", "|"))
        if len(value) >= 12 and looks_random(value) and not is_listed:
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
_SIGN = r"(?:=>|:=|\?=|<-|->(?= )|=(?![=~])|:-(?=[\w\[])|:(?!:|//)|[是为]?[：＝]|%3[AD])"
_DECORATION = r"(?:\*\*(?=\s)|</\w{1,8}>| [!&]{1,2}[a-z]{1,16}(?= ))?"  # bold's end, a YAML tag
_TYPE = (
    r"""(?P<type>[\w&*\["](?:[\w.&'"*\[\]<>|?: ]|"""
    r", (?=[^\n]{1,60}[\]>])|\([^()\n]{0,60}\)){0,80}?)"
)

# A field such as "Type": "SecureString", between a name and its value.
_KIND = r"""(?:type="\w{1,16}" |["'](?i:type)["']: ?["']\w{1,16}["'],\s{0,80}+)?"""

# What follows the name, and how to find the value after that.
_FORMS: tuple[tuple[re.Pattern[str], Callable[[Mention, re.Match[str]], Found]], ...] = tuple(
    (re.compile(link), find)
    for link, find in (
        # password == "…"
        (rf"{_CLOSING}{_SPACE}(?:[=!]==?{_SPACE})", _compared),
        # password.equals("…")
        (r"(?<=\.equals)\(", _compared),
        # env.PASSWORD || "…"
        (r"""(?:["'][\])])? (?:\|\||\?\?) """, _compared),
        # password: |
        (rf"{_CLOSING}:{_SPACE}[|>][+\d-]{{0,2}}(?=\r?\n)", _yaml_block),
        # password:, and the end of the line
        (rf"{_CLOSING}[:：](?:\*\*| +#[^\n]{{0,120}}+)?(?={_SPACE}\r?\n)", _next_lines),
        # password: str = "…"
        (rf"(?:\??: ?| ){_TYPE} ?=(?![=>]){_SPACE}{_BREAK}", _typed),
        # password =, and "…" on the next line
        (rf"{_CLOSING}{_SPACE}=(?={_SPACE}\\?\r?\n){_SPACE}{_BREAK}(?<=[ \t])(?=[\"'])", _assigned),
        # password=…, "password": …, **Password:** …
        (rf"(?:\[\d{{0,3}}\])?{_CLOSING}{_SPACE}{_SIGN}{_DECORATION}{_SPACE}", _assigned),
        # "password":, and "…" on the next line
        (r"""["']:\s{1,80}+(?=["'])""", _assigned),
        # variable "password" { default = "…" }
        (r'" \{[^{}]{0,200}?\bdefault {0,16}= (?=")', _compared),
        # name: PASSWORD, value: …
        (
            rf"""\\?["']?[\s,]{{1,80}}+{_KIND}\\?["']?(?:--|Parameter)?(?i:value)"""
            rf"""(?P<closing>\\?["'])?(?:{_SPACE}[:=]|(?<=--value) ){_SPACE}""",
            _labelled,
        ),
        # ("X-Api-Key", "…")
        (r"""\\?["'],\s{0,80}+(?:default=)?""", _paired),
        # <password>…</password>
        (
            r"""(?:"?(?: [^<>\n]{0,200}+)?>|</\w{1,8}>)(?:\s{0,80}+<(?:string|value|td)>)?"""
            r"(?:<!\[CDATA\[)?(?P<value>[^<>]{1,8192}?)(?:\]\]>)?</",
            _element,
        ),
        # | Password | … |
        (r"[*`]{0,3} {0,80}+\| {0,80}+[*`]{0,3}+(?P<value>[^\s|`]{1,2048}+)`? {0,80}+\|", _cell),
        # --password …, ENV DB_PASSWORD …
        (r"[ \t]{1,80}+(?:\\\r?\n[ \t]{0,80}+)?", _beside),
        # The password is …
        (
            r"""["'`*]{0,2}(?: for \S{1,64}+)? (?:is|was|(?:set |changed )?to):? |[是为][:：]?""",
            _stated,
        ),
        # Incorrect API key provided: …
        (r"(?![A-Za-z0-9_./+])", _nearby),
    )
)
