"""What is kept up from the logs and can be made again from them, such as the search index.

A projection never holds up a publisher, and never starves. It works in bounded steps, and rests
between them so as to take most of an idle process's time and a small share of a busy one's.
Each stores its own progress and version. `_survey` finds what it missed while it was not running,
which is everything once its version has changed.
"""

import asyncio
import contextlib
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable
from typing import ClassVar

from runlens_stream._support.tasks import Tasks
from runlens_stream.bus.follower import Follower
from runlens_stream.bus.observer_errors import ObserverErrors
from runlens_stream.errors import RunLensError
from runlens_stream.stores.base import EventStore

_START_UP_SECONDS = 0.5  # a server has better things to do at first
_RETRY_SECONDS = 5
_IDLE_SHARE = 0.9
_BUSY_LOAD = 0.1  # of one core
_SHORTEST_REST_SECONDS = 0.002


class Projection(ABC):
    """A subclass listens to the store, and calls `_schedule` for each run that it must advance."""

    name: ClassVar[str]
    least_share: ClassVar[float]  # of the time, however busy the process is
    gather_seconds: ClassVar[float] = 0  # how long changes collect before a step takes them

    def __init__(self, store: EventStore, errors: ObserverErrors) -> None:
        self._store = store
        self._errors = errors
        self._follower = Follower(self.name, store, errors)
        self._tasks = Tasks()
        self._stepping = asyncio.Lock()
        self._surveying = asyncio.Lock()
        self._is_surveyed = False
        self._is_started = False
        self._load = 0.0  # the process's use of a core during our last rest

    @property
    def _is_done(self) -> bool:
        return self._is_surveyed and self._follower.is_caught_up

    @abstractmethod
    async def _survey(self) -> Iterable[str]:
        """The runs that are behind, by what is stored."""

    @abstractmethod
    async def _step(self, *, small: bool) -> bool:
        """Advance some due runs, fewer if `small`. Returns whether it stopped at its bound."""

    def start(self) -> None:
        """Keep up in the background from now on, beginning with what was missed."""
        self._is_started = True
        self._tasks.ensure_running(self._keep_up)

    async def catch_up(self) -> None:
        """Work without rest until no run is due. Cancelling it loses nothing."""
        has_more = True
        while has_more or not self._is_surveyed:
            await self._survey_once()
            has_more = await self._step_in_turn(small=False)

    async def close(self) -> None:
        self._is_started = False
        await self._tasks.cancel()

    def _survey_again(self) -> None:
        self._is_surveyed = False
        self._resume()

    def _schedule(self, run_id: str, delay: float = 0) -> None:
        if not delay:
            self._follower.add(run_id)
        elif not self._follower.is_behind(run_id):
            self._follower.postpone(run_id, delay)
        self._resume()

    @contextlib.asynccontextmanager
    async def _exclusively(self) -> AsyncIterator[None]:
        """For each step. What it leaves in the follower is taken up in the background."""
        async with self._stepping:
            try:
                yield
            finally:
                self._resume()

    def _resume(self) -> None:
        if self._is_started and not self._is_done:
            self._tasks.ensure_running(self._keep_up)

    async def _keep_up(self) -> None:
        if not self._is_surveyed:
            await self._rest(_START_UP_SECONDS)
        has_backlog = False
        while not self._is_done:
            try:
                await self._survey_once()
                if not has_backlog and not self._follower.is_caught_up:
                    await self._follower.wait()
                    await self._rest(self.gather_seconds)
                began = time.monotonic()
                has_backlog = await self._step_in_turn(small=self._load > _BUSY_LOAD)
                await self._rest((time.monotonic() - began) * (1 / self._share() - 1))
            except RunLensError as error:
                self._errors.record(self.name, error)
                await asyncio.sleep(_RETRY_SECONDS)

    async def _survey_once(self) -> None:
        async with self._surveying:
            if not self._is_surveyed:
                for run_id in await self._survey():
                    self._schedule(run_id)
                self._is_surveyed = True

    async def _step_in_turn(self, *, small: bool) -> bool:
        async with self._exclusively():
            return self._follower.has_due_runs and await self._step(small=small)

    def _share(self) -> float:
        """It falls faster than the spare time does, since our work also delays others' turns."""
        return max(self.least_share, _IDLE_SHARE * (1 - self._load) ** 3)

    async def _rest(self, seconds: float) -> None:
        """Leave the process to others, and measure how much of it they use."""
        seconds = max(seconds, _SHORTEST_REST_SECONDS)
        began = time.monotonic()
        cpu_before = time.process_time()
        await asyncio.sleep(seconds)
        elapsed = max(seconds, time.monotonic() - began)
        self._load = min(1, (time.process_time() - cpu_before) / elapsed)
