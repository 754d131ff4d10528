"""The one bounded memory that all streams share."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

from runlens_stream.tasks import Tasks
from runlens_stream.workers import settle

Value = TypeVar("Value")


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


class SharedLoads(Generic[Value]):
    """Lets callers who want the same thing at the same time wait for one load of it."""

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._waiting: dict[Hashable, list[asyncio.Future[Value]]] = {}

    def get(
        self, key: Hashable, load: Callable[[], Coroutine[Any, Any, Value]]
    ) -> asyncio.Future[Value]:
        if key not in self._waiting:
            self._waiting[key] = []
            self._tasks.start(self._load(key, load))
        future: asyncio.Future[Value] = asyncio.get_running_loop().create_future()
        self._waiting[key].append(future)
        return future

    async def _load(self, key: Hashable, load: Callable[[], Coroutine[Any, Any, Value]]) -> None:
        outcome: object
        try:
            outcome = await load()
        except Exception as error:  # noqa: BLE001 - every waiting caller is told
            outcome = error
        for future in self._waiting.pop(key):
            settle(future, outcome)
