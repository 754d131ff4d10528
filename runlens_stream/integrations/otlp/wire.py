"""Weighing a protobuf message before it is parsed. Two bytes of it can become a whole span."""

from functools import cache
from typing import Any, NamedTuple

from runlens_stream.events.memory import Budget

_VARINT, _FIXED64, _LENGTH_DELIMITED, _FIXED32 = 0, 1, 2, 5
_DEEPEST = 100  # as in protobuf's own parser
_MESSAGE_WEIGHTS = {"AnyValue": 48, "KeyValue": 64}
_OTHER_MESSAGE = 224
_EXTRA_FIELD = 48  # one that is unknown or repeated, and so has no place in its message
_READ_SPAN_GROWTH = 2  # a span's parts become Python's objects while it is read


class MalformedError(Exception):
    pass


class _Layout(NamedTuple):
    weight: int
    children: dict[int, Any]  # the descriptors of its fields that are messages, by number
    inline: frozenset[int]  # the numbers of the fields that its weight covers


@cache
def _layout(descriptor: Any) -> _Layout:
    children = {f.number: f.message_type for f in descriptor.fields if f.message_type}
    # Of all of OTLP's trace messages, only an EntityRef has repeated fields that are no messages.
    inline = () if descriptor.name == "EntityRef" else descriptor.fields_by_number
    weight = _MESSAGE_WEIGHTS.get(descriptor.name, _OTHER_MESSAGE)
    return _Layout(weight, children, frozenset(inline))


def spend_on_message(body: bytes, descriptor: Any, budget: Budget) -> None:
    """Raises LimitExceededError, or MalformedError if `body` is not protobuf."""
    largest_span = 0

    def weigh(at: int, end: int, descriptor: Any, depth: int) -> int:
        nonlocal largest_span
        size, children, inline = _layout(descriptor)
        while at < end:
            tag, at = _varint(body, at)
            number = tag >> 3
            wire_type = tag & 7
            if wire_type == _LENGTH_DELIMITED and depth < _DEEPEST:
                length, at = _varint(body, at)
                if number in children:
                    size += weigh(at, min(at + length, end), children[number], depth + 1)
                    budget.require(size)
                    at += length
                    continue
                at += length
            elif wire_type == _VARINT:
                _, at = _varint(body, at)
            elif wire_type in (_FIXED32, _FIXED64):
                at += 4 if wire_type == _FIXED32 else 8
            else:
                raise MalformedError
            if number not in inline:
                size += _EXTRA_FIELD
        if descriptor.name == "Span":
            largest_span = max(largest_span, size)
        return size

    budget.spend(len(body) + weigh(0, len(body), descriptor, 0))
    budget.require(_READ_SPAN_GROWTH * largest_span)


def _varint(body: bytes, at: int) -> tuple[int, int]:
    """The number that starts at `at`, and where it ends."""
    value = 0
    shift = 0
    for byte in body[at : at + 10]:
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
        shift += 7
    raise MalformedError
