"""The part of the integrations that lives in the server."""

import os

from runlens_stream._support.tasks import Service
from runlens_stream.bus.event_bus import EventBus
from runlens_stream.integrations.claude_code import ClaudeCode
from runlens_stream.integrations.otlp.decoding import require_protobuf
from runlens_stream.integrations.otlp.intake import Intake
from runlens_stream.integrations.steps import ContentPolicy
from runlens_stream.settings.model import Settings


class Integrations:
    def __init__(self, bus: EventBus, settings: Settings) -> None:
        self.otlp = Intake(bus)
        self.claude_code = ClaudeCode(bus)
        self._bus = bus
        self._state = bus.store.state
        self._capture_content = settings.capture_content
        self._content: ContentPolicy | None = None
        self._endpoint = settings.otlp_endpoint
        if self._endpoint:  # checked now, so that the server does not start without it
            require_protobuf("--otlp-endpoint")

    def make_services(self) -> list[Service]:
        if self._endpoint is None:
            return [self.otlp.run]
        from runlens_stream.integrations.otlp.export import Exporter

        return [self.otlp.run, Exporter(self._bus, self._endpoint.get_secret_value()).run]

    async def content_policy(self) -> ContentPolicy:
        """Its key is stored, so that digests agree across servers and restarts."""
        if self._content is None:
            key = await self._state.setdefault("intake", "digest-key", os.urandom(32).hex())
            self._content = ContentPolicy(self._capture_content, bytes.fromhex(key))
        return self._content
