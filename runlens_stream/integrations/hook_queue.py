"""Storing the hooks of an agent that waits for each answer, and never sends a hook again.

- A hook is acknowledged only once it is stored.
- The answer does not wait for a slow or failing store. It is then an error, and the hook stays
  here to be tried again, so an outage loses nothing unless the server also stops.
- A session's hooks are stored in order, and hold up no other session's.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from runlens_stream._support.retries import Backoff
from runlens_stream._support.tasks import wait_until
from runlens_stream.bus.event_bus import EventBus
from runlens_stream.errors import (
    RunLensError,
    RunUnreadableError,
    StorageError,
    StoreUnavailableError,
)
from runlens_stream.events.limits import KIB, MIB

_ANSWER_SECONDS = 0.25
_RETRY_SECONDS = 3600
_BACKOFF = Backoff(first=0.05, longest=2)
_WAITING_BYTES = 32 * MIB
_OVERHEAD_BYTES = 2 * KIB


def may_pass(error: RunLensError) -> bool:
    is_the_store = isinstance(error, StorageError | StoreUnavailableError)
    return is_the_store and not isinstance(error, RunUnreadableError)


@dataclass(slots=True)
class _Job:
    run_id: str
    store: Callable[[], Awaitable[None]]
    size: int
    gives_up_at: float
    error: RunLensError | None = None  # of the last attempt
    is_stored: bool = False
    done: asyncio.Event = field(default_factory=asyncio.Event)


class HookQueue:
    def __init__(self, bus: EventBus, source: str) -> None:
        self._bus = bus
        self._source = source
        self._sessions: dict[str, deque[_Job]] = {}
        self._size = 0

    async def put(
        self, session: str, run_id: str, store: Callable[[], Awaitable[None]], size: int
    ) -> None:
        """Returns once `store`, which must be safe to repeat, has succeeded. Or soon raises."""
        if self._size >= _WAITING_BYTES:
            refusal = StoreUnavailableError("the hook is dropped: too many wait for the store")
            self._lose(run_id, refusal)
            raise refusal
        job = _Job(run_id, store, size + _OVERHEAD_BYTES, time.monotonic() + _RETRY_SECONDS)
        self._size += job.size
        self._sessions.setdefault(session, deque()).append(job)
        self._bus.background.ensure_running(self._drain, session)
        is_done = await wait_until(job.done, _ANSWER_SECONDS)
        if job.is_stored:
            return
        if is_done and job.error:
            raise job.error
        cause = job.error.message if job.error else "the store has not answered"
        raise StoreUnavailableError(f"the hook is not stored yet, and will be tried again: {cause}")

    async def _drain(self, session: str) -> None:
        jobs = self._sessions[session]
        while jobs:
            job = jobs.popleft()
            try:
                await self._store(job)
            except RunLensError as error:
                self._lose(job.run_id, error)
            finally:
                self._size -= job.size
                job.done.set()
        del self._sessions[session]

    async def _store(self, job: _Job) -> None:
        failures = 0
        while not job.is_stored:
            try:
                await job.store()
                job.is_stored = True
            except RunLensError as error:
                job.error = error
                if not may_pass(error) or time.monotonic() >= job.gives_up_at:
                    raise
                failures += 1
                if failures == 1:
                    self._bus.observer_errors.record(self._source, error, job.run_id)
                await asyncio.sleep(_BACKOFF.delay(failures))

    def _lose(self, run_id: str, error: RunLensError) -> None:
        self._bus.observer_errors.record(self._source, f"a hook is lost: {error.message}", run_id)
