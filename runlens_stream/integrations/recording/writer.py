"""The thread that moves an agent's events from the outbox to the store."""

import asyncio
import threading
from collections.abc import Callable
from pathlib import Path

from runlens_stream._support.tasks import Tasks
from runlens_stream._support.threads import Workers
from runlens_stream.bus.event_bus import EventBus
from runlens_stream.bus.observers import ObserverErrors
from runlens_stream.errors import StorageError, StoreUnavailableError
from runlens_stream.events.codec import Draft
from runlens_stream.integrations.recording.outbox import PATIENCE_SECONDS, Backlog, Item, Outbox
from runlens_stream.integrations.timeline import Event
from runlens_stream.stores.local.store import LocalEventStore

OBSERVER = "recorder"
_RETRY_SECONDS = 0.25


class Writer:
    """Has an event loop and a bus of its own, so it serves sync and async agents alike."""

    def __init__(
        self,
        root: Path,
        url: str | None,
        errors: ObserverErrors,
        on_loss: Callable[[Exception | str, str], None],
    ) -> None:
        self.bus = EventBus(LocalEventStore(root))
        self.bus.observer_errors = errors
        self.outbox = Outbox(self._note_drop)
        self._url = url
        self._on_loss = on_loss
        self._thread = threading.Thread(target=self._run, name="runlens-recorder", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Write and forward what is left, unless the disk or the server takes nothing."""
        is_written = self.outbox.flush()
        self.outbox.due.put(None)
        if is_written:
            self._thread.join(3 * PATIENCE_SECONDS)
        else:
            self.bus.observer_errors.record(OBSERVER, "some events never reached the disk")

    def _run(self) -> None:
        # Not asyncio.run: it would use the agent's loop policy, and start a thread to shut down.
        loop = asyncio.SelectorEventLoop()
        try:
            loop.run_until_complete(self._serve())
        finally:
            loop.close()

    async def _serve(self) -> None:
        writes, waiter = Tasks(), Workers("runlens-outbox", limit=1)
        closing, forwarding = asyncio.Event(), Tasks()
        await self.bus.store.open()
        if self._url is not None:
            forwarding.start(self._forward(self._url, closing))
        while backlog := await waiter.run(self.outbox.due.get):
            writes.start(self._write(backlog))
        waiter.close()
        await writes.cancel()
        closing.set()
        await forwarding.wait()
        await self.bus.close(PATIENCE_SECONDS)

    async def _forward(self, url: str, closing: asyncio.Event) -> None:
        try:
            from runlens_stream.integrations.forward import forward_until

            await forward_until(closing, self.bus, url, PATIENCE_SECONDS)
        except Exception as error:  # noqa: BLE001 - the local log goes on
            self.bus.observer_errors.record("forward", error)

    async def _write(self, backlog: Backlog) -> None:
        while items := self.outbox.take(backlog):
            try:
                await self._append(backlog.run_id, self._draft(backlog.run_id, items))
            except Exception as error:  # noqa: BLE001 - trying again would not help
                self._on_loss(error, backlog.run_id)
            self.outbox.settle(backlog, items)

    def _draft(self, run_id: str, items: list[Item]) -> list[Draft]:
        drafts: list[Draft] = []
        for event, _ in items:
            try:
                drafts += self.bus.draft(run_id, (event,), None)
            except Exception as error:  # noqa: BLE001 - one bad event does not take others along
                self._on_loss(error, run_id)
        return drafts

    async def _append(self, run_id: str, drafts: list[Draft]) -> None:
        has_complained = False
        while drafts:
            try:
                await self.bus.store.append(run_id, drafts)
                return
            except (StorageError, StoreUnavailableError) as error:
                if not has_complained:
                    self.bus.observer_errors.record(OBSERVER, error, run_id)
                has_complained = True
                await asyncio.sleep(_RETRY_SECONDS)

    def _note_drop(self, run_id: str, count: int) -> Event:
        self._on_loss(f"dropped {count} events in all", run_id)
        return {"event_type": "recorder.dropped", "source": OBSERVER, "data": {"count": count}}
