"""Secrets that a value's place in the data gives away: its key, or the item beside it.

These functions take JSON whose texts are already clean, which is what a second pass will see.
"""

import re
from bisect import bisect_left
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from runlens_stream.events.sanitizing import commands
from runlens_stream.events.sanitizing.names import LONGEST_NAME, Name, Telling, read_name, word_set
from runlens_stream.events.sanitizing.values import REDACTED, is_plain, is_secret, looks_random

_LABEL = re.compile(
    r"(?:parameter|header|option)?_?(?:name|key)|header|field|label|selector|element", re.IGNORECASE
)
_LABELLED = re.compile(r"(?:parameter|header|string)?_?values?|val", re.IGNORECASE)
_ONE_NAME = re.compile(r"-{0,2}[A-Za-z_][\w.-]*:?")
_SWITCH = re.compile(r"--(?:no|ask|with)-|.*-stdin\Z")
_METHODS = word_set("GET HEAD POST PUT PATCH DELETE OPTIONS")
_SCHEMA_TYPES = ("string", "object", "array", "integer", "number", "boolean")
_SCHEMA_KEYS = word_set(
    "type title description format pattern minLength maxLength nullable writeOnly required"
    " properties additionalProperties items anyOf oneOf allOf $ref"
)
_SCHEMA_VALUES = frozenset(("default", "example", "examples", "const", "enum"))


def is_exempt(key: str, value: object, siblings: Mapping[Any, Any]) -> bool:
    """Whether a telling key has its other sense here: a model's token, a folder or a count."""
    if key == "token":
        return "logprob" in siblings
    if key.lower() == "pwd":
        return value == "." or (isinstance(value, str) and "/" in value and is_plain(value))
    return key == "pass" and type(value) is int and value < 1000


def is_request(siblings: Mapping[Any, Any]) -> bool:
    """Whether a `path` among these is a route."""
    method = siblings.get("method")
    return type(method) is str and method in _METHODS


def hide_under(name: Name, value: Any, depth: int = 2) -> Any:
    """The value of a key with that name."""
    if name.telling is Telling.NO or value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return REDACTED if is_secret(name, value) else value
    if name.telling is Telling.SURE:
        if isinstance(value, dict) and _is_schema(value):
            return {k: hide_under(name, v) if k in _SCHEMA_VALUES else v for k, v in value.items()}
        return value if _holds_no_text(value) else REDACTED
    if depth and isinstance(value, list):
        return [hide_under(name, item, depth - 1) for item in value]
    if depth and isinstance(value, dict):
        faint = Name(Telling.FAINT, name.word)
        return {key: hide_under(faint, item, depth - 1) for key, item in value.items()}
    return value


def _holds_no_text(value: object) -> bool:
    """Whether it is empty, or says only which secrets are set."""
    items = list(value.values()) if isinstance(value, dict) else value
    if isinstance(value, dict) and any(map(looks_random, value)):
        return False
    return isinstance(items, list) and all(item is None or type(item) is bool for item in items)


def _is_schema(value: dict[str, Any]) -> bool:
    kind = value.get("type")
    is_typed = kind in _SCHEMA_TYPES or isinstance(kind, list) or {"anyOf", "$ref"} & value.keys()
    others = value.keys() - _SCHEMA_KEYS - _SCHEMA_VALUES
    return bool(is_typed or "description" in value) and all(k.startswith("x-") for k in others)


def is_paired(key: str) -> bool:
    """Whether an object with this key may hold a name and, apart from it, its value."""
    return key in ("selector", "element", "columns") or _LABELLED.fullmatch(key) is not None


def hide_paired(pair: dict[str, Any]) -> None:
    """{"name": "DB_PASSWORD", "value": …}, text typed into a field, and a table, in place."""
    labels = [v for key, v in pair.items() if isinstance(v, str) and _LABEL.fullmatch(key)]
    if name := max(map(read_name, labels), default=None):
        for key in filter(_LABELLED.fullmatch, pair):
            pair[key] = hide_under(name, pair[key])
    field = pair.get("selector") or pair.get("element")
    if isinstance(field, str) and "text" in pair:
        name = max(map(read_name, field.split()), default=Name(Telling.NO))
        pair["text"] = hide_under(name, pair["text"])
    columns, rows = pair.get("columns"), pair.get("rows")
    if isinstance(columns, list) and isinstance(rows, list):
        names = [read_name(column if type(column) is str else "") for column in columns]
        for row in rows:
            if isinstance(row, list) and len(row) == len(names):
                row[:] = map(hide_under, names, row)


def hide_in_list(items: list[Any]) -> None:
    """Pairs of a name and a value, and a command's arguments, in place."""
    has_flags = False
    for index, label in enumerate(items, 1):
        if type(label) is str and len(label) <= LONGEST_NAME and _is_flag_or_telling(label):
            has_flags = has_flags or label.startswith("-")
            if index < len(items):
                items[index] = _hide_after(label, items[index], is_pair=len(items) == 2)
    if has_flags and all(type(item) is str for item in items):
        _hide_arguments(items)


@lru_cache(maxsize=8192)
def _is_flag_or_telling(item: str) -> bool:
    return item.startswith("-") or bool(read_name(item).telling and _ONE_NAME.fullmatch(item))


def _hide_after(label: str, value: Any, is_pair: bool) -> Any:
    name = read_name(label) if _ONE_NAME.fullmatch(label) else Name(Telling.NO)
    if label.startswith("--"):
        is_switch = _SWITCH.match(label) or (isinstance(value, str) and value.startswith("--"))
        return value if is_switch else hide_under(name, value)
    if not isinstance(value, str):
        return value
    # A plain word may be the next of a list of names, as in ["password", "email"].
    is_setting = label.isupper() or "-" in label or name.word in ("authorization", "cookie")
    is_next_name = value.isupper() or value.istitle() or read_name(value).telling
    if is_pair and is_setting and not (is_next_name and is_plain(value) and " " not in value):
        return hide_under(name, value)
    return hide_under(Name(min(name.telling, Telling.LIKELY), name.word), value)


def _hide_arguments(arguments: list[str]) -> None:
    words = [re.sub(r"""[\s"'`|;&]""", "_", argument) for argument in arguments]
    starts = sorted(start for start, _ in commands.command_credentials(" ".join(words)))
    offset = 0
    for index, word in enumerate(words):
        found = bisect_left(starts, offset)
        if found < len(starts) and starts[found] < offset + len(word):
            arguments[index] = arguments[index][: starts[found] - offset] + REDACTED
        offset += len(word) + 1
