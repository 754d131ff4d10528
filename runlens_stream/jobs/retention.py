"""Which finished runs to archive or delete, on any store. Nothing is, unless a setting says so."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Literal, NamedTuple

from runlens_stream.bus.event_bus import EventBus
from runlens_stream.errors import RunNotFoundError, StorageError
from runlens_stream.jobs.consumer import consumer_names, has_handled
from runlens_stream.jobs.leadership import lead
from runlens_stream.settings.model import Settings
from runlens_stream.stores.base import EventStore, Footprint

Action = Literal["archive", "delete"]

_LONGEST_INTERVAL_SECONDS = 300
_ESTIMATED_SAVING = 0.9  # of a run's size; only a dry run has to guess


class Step(NamedTuple):
    action: Action
    run_id: str
    freed: int = 0
    kept_because: str | None = None
    failed: bool = False


class Retention:
    def __init__(
        self,
        store: EventStore,
        settings: Settings,
        *,
        dry_run: bool = False,
        consumers: Iterable[str] = (),
    ) -> None:
        """`consumers` count beside those that the store knows of."""
        self._consumers = set(consumers)
        self._store = store
        self._settings = settings
        self._dry_run = dry_run

    async def apply(
        self, only: str | None = None, on_progress: Callable[[int, int], object] = lambda *_: None
    ) -> AsyncIterator[Step]:
        """Archive, then delete, oldest first. `only` archives that run, whatever its age."""
        settings = self._settings
        if not self._dry_run:
            await self._store.tidy()
        runs = sorted(await self._store.footprints(), key=lambda footprint: footprint.run.activity)
        if only is not None:
            named = next((footprint for footprint in runs if footprint.run.run_id == only), None)
            if named is None:
                raise RunNotFoundError(f"there is no run {only!r}")
            yield await self._take("archive", named)
            return
        policies: tuple[tuple[Action, float | None, int | None], ...] = (
            ("archive", settings.archive_after, settings.archive_over),
            ("delete", settings.delete_after, settings.delete_over),
        )
        total, now = sum(footprint.size for footprint in runs), time.time()
        for action, age, size in (policy for policy in policies if policy[1:] != (None, None)):
            for index, footprint in enumerate(runs):
                on_progress(index, len(runs))
                is_old = age is not None and now - footprint.run.activity >= age
                is_done = action == "archive" and (footprint.archived or footprint.run.legacy_trace)
                if (
                    (is_old or (size is not None and total > size))
                    and footprint.run.finished
                    and not is_done
                ):
                    step = await self._take(action, footprint)
                    total -= step.freed
                    runs[index] = footprint._replace(size=footprint.size - step.freed)
                    yield step

    async def _take(self, action: Action, footprint: Footprint) -> Step:
        run = footprint.run
        if reason := await self._reason_to_keep(action, footprint):
            return Step(action, run.run_id, kept_because=reason)
        freed: int | None = footprint.size
        try:
            if self._dry_run:
                freed = int(footprint.size * (_ESTIMATED_SAVING if action == "archive" else 1))
            elif action == "archive":
                freed = await self._store.archive(run.run_id, run.head)
            elif not await self._store.delete(run.run_id, run.head):
                freed = None
        except StorageError as error:
            return Step(action, run.run_id, kept_because=error.message, failed=True)
        return Step(
            action, run.run_id, freed or 0, "it changed meanwhile" if freed is None else None
        )

    async def _reason_to_keep(self, action: Action, footprint: Footprint) -> str | None:
        run = footprint.run
        if not run.finished:
            return "it has not finished"
        if run.problems:
            return "its log is damaged"
        if action == "archive" and (footprint.archived or run.legacy_trace):
            return "it has no plain log to compress"
        if not (footprint.ours or self._settings.include_other_writers):
            return "it belongs to another writer (--include-other-writers)"
        for name in sorted(self._consumers.union(await consumer_names(self._store))):
            if not await has_handled(self._store, name, run.run_id, run.head):
                return f"{name} has yet to handle its events"
        return None


async def keep_retaining(bus: EventBus, settings: Settings) -> None:
    """On one server at a time. Two passes at once would be safe too, only wasted."""
    ages = [age / 2 for age in (settings.archive_after, settings.delete_after) if age]
    interval = min([_LONGEST_INTERVAL_SECONDS, *ages])

    async def work() -> None:
        while True:
            async for step in Retention(bus.store, settings, consumers=bus.consumers).apply():
                if step.failed and step.kept_because:
                    bus.observer_errors.record("retention", step.kept_because, step.run_id)
            await asyncio.sleep(interval)

    await lead(bus, "retention", work)
