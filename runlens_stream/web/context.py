"""What the routes of one app share."""

import asyncio

from runlens_stream.bus import EventBus
from runlens_stream.errors import TooManySubscribersError
from runlens_stream.events.limits import Limits
from runlens_stream.settings import Settings
from runlens_stream.web.credentials import Credentials
from runlens_stream.workers import Workers


class Context:
    def __init__(self, bus: EventBus, settings: Settings) -> None:
        self.bus = bus
        self.store = bus.store
        self.settings = settings
        self.credentials = Credentials(settings, bus.store.state)
        self.workers = Workers("runlens-web", limit=4)
        self.limits = settings.limits if settings.limits != Limits() else bus.limits
        self.started = False
        self._starting = asyncio.Lock()
        self.subscribers = 0
        bus.streams.heartbeat_seconds = settings.heartbeat

    async def start(self) -> None:
        """Called by the lifespan or, in an app that is mounted and gets none, on first use."""
        async with self._starting:
            if not self.started:
                await self.store.watch()
                self.started = True

    async def stop(self) -> None:
        self.started = False
        self.workers.close()

    def admit_subscriber(self) -> None:
        """Count one more. The caller lowers `subscribers` when it leaves."""
        if self.subscribers >= self.settings.max_subscribers:
            raise TooManySubscribersError(
                f"the server has {self.settings.max_subscribers} subscribers (max_subscribers)",
                limit="max_subscribers",
            )
        self.subscribers += 1
