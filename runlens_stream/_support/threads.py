"""Threads for blocking calls.

Not `concurrent.futures`: its threads are joined at exit, so one hung callback or disk would
keep the process alive, and it refuses work from `atexit`, when a recorder has to flush.
"""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar, TypeVarTuple

from runlens_stream._support.tasks import settle

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")


def start_daemon(name: str, work: Callable[[], object]) -> threading.Thread | None:
    """None if no thread can be had: Python 3.12.0 to 3.12.2 start none once main has returned."""
    thread = threading.Thread(target=work, name=name, daemon=True)
    try:
        thread.start()
    except RuntimeError:
        return None
    return thread


class Workers:
    """Daemon threads, started as needed. Cancelling a call does not stop its thread."""

    def __init__(self, name: str, limit: int) -> None:
        self._name = name
        self._limit = limit
        self._jobs: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._threads = 0
        self._unfinished = 0

    def run(
        self, function: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> asyncio.Future[Result]:
        """Call the function in a thread or, if not even one can be started, in this one."""
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._unfinished += 1
        if self._threads < min(self._unfinished, self._limit):
            self.add_thread()
        self.submit(partial(self._perform, future, function, arguments))
        return future

    def submit(self, job: Callable[[], object]) -> None:
        """Like `run` on the threads that there are, for a job that has no result and no error."""
        if self._threads:
            self._jobs.put(job)
        else:
            job()

    def add_thread(self) -> bool:
        """Start a thread ahead of need. Returns whether that was possible."""
        if start_daemon(self._name, self._work) is None:
            return False
        self._threads += 1
        return True

    def close(self) -> None:
        for _ in range(self._threads):
            self._jobs.put(None)
        self._threads = 0

    def _work(self) -> None:
        while job := self._jobs.get():
            job()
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
