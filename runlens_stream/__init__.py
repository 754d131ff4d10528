"""Persist an AI agent's events and stream them live.

Names are imported on first use, so that an agent which only records loads no web code.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from runlens_stream.errors import (
    ConfigurationError,
    EventConflictError,
    InvalidEventError,
    InvalidRequestError,
    LimitExceededError,
    RunCorruptError,
    RunLensError,
    RunNotFoundError,
    RunReadOnlyError,
    StorageError,
    StoreUnavailableError,
)

if TYPE_CHECKING:
    from runlens_stream.bus.event_bus import EventBus
    from runlens_stream.bus.observer_errors import ObserverError
    from runlens_stream.events.limits import Limits
    from runlens_stream.events.model import ObservabilityEvent
    from runlens_stream.events.sanitize import sanitize_event_data
    from runlens_stream.explain.metrics import aggregate_metrics
    from runlens_stream.integrations.recording.context import current_run_id
    from runlens_stream.integrations.recording.reading import RecordedRun, read_run
    from runlens_stream.integrations.recording.run import record
    from runlens_stream.integrations.watching.watch import watch
    from runlens_stream.settings.model import Settings
    from runlens_stream.stores.local.store import LocalEventStore
    from runlens_stream.stores.postgres.store import PostgresEventStore as PostgresEventStore
    from runlens_stream.web.app import create_app

__version__ = "0.1.0"

_HOMES = {
    "EventBus": "bus.event_bus",
    "Limits": "events.limits",
    "LocalEventStore": "stores.local.store",
    "ObservabilityEvent": "events.model",
    "ObserverError": "bus.observer_errors",
    "PostgresEventStore": "stores.postgres.store",  # not in __all__, since it needs an extra
    "RecordedRun": "integrations.recording.reading",
    "Settings": "settings.model",
    "aggregate_metrics": "explain.metrics",
    "create_app": "web.app",
    "current_run_id": "integrations.recording.context",
    "read_run": "integrations.recording.reading",
    "record": "integrations.recording.run",
    "sanitize_event_data": "events.sanitize",
    "watch": "integrations.watching.watch",
}

__all__ = [
    "ConfigurationError",
    "EventBus",
    "EventConflictError",
    "InvalidEventError",
    "InvalidRequestError",
    "LimitExceededError",
    "Limits",
    "LocalEventStore",
    "ObservabilityEvent",
    "ObserverError",
    "RecordedRun",
    "RunCorruptError",
    "RunLensError",
    "RunNotFoundError",
    "RunReadOnlyError",
    "Settings",
    "StorageError",
    "StoreUnavailableError",
    "aggregate_metrics",
    "create_app",
    "current_run_id",
    "read_run",
    "record",
    "sanitize_event_data",
    "watch",
]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
