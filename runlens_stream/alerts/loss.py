"""Noticing that a folder's alerts have lost their state.

An empty state folder looks just like a first start, so a mark beside the runs tells them apart.
PostgreSQL needs none: its state cannot be lost apart from its events.
"""

import asyncio
import contextlib
import hashlib
import os
from pathlib import Path

from runlens_stream.alerts.routing import admitted_sets
from runlens_stream.stores.base import EventStore
from runlens_stream.stores.local.store import LocalEventStore

LOST = (
    "alerts have run on this folder before, but their state (state.sqlite) is gone. What was "
    "pending, held for a recovery or folded by a cooldown will not be sent, nor will anything "
    "for the events stored since the last server stopped. `runlens-stream alerts test` lists "
    "all that the rules match in the stored runs"
)
_MARK_TEXT = "Alerts have run here. With this file, a server notices if their state is lost.\n"


def _mark(store: LocalEventStore) -> Path:
    """One for each state folder. It moves with the root, if the state folder is inside that."""
    folder = store.state_dir
    if folder.is_relative_to(store.root):
        folder = folder.relative_to(store.root)
    return store.root / f".runlens-alerts-1-{hashlib.sha256(os.fsencode(folder)).hexdigest()[:8]}"


async def is_state_lost(store: EventStore) -> bool:
    if not isinstance(store, LocalEventStore):
        return False
    # In this order, since another server may be starting: the mark is written after the roster.
    is_marked = await asyncio.to_thread(_mark(store).exists)
    return is_marked and not await admitted_sets(store.state)


async def mark_as_started(store: EventStore) -> None:
    if isinstance(store, LocalEventStore):
        with contextlib.suppress(OSError):  # a read-only root
            await asyncio.to_thread(_mark(store).write_text, _MARK_TEXT)
