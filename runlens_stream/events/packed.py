"""An event that takes little more room than its encoding, for a batch of very many."""

import sys
from functools import lru_cache
from typing import Any, cast

from runlens_stream.events.model import ObservabilityEvent

_unpack = lru_cache(maxsize=2)(ObservabilityEvent.model_validate_json)  # two, for comparing


class PackedEvent:
    """Holds what a store reads of every event. Anything else is parsed again when asked for."""

    def __init__(self, event: ObservabilityEvent, encoded: bytes) -> None:
        self.event_id = event.event_id
        self.event_type = sys.intern(event.event_type)
        self.sequence = event.sequence
        self._encoded = encoded

    def __getattr__(self, name: str) -> Any:
        return getattr(_unpack(self._encoded), name)


def pack(event: ObservabilityEvent, encoded: bytes) -> ObservabilityEvent:
    """A stand-in whose fields can be read. It must not reach a caller of the Python API."""
    return cast("ObservabilityEvent", PackedEvent(event, encoded))
