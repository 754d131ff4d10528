"""Background tasks with an owner that awaits them."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

Result = TypeVar("Result")

Service = Callable[[], Coroutine[Any, Any, None]]
"""Background work that goes on until it is cancelled."""

logger = logging.getLogger("runlens_stream")


async def wait_until(event: asyncio.Event, seconds: float | None) -> bool:
    """Whether the event was set in time. Python 3.11's `wait_for` can swallow a cancellation."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


class Tasks:
    """Unlike a TaskGroup, it can be opened in one task and closed in another."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, Result]) -> asyncio.Task[Result]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._finished)
        return task

    def adopt(self, task: asyncio.Task[Any]) -> None:
        """Become a second owner of another's task."""
        self._running.add(task)
        task.add_done_callback(self._running.discard)

    async def wait(self) -> None:
        while self._running:
            await asyncio.wait(self._running)

    async def cancel(self) -> None:
        while self._running:
            for task in self._running:
                task.cancel()
            await asyncio.wait(self._running, timeout=1)  # and again, if a library swallowed it

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            logger.error("a background task failed", exc_info=error)
