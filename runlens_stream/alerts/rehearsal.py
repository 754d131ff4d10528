"""Trying a configuration: what would have fired on the stored runs, and one sample alert each."""

import asyncio
import os
import time
from collections.abc import AsyncIterator

from pydantic_core import to_json

from runlens_stream.alerts.bodies import alert_body, alert_id, link_base
from runlens_stream.alerts.destinations import DeliveryFailure, Destinations
from runlens_stream.alerts.engine import Engine, seconds_of
from runlens_stream.alerts.memory import Firing, RunMemory
from runlens_stream.alerts.recovering import RecoveryFold
from runlens_stream.events.codec import draft_event
from runlens_stream.events.entries import START
from runlens_stream.settings.model import Settings
from runlens_stream.stores.base import EventStore
from runlens_stream.stores.reading import read_records

_SAMPLE = {
    "tool_name": "sample_tool",
    "call_id": "sample",
    "status": "failed",
    "error_code": "sample",
    "retryable": False,
}


async def replay(store: EventStore, settings: Settings) -> AsyncIterator[Firing]:
    """The events' own timestamps are the clock."""
    engine = Engine(settings.alert_rules)
    for run_id in sorted(await store.heads()):
        run = await store.run(run_id)
        if run is None:
            continue
        memory = RunMemory()
        recoveries = RecoveryFold(engine.is_held)
        now = 0.0
        async for record in read_records(store, run_id, START, run.head):
            now = max(now, seconds_of(record.fields()))
            for firing in engine.on_time(memory, now) + engine.on_records(memory, [record], now):
                yield firing
            if recovered := recoveries.add([record]):
                engine.on_recoveries(memory, recovered)
        for firing in engine.on_time(memory, max(now, time.time())):
            yield firing


async def send_samples(settings: Settings) -> list[tuple[str, str, DeliveryFailure | None]]:
    """(rule, destination, failure) for one sample to each rule's destination."""
    destinations = Destinations(settings)
    fields = {
        "event_id": f"sample_{os.urandom(6).hex()}",
        "event_type": "tool.failed",
        "data": _SAMPLE,
    }
    event = draft_event(fields, "sample", None, None).event.model_dump(mode="json")

    async def send(rule: str) -> tuple[str, str, DeliveryFailure | None]:
        firing = Firing(
            rule=rule, summary="This is a sample alert; nothing has failed", event=event
        )
        body = to_json(alert_body(firing, [], link_base(settings)))
        failure = await destinations[rule].send(alert_id(rule, event), body)
        return rule, destinations[rule].label, failure

    try:
        return await asyncio.gather(*map(send, destinations))
    finally:
        await destinations.close()
