"""Which finished runs to archive or delete, on any store. Nothing is, unless a setting says so."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Container
from typing import Literal, NamedTuple

from runlens_stream.bus.event_bus import EventBus
from runlens_stream.errors import RunNotFoundError, StorageError
from runlens_stream.jobs.consumer import consumer_names, has_handled
from runlens_stream.jobs.leadership import lead
from runlens_stream.settings.model import Settings
from runlens_stream.stores.base import Footprint
from runlens_stream.stores.reading import again_if_emptied
from runlens_stream.stores.search import SearchIndex

Action = Literal["archive", "delete"]

Eraser = Callable[[Container[str]], Awaitable[bool]]
"""Removes what is kept of all runs but those given. Returns whether there was any."""

_LONGEST_INTERVAL_SECONDS = 300
_ESTIMATED_SAVING = 0.9  # of a run's size; only a dry run has to guess


class RetentionResult(NamedTuple):
    action: Action
    run_id: str
    freed: int = 0
    kept_because: str | None = None
    failed: bool = False


class Retention:
    def __init__(
        self,
        bus: EventBus,
        search: SearchIndex,
        settings: Settings,
        erase: Eraser,
        *,
        dry_run: bool = False,
    ) -> None:
        self._bus = bus
        self._store = bus.store
        self._search = search
        self._settings = settings
        self._dry_run = dry_run
        self._erase_elsewhere = erase
        self._has_deleted = False

    async def apply(
        self, only: str | None = None, on_progress: Callable[[int, int], object] = lambda *_: None
    ) -> AsyncIterator[RetentionResult]:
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
                    result = await self._take(action, footprint)
                    total -= result.freed
                    runs[index] = footprint._replace(size=footprint.size - result.freed)
                    yield result
        if (settings.delete_after or settings.delete_over) and not self._dry_run:
            await self._erase_leftovers()

    async def _take(self, action: Action, footprint: Footprint) -> RetentionResult:
        run = footprint.run
        if reason := await self._reason_to_keep(action, footprint):
            return RetentionResult(action, run.run_id, kept_because=reason)
        if self._dry_run:
            saving = _ESTIMATED_SAVING if action == "archive" else 1
            return RetentionResult(action, run.run_id, int(footprint.size * saving))
        try:
            freed = await (self._archive if action == "archive" else self._delete)(footprint)
        except StorageError as error:
            return RetentionResult(action, run.run_id, kept_because=error.message, failed=True)
        if freed is None:
            return RetentionResult(action, run.run_id, kept_because="it changed meanwhile")
        return RetentionResult(action, run.run_id, freed)

    async def _archive(self, footprint: Footprint) -> int | None:
        run = footprint.run
        freed = await self._store.archive(run.run_id, run.head)
        if freed is None:
            return None
        return freed + await self._bus.finalizer.shrink_after_archiving(run.run_id)

    async def _delete(self, footprint: Footprint) -> int | None:
        run = footprint.run
        if not await self._store.delete(run.run_id, run.head):
            return None
        self._has_deleted = True
        return footprint.size

    async def _erase_leftovers(self) -> None:
        """Take deleted runs' text out of every other file, after a pass that was cut short too.

        It comes last, since on a full disk it needs the room that deleting has freed.
        """
        indexed = await again_if_emptied(self._search.positions)
        existing = (await self._store.heads()).keys()
        gone = indexed.keys() - existing
        for run_id in gone:
            await self._search.remove(run_id)
        erased = await self._erase_elsewhere(existing)
        if self._has_deleted or gone or erased:
            await self._search.compact()
            await self._store.compact()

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
        state = self._store.state
        for name in sorted(self._bus.consumers.union(await consumer_names(state))):
            if not await has_handled(state, name, run.run_id, run.head):
                return f"{name} has yet to handle its events"
        return None


async def keep_retaining(
    bus: EventBus, search: SearchIndex, settings: Settings, erase: Eraser
) -> None:
    """On one server at a time. Two passes at once would be safe too, only wasted."""
    ages = [age / 2 for age in (settings.archive_after, settings.delete_after) if age]
    interval = min([_LONGEST_INTERVAL_SECONDS, *ages])

    async def work() -> None:
        while True:
            async for result in Retention(bus, search, settings, erase).apply():
                if result.failed and result.kept_because:
                    bus.observer_errors.record("retention", result.kept_because, result.run_id)
            await asyncio.sleep(interval)

    await lead(bus, "retention", work)
