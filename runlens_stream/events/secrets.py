"""Finding secrets, by the name of their key or inside text.

Every pattern runs in linear time: it consumes what it scans, or its scan is bounded.
"""

import re

REDACTED = "[REDACTED]"

_NAMES = (
    "api key",
    "authorization",
    "password",
    "passwd",
    "passphrase",
    "secret",
    "secret key",
    "access key",
    "token",
    "cookie",
    "credential",
    "private key",
)
_NAME = "(?:{})s?".format("|".join(name.replace(" ", "[ _.-]?") for name in _NAMES))
_NAME_HINTS = ("key", "authorization", "passw", "passphrase", "secret", "token", "cookie", "creden")

_SECRET_KEY = re.compile(rf"{_NAME}\Z")
_MEASURE_KEY = re.compile(r"(?:tokens|(?:first|per)token)\Z")
_USAGE_KEY = re.compile(r"(?:input|output|total|prompt|completion|cached|reasoning|max)tokens\Z")
_NOT_A_LETTER = re.compile(r"[\W_]+")
_FLAG = re.compile(rf"--?[\w-]{{0,40}}?{_NAME}", re.IGNORECASE)


def _squash(key: str) -> str:
    return _NOT_A_LETTER.sub("", key[-64:].casefold())


def is_secret_key(key: str) -> bool:
    return _SECRET_KEY.search(_squash(key)) is not None


def is_secret_flag(argument: str) -> bool:
    """Whether the next item of an argument list is a secret, as after `--password`."""
    return _FLAG.fullmatch(argument) is not None


def is_token_count(key: str, value: object) -> bool:
    """Whether a secret-looking key holds a measure, like `input_tokens: 12`."""
    name = _squash(key)
    if isinstance(value, str):
        return value.isdecimal() and _USAGE_KEY.search(name) is not None
    parts = value.values() if isinstance(value, dict) else (value,)
    return _MEASURE_KEY.search(name) is not None and all(
        part is None or type(part) in (int, float) for part in parts
    )


_PEM = re.compile(
    r"-----BEGIN [A-Z0-9 ]{1,64}-----.*?(?:-----END [A-Z0-9 ]{1,64}-----|\Z)", re.DOTALL
)
_URL_PASSWORD = re.compile(
    r"""(://[^\s/:\["]*+:)
        (?: [^\s/"]* | (?!\d+[/?\#]) (?:(?!://)[^\s"@])*+ )  # a password may hold '@' or '/'
        @""",
    re.VERBOSE,
)
_SCHEME = re.compile(r"\b(bearer|basic)([ \t]++)([\w.~+/=:|!$%*@#-]*[\w=/+])", re.I | re.ASCII)
_PLAIN_WORDS = re.compile(r"[A-Z]?[a-z]+(?:[-/][A-Z]?[a-z]+)?|[A-Z]+|\d+")
_PROSE_AFTER_BEARER = frozenset(
    {"of", "and", "or", "is", "token", "tokens", "auth", "authentication", "scheme", "header"}
)
_PREFIXED_KEYS = (
    ("sk-", r"[\w-]{8,}"),
    ("k_live_", r"\w{8,}"),
    ("k_test_", r"\w{8,}"),
    *((f"gh{kind}_", r"\w{16,}") for kind in "pousr"),
    ("github_pat_", r"\w{16,}"),
    ("glpat-", r"[\w-]{16,}"),
    ("xox", r"[abeprs]-[\w-]{8,}"),
    ("xapp-", r"[\w-]{16,}"),
    ("xai-", r"\w{32,}"),
    ("gsk_", r"\w{20,}"),
    ("hf_", r"[A-Za-z0-9]{20,}"),
    ("npm_", r"[A-Za-z0-9]{30,}"),
    ("pypi-", r"[\w-]{40,}"),
    ("whsec_", r"[\w+/=]{16,}"),
    ("AKIA", r"[A-Z0-9]{12,}"),
    ("ASIA", r"[A-Z0-9]{16,}"),
    ("AIza", r"[\w-]{20,}"),
    ("ya29.", r"[\w.-]{16,}"),
    ("eyJ", r"[\w-]{4,}+(?:\.[\w-]*+){2,4}"),
    ("hooks.slack.com/services/", r"[\w/]+"),
)
_KEY_HINT = re.compile("|".join(re.escape(prefix) for prefix, _ in _PREFIXED_KEYS))
_KEY = re.compile(
    r"(?:(?<![A-Za-z0-9])(?<![\w-](?=eyJ))|(?<=\\[nt])|(?<=%[0-9A-F]{2}))[sr]?(?:"
    + "|".join(re.escape(prefix) + rest for prefix, rest in _PREFIXED_KEYS)
    + ")",
    re.ASCII,
)

_ASSIGNMENT = re.compile(
    rf"""(?P<name>{_NAME}) (?P<quote>\\*+["']\]?)? [ \t]*+ (?P<sign>=>|:=|=|:(?!:)) [ \t]*+
       | (?<![\w-]) --[\w-]{{0,40}}? (?P<flag>{_NAME}) [ \t]++ (?![-=:])""",
    re.VERBOSE | re.IGNORECASE,
)
_QUOTED_VALUE = re.compile(
    r"""\s*+ (?: [bu]?(?P<quote>["']) (?:(?!(?P=quote))[^\\]|\\.?)*+ (?P<end>(?P=quote))?
               | (?P<escaped>\\++["']) .*? (?:(?<!\\)(?P<escaped_end>(?P=escaped))|\Z) )""",
    re.VERBOSE | re.DOTALL,
)
_CLOSING_QUOTE = r"""\\?["'](?:[\s,;)\]}]|\Z)"""
_WORD_VALUE = re.compile(
    rf"(?:(?:bearer|basic|token)[ \t]++)?(?:(?!{_CLOSING_QUOTE}|[&,;][\w.-]{{1,64}}=|[,;]\s)\S)++",
    re.IGNORECASE,
)
_LINE_VALUE = re.compile(r"[^\r\n]++")
_JSON_SCALAR = re.compile(r"[^\s,}\]]++")
_COUNT = re.compile(r"(?:\d[\d.,]*+k?|null|None)(?![\w-])")
_NESTING = re.compile(r""""(?:[^"\\]|\\.)*+"?|[\[{]|[\]}]""", re.DOTALL)
_LINE_START = re.compile(r"(?:\A|\n)[ \t<>-]*+[\w.-]*+\Z")
_SPACED_VALUE_NAMES = ("authorization", "cookie", "pass")


def redact_secrets(text: str) -> str:
    lowered = text.lower()
    if "-----begin " in lowered:
        text = _PEM.sub(REDACTED, text)
    if "@" in text and "://" in text:
        text = _URL_PASSWORD.sub(rf"\1{REDACTED}@", text)
    if (":" in text or "=" in text or "--" in text) and any(h in lowered for h in _NAME_HINTS):
        text = _redact_assignments(text)
    if "bearer" in lowered or "basic" in lowered:
        text = _SCHEME.sub(_redact_scheme, text)
    if _KEY_HINT.search(text):
        text = _KEY.sub(REDACTED, text)
    return text


def _redact_scheme(match: re.Match[str]) -> str:
    scheme, space, word = match.groups()
    if scheme.lower() == "bearer":
        is_prose = word.lower() in _PROSE_AFTER_BEARER
    else:
        is_prose = len(word) < 4 or _PLAIN_WORDS.fullmatch(word) is not None
    return match[0] if is_prose else scheme + space + REDACTED


def _redact_assignments(text: str) -> str:
    parts = []
    copied = searched = 0
    while name := _ASSIGNMENT.search(text, searched):
        searched = name.end()
        if span := _value_span(text, name):
            parts += [text[copied : span[0]], REDACTED]
            copied = searched = span[1]
    return "".join(parts) + text[copied:]


def _value_span(text: str, assignment: re.Match[str]) -> tuple[int, int] | None:
    start = assignment.end()
    name = (assignment["name"] or assignment["flag"]).lower()
    if name == "tokens" and _COUNT.match(text, start):
        return None
    if quoted := _QUOTED_VALUE.match(text, start):
        opening, closing = ("quote", "end") if quoted["quote"] else ("escaped", "escaped_end")
        return quoted.end(opening), quoted.start(closing) if quoted[closing] else quoted.end()
    if text.startswith(("[", "{"), start):
        end = _end_of_nesting(text, start)
        rest = None if assignment["quote"] else _WORD_VALUE.match(text, end)
        return start, rest.end() if rest else end
    if assignment["quote"]:
        pattern = _JSON_SCALAR
    elif assignment["sign"] == ":" and (
        name.startswith(_SPACED_VALUE_NAMES)
        or _LINE_START.search(text[max(0, assignment.start() - 64) : assignment.start()])
    ):
        pattern = _LINE_VALUE
    else:
        pattern = _WORD_VALUE
    value = pattern.match(text, start)
    return value.span() if value else None


def _end_of_nesting(text: str, start: int) -> int:
    depth = 0
    for piece in _NESTING.finditer(text, start):
        if piece[0] in ("[", "{"):
            depth += 1
        elif piece[0] in ("]", "}"):
            depth -= 1
        if depth == 0:
            return piece.end()
    return len(text)
