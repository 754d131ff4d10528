"""What a value looks like: random, plain words, or a stand-in for a secret that is elsewhere."""

import re

from runlens_stream.events.sanitizing.names import STEM, Name, Telling, word_set

REDACTED = "[REDACTED]"

Span = tuple[int, int]

NEAR = 256  # a value is judged by this many of its first characters
LONG_WORD = re.compile(r"[A-Za-z0-9+/_-]{10}")  # whatever looks random holds one
_RUN = re.compile(r"[A-Za-z0-9]+")
_LONG_RUN = re.compile(r"[A-Za-z0-9]{10,}")
_BASE64 = re.compile(r"(?=.*\d)(?=.*[A-Z])[A-Za-z0-9+/_-]{20,}=*")
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_SAYABLE = re.compile(r"(?!.*(?:[^aeiouy]{5}|q[^ul]|j[^aeiousw]))(?=.*[aeiouy])[a-z]{3,}")
_SHORT_WORDS = word_set(
    "id db to of is in on by or as at no my io ok up if for ssl http https html xml cfg ctx str"
    " src pwd jwt sql pkg cmd tls"
)
_NUMBERED_WORD = re.compile(
    r"(?:v|s|ec|utf|sha|md|base|b|oauth|[hre]s|x|[iuf]|u?int|float|python|ipv|k|ed)\d{1,5}s?",
    re.IGNORECASE,
)
_DATE = re.compile(r"\d{4}-\d\d-\d\d[T ][\d:.]+(?:Z|[+-][\d:]+)?")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_SYMBOL = re.compile(r"[!@#$%^&*+=~]")
_QUANTITY = re.compile(r"\d+[a-zA-Z]{0,2}")

# A variable of a shell, a template or a query.
REFERENCE = r"""(?:\$?\{\{[^{}\n]{1,80}\}\} | [$\#]?\{[A-Za-z_][\w.\[\]()!:?-]{0,80}\} | \{\d?\}
    | \$\([^()\n]{1,120}\) | \$(?:env:)?(?:[A-Z_][A-Z_\d]*+|[a-z][A-Za-z_]*+|\d\d?)(?!\w)
    | %[A-Z_]{2,64}% | %(?:\(\w{1,64}\))?[sdrvq](?!\w) | <[A-Za-z][\w .-]{0,60}> )"""
_PLACEHOLDER = re.compile(
    rf"""(?:(?i:bearer|basic|token)\s)?
        (?: {REFERENCE} | \[(?:REDACTED|EXTERNAL_PATH)\] | [*.…•?]*+
          | (?i:true|false|null|none|nil|undefined) )""",
    re.VERBOSE,
)
_INTERPOLATION = re.compile(r"\$\{[^{}]{1,120}\}|\{[a-z_][a-z_.]{0,60}\}|%s\b")
_BRACKETED_WORD = re.compile(r"[{<][A-Za-z\d]+[}>]")
_DEFAULT = re.compile(r":-[^}]|:=[^}]")


def looks_random(text: str) -> bool:
    """Whether some stretch was made by a machine: too little of it can be read as words."""
    text = text[:NEAR]
    if not LONG_WORD.search(text):
        return False
    if _UUID.search(text):
        return True
    runs = _LONG_RUN.findall(text)
    if _BASE64.fullmatch(text):
        runs.append("".join(_RUN.findall(text)))
    return any(not run.isdigit() and not _is_readable(run) for run in runs)


def _is_readable(run: str) -> bool:
    pieces = _PIECE.findall(run)
    words = [p for p in map(str.lower, pieces) if p in _SHORT_WORDS or _SAYABLE.fullmatch(p)]
    letters = "".join(words)
    vowels = sum(map(letters.count, "aeiouy"))
    numbers = [piece for piece in pieces if piece.isdigit()]
    # Ed25519PrivateKey: one number is no sign of chance, if two real words come with it.
    is_numbered = len(numbers) == 1 and sum(len(word) > 2 for word in words) > 1
    length = len(run) - len(numbers[0]) if is_numbered else len(run)
    # These twelve are four in five of the letters in English, and under half of those by chance.
    is_english = sum(map(letters.count, "etaoinsrlcdu")) >= 0.6 * len(letters)
    return (
        (len(run) < 16 or (is_english and len(numbers) < 2))
        and len(letters) >= 0.8 * length
        and vowels >= 0.15 * len(letters)
        and len(run) >= 3.2 * len(pieces)
    )


def is_plain(text: str) -> bool:
    """Whether it is only words and numbers, as a name, a setting or a sentence is."""
    text = _DATE.sub("", text[:NEAR])
    if looks_random(text) or (" " not in text and _SYMBOL.search(text)):
        return False
    return all(
        run.isalpha() or _QUANTITY.fullmatch(run) or _NUMBERED_WORD.fullmatch(run)
        for run in _RUN.findall(text)
    )


def is_placeholder(text: str) -> bool:
    """Whether it only stands for a secret, as `$TOKEN`, `<your key>`, `***` and `null` do."""
    return len(text) <= NEAR and bool(_PLACEHOLDER.fullmatch(text)) and not holds_a_value(text)


def holds_a_value(reference: str) -> bool:
    """Whether it only looks like a reference, as `${PW:-hunter2}` and ODBC's `{hunter2}` do."""
    if _BRACKETED_WORD.fullmatch(reference) and not STEM.search(reference.lower()):
        return not is_plain(reference)
    return looks_random(reference) or _DEFAULT.search(reference) is not None


def is_template(text: str) -> bool:
    """Whether it is put together from variables, as `{user}:{password}` is."""
    rest, count = _INTERPOLATION.subn(" ", text[:NEAR])
    return count > 0 and is_plain(rest) and not looks_random(text) and not _DEFAULT.search(text)


def is_secret(name: Name, value: str) -> bool:
    """Whether a whole value, given under that name, is to be hidden."""
    if name.telling is Telling.NO or is_placeholder(value):
        return False
    if name.telling is Telling.SURE:
        return True
    if "://" in value or value.count(" ") > 1:  # the rules for text will look inside
        return False
    if name.telling is Telling.LIKELY:
        return not is_plain(value)
    is_id = name.word != "key" and _UUID.search(value[:NEAR])
    is_file = "." in value[-5:]
    return looks_random(value) and not is_id and not is_file
