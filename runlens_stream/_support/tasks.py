"""Background tasks with an owner that awaits them."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Coroutine, Hashable
from functools import partial
from typing import Any, TypeVar, TypeVarTuple

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")

Service = Callable[[], Coroutine[Any, Any, None]]
"""Background work that goes on until it is cancelled."""

logger = logging.getLogger("runlens_stream")


async def wait_until(event: asyncio.Event, seconds: float | None) -> bool:
    """Whether the event was set in time. Python 3.11's `wait_for` can swallow a cancellation."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


def settle(future: asyncio.Future[Any], outcome: object) -> None:
    """Give a future its result or exception, unless its waiter has left."""
    if future.done():
        return
    if isinstance(outcome, Exception):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)


class Tasks:
    """Unlike a TaskGroup, it can be opened in one task and closed in another."""

    def __init__(self) -> None:
        self._running: dict[Hashable, asyncio.Task[Any]] = {}

    def start(self, work: Coroutine[Any, Any, Result]) -> asyncio.Task[Result]:
        task = asyncio.create_task(work)
        self._own(task, task)
        return task

    def ensure_running(
        self, work: Callable[[*Arguments], Coroutine[Any, Any, None]], *arguments: *Arguments
    ) -> None:
        """Start `work(*arguments)`, unless that very call is running.

        So that no request is missed, `work` must not await between finding nothing more to do
        and returning.
        """
        key = (work, arguments)
        task = self._running.get(key)
        if task is None or task.done():
            self._own(key, asyncio.create_task(work(*arguments)))

    def adopt(self, task: asyncio.Task[Any]) -> None:
        """Become a second owner of another's task."""
        self._running[task] = task
        task.add_done_callback(self._running.pop)

    async def wait(self) -> None:
        while self._running:
            await asyncio.wait(self._running.values())

    async def cancel(self) -> None:
        while self._running:
            for task in self._running.values():
                task.cancel()
            # And again after a second, in case a library swallowed the cancellation.
            await asyncio.wait(self._running.values(), timeout=1)

    def _own(self, key: Hashable, task: asyncio.Task[Any]) -> None:
        self._running[key] = task
        task.add_done_callback(partial(self._on_done, key))

    def _on_done(self, key: Hashable, task: asyncio.Task[Any]) -> None:
        if self._running.get(key) is task:
            del self._running[key]
        if not task.cancelled() and task.exception():
            logger.error("a background task failed", exc_info=task.exception())
