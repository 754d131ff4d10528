"""Finding the `on` rules that an event matches, without trying each one."""

import re
from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from pydantic_core import to_json

from runlens_stream.events.catalog import PIECES
from runlens_stream.events.entries import Record
from runlens_stream.events.filters import TypeFilter
from runlens_stream.settings.alert_rules import AlertRule

_Path = tuple[str, ...]
_Condition = tuple[_Path, Hashable]
_Candidate = tuple[AlertRule, list[_Condition]]


def _conditions(where: dict[str, Any], path: _Path = ()) -> Iterator[_Condition]:
    for key, value in where.items():
        if isinstance(value, dict):
            yield from _conditions(value, (*path, key))
        else:
            yield (*path, key), _comparable(value)


def _comparable(value: object) -> Hashable:
    """In Python True equals 1; in JSON it does not."""
    return (repr(value),) if isinstance(value, bool | list | dict) else value


def _value_at(data: Any, path: _Path) -> Hashable:
    for key in path:
        data = data.get(key) if isinstance(data, dict) else None
    return _comparable(data)


def _selects(types: TypeFilter, event_type: str) -> bool:
    """A piece of a model's text is nothing that happened, so a rule has to name its type."""
    if event_type in PIECES:
        return event_type in types.exact
    return types.matches(event_type)


class Matcher:
    def __init__(self, rules: Sequence[AlertRule]) -> None:
        self._rules = [(rule, TypeFilter.parse(rule.on)) for rule in rules if rule.on]
        self._index = lru_cache(maxsize=1024)(self._build_index)
        self._sign = lru_cache(maxsize=1024)(self._build_sign)

    def may_match(self, record: Record) -> bool:
        """A look at the bytes, which spares most events from being parsed."""
        sign = self._sign(record.event_type)
        return sign is not None and sign.search(record.encoded) is not None

    def matching(self, event_type: str, data: dict[str, Any]) -> Iterator[AlertRule]:
        for path, by_value in self._index(event_type).items():
            for rule, others in by_value.get(_value_at(data, path) if path else None, ()):
                if all(_value_at(data, other) == value for other, value in others):
                    yield rule

    def _build_index(self, event_type: str) -> dict[_Path, dict[Hashable, list[_Candidate]]]:
        """The type's rules, by their first condition."""
        index: dict[_Path, dict[Hashable, list[_Candidate]]] = {}
        for rule, types in self._rules:
            if _selects(types, event_type):
                (path, value), *others = list(_conditions(rule.where)) or [((), None)]
                index.setdefault(path, {}).setdefault(value, []).append((rule, others))
        return index

    def _build_sign(self, event_type: str) -> re.Pattern[bytes] | None:
        """Matches wherever a rule's first condition could hold. Only text has one spelling."""
        signs = []
        for path, by_value in self._index(event_type).items():
            values = [re.escape(to_json(v)) if isinstance(v, str) else b"" for v in by_value]
            key = re.escape(to_json(path[-1]) + b":") if path else b""
            signs.append(b"%s(?:%s)" % (key, b"|".join(values)))
        return re.compile(b"|".join(signs)) if signs else None
