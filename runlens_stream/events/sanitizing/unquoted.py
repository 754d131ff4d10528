"""Whether what follows `password=` or `token:` without quotes is a secret, code or prose."""

import re
from typing import NamedTuple

from runlens_stream.events.sanitizing.names import Name, read_name, word_set
from runlens_stream.events.sanitizing.values import (
    NEAR,
    REDACTED,
    REFERENCE,
    Span,
    holds_a_value,
    is_placeholder,
    is_plain,
    is_secret,
    looks_random,
)

_CLOSING_QUOTE = r"""\\?["'`](?:[\s,;)\]}>]|\Z)"""
_NEXT_FIELD = r"[&,;][\w. -]{1,64}=|&amp;|[,;](?:\s|\Z|[\"'])|\\n|</"
_WORD = re.compile(
    rf"""(?:(?i:bearer|basic|token)[ \t]++(?!(?:or|if|and)\b|[^\w$]))?
        (?:[\w=?.:/+-]++|\{{[^{{}}\s]{{1,128}}\}}
          |(?!{_CLOSING_QUOTE}|{_NEXT_FIELD})[^\s，。；、）])++""",  # noqa: RUF001
    re.VERBOSE,
)
_JSON_SCALAR = re.compile(r"\[REDACTED\]|[^\s,}\]]++")
_LINE = re.compile(r"[^\r\n]++")
_IN_QUOTES = {quote: re.compile(rf"(?:(?!\\?{quote}(?!\w)|\\[rn])[^\r\n])++") for quote in "\"'"}
_CONNECTION_FIELD = re.compile(r"[^;\r\n\"'=]{1,128}+(?=;)")

_STAND_IN = re.compile(
    rf"""(?:(?i:bearer|basic|token)\ )?
        (?:{REFERENCE}|\[REDACTED\]|\[EXTERNAL_PATH\]|[:@][a-z_]{{1,32}}+|!!?[A-Za-z]{{2,16}}(?=\ ))
        (?=[\s,;&)\]}}"'`\\<，。；]|[.:](?!\w)|\Z)""",  # noqa: RUF001
    re.VERBOSE,
)
# A call, an index or a generic type, whose bracket is closed or is left open for more lines.
_CALL = re.compile(
    r"""[-&*!(\[{$]{0,3}(?:\[\])?(?P<callee>[A-Za-z_][\w.:?>!-]{0,120}+)
        (?:[(\[<](?=[^\n]{0,200}?[)\]>]|[^\n]{0,200}?[,(\[{]\r?\n|\r?\n|\Z)|\{(?=[\s}A-Z]))""",
    re.VERBOSE,
)
_BRACKETS_IN_A_WORD = re.compile(r"[A-Za-z\d]+(?:[\[<][^\"']*|\([^\"']*[^);])")
# Summer(2024) and Xk9[2mQ]z
_NO_CALL = re.compile(r"[A-Z][a-z]++\((?:19|20)\d\d\)!?|\w++[(\[<]\w++[)\]>]\w\S*")
_IDENTIFIER = re.compile(r"[&*!(\[{]{0,2}[A-Za-z_]\w*+(?:(?:\??\.|::|->)[A-Za-z_]\w*+)*+[!?:.]?")
_TYPE = re.compile(
    r"""(?:[&*\[\]]|'\w+\ |mut\ )*(?:\w+(?:\.|::))*
        (?:str|string|bytes?|int|bool|boolean|float|number|any|object|dict|list|tuple|unknown
          |char|text|varchar|[iuf]\d\d?|String|Any|Optional|Final|Text|Bytes
          |[A-Za-z\d]*(?:Str|String|Token|Type|Credentials?|Cookies?|[a-z]Secret|Key|Jar|Provider)
          |[A-Za-z]+[\[<].*)(?![\w@#$%^&!-])""",
    re.VERBOSE,
)
_MORE_CODE = re.compile(
    r" (?:[-+*/%|&?]{1,2}|if|or|and|as|in|for|[=!]==?) |[;,]\s*(?:\n|\Z)| ?[)}]"
)
_DECLARED = re.compile(r"\b(?:const|let|var|val|mut|final|String|string|WHERE|AND|SET) \Z")
_COMPLAINT = re.compile(
    r"\b(?:fail|error|could ?n|can ?not|can't|unable|invalid|unexpected|unknown|missing|bad\b"
    r"|expected|illegal|unrecogni)",
    re.IGNORECASE,
)
# What is said of a secret, where its value might have stood.
_VERDICTS = word_set(
    "required missing expired invalid incorrect wrong denied refused revoked failed not no too"
    " must cannot can should is was has does empty unset set ok valid unknown unauthorized"
    " forbidden permission connection timeout timed error unexpected optional yes hidden"
    " done sent include omit same-origin write read await new lambda function typeof"
)
_ERROR_CODE = re.compile(r"[A-Z]{1,8}\d{1,5}:?")
_SCHEME = re.compile(r"[A-Za-z][\w-]* (\S+)")
_SENTENCE = re.compile(r"[A-Za-z`(-]+(?:'[a-z]+)?[,:.]? [^\n]*?[A-Za-z]{2}")


class Place(NamedTuple):
    spelling: str  # of the name
    before: str  # the end of the line up to the name
    tie: str  # all that stands between the name and the value
    starts_line: bool


def is_complaint(before: str) -> bool:
    """Whether the clause that ends in the name reports a failure."""
    return _COMPLAINT.search(before, before.rfind(",") + 1) is not None


def is_type(text: str) -> bool:
    return _TYPE.match(text) is not None and not looks_random(text)


def find(text: str, start: int, name: Name, place: Place) -> Span | None:
    """The secret at `start`, if that is what it is."""
    near = text[start : start + NEAR]
    is_json = place.tie.lstrip("\\").startswith(('":', "':"))
    word_pattern = _JSON_SCALAR if is_json else _WORD
    word = word_pattern.match(near)
    if not word or _stands_in(near, name) or _is_call(near, word[0], place):
        return None
    value = _without_closers(word[0])
    if not _has_scheme(near, name) and not _is_secret(value, near[len(value) :], name, place):
        return None
    whole = (_extent(name, place, near) or word_pattern).match(text, start)
    if not whole:
        return None
    is_in_brackets = any(bracket in place.before for bracket in "([{")
    return start, start + len(_without_closers(whole[0]) if is_in_brackets else whole[0].rstrip())


def _has_scheme(near: str, name: Name) -> bool:
    """Authorization: ApiKey …"""
    header = _SCHEME.match(near)
    return name.word == "authorization" and header is not None and looks_random(header[1])


def _stands_in(near: str, name: Name) -> bool:
    stand_in = _STAND_IN.match(near)
    if not stand_in or holds_a_value(stand_in[0]):
        return False
    return not (name.word == "cookie" and near.startswith(f"{REDACTED}; "))


def _is_call(near: str, word: str, place: Place) -> bool:
    is_setting = (
        place.tie == "=" and place.before[-2:] not in ("  ", ", ") and "(" not in place.before
    )
    if is_setting and _BRACKETS_IN_A_WORD.fullmatch(word):  # PASSWORD=ab[1]c
        return False
    if _NO_CALL.fullmatch(word):
        return False
    call = _CALL.match(near)
    return call is not None and not looks_random(call["callee"]) and call["callee"][-1] != "!"


def _without_closers(word: str) -> str:
    """Less the brackets at its end that it did not open."""
    if any(bracket in word for bracket in "([{"):
        return word
    return word.rstrip(")]}: ") or word


def _is_secret(value: str, rest: str, name: Name, place: Place) -> bool:
    if not any(map(str.isalnum, value)) and (name.word != "password" or len(value) < 4):
        return False
    if is_placeholder(value.rstrip(".")) or not is_secret(name, value):
        return False
    if looks_random(value):
        return True
    is_password = name.word == "password" and place.spelling.lower() != "pass"
    if place.spelling.lower() in ("pwd", "oldpwd") and value.startswith("/"):
        return False
    if value.rstrip(".,").lstrip("-").isdigit():
        is_status = (":" in place.tie and is_complaint(place.before)) or not is_password
        return len(value) > 4 or not is_status
    if place.spelling == "PASS" and ":" in place.tie:  # a test's result
        return False
    if is_password and value.endswith("Secret") and not _MORE_CODE.match(rest) and ":" in place.tie:
        return "." not in value  # SuperSecret is no type
    if (":" in place.tie and is_type(value)) or _is_member(value) or value.startswith("/^"):
        return False
    if not _IDENTIFIER.fullmatch(value) and not (is_plain(value) and ":" in place.tie):
        return True
    if not is_plain(value):
        if is_complaint(place.before) and _ERROR_CODE.fullmatch(value):
            return False
        is_member = "." in value and " " in place.tie and "=" in place.tie
        return not is_member and not is_type(value)
    if (":" in place.tie and "=" not in place.tie) or "：" in place.tie:  # noqa: RUF001
        return _is_word_after_colon(value, rest, is_password, name, place)
    return _is_word_after_equals(value, rest, is_password, place)


def _is_member(value: str) -> bool:
    """`self.saved` and `args.password`, but not `correct.horse`."""
    owner, dot, member = value.rpartition(".")
    is_told = owner.startswith(("self", "this")) or read_name(member).telling
    return bool(dot and is_told and _IDENTIFIER.fullmatch(value))


def _is_variable(value: str) -> bool:
    """`self.pw`, `new_password` and `key` name a secret. Plain `secret` may well be one."""
    return "." in value.rstrip(".") or "::" in value or bool(read_name(value).telling)


def _is_word_after_equals(value: str, rest: str, is_password: bool, place: Place) -> bool:
    is_spaced = place.tie.endswith(" ")
    goes_on = _MORE_CODE.match(rest) is not None
    if not is_spaced:
        is_argument = place.before.endswith(("(", ", ", "  ")) and rest.startswith((",", ")"))
        return not is_argument or (is_password and not _is_variable(value) and value.isalpha())
    is_code = (
        goes_on
        or ":" in place.tie
        or value.lower() in _VERDICTS
        or place.spelling.startswith(("self.", "this."))
        or place.before.endswith(", ")
        or _DECLARED.search(place.before)
        or (_is_variable(value) and (place.before or value not in ("secret", "password")))
    )
    is_lexer = place.spelling.endswith(("token", "Token"))
    return not is_code and not is_lexer


def _is_word_after_colon(
    value: str, rest: str, is_password: bool, name: Name, place: Place
) -> bool:
    if re.split("[_.:!]", value.lower())[0] in _VERDICTS:
        return False
    is_field = rest.startswith((",", ")", ";", " }", "}", " |", " ="))
    if is_field and (_is_variable(value) or value[0].isupper() or not is_password):
        return False
    if place.before.lstrip().startswith(("if ", "elif ", "while ", "for ", ":param", "case ")):
        return False
    is_sentence = _SENTENCE.match(value + rest) is not None
    if name.word in ("authorization", "cookie") and place.spelling[0].isupper():
        return not is_complaint(place.before)
    if not place.starts_line:
        return (
            not is_complaint(place.before) if is_password else not is_sentence and _is_field(place)
        )
    is_described = place.before.startswith("    ") or value[0].isupper() or not is_password
    return not (is_sentence and is_described)


def _is_field(place: Place) -> bool:
    """Whether the name is a program's, and not just the last word of a sentence."""
    return not place.spelling.isalpha() and not is_complaint(place.before)


def _extent(name: Name, place: Place, near: str) -> re.Pattern[str] | None:
    """How far a secret that may hold spaces goes. None for one word."""
    if "=" in place.tie:
        if place.before.endswith(";") and _CONNECTION_FIELD.match(near) and near[0] != "{":
            return _CONNECTION_FIELD
        is_setting = place.starts_line and place.tie.endswith(" ") and name.word == "password"
        return _LINE if is_setting else None
    if place.tie.lstrip("\\")[:1] in "\"'" or not place.tie.lstrip("*").startswith(":"):
        return None
    is_header = name.word in ("authorization", "cookie")
    if not is_header and not (place.starts_line and name.word == "password"):
        return None
    quote = next((quote for quote in "\"'" if place.before.count(quote) % 2), None)
    return _IN_QUOTES[quote] if quote else _LINE
