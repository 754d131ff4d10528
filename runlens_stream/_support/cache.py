"""A map that cannot grow without bound."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class LruCache(Generic[Key, Value]):
    """Evicts the least recently used entries once their weights pass `capacity`.

    The newest entry stays whatever it weighs. Threads may share a cache with no lock, which a
    fork could leave held: each step is one operation on the dict.
    """

    def __init__(self, capacity: float, on_evict: Callable[[Value], object] | None = None) -> None:
        self.capacity = capacity
        self._on_evict = on_evict
        self._weight = 0
        self._entries: OrderedDict[Key, tuple[Value, int]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, key: Key) -> bool:
        return key in self._entries

    def __iter__(self) -> Iterator[Key]:
        """The keys as they are now, least recently used first."""
        return iter(list(self._entries))

    def __setitem__(self, key: Key, value: Value) -> None:
        self.put(key, value)

    def items(self) -> list[tuple[Key, Value]]:
        return [(key, value) for key, (value, _) in list(self._entries.items())]

    def get(self, key: Key) -> Value | None:
        entry = self._entries.get(key)
        if entry is None:
            return None
        try:  # noqa: SIM105 - `suppress` would cost more than the rest of this hot method
            self._entries.move_to_end(key)
        except KeyError:  # another thread has just removed it
            pass
        return entry[0]

    def put(self, key: Key, value: Value, weight: int = 1) -> None:
        self.pop(key)
        self._entries[key] = (value, weight)
        self._weight += weight
        while self._weight > self.capacity and len(self._entries) > 1:
            _, (evicted, evicted_weight) = self._entries.popitem(last=False)
            self._weight -= evicted_weight
            if self._on_evict:
                self._on_evict(evicted)

    def pop(self, key: Key) -> Value | None:
        entry = self._entries.pop(key, None)
        if entry is None:
            return None
        self._weight -= entry[1]
        return entry[0]
