"""Keeping a remote server's copy of each local run whole.

Invariants:
- A run's offset moves only after the server's acknowledgement. Events keep their ids, so what is
  sent again is not stored again.
- A batch says how many events must be there before it. A server that has fewer refuses it, and
  the run is sent from its start, so no run arrives out of order or without its beginning.
- What cannot be sent leaves a `log.damaged` event in its place, so the copy does not look whole.
"""

import asyncio
import contextlib
import itertools
import math
from collections.abc import Sequence
from functools import partial

from pydantic_core import to_json

from runlens_stream._support.retries import Backoff, BatchRefusedError, send_in_halves
from runlens_stream.bus.event_bus import EventBus
from runlens_stream.bus.follower import Chunk
from runlens_stream.client import Client, RemoteError, run_path
from runlens_stream.errors import ConfigurationError, RunCorruptError, RunLensError
from runlens_stream.events.entries import Entry, Position, Record
from runlens_stream.integrations.forwarding.checkpoints import Checkpoints
from runlens_stream.integrations.forwarding.names import job_name
from runlens_stream.jobs.consumer import Consumer, RunFilter
from runlens_stream.settings.model import Settings
from runlens_stream.stores.base import RunQuery

OBSERVER = "forward"
_BACKOFF = Backoff(first=0.25, longest=3)
_REFUSED_RUN_SECONDS = 30
_IDLE_SECONDS = 1
_ABOUT_AN_EVENT = ("event_conflict", "invalid_event")
_ABOUT_A_RUN = ("run_read_only", "run_corrupt", "limit_exceeded", "storage_error")


class Forwarder:
    """Make it before `store.watch()`. Each `kind` has offsets of its own for each destination."""

    def __init__(
        self,
        bus: EventBus,
        settings: Settings,
        *,
        kind: str = "forward",
        only: RunFilter | None = None,
    ) -> None:
        if settings.url is None:
            raise ConfigurationError("name the server to forward to")
        token = settings.publish_token or settings.token
        self.name = job_name(kind, settings.url)
        self.sent = 0
        self._store = bus.store
        self._errors = bus.observer_errors
        self._client = Client(settings.url, token.get_secret_value() if token else None)
        self._consumer = Consumer(bus, self.name, history=True, only=only)
        self._checkpoints = Checkpoints(self._client, self._store.state, self._consumer)
        self._shortfall: RunLensError | None = None

    async def run(self, *, once: bool = False) -> None:
        """Go on for ever or, with `once`, until all is sent; that raises if not all could be."""
        try:
            await self._consumer.lead(self._catch_up if once else self._follow)
        finally:
            await self._client.close()
        if self._shortfall:
            raise self._shortfall

    async def confirm(self) -> None:
        """Before stopping: have the server note what was sent, so that a restore will show."""
        with contextlib.suppress(RemoteError):
            await self._checkpoints.confirm()

    async def _follow(self) -> None:
        while True:
            with contextlib.suppress(RemoteError):  # sending reports it, if there is any to do
                await self._checkpoints.check_if_due()
            chunk = await self._consumer.next(_IDLE_SECONDS)
            if chunk:
                await self._send_until_taken(chunk)
            # Runs that are only passed over can be many, and are committed together.
            if chunk is None or chunk.records or self._consumer.is_caught_up:
                await self._consumer.commit()

    async def _catch_up(self) -> None:
        await self._consumer.surveyed.wait()
        try:
            await self._checkpoints.check_if_due()
            while chunk := await self._consumer.next(0):
                await self._send(chunk, set_aside_seconds=math.inf)
                await self._consumer.commit()
            await self._checkpoints.confirm()
        except RemoteError as error:
            self._shortfall = error
            return
        self._shortfall = self._shortfall or await self._local_shortfall()

    async def _local_shortfall(self) -> RunLensError | None:
        damaged, _ = await self._store.runs(RunQuery(limit=1, status="corrupt"))
        if damaged:
            return RunCorruptError(
                f"run {damaged[0].run_id!r} is damaged, so its copy is not whole; see `verify`"
            )
        if not self._consumer.is_caught_up:
            return RunLensError("some runs could not be read, and were not sent")
        return None

    async def _send_until_taken(self, chunk: Chunk) -> None:
        for failures in itertools.count(1):
            try:
                await self._send(chunk, set_aside_seconds=_REFUSED_RUN_SECONDS)
                return
            except RemoteError as error:
                self._errors.record(OBSERVER, error)
                await asyncio.sleep(_BACKOFF.delay(failures, error.retry_after))

    async def _send(self, chunk: Chunk, set_aside_seconds: float) -> None:
        """Raises RemoteError if the trouble is the server's, and not this run's."""
        entries: list[Entry] = [*chunk.records, *chunk.problems]
        if not entries:
            return
        entries.sort(key=lambda entry: entry.position[:2])
        for problem in chunk.problems:
            self._errors.record(OBSERVER, problem.error(), chunk.run_id)
        post = partial(self._post, chunk.run_id, await self._count_before(chunk))
        try:
            await send_in_halves(entries, post, partial(self._skip, chunk.run_id))
        except RemoteError as error:
            if error.remote_code == "events_missing":
                self._consumer.rewind([chunk.run_id])
            elif error.remote_code in _ABOUT_A_RUN:
                self._report(error, chunk.run_id)
                self._consumer.put_back(chunk, set_aside_seconds)
            else:
                raise

    async def _count_before(self, chunk: Chunk) -> int:
        """The least that a whole copy holds before the chunk. A damaged log's numbers have gaps."""
        count = chunk.before.sequence
        if count > 1:
            run = await self._store.run(chunk.run_id)
            if run is None or run.problems:
                return 1
        return count

    async def _post(self, run_id: str, count_before: int, entries: Sequence[Entry]) -> None:
        try:
            await self._post_lines(run_id, count_before, [_line_for(entry) for entry in entries])
        except RemoteError as error:
            # A single event that is too large waits for the limit to be raised.
            if error.remote_code in _ABOUT_AN_EVENT or (error.status == 413 and len(entries) > 1):
                raise BatchRefusedError from error
            raise
        self.sent += sum(isinstance(entry, Record) for entry in entries)

    async def _post_lines(self, run_id: str, count_before: int, lines: Sequence[bytes]) -> None:
        reply = await self._client.request(
            "POST",
            f"{run_path(run_id)}/events",
            params={"lenient": "true", "min_sequence": count_before},
            headers={"Content-Type": "application/json"},
            content=b"[%s]" % b",".join(lines),
        )
        self._checkpoints.note_sent(run_id, max(event["sequence"] for event in reply["events"]))

    async def _skip(self, run_id: str, entry: Entry, refusal: BatchRefusedError) -> None:
        error = refusal.__cause__
        assert isinstance(error, RemoteError)
        event_id = entry.fields()["event_id"] if isinstance(entry, Record) else None
        self._report(error, run_id, event_id)
        if error.remote_code != "event_conflict":  # or the server has an event in its place
            reason = f"the server refused event {entry.position.sequence}: {error.message}"
            await self._post_lines(run_id, 0, [_damage_note(entry.position, reason)])

    def _report(self, error: RemoteError, run_id: str, event_id: str | None = None) -> None:
        self._errors.record(OBSERVER, error, run_id, event_id)
        self._shortfall = error


def _line_for(entry: Entry) -> bytes:
    if isinstance(entry, Record):
        return entry.encoded
    return _damage_note(entry.position, f"line {entry.position.line}: {entry.reason}")


def _damage_note(position: Position, reason: str) -> bytes:
    note = {"event_type": "log.damaged", "source": OBSERVER, "data": {"reason": reason}}
    return to_json({"event_id": f"damaged_{position}", **note})
