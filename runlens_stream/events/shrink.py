"""Bringing an oversized object under the stored size.

Its long texts are cut further first. If that is not enough, its largest values are replaced, but
only in an event that nobody could be asked to send again. A published one is refused instead.
"""

from collections.abc import Iterator
from typing import Any

from pydantic_core import to_json

from runlens_stream.events.catalog import CATALOG
from runlens_stream.events.limits import MAX_TEXT_CHARACTERS
from runlens_stream.events.sanitizing.text import shorten

_MARKER_BYTES = 64
_REQUIRED_KEYS = frozenset(key for keys in CATALOG.values() for key in keys)


_Container = dict[str, Any] | list[Any]


def shorten_texts(values: dict[str, Any], excess: int) -> int:
    """Cut the longest texts to one size, in place. Returns how many bytes are still over."""
    spare = 1024
    while excess > 0 and (places := list(_long_texts(values))):
        sizes = [len(to_json(container[key])) for container, key in places]
        most = _level(sizes, excess + spare)
        spare *= 16  # for another round: a text's ends may take more bytes than its middle
        for (container, key), size in zip(places, sizes, strict=True):
            if size > most:
                text = container[key]
                container[key] = shorten(text, max(MAX_TEXT_CHARACTERS, len(text) * most // size))
                excess -= size - len(to_json(container[key]))
    return excess


def _long_texts(container: _Container) -> Iterator[tuple[Any, Any]]:
    for key, value in _items(container):
        if isinstance(value, dict | list):
            yield from _long_texts(value)
        elif isinstance(value, str) and len(value) > MAX_TEXT_CHARACTERS:
            yield container, key


def _items(container: _Container) -> Iterator[tuple[Any, Any]]:
    return iter(container.items()) if isinstance(container, dict) else enumerate(container)


def _level(sizes: list[int], excess: int) -> int:
    """The size to which the larger ones must come down for `excess` bytes to go."""
    room = sum(sizes) - excess
    for index, size in enumerate(sorted(sizes)):
        share = room // (len(sizes) - index)
        if size > share:
            return max(share, 0)
        room -= size
    return 0


def shrink(values: Any, excess: int) -> int:
    """Take `excess` bytes of JSON out of an object or list, in place. Returns how many are over."""
    if excess <= 0:
        return excess
    sizes = {key: len(to_json(value)) for key, value in _items(values)}
    for key in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if excess <= 0 or sizes[key] <= _MARKER_BYTES:
            break
        if isinstance(values[key], dict | list) and sizes[key] > 2 * _MARKER_BYTES + excess:
            excess = shrink(values[key], excess)
        else:
            values[key] = f"[TRUNCATED from {sizes[key]} bytes]"
            excess -= sizes[key] - len(values[key]) - 2
    if excess <= 0:
        return excess
    if isinstance(values, list):
        return _drop_last_items(values, excess)
    return _drop_last_keys(values, excess)


def _drop_last_items(values: list[Any], excess: int) -> int:
    """The last resort, for a list whose bulk is its many items."""
    count = len(values)
    excess += _MARKER_BYTES
    while values and excess > 0:
        excess -= len(to_json(values.pop())) + 1
    values.append(f"[TRUNCATED from {count} items]")
    return excess


def _drop_last_keys(values: dict[str, Any], excess: int) -> int:
    """The last resort, for an object whose bulk is its many keys."""
    count = len(values)
    excess += _MARKER_BYTES
    for key in reversed(list(values)):
        if excess > 0 and key not in _REQUIRED_KEYS:
            excess -= len(to_json({key: values.pop(key)})) - 1
    values["[TRUNCATED]"] = f"from {count} keys"
    return excess
