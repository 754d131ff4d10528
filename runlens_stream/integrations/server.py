"""The part of the integrations that lives in the server."""

from runlens_stream.bus import EventBus
from runlens_stream.settings import Settings
from runlens_stream.tasks import Service


class Integrations:
    def __init__(self, bus: EventBus, settings: Settings) -> None:
        self._bus = bus
        self._settings = settings

    def make_services(self) -> list[Service]:
        return []
