"""Calling an observer, in a task of its own, with each event that was announced to it."""

import asyncio
import inspect
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass

from runlens_stream._support.tasks import Tasks
from runlens_stream._support.threads import Workers
from runlens_stream.bus.follower import RETRY_SECONDS, Gap, read_or_skip
from runlens_stream.bus.observer_errors import ObserverErrors
from runlens_stream.bus.streams.pages import Pages
from runlens_stream.errors import StoreUnavailableError
from runlens_stream.events.entries import Position, Record
from runlens_stream.events.filters import TypeFilter
from runlens_stream.events.model import ObservabilityEvent
from runlens_stream.stores.base import Change

Callback = Callable[[ObservabilityEvent], object]

# Past this backlog, a run's ranges are joined, which bounds it by the number of runs.
_SEPARATE_RANGES = 1024

# The callback's invocation that this code runs in, directly or through tasks that it started.
_invocation: ContextVar[object] = ContextVar("runlens_observer_invocation", default=None)


@dataclass(slots=True)
class _Range:
    run_id: str
    after: Position
    end: Position


class Observer:
    """A callback and its backlog, which holds positions, not events."""

    def __init__(
        self,
        callback: Callback,
        *,
        name: str,
        types: TypeFilter,
        timeout: float,
        pages: Pages,
        errors: ObserverErrors,
    ) -> None:
        self.name = name
        self.callback = callback
        self.is_closed = False
        self._types = types
        self._timeout = timeout
        self._pages = pages
        self._errors = errors
        self._backlog: deque[_Range] = deque()
        self._latest: dict[str, _Range] = {}  # each run's last range in the backlog
        self._queued = 0
        self._handled = 0
        self._invocation: object = None  # while the callback runs
        self._progress = asyncio.Event()
        self._tasks = Tasks()
        self._thread = self._new_thread()

    @property
    def is_behind(self) -> bool:
        return self._handled < self._queued

    def offer(self, change: Change) -> None:
        if self.is_closed:
            return
        if change.entries is not None and not any(map(self._wants, change.entries)):
            return
        latest = self._latest.get(change.run_id)
        if latest and latest.end == change.before and len(self._backlog) > _SEPARATE_RANGES:
            latest.end = change.end
            return
        self._latest[change.run_id] = _Range(change.run_id, change.before, change.end)
        self._backlog.append(self._latest[change.run_id])
        self._queued += 1
        self._tasks.ensure_running(self._work)

    async def drain(self) -> None:
        """Wait for what was offered so far, unless the caller is the callback, which cannot."""
        goal = self._queued
        while self._handled < goal and not self._is_called_by_callback():
            self._progress.clear()
            await self._progress.wait()

    async def close(self) -> None:
        """Drop the backlog, and cancel the callback, unless that is who asks."""
        self.is_closed = True
        self._backlog.clear()
        if not self._is_called_by_callback():
            await self._tasks.cancel()
            self._finish()

    def _is_called_by_callback(self) -> bool:
        return self._invocation is not None and _invocation.get() is self._invocation

    def _finish(self) -> None:
        self._handled = self._queued
        self._progress.set()
        self._thread.close()

    def _wants(self, entry: object) -> bool:
        return isinstance(entry, Record) and self._types.matches(entry.event_type)

    def _new_thread(self) -> Workers:
        return Workers(f"runlens-observer-{self.name}", limit=1)

    async def _work(self) -> None:
        while self._backlog:
            missed = self._backlog.popleft()
            if self._latest[missed.run_id] is missed:
                del self._latest[missed.run_id]
            await self._replay(missed.run_id, missed.after, missed.end)
            self._handled += 1
            self._progress.set()
        if self.is_closed:
            self._finish()

    async def _replay(self, run_id: str, after: Position, end: Position) -> None:
        while after.is_before(end) and not self.is_closed:
            try:
                entries = await read_or_skip(self._pages, run_id, after, end)
            except StoreUnavailableError:
                await asyncio.sleep(RETRY_SECONDS)
                continue
            if isinstance(entries, Gap):
                self._errors.record(self.name, entries.reason, run_id)
                return
            for entry in entries:
                if isinstance(entry, Record) and self._wants(entry) and not self.is_closed:
                    await self._call(entry.event())
            after = entries[-1].position
            await asyncio.sleep(0)

    async def _call(self, event: ObservabilityEvent) -> None:
        run_id, event_id = event.run_id, event.event_id  # the callback may change its copy
        deadline = asyncio.timeout(self._timeout)
        self._invocation = object()
        _invocation.set(self._invocation)
        try:
            async with deadline:
                await self._invoke(event)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            task = asyncio.current_task()
            if task and task.cancelling():
                raise
            failure: BaseException = error
            if deadline.expired():
                failure = TimeoutError(f"the callback took over {self._timeout:g} s")
                self._thread.close()  # its thread may never return; later events get another
                self._thread = self._new_thread()
            self._errors.record(self.name, failure, run_id, event_id)
        finally:
            self._invocation = None

    async def _invoke(self, event: ObservabilityEvent) -> None:
        if inspect.iscoroutinefunction(self.callback):
            await self.callback(event)
            return
        result = await self._thread.run(self.callback, event)
        if inspect.isawaitable(result):
            await result
