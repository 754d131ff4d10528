"""A server's alerts: it sends those of its own rules, and one server runs the rules of all."""

import asyncio
import contextlib
import time

from runlens_stream._support.tasks import wait_until
from runlens_stream.alerts.destinations import Destinations
from runlens_stream.alerts.dispatch import Dispatcher
from runlens_stream.alerts.loss import LOST, is_state_lost
from runlens_stream.alerts.roster import RuleSet
from runlens_stream.alerts.routing import admitted_sets, announce, lease_name
from runlens_stream.alerts.term import NEWS_SECONDS, Term
from runlens_stream.bus.event_bus import EventBus
from runlens_stream.errors import RunLensError
from runlens_stream.jobs.consumer import Consumer
from runlens_stream.jobs.leadership import lead
from runlens_stream.settings.model import Settings

CONSUMER = "alerts"
_ANNOUNCING_SECONDS = 5
_FIRST_START_SECONDS = 2


class AlertService:
    """Make it before `store.watch()`. Raises ConfigurationError."""

    def __init__(self, bus: EventBus, settings: Settings) -> None:
        self._bus = bus
        self._destinations = Destinations(settings)
        self._rule_set = RuleSet.of(settings, self._destinations, time.time())
        self._consumer = Consumer(bus, CONSUMER, history=False)
        self._is_first_start = False
        self._announced = asyncio.Event()
        self._leading = asyncio.Event()
        self._handed_over = asyncio.Event()  # spares our own dispatcher the wait for its next poll

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(lead(self._bus, lease_name(self._rule_set.id), self._send))
                # So that of servers with the same rules, the one that sends also leads.
                await self._announced.wait()
                await self._consumer.lead(self._lead)
        finally:
            await self._destinations.close()

    async def wait_until_started(self) -> None:
        """Until the leader knows our rules, and even a crash would leave where alerts begin."""
        with contextlib.suppress(TimeoutError, RunLensError):  # `run` reports the store's trouble
            async with asyncio.timeout(_ANNOUNCING_SECONDS):
                while not await wait_until(self._announced, NEWS_SECONDS):
                    if self._rule_set.id in await admitted_sets(self._bus.store.state):
                        break  # a standby, which announces nothing
        if self._is_first_start:
            await wait_until(self._leading, _FIRST_START_SECONDS)
        await wait_until(self._consumer.surveyed, NEWS_SECONDS)

    async def _send(self) -> None:
        state = self._bus.store.state
        errors = self._bus.observer_errors
        if not self._announced.is_set():
            self._is_first_start = await self._consumer.first_started_at() is None
            if await is_state_lost(self._bus.store):
                errors.record(CONSUMER, LOST)
        await announce(state, self._rule_set)
        self._announced.set()
        dispatcher = Dispatcher(state, errors, self._rule_set.id, self._destinations)
        await dispatcher.run(self._handed_over)

    async def _lead(self) -> None:
        term = Term(self._bus, self._consumer, self._rule_set, self._handed_over.set)
        await term.load()
        self._leading.set()
        await term.follow()
