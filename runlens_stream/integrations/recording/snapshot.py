"""Copying an event's data quickly, so that the agent may go on changing its own."""

from typing import Any

from runlens_stream.events.limits import Limits

_VALUE_BYTES = 64
_SCALARS = frozenset({int, float, bool, type(None)})


class NotPlainError(Exception):
    """The value holds more than JSON's own types, or is nested too deeply."""


def snapshot(value: Any, depth: int = 0) -> tuple[Any, int]:
    """A deep copy, and roughly the bytes that it keeps alive. Raises NotPlainError."""
    kind, size = type(value), _VALUE_BYTES
    if kind not in (dict, list, tuple) or depth > Limits.DEEPEST:
        raise NotPlainError
    copy: Any = value.copy() if kind is dict else list(value)
    for key, item in copy.items() if kind is dict else enumerate(copy):
        if type(item) is str:
            size += _VALUE_BYTES + len(item)
        elif type(item) in _SCALARS:
            size += _VALUE_BYTES
        else:
            copy[key], inner_size = snapshot(item, depth + 1)
            size += inner_size
    return copy, size
