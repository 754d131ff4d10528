"""Shipping local logs to a remote server.

The cursor moves only after the server's acknowledgement, and events keep their ids, so what is
sent again after a crash is not stored again.
"""

import asyncio
import contextlib
import hashlib
import itertools
from collections.abc import Sequence
from functools import partial

from runlens_stream._support.cache import LruCache
from runlens_stream._support.retries import Backoff, BatchRefusedError, send_in_halves
from runlens_stream._support.tasks import Tasks
from runlens_stream.bus.event_bus import EventBus
from runlens_stream.bus.follower import Chunk
from runlens_stream.client import Client, RemoteError, run_path
from runlens_stream.errors import ConfigurationError
from runlens_stream.events.entries import Record
from runlens_stream.jobs.consumer import Consumer, has_handled
from runlens_stream.settings.model import Settings, load_settings
from runlens_stream.stores.base import Change, EventStore

OBSERVER = "forward"
_BACKOFF = Backoff(first=0.25, longest=3)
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
        self._errors = bus.observer_errors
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
            if chunk := await self._consumer.next():
                await self._send_until_taken(client, chunk)
                await self._consumer.commit()

    async def _catch_up(self, client: Client) -> None:
        await self._consumer.surveyed.wait()
        while chunk := await self._consumer.next(0):
            try:
                await self._send(client, chunk)
            except RemoteError as error:
                self._refusal = error
                if error.remote_code not in _ABOUT_A_RUN:
                    return
                self._set_aside(chunk, error, float("inf"))
            await self._consumer.commit()

    async def _send_until_taken(self, client: Client, chunk: Chunk) -> None:
        for failures in itertools.count(1):
            try:
                await self._send(client, chunk)
                return
            except RemoteError as error:
                if error.remote_code in _ABOUT_A_RUN:
                    self._set_aside(chunk, error, _REFUSED_RUN_SECONDS)
                    return
                self._errors.record(OBSERVER, error)
                await asyncio.sleep(_BACKOFF.delay(failures, error.retry_after))

    def _set_aside(self, chunk: Chunk, error: RemoteError, seconds: float) -> None:
        self._errors.record(OBSERVER, error, chunk.run_id)
        self._consumer.put_back(chunk, seconds)

    async def _send(self, client: Client, chunk: Chunk) -> None:
        def skip(record: Record, refusal: BatchRefusedError) -> None:
            cause = refusal.__cause__ or refusal
            self._errors.record(OBSERVER, cause, chunk.run_id, record.fields()["event_id"])

        if chunk.records:
            await send_in_halves(chunk.records, partial(self._post, client, chunk.run_id), skip)

    async def _post(self, client: Client, run_id: str, records: Sequence[Record]) -> None:
        try:
            await client.request(
                "POST",
                f"{run_path(run_id)}/events",
                params={"lenient": "true"},
                headers={"Content-Type": "application/json"},
                content=b"[%s]" % b",".join([record.encoded for record in records]),
            )
        except RemoteError as error:
            # A single event that is too large waits for the limit to be raised.
            if error.remote_code in _ABOUT_AN_EVENT or (error.status == 413 and len(records) > 1):
                raise BatchRefusedError from error
            raise
        self.sent += len(records)


async def forward_until(closing: asyncio.Event, bus: EventBus, url: str, seconds: float) -> None:
    """Forward for an agent, and at the end give its runs so many `seconds` to arrive.

    Agents that share a root share the cursor, and whichever leads sends for all.
    """
    forwarder = Forwarder(bus, load_settings(url=url))
    tasks = Tasks()
    own_runs: LruCache[str, None] = LruCache(1000)

    def note(change: Change) -> None:
        if change.own:
            own_runs[change.run_id] = None

    bus.store.add_listener(note)
    tasks.start(forwarder.run())
    try:
        await closing.wait()
        async with asyncio.timeout(seconds):
            for run_id in own_runs:
                while not await _has_arrived(bus.store, run_id, forwarder.name):  # noqa: ASYNC110
                    await asyncio.sleep(_POLL_SECONDS)
    except TimeoutError:
        unsent = "some events are not forwarded yet; the next start or `forward` will send them"
        bus.observer_errors.record(OBSERVER, unsent)
    finally:
        await tasks.cancel()


async def _has_arrived(store: EventStore, run_id: str, name: str) -> bool:
    run = await store.run(run_id)
    return run is None or await has_handled(store.state, name, run_id, run.head)
