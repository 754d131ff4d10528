"""Storing what recording processes left in their spools, and failing the runs of dead ones.

Invariants:
- Spooled events have their ids and are published in their order, so any number of processes may
  do this at once, beside the owner. None needs a lock.
- What finishes a run is published after all that other spools hold for that run.
- A spool is deleted only once its owner is dead and its events are stored, or never can be.
- The work grows with the number of spools, and not with the number of runs.
"""

import asyncio
import os
import signal
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

from pydantic import ValidationError

from runlens_stream._support.tasks import Tasks
from runlens_stream._support.threads import Workers
from runlens_stream.bus.observer_errors import ObserverErrors
from runlens_stream.errors import RunLensError, StorageError, StoreUnavailableError, storage_errors
from runlens_stream.events.codec import Draft, draft_event
from runlens_stream.events.model import ObservabilityEvent
from runlens_stream.explain.failures import PROCESS_GONE
from runlens_stream.stores.base import EventStore
from runlens_stream.stores.local.layout import add_label
from runlens_stream.stores.local.spool import (
    SPOOL_FOLDER,
    Entry,
    Found,
    Kind,
    label_of,
    read_spool,
    read_spools,
    survey_spools,
)
from runlens_stream.stores.local.store import LocalEventStore

OBSERVER = "salvage"
PASSING_ERRORS = (StorageError, StoreUnavailableError)

_BATCH = 500
_SWEEP_SECONDS = 0.25
_RETRY_SECONDS = 5
_SIGNAL_NAMES = {member.value: member.name for member in signal.Signals}

Publish = Callable[[str, Sequence[Draft]], Awaitable[object]]


def first_batch(entries: Sequence[Entry]) -> Sequence[Entry]:
    """The entries that can be published together: an ending has to be the first of its batch."""
    batch = entries[:_BATCH]
    for index, entry in enumerate(batch):
        if index and entry.kind is Kind.ENDING:
            return batch[:index]
    return batch


class Salvager:
    """Does nothing on a database, since recorders write to a folder, or on a read-only root."""

    def __init__(self, store: EventStore, publish: Publish, errors: ObserverErrors) -> None:
        self._store = store
        self._publish = publish
        self._errors = errors
        self._folder: Path | None = None
        if isinstance(store, LocalEventStore):
            self._folder = store.root / SPOOL_FOLDER
        self._thread = Workers("runlens-salvage", limit=1)
        self._sweeping = Tasks()
        self._salvaging = Tasks()
        self._retry_at: dict[str, float] = {}
        self._alive_at: dict[str, float] = {}
        self._stored: set[str] = set()  # kept only for the losses that they tell of
        self._newcomer: str | None = None

    def start(self) -> None:
        """From now on, notice each death as it happens."""
        if self._folder:
            self._sweeping.ensure_running(self._keep_sweeping)

    async def catch_up(self, seconds: float = 10, *, newcomer: str | None = None) -> bool:
        """Deal with those that are dead by now. False if some of their events are not stored.

        `newcomer` is a spool whose owner has stored nothing yet. If it claims a dead process's
        run, it is about to run that again, and the earlier try has still failed.
        """
        self._newcomer = newcomer
        try:
            async with asyncio.timeout(seconds):
                await self.sweep()
                await self._salvaging.wait()
        except TimeoutError:
            return False
        finally:
            self._newcomer = None
        return not self._retry_at

    async def sweep(self) -> None:
        """Like `catch_up`, but only start the work."""
        if self._folder is None:
            return
        deaths = await self._thread.run(_survey_if_writable, self._folder)
        self._retry_at = {name: at for name, at in self._retry_at.items() if name in deaths}
        self._alive_at = {name: at for name, at in self._alive_at.items() if name in deaths}
        self._stored &= deaths.keys()
        for name, is_dead in deaths.items():
            if not is_dead:
                self._alive_at[name] = time.time()
            elif self._retry_at.get(name, 0) <= time.monotonic():
                self._salvaging.ensure_running(self._salvage, self._folder / name)

    async def gather(self, run_id: str, own_spool: str) -> bool:
        """Store what other processes have recorded for the run. False if one has lost an event."""
        is_whole = True
        for spool in await self._read_all(claims=False):
            if spool.name in (own_spool, self._newcomer):
                continue
            entries = [entry for entry in spool.entries if entry.run_id == run_id]
            if any(entry.kind is Kind.LOSS for entry in entries):
                is_whole = False
            events = _events(entries, spool.is_dead)
            while events and events[0].kind is not Kind.ENDING:  # which is for its own turn
                batch = first_batch(events)
                await self.publish(spool.name, run_id, batch)
                del events[: len(batch)]
        return is_whole

    async def publish(self, spool_name: str, run_id: str, entries: Iterable[Entry]) -> None:
        if label := label_of(spool_name):
            with storage_errors("the run's folder cannot be written"):
                await self._thread.run(add_label, self._store.run_dir(run_id), label)
        drafts = []
        for entry in entries:
            try:
                event = ObservabilityEvent.model_validate_json(entry.body)
            except ValidationError:
                self._errors.record(OBSERVER, "a spooled event is damaged", run_id)
            else:
                drafts.append(Draft(event, entry.body, has_new_id=False, is_lenient=True))
        await self._publish(run_id, drafts)

    async def close(self) -> None:
        await self._sweeping.cancel()
        await self._salvaging.cancel()
        self._thread.close()

    async def _keep_sweeping(self) -> None:
        while True:
            await self.sweep()
            await asyncio.sleep(_SWEEP_SECONDS)

    async def _read_all(self, *, claims: bool) -> list[Found]:
        if self._folder is None:
            return []
        return await self._thread.run(partial(read_spools, self._folder, claims=claims))

    async def _salvage(self, path: Path) -> None:
        spool = await self._thread.run(partial(read_spool, path, claims=True))
        if spool is None or not spool.is_dead:
            return
        others = []
        if any(entry.kind in (Kind.CLAIM, Kind.LOSS) for entry in spool.entries):
            others = await self._read_all(claims=True)
        if spool.name not in self._stored and not await self._salvage_runs(spool, others):
            self._retry_at[spool.name] = time.monotonic() + _RETRY_SECONDS
            return
        self._retry_at.pop(spool.name, None)
        self._stored.add(spool.name)
        losses = [entry for entry in spool.entries if entry.kind is Kind.LOSS]
        if any(self._goes_on(loss.run_id, others) for loss in losses):
            return  # that run's process has yet to learn of it
        try:
            with storage_errors("a dead process's spool cannot be deleted"):
                await self._thread.run(partial(path.unlink, missing_ok=True))
        except StorageError as error:
            self._errors.record(OBSERVER, error)
            self._retry_at[spool.name] = time.monotonic() + _RETRY_SECONDS

    async def _salvage_runs(self, spool: Found, others: list[Found]) -> bool:
        runs: dict[str, list[Entry]] = {}
        for entry in spool.entries:
            runs.setdefault(entry.run_id, []).append(entry)
        # Side by side, so that a run whose folder is stuck holds up no other.
        are_done = await asyncio.gather(
            *(self._salvage_run(spool, run_id, entries, others) for run_id, entries in runs.items())
        )
        return all(are_done)

    async def _salvage_run(
        self, spool: Found, run_id: str, entries: list[Entry], others: list[Found]
    ) -> bool:
        """Returns False if it has to be tried again."""
        try:
            events = _events(entries, is_dead=True)
            while batch := first_batch(events):
                if batch[0].kind is Kind.ENDING:
                    await self.gather(run_id, spool.name)
                await self.publish(spool.name, run_id, batch)
                del events[: len(batch)]
            for entry in entries:
                if entry.kind is Kind.CLAIM and self._is_decisive(entry, others):
                    await self._fail(spool, entry)
        except RunLensError as error:
            self._errors.record(OBSERVER, error, run_id)
            return not isinstance(error, PASSING_ERRORS)
        return True

    def _goes_on(self, run_id: str, spools: list[Found]) -> bool:
        """Whether a living process has the run open, or is just finishing it."""
        return any(
            entry.run_id == run_id and entry.kind in (Kind.CLAIM, Kind.ENDING)
            for spool in spools
            if not spool.is_dead and spool.name != self._newcomer
            for entry in spool.entries
        )

    def _is_decisive(self, claim: Entry, spools: list[Found]) -> bool:
        """Of several processes in one run, all must be dead, and the first to come fails it."""
        return not self._goes_on(claim.run_id, spools) and not any(
            entry.run_id == claim.run_id and entry.kind is Kind.CLAIM and entry.body < claim.body
            for spool in spools
            if spool.is_dead
            for entry in spool.entries
        )

    async def _fail(self, spool: Found, claim: Entry) -> None:
        await self.gather(claim.run_id, spool.name)
        run = await self._store.run(claim.run_id)
        if run is None or run.finished or run.summary.outcome == "waiting":
            return
        data = {"error_code": PROCESS_GONE, "error_message": "the agent's process is gone"}
        if name := _SIGNAL_NAMES.get(spool.signal):
            data["error_message"] += f", after {name}"
        # The last sign of life, or a run that is found a week later would have lasted a week.
        last_event_at = run.summary.last_event_at.timestamp() if run.summary.last_event_at else 0
        fields = {
            "event_id": f"{claim.body.decode(errors='replace')}.gone",
            "event_type": "run.failed",
            "timestamp": max(last_event_at, self._alive_at.get(spool.name, 0)),
            "source": "recorder",
            "data": data,
        }
        await self._publish(claim.run_id, [draft_event(fields, claim.run_id, None, None)])


def _survey_if_writable(folder: Path) -> dict[str, bool]:
    return survey_spools(folder) if os.access(folder, os.W_OK) else {}


def _events(entries: Iterable[Entry], is_dead: bool) -> list[Entry]:
    kinds = (Kind.EVENT, Kind.ENDING, Kind.TALLY) if is_dead else (Kind.EVENT, Kind.ENDING)
    return [entry for entry in entries if entry.kind in kinds]
