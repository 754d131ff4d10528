"""Forwarding from inside an agent: only the runs that were recorded for that server.

A label in the run's folder says so, which outlives the agent. Agents that share a root and a
server share the offsets, and whichever leads sends for all.
"""

import asyncio

from runlens_stream._support.cache import LruCache
from runlens_stream._support.tasks import Tasks
from runlens_stream._support.threads import Workers
from runlens_stream.bus.event_bus import EventBus
from runlens_stream.integrations.forwarding.forwarder import OBSERVER, Forwarder
from runlens_stream.integrations.forwarding.names import RECORDED_FOR
from runlens_stream.jobs.consumer import RunFilter, has_handled, unhandled_runs
from runlens_stream.settings.model import load_settings
from runlens_stream.stores.base import Change, EventStore
from runlens_stream.stores.local.layout import has_label

_POLL_SECONDS = 0.02


async def forward_until(closing: asyncio.Event, bus: EventBus, url: str, seconds: float) -> None:
    """Forward, and at the end give the runs for this server so many `seconds` to arrive."""
    store = bus.store
    thread = Workers("runlens-forward", limit=1)
    tasks = Tasks()
    own_runs = LruCache[str, None](1000)

    async def is_wanted(run_id: str) -> bool:
        return await thread.run(has_label, store.run_dir(run_id), forwarder.name)

    def note(change: Change) -> None:
        if change.own:
            own_runs[change.run_id] = None

    forwarder = Forwarder(bus, load_settings(url=url), kind=RECORDED_FOR, only=is_wanted)
    store.add_listener(note)
    tasks.start(forwarder.run())
    try:
        await closing.wait()
        async with asyncio.timeout(seconds):
            for run_id in [*own_runs, *await _left_unsent(store, forwarder.name, is_wanted)]:
                while not await _has_arrived(store, run_id, forwarder.name):  # noqa: ASYNC110
                    await asyncio.sleep(_POLL_SECONDS)
            await forwarder.confirm()
    except TimeoutError:
        unsent = "some events are not forwarded yet; the next start or `forward` will send them"
        bus.observer_errors.record(OBSERVER, unsent)
    finally:
        await tasks.cancel()
        thread.close()


async def _left_unsent(store: EventStore, name: str, is_wanted: RunFilter) -> list[str]:
    """The runs of earlier agents, which a short-lived one would otherwise never get to send."""
    return [run_id for run_id in await unhandled_runs(store, name) if await is_wanted(run_id)]


async def _has_arrived(store: EventStore, run_id: str, name: str) -> bool:
    run = await store.run(run_id)
    return run is None or await has_handled(store.state, name, run_id, run.head)
