"""The part of the integrations that lives in the server."""

import os

from runlens_stream.bus import EventBus
from runlens_stream.integrations.claude_code import ClaudeCode
from runlens_stream.integrations.otlp.decoding import require_protobuf
from runlens_stream.integrations.otlp.intake import Intake
from runlens_stream.integrations.steps import ContentPolicy
from runlens_stream.settings import Settings
from runlens_stream.tasks import Service


class Integrations:
    def __init__(self, bus: EventBus, settings: Settings) -> None:
        self.otlp = Intake(bus)
        self.claude_code = ClaudeCode(bus)
        self._bus = bus
        self._capture_content = settings.capture_content
        self._content: ContentPolicy | None = None
        self._export_url = None
        if settings.otlp_endpoint:  # checked now, so that a mistake stops the start
            require_protobuf("--otlp-endpoint")
            from runlens_stream.integrations.otlp.export import traces_url

            self._export_url = traces_url(settings.otlp_endpoint.get_secret_value())

    def make_services(self) -> list[Service]:
        if self._export_url is None:
            return [self.otlp.run]
        from runlens_stream.integrations.otlp.export import Exporter

        return [self.otlp.run, Exporter(self._bus, self._export_url).run]

    async def content_policy(self) -> ContentPolicy:
        """Its key is stored, so that digests agree across servers and restarts."""
        if self._content is None:
            key = await self._bus.store.state.setdefault(
                "intake", "digest-key", os.urandom(32).hex()
            )
            self._content = ContentPolicy(self._capture_content, bytes.fromhex(key))
        return self._content
