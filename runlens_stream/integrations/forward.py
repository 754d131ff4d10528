"""Shipping local logs to a remote server.

The cursor moves only after the server's acknowledgement, and events keep their ids, so what is
sent again after a crash is not stored again.
"""

import asyncio
import contextlib
import hashlib
from collections.abc import Sequence

from runlens_stream._support.tasks import Tasks
from runlens_stream.bus.event_bus import EventBus
from runlens_stream.client import Client, RemoteError, run_path
from runlens_stream.errors import ConfigurationError
from runlens_stream.events.entries import Record
from runlens_stream.integrations.recent import Recent
from runlens_stream.integrations.retries import retry_delays
from runlens_stream.jobs.consumer import Consumer, Stretch, has_handled
from runlens_stream.settings.model import Settings, load_settings
from runlens_stream.stores.base import Change

OBSERVER = "forward"
_LONGEST_WAIT_SECONDS = 3
_REFUSED_RUN_SECONDS = 30
_POLL_SECONDS = 0.02
_ABOUT_AN_EVENT = ("event_conflict", "invalid_event")
_ABOUT_A_RUN = ("run_read_only", "run_corrupt", "limit_exceeded", "storage_error")


class Forwarder:
    """Make it before `store.watch()`. Each destination has a cursor of its own."""

    def __init__(self, bus: EventBus, settings: Settings) -> None:
        if settings.url is None:
            raise ConfigurationError("name the server to forward to")
        self.name = f"forward-{hashlib.sha256(settings.url.encode()).hexdigest()[:16]}"
        self.sent = 0
        self._bus = bus
        self._url = settings.url
        self._token = settings.publish_token or settings.token
        self._consumer = Consumer(bus, self.name, history=True)
        self._refusal: RemoteError | None = None

    async def run(self, *, once: bool = False) -> None:
        """Go on for ever or, with `once`, until all is sent; that raises RemoteError if not."""
        client = Client(self._url, self._token.get_secret_value() if self._token else None)
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(client.close)
            await self._consumer.lead(lambda: (self._catch_up if once else self._follow)(client))
        if self._refusal:
            raise self._refusal

    async def _follow(self, client: Client) -> None:
        while True:
            if stretch := await self._consumer.next():
                await self._insist(client, stretch)
                await self._consumer.commit()

    async def _catch_up(self, client: Client) -> None:
        await self._consumer.surveyed.wait()
        while stretch := await self._consumer.next(0):
            try:
                await self._send(client, stretch.run_id, stretch.records)
            except RemoteError as error:
                self._refusal = error
                if error.remote_code not in _ABOUT_A_RUN:
                    return
                self._set_aside(stretch, error, float("inf"))
            await self._consumer.commit()

    async def _insist(self, client: Client, stretch: Stretch) -> None:
        for delay in retry_delays(_LONGEST_WAIT_SECONDS):
            try:
                return await self._send(client, stretch.run_id, stretch.records)
            except RemoteError as error:
                if error.remote_code in _ABOUT_A_RUN:
                    return self._set_aside(stretch, error, _REFUSED_RUN_SECONDS)
                self._bus.observer_errors.record(OBSERVER, error)
                await asyncio.sleep(delay)
        return None

    def _set_aside(self, stretch: Stretch, error: RemoteError, seconds: float) -> None:
        self._bus.observer_errors.record(OBSERVER, error, stretch.run_id)
        self._consumer.put_back(stretch, seconds)

    async def _send(self, client: Client, run_id: str, records: Sequence[Record]) -> None:
        """A refused batch is halved, so that one event cannot keep the others out."""
        if not records:
            return
        try:
            await client.request(
                "POST",
                f"{run_path(run_id)}/events",
                params={"lenient": "true"},
                headers={"Content-Type": "application/json"},
                content=b"[%s]" % b",".join([record.encoded for record in records]),
            )
            self.sent += len(records)
        except RemoteError as error:
            is_about_an_event = error.remote_code in _ABOUT_AN_EVENT
            if (half := len(records) // 2) and (is_about_an_event or error.status == 413):
                await self._send(client, run_id, records[:half])
                await self._send(client, run_id, records[half:])
            elif is_about_an_event:
                event_id = records[0].fields()["event_id"]
                self._bus.observer_errors.record(OBSERVER, error, run_id, event_id)
            else:
                raise


async def forward_until(closing: asyncio.Event, bus: EventBus, url: str, patience: float) -> None:
    """Forward for an agent, and at the end give its runs `patience` seconds to arrive.

    Agents that share a root share the cursor, and whichever leads sends for all.
    """
    forwarder, tasks = Forwarder(bus, load_settings(url=url)), Tasks()
    own_runs: Recent[str, None] = Recent(1000)

    def note(change: Change) -> None:
        if change.own:
            own_runs[change.run_id] = None

    bus.store.add_listener(note)
    tasks.start(forwarder.run())
    try:
        await closing.wait()
        async with asyncio.timeout(patience):
            for run_id in list(own_runs):
                while not await _has_arrived(bus, run_id, forwarder.name):  # noqa: ASYNC110
                    await asyncio.sleep(_POLL_SECONDS)
    except TimeoutError:
        unsent = "some events are not forwarded yet; the next start or `forward` will send them"
        bus.observer_errors.record(OBSERVER, unsent)
    finally:
        await tasks.cancel()


async def _has_arrived(bus: EventBus, run_id: str, name: str) -> bool:
    run = await bus.store.run(run_id)
    return run is None or await has_handled(bus.store, name, run_id, run.head)
