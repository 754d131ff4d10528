"""The server's own figures, for Prometheus. No run id is a label, since runs never stop coming."""

import asyncio
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.responses import Response

from runlens_stream.bus.event_bus import EventBus

# What `generate_latest` writes. The library has no name for it that all releases share.
_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"


class _BusCollector(Collector):
    def __init__(self, bus: EventBus) -> None:
        self._bus = bus

    def collect(self) -> Iterator[Metric]:
        stats = self._bus.streams.stats
        for name, meaning, count in (
            ("published_events", "Events stored through this server.", stats.published),
            ("deliveries", "Events handed to subscribers.", stats.deliveries),
            ("observer_errors", "Failures of observers.", self._bus.observer_errors.total),
            ("problems", "Bad lines and gaps found in logs since start-up.", stats.problems),
        ):
            yield CounterMetricFamily(f"runlens_{name}", meaning, value=count)
        for name, meaning, level in (
            ("subscribers", "Open subscriptions.", stats.subscribers),
            ("lagging_subscribers", "Those replaying or slow.", stats.subscribers - stats.live),
            ("delivery_lag_seconds", "From the latest change to its last send.", stats.lag_seconds),
            ("tasks", "Tasks on the event loop.", len(asyncio.all_tasks())),
        ):
            yield GaugeMetricFamily(f"runlens_{name}", meaning, value=level)


def metrics_response(bus: EventBus) -> Response:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_BusCollector(bus))
    return Response(generate_latest(registry), media_type=_TEXT_FORMAT)
