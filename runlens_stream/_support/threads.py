"""Threads for blocking calls.

Not `concurrent.futures`: its threads are joined at exit, so one hung callback or disk would
keep the process alive, and it refuses work from `atexit`, when a recorder has to flush.
"""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, TypeVar, TypeVarTuple

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")

_Job = tuple[asyncio.Future[Any], Callable[..., Any], tuple[Any, ...]]


class Workers:
    """Daemon threads, started as needed. Cancelling a call does not stop its thread."""

    def __init__(self, name: str, limit: int) -> None:
        self._name = name
        self._limit = limit
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._threads = 0
        self._unfinished = 0

    def run(
        self, function: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> asyncio.Future[Result]:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._unfinished += 1
        if self._threads < min(self._unfinished, self._limit):
            self._add_thread()
        self._jobs.put((future, function, arguments))
        return future

    def close(self) -> None:
        for _ in range(self._threads):
            self._jobs.put(None)
        self._threads = 0

    def _add_thread(self) -> None:
        threading.Thread(target=self._work, name=self._name, daemon=True).start()
        self._threads += 1

    def _work(self) -> None:
        while job := self._jobs.get():
            self._perform(*job)
            del job  # an idle thread must not keep its last result alive

    def _perform(
        self, future: asyncio.Future[Any], function: Callable[..., Any], arguments: tuple[Any, ...]
    ) -> None:
        result, error = None, None
        try:
            result = function(*arguments)
        except Exception as raised:  # noqa: BLE001 - handed to the caller
            error = raised
        except BaseException as raised:  # noqa: BLE001 - SystemExit would stop the caller's loop
            error = RuntimeError(repr(raised))
        with contextlib.suppress(RuntimeError):  # the loop has closed
            future.get_loop().call_soon_threadsafe(self._finish, future, result, error)

    def _finish(self, future: asyncio.Future[Any], result: object, error: Exception | None) -> None:
        self._unfinished -= 1
        if isinstance(error, StopIteration):  # a future refuses to carry it
            error = RuntimeError(repr(error))
        settle(future, error or result)


def settle(future: asyncio.Future[Any], outcome: object) -> None:
    """Give a future its result or exception, unless its waiter has left."""
    if future.done():
        return
    if isinstance(outcome, Exception):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)
