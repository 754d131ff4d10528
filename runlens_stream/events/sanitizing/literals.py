"""Values in quotes or brackets, which say by themselves where they end."""

import re

from runlens_stream.events.sanitizing.names import Name, Telling
from runlens_stream.events.sanitizing.values import NEAR, Span, is_secret, is_template

# The spans to hide, which may be none. None means that no such value stands there.
Found = list[Span] | None

QUOTED = re.compile(
    r"""(?:[bBuUrRfN@]{1,2}|r\#)?
        (?: (?P<triple>\"{3}|'{3}) (?P<a>.*?) (?:(?P=triple)|\Z)
          | (?P<quote>["'`]) (?P<b>(?:(?!(?P=quote))[^\\]|\\.?|(?P=quote){2}(?=\w))*+) (?P=quote)?
          | (?P<escaped>\\{1,16}+["']) (?P<c>.*?) (?:(?<!\\)(?P=escaped)|\Z)
          | [“‘「『] (?P<d>[^”’」』\n]*+) [”’」』]?
          | &quot; (?P<e>[^&\n]*+) )""",  # noqa: RUF001
    re.VERBOSE | re.DOTALL,
)
_JOINED = re.compile(r"(?:\s{0,80}+\+\s{0,80}+|[ \t\\]{0,8}+\n[ \t]{1,80}+)(?=[\"'])")


def quoted(text: str, start: int, name: Name) -> Found:
    """The quoted value at `start`, with the pieces that are joined to it."""
    near = QUOTED.match(text, start, start + NEAR)
    if not near:
        return None
    group = near.lastgroup or ""
    value = near[group]
    if not any(map(str.isalnum, value)) and name.word != "password" and near.end() < start + NEAR:
        return []
    is_prefix = value.lower() in ("bearer ", "basic ", "token ")
    if is_prefix or value in ("include", "same-origin") or not is_secret(name, value):
        return []
    if is_template(value):
        return []
    spans: list[Span] = []
    while piece := QUOTED.match(text, start):
        if spans and text.startswith(":", piece.end()):  # the next key
            break
        spans.append(piece.span(piece.lastgroup or ""))
        if not (joined := _JOINED.match(text, piece.end())):
            break
        start = joined.end()
    return spans


_COLLECTION = re.compile(r"""[\[{(]\s{0,80}+(?:\{\s*+)?(?:\\*+["']|\w{1,64}+\s?[:=]\s?["'])""")
_SCHEMA = re.compile(
    r"""\{\s*+\\*+["']?(?:type\\*+["']?:\ ?\\*+["'](?:string|object|array|integer|boolean)
        |(?:description|title|anyOf|\$ref)\b)""",
    re.VERBOSE,
)
_NESTING = re.compile(r""""(?:[^"\\]|\\.)*+"?|'[^'\n]{0,256}+'|\\.|[\[{(]|[\]})]""", re.DOTALL)
_STRING = re.compile(r"""["']([^\s"']{1,256}+)["']""")


def collection(text: str, start: int, name: Name) -> Found:
    """The list or object of texts at `start`, whole."""
    if _SCHEMA.match(text, start, start + NEAR):
        return []
    if not _COLLECTION.match(text, start, start + NEAR):
        return None
    if name.telling is not Telling.SURE:
        near = re.split(r"[\]})]", text[start : start + NEAR], maxsplit=1)[0]
        if not any(is_secret(name, item) for item in _STRING.findall(near)):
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
