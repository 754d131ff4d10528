"""A cache that is bounded in bytes."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Any


class Cache:
    """Forgets the least recently used values once their sizes pass the budget."""

    def __init__(self, budget_bytes: int) -> None:
        self._free = budget_bytes
        self._values: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()

    def get(self, key: Hashable) -> Any:
        found = self._values.get(key)
        if found is None:
            return None
        self._values.move_to_end(key)
        return found[0]

    def put(self, key: Hashable, value: object, size: int) -> None:
        self.drop(key)
        self._values[key] = (value, size)
        self._free -= size
        while self._free < 0:
            self._free += self._values.popitem(last=False)[1][1]

    def drop(self, key: Hashable) -> None:
        if found := self._values.pop(key, None):
            self._free += found[1]
