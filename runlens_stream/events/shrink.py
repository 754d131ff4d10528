"""Bringing an oversized object under the stored size by replacing its largest values.

This is for events that nobody could be asked to send again. A published one is refused instead.
"""

from typing import Any

from pydantic_core import to_json

from runlens_stream.events.catalog import CATALOG

_MARKER_BYTES = 64
_REQUIRED_KEYS = frozenset(key for keys in CATALOG.values() for key in keys)


def shrink(values: dict[str, Any], excess: int) -> int:
    """Take `excess` bytes of JSON out of `values`, in place. Returns how many are still over."""
    if excess <= 0:
        return excess
    sizes = {key: len(to_json(value)) for key, value in values.items()}
    for key in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if excess <= 0 or sizes[key] <= _MARKER_BYTES:
            break
        if isinstance(values[key], dict) and sizes[key] > 2 * _MARKER_BYTES + excess:
            excess = shrink(values[key], excess)
        else:
            values[key] = f"[TRUNCATED from {sizes[key]} bytes]"
            excess -= sizes[key] - len(values[key]) - 2
    return _drop_last_keys(values, excess) if excess > 0 else excess


def _drop_last_keys(values: dict[str, Any], excess: int) -> int:
    """The last resort, for an object whose bulk is its many keys."""
    count = len(values)
    excess += _MARKER_BYTES
    for key in reversed(list(values)):
        if excess > 0 and key not in _REQUIRED_KEYS:
            excess -= len(to_json({key: values.pop(key)})) - 1
    values["[TRUNCATED]"] = f"from {count} keys"
    return excess
