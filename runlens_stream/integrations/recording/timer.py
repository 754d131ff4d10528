"""One thread that calls functions when they are due, for all the model calls of a process."""

import heapq
import itertools
import os
import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue

from runlens_stream._support.threads import start_daemon

_IDLE_SECONDS = 5

_Job = tuple[float, int, Callable[[], object]]


class Timer:
    """Its thread starts with the first job, and ends when there has been none for a while."""

    def __init__(self) -> None:
        self._serials = itertools.count()
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        # Unlike a Condition, this may be used by a signal handler that interrupts its user.
        self._new_jobs: SimpleQueue[_Job] = SimpleQueue()
        self._running = threading.Lock()  # held for as long as there is a thread

    def call_at(self, due: float, function: Callable[[], object]) -> bool:
        """`due` is monotonic time, and `function` must not raise. False if no thread can run."""
        if self._running.acquire(blocking=False) and not self._start():
            return False
        self._new_jobs.put((due, next(self._serials), function))
        if self._running.acquire(blocking=False):  # it has ended just now
            return self._start()
        return True

    def _start(self) -> bool:
        if start_daemon("runlens-timer", self._run):
            return True
        self._running.release()
        return False

    def _run(self) -> None:
        while True:
            self._work_until_idle()
            self._running.release()
            if self._new_jobs.empty() or not self._running.acquire(blocking=False):
                return

    def _work_until_idle(self) -> None:
        jobs: list[_Job] = []
        while True:
            wait = jobs[0][0] - time.monotonic() if jobs else _IDLE_SECONDS
            try:
                heapq.heappush(jobs, self._new_jobs.get(timeout=max(wait, 0)))
            except Empty:
                if not jobs:
                    return
            while jobs and jobs[0][0] <= time.monotonic():
                heapq.heappop(jobs)[2]()


timer = Timer()
