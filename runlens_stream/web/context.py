"""What the routes of one app share."""

import asyncio
from functools import partial
from typing import TYPE_CHECKING

from runlens_stream._support.tasks import Service, Tasks
from runlens_stream._support.threads import Workers
from runlens_stream.alerts.erasing import erase_alerts
from runlens_stream.bus.event_bus import EventBus
from runlens_stream.errors import TooManySubscribersError
from runlens_stream.events.limits import Limits
from runlens_stream.integrations.server import Integrations
from runlens_stream.jobs.indexing import Indexer
from runlens_stream.jobs.retention import keep_retaining
from runlens_stream.queries.analysis import Analyst
from runlens_stream.queries.conversations import Conversations
from runlens_stream.queries.search import Searcher
from runlens_stream.settings.model import Settings
from runlens_stream.settings.opening import open_search_index
from runlens_stream.web.credentials import Credentials

if TYPE_CHECKING:
    from runlens_stream.alerts.service import AlertService


def _alert_service(bus: EventBus, settings: Settings) -> "AlertService":
    from runlens_stream.alerts.service import AlertService  # its HTTP client is slow to import

    return AlertService(bus, settings)


class Context:
    def __init__(self, bus: EventBus, settings: Settings) -> None:
        self.bus = bus
        self.store = bus.store
        self.settings = settings
        self.credentials = Credentials(settings, self.store.state)
        self.workers = Workers("runlens-web", limit=4)
        self.analyst = Analyst(self.store, self.workers, settings.stall_after)
        self.conversations = Conversations(bus.store, self.workers)
        self._search_index = open_search_index(self.store)
        self._indexer = Indexer(self.store, self._search_index, bus.observer_errors)
        self.searcher = Searcher(self.store, self._search_index, self._indexer.catch_up_for)
        self.integrations = Integrations(bus, settings)
        self._alerts = _alert_service(bus, settings) if settings.alert_rules else None
        self.limits = settings.limits if settings.limits != Limits() else bus.limits
        self.started = False
        self._starting = asyncio.Lock()
        self.subscribers = 0
        self._services = Tasks()
        bus.streams.heartbeat_seconds = settings.heartbeat

    async def start(self) -> None:
        """Called by the lifespan or, in an app that is mounted and gets none, on first use."""
        async with self._starting:
            if not self.started:
                services = self._make_services()  # before watching, so that they miss nothing
                self.bus.start()
                await self.store.watch()
                for service in services:
                    self._services.adopt(self.bus.background.start(service()))
                if self._alerts:
                    await self._alerts.wait_until_started()
                self.started = True

    def _make_services(self) -> list[Service]:
        """What runs in the background until the app stops or the bus closes."""
        services: list[Service] = [self._keep_indexing]
        if self._alerts:
            services.append(self._alerts.run)
        if self.settings.has_retention:
            erase = partial(erase_alerts, self.store.state)
            services.append(
                lambda: keep_retaining(self.bus, self._search_index, self.settings, erase)
            )
        return [*services, *self.integrations.make_services()]

    async def _keep_indexing(self) -> None:
        self._indexer.start()
        try:
            await asyncio.Future()
        finally:
            await self._indexer.close()
            await self._search_index.close()

    async def stop(self) -> None:
        self.started = False
        await self._services.cancel()
        self.workers.close()

    def admit_subscriber(self) -> None:
        """Count one more. The caller lowers `subscribers` when it leaves."""
        if self.subscribers >= self.settings.max_subscribers:
            raise TooManySubscribersError(
                f"the server has {self.settings.max_subscribers} subscribers (max_subscribers)",
                limit="max_subscribers",
            )
        self.subscribers += 1
