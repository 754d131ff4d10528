"""Calling observers, each in its own task, and keeping their failures away from the run."""

import asyncio
import inspect
import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from pydantic import BaseModel

from runlens_stream._support.tasks import Tasks
from runlens_stream._support.threads import Workers
from runlens_stream.bus.streams.pages import Pages
from runlens_stream.errors import RunLensError
from runlens_stream.events.entries import Position, Record
from runlens_stream.events.filters import TypeFilter
from runlens_stream.events.model import ObservabilityEvent
from runlens_stream.events.sanitize import sanitize_event_data
from runlens_stream.stores.base import Change

logger = logging.getLogger("runlens_stream")

Callback = Callable[[ObservabilityEvent], object]

_KEPT_ERRORS = 1000
# Past this backlog, a run's stretches are joined, which bounds it by the number of runs.
_SEPARATE_STRETCHES = 1024


class ObserverError(BaseModel):
    """A failure of an observer. Its text is sanitized like an event's."""

    observer: str
    run_id: str | None
    event_id: str | None
    error: str
    timestamp: datetime


class ObserverErrors(list[ObserverError]):
    """The latest failures, oldest first."""

    total = 0

    def record(
        self,
        observer: str,
        error: BaseException | str,
        run_id: str | None = None,
        event_id: str | None = None,
    ) -> None:
        text = sanitize_event_data({"observer": observer, "error": error})
        if isinstance(error, BaseException):
            text = sanitize_event_data(text | {"error": f"{type(error).__name__}: {text['error']}"})
        if not self or (self[-1].observer, self[-1].error) != (text["observer"], text["error"]):
            logger.warning("observer %r failed: %r", text["observer"], text["error"])
        now = datetime.now(UTC)
        self.append(ObserverError(**text, run_id=run_id, event_id=event_id, timestamp=now))
        self.total += 1
        del self[:-_KEPT_ERRORS]


@dataclass(slots=True)
class _Stretch:
    run_id: str
    before: Position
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
        self._types = types
        self._timeout = timeout
        self._pages = pages
        self._errors = errors
        self._backlog: deque[_Stretch] = deque()
        self._latest: dict[str, _Stretch] = {}
        self._queued = self._handled = 0
        self._progress = asyncio.Event()
        self._tasks = Tasks()
        self._thread = Workers(f"runlens-observer-{name}", limit=1)

    def offer(self, change: Change) -> None:
        if change.entries is not None and not any(map(self._wants, change.entries)):
            return
        latest = self._latest.get(change.run_id)
        if latest and latest.end == change.before and len(self._backlog) > _SEPARATE_STRETCHES:
            latest.end = change.end
            return
        stretch = self._latest[change.run_id] = _Stretch(change.run_id, change.before, change.end)
        self._backlog.append(stretch)
        self._queued += 1
        if self._queued == self._handled + 1:
            self._tasks.start(self._work())

    async def drain(self) -> None:
        goal = self._queued
        while self._handled < goal:
            self._progress.clear()
            await self._progress.wait()

    @property
    def is_behind(self) -> bool:
        return self._handled < self._queued

    async def close(self) -> None:
        await self._tasks.cancel()
        self._handled = self._queued
        self._progress.set()
        self._thread.close()

    def _wants(self, entry: object) -> bool:
        return isinstance(entry, Record) and self._types.matches(entry.event_type)

    async def _work(self) -> None:
        while self._backlog:
            stretch = self._backlog.popleft()
            if self._latest[stretch.run_id] is stretch:
                del self._latest[stretch.run_id]
            try:
                async for entries in self._pages.between(
                    stretch.run_id, stretch.before, stretch.end
                ):
                    for entry in entries:
                        if isinstance(entry, Record) and self._wants(entry):
                            await self._call(entry.event())
                    await asyncio.sleep(0)
            except RunLensError as error:
                self._errors.record(self.name, error, stretch.run_id)
            self._handled += 1
            self._progress.set()

    async def _call(self, event: ObservabilityEvent) -> None:
        run_id, event_id = event.run_id, event.event_id  # the callback may change its copy
        deadline = asyncio.timeout(self._timeout)
        try:
            async with deadline:
                if inspect.iscoroutinefunction(self.callback):
                    await self.callback(event)
                elif inspect.isawaitable(result := await self._thread.run(self.callback, event)):
                    await result
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            task = asyncio.current_task()
            if task and task.cancelling():
                raise
            failure: BaseException = error
            if deadline.expired():
                failure = TimeoutError(f"the callback took over {self._timeout:g} s")
                self._thread.close()  # its thread may never return; later events get another
                self._thread = Workers(f"runlens-observer-{self.name}", limit=1)
            self._errors.record(self.name, failure, run_id, event_id)
