"""A span, and reading its attributes. Anyone can send one, so any value may be of any type."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from runlens_stream.events.parts import parse_if_json

Attributes = Mapping[str, Any]

_LARGEST_NUMBER = 2**53
_INDEX_DIGITS = 12


class SpanData(NamedTuple):
    """The parts of a span that matter here, whether it has ended or not."""

    id: str
    name: str
    scope: str
    started_ns: int
    ended_ns: int | None
    attributes: Attributes
    error: str | None  # the description of an error status
    events: Sequence[tuple[str, Attributes]]
    event_times_ns: Sequence[int] = ()

    def last_event(self, name: str) -> Attributes:
        return next((fields for each, fields in reversed(self.events) if each == name), {})

    @property
    def is_vercels(self) -> bool:
        """`gen_ai` is the scope of AI SDK 7, and the attribute marks the spans of 5 and 6."""
        return self.scope == "gen_ai" or "ai.operationId" in self.attributes

    @property
    def is_adks(self) -> bool:
        return self.scope == "gcp.vertex.agent"

    @property
    def is_of_openai_agents(self) -> bool:
        return self.scope.replace("-", "_").endswith("openai_agents")


def first(attributes: Attributes, *keys: str) -> Any:
    for key in keys:
        if key in attributes and (value := attributes[key]) is not None:
            return value
    return None


def text(attributes: Attributes, *keys: str) -> str | None:
    for key in keys:
        if key in attributes and (value := attributes[key]) and isinstance(value, str):
            return value
    return None


def number(attributes: Attributes, *keys: str) -> float | None:
    """Some instrumentations send counts as text."""
    value = first(attributes, *keys)
    if value is None:
        return None
    if isinstance(value, str) and value.isdecimal() and len(value) < 16:
        return int(value)
    if type(value) in (int, float) and 0 <= value < _LARGEST_NUMBER:
        return float(value)
    return None


def count(attributes: Attributes, *keys: str) -> int | None:
    """JavaScript has only doubles."""
    value = number(attributes, *keys)
    return None if value is None else int(value)


def json_object(value: object) -> Attributes:
    value = parse_if_json(value)
    return value if isinstance(value, dict) else {}


def has_any(attributes: Attributes, prefixes: tuple[str, ...]) -> bool:
    for key in attributes:  # noqa: SIM110 - twice as fast as `any`, and every span pays for it
        if key.startswith(prefixes):
            return True
    return False


def under(attributes: Attributes, prefix: str) -> dict[str, Any]:
    """The attributes whose keys start with `prefix`, without it."""
    return {
        key.removeprefix(prefix): attributes[key] for key in attributes if key.startswith(prefix)
    }


def listed(attributes: Attributes, prefix: str) -> list[dict[str, Any]]:
    """A list that was flattened into keys such as `<prefix>0.role`. It may have holes."""
    items: dict[int, dict[str, Any]] = {}
    for key, value in under(attributes, prefix).items():
        index, _, rest = key.partition(".")
        if index.isdecimal() and len(index) < _INDEX_DIGITS:
            items.setdefault(int(index), {})[rest] = value
    return [items[index] for index in sorted(items)]


def result_of(span: SpanData, *keys: str) -> Any:
    """OpenLLMetry and the AI SDK write a result as JSON even if it is a text."""
    value = first(span.attributes, *keys)
    is_encoded = span.is_vercels or "traceloop.span.kind" in span.attributes
    if is_encoded and isinstance(value, str) and value.startswith('"'):
        with contextlib.suppress(ValueError):
            return json.loads(value)
    return parse_if_json(value)
