"""The event bus: validate, sanitize, persist, and only then notify."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any, Self

from runlens_stream._support.tasks import Tasks
from runlens_stream.bus.deltas import DeltaPublisher
from runlens_stream.bus.derived_files import Finalizer
from runlens_stream.bus.observer_errors import ObserverErrors
from runlens_stream.bus.observers import Callback, Observer
from runlens_stream.bus.salvage import Salvager
from runlens_stream.bus.streams.batch import Notice
from runlens_stream.bus.streams.hub import Hub
from runlens_stream.bus.streams.subscription import StreamRequest
from runlens_stream.errors import (
    InvalidEventError,
    InvalidRequestError,
    LimitExceededError,
    RunLensError,
)
from runlens_stream.events.codec import Draft, draft_event
from runlens_stream.events.entries import Record
from runlens_stream.events.filters import EventTypes, TypeFilter
from runlens_stream.events.limits import Limits
from runlens_stream.events.model import ObservabilityEvent
from runlens_stream.stores.base import Change, EventStore

logger = logging.getLogger("runlens_stream")


def _log_damage(notice: Notice) -> None:
    if notice.type in ("stream.problem", "stream.reset"):
        logger.warning(
            "%s in run %r: %s", notice.type, notice.data["run_id"], notice.data["reason"]
        )


class EventBus:
    """Stores events and tells observers and subscribers. Use it with `async with`.

    With `tail=True`, observers also hear what other processes write from then on. A callback
    that takes over `observer_timeout` seconds is given up on and listed in `observer_errors`.
    """

    def __init__(
        self,
        store: EventStore,
        *,
        tail: bool = False,
        observer_timeout: float = 30,
        limits: Limits | None = None,
        observer_errors: ObserverErrors | None = None,
    ) -> None:
        self.store = store
        self.limits = limits or Limits()
        self.streams = Hub(store)
        self.observer_errors = ObserverErrors() if observer_errors is None else observer_errors
        self.background = Tasks()  # cancelled when the bus closes
        self.consumers: set[str] = set()  # made on this bus, and perhaps not yet stored
        self.finalizer = Finalizer(store, self.observer_errors)
        self.salvager = Salvager(store, self.publish_drafts, self.observer_errors)
        self._tail = tail
        self._observer_timeout = observer_timeout
        self._observers: tuple[Observer, ...] = ()
        self._run_dir = lru_cache(maxsize=1024)(self._find_run_dir)
        self._deltas = DeltaPublisher(store, self._run_dir)
        self._entered = self._closed = False
        store.add_listener(self._on_change)

    async def __aenter__(self) -> Self:
        self._entered = True
        self.start()
        if self._tail:
            await self.store.watch()
        await self.salvager.catch_up()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def start(self) -> None:
        """Take up the events and derived files that a crash or another process leaves undone.

        `async with` does this. Everything else works without it.
        """
        self.finalizer.start()
        self.salvager.start()

    async def publish(
        self,
        run_id: str,
        event_type: str,
        data: Mapping[str, Any] | None = None,
        *,
        source: str = "api",
        event_id: str | None = None,
        timestamp: datetime | str | None = None,
        duration_ms: float | None = None,
        parent_event_id: str | None = None,
    ) -> ObservabilityEvent:
        """Return the event once it is on disk. A known `event_id` returns the stored event.

        Raises InvalidEventError, LimitExceededError, EventConflictError, RunReadOnlyError,
        RunCorruptError or StorageError, and then nothing is stored. If the caller is cancelled,
        the event is still stored and announced.
        """
        fields = {
            "event_id": event_id,
            "timestamp": timestamp,
            "event_type": event_type,
            "source": source,
            "data": data,
            "duration_ms": duration_ms,
            "parent_event_id": parent_event_id,
        }
        draft = draft_event(fields, run_id, self._run_dir(run_id), self.limits)
        return (await self.publish_drafts(run_id, (draft,)))[0]

    async def publish_batch(
        self, run_id: str, events: Iterable[Mapping[str, Any]], *, lenient: bool = False
    ) -> list[ObservabilityEvent]:
        """Like `publish` for several events, each a mapping of its fields: all are stored or none.

        `lenient` applies the rules for reading a log instead of those for publishing.
        """
        drafts = self.draft(run_id, events, None if lenient else self.limits, may_shrink=False)
        return await self.publish_drafts(run_id, drafts)

    async def publish_drafts(
        self, run_id: str, drafts: Sequence[Draft]
    ) -> list[ObservabilityEvent]:
        """The second half of publishing, and the only way into the store."""
        if not drafts:
            return []
        return await self._deltas.append(run_id, drafts)

    def draft(
        self,
        run_id: str,
        events: Iterable[object],
        limits: Limits | None,
        *,
        workspace: str | None = None,
        may_shrink: bool = True,
    ) -> list[Draft]:
        """The first half of publishing: check and sanitize. Any thread may call this.

        The arguments are those of `draft_event`.
        """
        run_dir = self._run_dir(run_id)
        drafts: list[Draft] = []
        try:
            for fields in events:
                draft = draft_event(
                    fields, run_id, run_dir, limits, workspace, may_shrink=may_shrink
                )
                drafts.append(draft)
        except (InvalidEventError, LimitExceededError) as error:
            error.details["index"] = len(drafts)
            raise
        return drafts

    def add_observer(
        self, callback: Callback, *, event_type: EventTypes = None, name: str | None = None
    ) -> None:
        """Call `callback` with each matching event from now on, each run's in order.

        A plain function runs in a thread of its own, so it may block.
        """
        observer = Observer(
            callback,
            name=name or str(getattr(callback, "__name__", type(callback).__name__)),
            types=TypeFilter.parse(event_type),
            timeout=self._observer_timeout,
            pages=self.streams.pages,
            errors=self.observer_errors,
        )
        self._observers += (observer,)
        if self._tail and not self._entered:
            with contextlib.suppress(RuntimeError):  # no loop yet; `async with` will start it
                asyncio.get_running_loop()
                self.background.start(self.store.watch())

    async def remove_observer(self, callback: Callback) -> None:
        """Stop calling `callback`. What it has not seen yet is dropped.

        A call that is under way is cancelled, unless the observer is removing itself.
        """
        for observer in self._observers:
            if observer.callback == callback:
                await observer.close()
        # One that removed itself stays until its call has ended, for `drain` and `close`.
        self._observers = tuple(o for o in self._observers if o.is_behind or not o.is_closed)

    async def subscribe(
        self,
        run_id: str,
        after_sequence: int | None = None,
        event_type: EventTypes = None,
        *,
        tail: int | None = None,
        cursor: str | None = None,
        follow: bool = False,
        on_notice: Callable[[Notice], object] = _log_damage,
    ) -> AsyncGenerator[ObservabilityEvent, None]:
        """Yield a run's events, stored and then live, until it finishes or the bus closes.

        `follow=True` stays for late events. The run `"*"` is all runs, from now. Control frames
        go to `on_notice`; by default, damage and a replaced log are logged.
        """
        if min(after_sequence or 0, tail or 0) < 0:
            raise InvalidRequestError("after_sequence and tail must not be negative")
        request = StreamRequest(
            run_id, TypeFilter.parse(event_type), cursor, after_sequence, tail, follow
        )
        subscription = await self.streams.open(request)
        async with contextlib.aclosing(subscription.batches()) as batches:
            async for batch in batches:
                for item_cursor, item in batch.items:
                    if isinstance(item, Record):
                        yield item.event()
                    else:
                        on_notice(Notice(item.type, item.data | {"cursor": item_cursor}))

    async def drain(self, timeout: float | None = 30) -> None:  # noqa: ASYNC109
        """Wait until observers have seen all that is published, and finished runs have their files.

        Raises TimeoutError.
        """
        try:
            async with asyncio.timeout(timeout):
                # Again, because an observer may publish too; others' events could go on for ever.
                for _ in range(2 if self._tail else 64):
                    for observer in self._observers:
                        await observer.drain()
                await self._finish_derived_files()
        except TimeoutError:
            behind = ", ".join(o.name for o in self._observers if o.is_behind) or "finalizing"
            raise TimeoutError(f"still behind after {timeout:g} s: {behind}") from None

    async def close(self, timeout: float | None = 30) -> None:  # noqa: ASYNC109
        """Drain, end all subscriptions and close the store."""
        if self._closed:
            return
        self._closed = True
        try:
            await self.drain(timeout)
        except TimeoutError as error:
            if any(observer.is_behind for observer in self._observers):  # files can wait
                self.observer_errors.record("drain", error)
        finally:
            await self.background.cancel()
            await self._deltas.close()
            await self.salvager.close()
            await self.finalizer.close()
            await self.streams.close()
            await self.store.close()
            await self.streams.wait_closed()
            for observer in self._observers:
                await observer.close()

    async def _finish_derived_files(self) -> None:
        try:
            await self.finalizer.catch_up()
        except RunLensError as error:
            self.observer_errors.record(self.finalizer.name, error)

    def _find_run_dir(self, run_id: str) -> str:
        return str(self.store.run_dir(run_id))

    def _on_change(self, change: Change) -> None:
        self.streams.on_change(change)
        if change.replaced:
            self._deltas.forget(change.run_id)
        if change.own or self._tail:
            for observer in self._observers:
                observer.offer(change)
