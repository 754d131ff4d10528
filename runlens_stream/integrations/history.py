"""Reading what a run already holds."""

from collections.abc import AsyncIterator

from runlens_stream.bus.event_bus import EventBus
from runlens_stream.events.entries import START, Position, Record
from runlens_stream.explain.metrics import Fields


async def events_until(bus: EventBus, run_id: str, end: Position) -> AsyncIterator[Fields]:
    async for entries in bus.streams.pages.between(run_id, START, end):
        for entry in entries:
            if isinstance(entry, Record):
                yield entry.fields()
