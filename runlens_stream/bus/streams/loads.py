"""One read of the store for any number of subscribers."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

from runlens_stream._support.tasks import Tasks, settle

Value = TypeVar("Value")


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
