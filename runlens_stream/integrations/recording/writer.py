"""The thread that moves an agent's events from the outbox to the store.

Invariants:
- It has an event loop and a bus of its own, so it serves sync and async agents alike.
- One task writes each run's backlog, so a run's events keep their order, and a run whose folder
  is stuck holds up no other.
- Events leave the outbox only once they are stored, or never can be.
- It needs no new thread to finish: some Pythons refuse one while the process exits.
"""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple

from runlens_stream._support.tasks import Tasks
from runlens_stream._support.threads import Workers
from runlens_stream.bus.event_bus import EventBus
from runlens_stream.bus.observer_errors import ObserverErrors
from runlens_stream.errors import StorageError, StoreUnavailableError
from runlens_stream.events.codec import Draft
from runlens_stream.integrations.recording.outbox import STALL_SECONDS, Backlog, Item, Outbox
from runlens_stream.integrations.timeline import Event
from runlens_stream.stores.local.store import LocalEventStore

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")

OBSERVER = "recorder"
_RETRY_SECONDS = 0.25


class WriterThreads:
    """Started ahead, and kept from one writer to the next."""

    def __init__(self) -> None:
        self.outbox = Workers("runlens-outbox", limit=1)
        self.loop = Workers("runlens-recorder", limit=1)
        self.are_running = self.outbox.add_thread() and self.loop.add_thread()

    def close(self) -> None:
        self.outbox.close()
        self.loop.close()


class _Loop(asyncio.SelectorEventLoop):
    """Resolves host names in our own threads, since asyncio's refuse work at exit."""

    def __init__(self) -> None:
        super().__init__()
        self._workers = Workers("runlens-resolver", limit=1)

    def run_in_executor(
        self, executor: Any, func: Callable[[*Arguments], Result], *args: *Arguments
    ) -> asyncio.Future[Result]:
        return self._workers.run(func, *args)

    def close(self) -> None:
        self._workers.close()
        super().close()


class Writer:
    """If its threads are not running, it writes only in `close`, in the caller's thread."""

    def __init__(
        self,
        root: Path,
        url: str | None,
        threads: WriterThreads,
        errors: ObserverErrors,
        on_loss: Callable[[Exception | str, str], None],
    ) -> None:
        self.outbox = Outbox(self._note_drop)
        self._bus = EventBus(LocalEventStore(root), observer_errors=errors)
        self._errors = errors
        self._url = url
        self._threads = threads
        self._on_loss = on_loss
        self._ended = threading.Event()
        if threads.are_running:
            threads.loop.submit(self._run)

    def close(self) -> None:
        """Write and forward what is left, unless the disk or the server takes nothing."""
        if not self._threads.are_running:
            self._run_here()
        is_written = self.outbox.flush()
        self.outbox.due.put(None)
        if is_written:
            self._ended.wait(3 * STALL_SECONDS)
        else:
            self._errors.record(OBSERVER, "some events never reached the disk")

    def _run_here(self) -> None:
        self.outbox.due.put(None)
        # An async agent's own loop stands aside meanwhile, which asyncio has no public way for.
        agents_loop = asyncio._get_running_loop()
        agents_task = asyncio.current_task() if agents_loop else None
        if agents_task:  # from Python 3.14 a thread has one current task, whatever the loop
            asyncio._leave_task(agents_task.get_loop(), agents_task)
        asyncio._set_running_loop(None)
        try:
            self._run()
        finally:
            asyncio._set_running_loop(agents_loop)
            if agents_task:
                asyncio._enter_task(agents_task.get_loop(), agents_task)

    def _run(self) -> None:
        try:
            # Not asyncio.run, which would use the agent's loop policy.
            with contextlib.closing(_Loop()) as loop:
                loop.run_until_complete(self._serve())
        except Exception as error:  # noqa: BLE001 - the thread must outlive it
            self._errors.record(OBSERVER, error)
        finally:
            self._ended.set()

    async def _serve(self) -> None:
        writes = Tasks()
        forwarding = Tasks()
        closing = asyncio.Event()
        self._bus.start()
        if self._url is not None:
            forwarding.start(self._forward(self._url, closing))
        while backlog := await self._threads.outbox.run(self.outbox.due.get):
            writes.start(self._write(backlog))
        if not self._threads.are_running:  # or `close` has waited for them already
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(STALL_SECONDS):
                    await writes.wait()
        await writes.cancel()
        closing.set()
        await forwarding.wait()
        await self._bus.close(STALL_SECONDS)

    async def _forward(self, url: str, closing: asyncio.Event) -> None:
        try:
            from runlens_stream.integrations.forward import forward_until

            await forward_until(closing, self._bus, url, STALL_SECONDS)
        except Exception as error:  # noqa: BLE001 - the local log goes on
            self._errors.record("forward", error)

    async def _write(self, backlog: Backlog) -> None:
        while items := self.outbox.take(backlog):
            try:
                await self._publish(backlog.run_id, self._draft(backlog.run_id, items))
            except Exception as error:  # noqa: BLE001 - trying again would not help
                self._on_loss(error, backlog.run_id)
            self.outbox.settle(backlog, items)

    def _draft(self, run_id: str, items: list[Item]) -> list[Draft]:
        drafts: list[Draft] = []
        for event, _ in items:
            try:
                drafts += self._bus.draft(run_id, (event,), None)
            except Exception as error:  # noqa: BLE001 - one bad event does not take others along
                self._on_loss(error, run_id)
        return drafts

    async def _publish(self, run_id: str, drafts: list[Draft]) -> None:
        """Try until the disk takes them."""
        has_reported = False
        while True:
            try:
                await self._bus.publish_drafts(run_id, drafts)
                return
            except (StorageError, StoreUnavailableError) as error:
                if not has_reported:
                    self._errors.record(OBSERVER, error, run_id)
                has_reported = True
                await asyncio.sleep(_RETRY_SECONDS)

    def _note_drop(self, run_id: str, count: int) -> Event:
        self._on_loss(f"dropped {count} events in all", run_id)
        return {"event_type": "recorder.dropped", "source": OBSERVER, "data": {"count": count}}
