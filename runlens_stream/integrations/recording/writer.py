"""The thread that moves an agent's events from the outbox to the store.

Invariants:
- It has an event loop and a bus of its own, so it serves sync and async agents alike.
- One task writes each run's backlog, so a run's events keep their order, and a run whose folder
  is stuck holds up no other.
- Events leave the outbox only once they are stored, or never can be.
- It starts with what dead processes left, and a run's ending waits for what other processes have
  recorded for that run.
- It needs no new thread to finish: some Pythons refuse one while the process exits.
"""

import asyncio
import contextlib
import threading
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple

from runlens_stream._support.tasks import Tasks
from runlens_stream._support.threads import Workers
from runlens_stream.bus.event_bus import EventBus
from runlens_stream.bus.observer_errors import ObserverErrors
from runlens_stream.bus.salvage import PASSING_ERRORS
from runlens_stream.events.catalog import RUN_ENDINGS
from runlens_stream.events.model import ALL_RUNS
from runlens_stream.integrations.recording.outbox import STALL_SECONDS, Backlog, Outbox
from runlens_stream.integrations.timeline import Event
from runlens_stream.stores.local.spool import Entry, Kind, Spool
from runlens_stream.stores.local.store import LocalEventStore

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")

OBSERVER = "recorder"
_RETRY_SECONDS = 0.25
_LINGER_SECONDS = 0.002
_SALVAGE_SECONDS = 2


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
        spool: Spool,
        threads: WriterThreads,
        errors: ObserverErrors,
        on_loss: Callable[[Exception | str, str], None],
    ) -> None:
        self.outbox = Outbox(spool, self.encode, on_loss)
        self.has_salvaged_all = True  # when last asked to gather for all runs
        self._spool_name = spool.name
        self._bus = EventBus(LocalEventStore(root), observer_errors=errors)
        self._errors = errors
        self._url = url
        self._threads = threads
        self._on_loss = on_loss
        self._ended = threading.Event()
        if threads.are_running:
            threads.loop.submit(self._run)

    def encode(self, run_id: str, event: Event, workspace: str | None = None) -> Entry:
        """Check and sanitize, in the agent's thread."""
        try:
            (draft,) = self._bus.draft(run_id, (event,), None, workspace=workspace)
        except RuntimeError:  # another thread changed the size of a dict in it just then
            (draft,) = self._bus.draft(run_id, (event,), None, workspace=workspace)
        kind = Kind.ENDING if draft.event.event_type in RUN_ENDINGS else Kind.EVENT
        return Entry(kind, run_id, draft.encoded)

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
        salvager = self._bus.salvager
        self._bus.finalizer.start()
        if self._url is not None:
            forwarding.start(self._forward(self._url, closing))
        await salvager.catch_up(_SALVAGE_SECONDS, newcomer=self._spool_name)
        while backlog := await self._threads.outbox.run(self.outbox.due.get):
            writes.start(self._write(backlog))
        if not self._threads.are_running:  # or `close` has waited for them already
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(STALL_SECONDS):
                    await writes.wait()
        await writes.cancel()
        await salvager.catch_up(_SALVAGE_SECONDS)  # such as the workers of a pool
        closing.set()
        await forwarding.wait()
        await self._bus.close(STALL_SECONDS)

    async def _forward(self, url: str, closing: asyncio.Event) -> None:
        try:
            from runlens_stream.integrations.forwarding.from_agent import forward_until

            await forward_until(closing, self._bus, url, STALL_SECONDS)
        except Exception as error:  # noqa: BLE001 - the local log goes on
            self._errors.record("forward", error)

    async def _write(self, backlog: Backlog) -> None:
        """Every event that this process records enters its run here."""
        run_id = backlog.run_id
        while items := self.outbox.take(backlog):
            if items[0].kind is Kind.ENDING:
                await self._persist(run_id, partial(self._gather, run_id))
            if events := [item for item in items if item.body]:
                publish = partial(self._bus.salvager.publish, self._spool_name, run_id, events)
                await self._persist(run_id, publish)
            self.outbox.settle(backlog, items)
            if not backlog.items and items[0].kind is not Kind.ENDING:
                # Events come in bursts, and waking this thread for each would cost the agent.
                await asyncio.sleep(_LINGER_SECONDS)

    async def _gather(self, run_id: str) -> None:
        salvager = self._bus.salvager
        if run_id == ALL_RUNS:
            self.has_salvaged_all = await salvager.catch_up(_SALVAGE_SECONDS)
            return
        if not await salvager.gather(run_id, self._spool_name):
            self._on_loss("another process lost events of this run", run_id)
        await salvager.sweep()  # so that the spools of dead children do not pile up

    async def _persist(self, run_id: str, work: Callable[[], Awaitable[None]]) -> None:
        """Try until the disk takes it."""
        has_reported = False
        while True:
            try:
                await work()
                return
            except PASSING_ERRORS as error:
                if not has_reported:
                    self._errors.record(OBSERVER, error, run_id)
                has_reported = True
                await asyncio.sleep(_RETRY_SECONDS)
            except Exception as error:  # noqa: BLE001 - trying again would not help
                self._on_loss(error, run_id)
                return
