"""Noticing that a destination has lost what it had acknowledged, even if no run grows any more.

The server keeps a number for each sender, which the sender raises after it has sent events. A
store that is new, or restored from before then, has a lower one. A run that the server's own
retention deleted leaves the number alone, and so is not sent again. The runs that were sent since
the number last rose are asked for one by one.
"""

import os
import time

from runlens_stream.client import Client, RemoteError, run_path
from runlens_stream.jobs.consumer import Consumer
from runlens_stream.stores.base import StateStore

_SENDERS = "forwarding/senders-1"
_CONFIRMED = "forwarding/confirmed-1"
_RECEIVED = "forwarding/received-1"
_CHECK_SECONDS = 2


async def exchange_checkpoint(state: StateStore, sender: str, confirmed: int, advance: bool) -> int:
    """The server's side. A number that is behind stays so until the sender has taken note."""
    stored = int(await state.get(_RECEIVED, sender) or 0)
    if advance and stored >= confirmed:
        stored += 1
        await state.commit([(_RECEIVED, sender, str(stored))])
    return stored


class Checkpoints:
    """The sender's side, for the consumer's leader. Its methods raise RemoteError."""

    def __init__(self, client: Client, state: StateStore, consumer: Consumer) -> None:
        self._client = client
        self._state = state
        self._consumer = consumer
        self._unconfirmed: dict[str, int] = {}  # each run's last sequence on the server
        self._next_check = 0.0

    def note_sent(self, run_id: str, sequence: int) -> None:
        self._unconfirmed[run_id] = sequence

    async def check_if_due(self) -> None:
        """Rewind the consumer if the server has lost anything."""
        if time.monotonic() < self._next_check:
            return
        self._next_check = time.monotonic() + _CHECK_SECONDS
        confirmed, received = await self._exchange()
        if received < confirmed:
            self._consumer.rewind(await self._consumer.handled_runs())
        else:
            for run_id, sequence in self._unconfirmed.items():
                if not await self._still_has(run_id, sequence):
                    self._consumer.rewind([run_id])
        self._unconfirmed = {}
        if received != confirmed:
            await self._consumer.commit([(_CONFIRMED, self._consumer.name, str(received))])

    async def confirm(self) -> None:
        """Only raise the number. A loss that this meets is left for the next check."""
        if self._unconfirmed:
            confirmed, received = await self._exchange()
            if received > confirmed:
                await self._state.commit([(_CONFIRMED, self._consumer.name, str(received))])

    async def _still_has(self, run_id: str, sequence: int) -> bool:
        path = f"{run_path(run_id)}/events"
        try:
            await self._client.request("POST", path, params={"min_sequence": sequence}, json=[])
        except RemoteError as error:
            if error.is_passing:
                raise
            return error.remote_code != "events_missing"
        return True

    async def _exchange(self) -> tuple[int, int]:
        """The number that we last saw, and the server's now."""
        name = self._consumer.name
        sender = await self._state.get(_SENDERS, name)
        sender = sender or await self._state.setdefault(_SENDERS, name, os.urandom(16).hex())
        confirmed = int(await self._state.get(_CONFIRMED, name) or 0)
        body = {"sender": sender, "confirmed": confirmed, "advance": bool(self._unconfirmed)}
        try:
            reply = await self._client.request("POST", "/api/forwarding/checkpoint", json=body)
        except RemoteError as error:
            if error.is_passing:
                raise
            return confirmed, confirmed  # a proxy or an earlier release; it may still take events
        return confirmed, int(reply["checkpoint"])
