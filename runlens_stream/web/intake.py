"""Routes that take in other systems' telemetry."""

from runlens_stream.web.endpoints import Endpoint

ENDPOINTS: tuple[Endpoint, ...] = ()
