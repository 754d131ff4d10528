"""`read_run()`: a recorded run as plain values, for a test or a script."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from runlens_stream.bus.event_bus import EventBus
from runlens_stream.errors import RunNotFoundError
from runlens_stream.events.entries import START, Record
from runlens_stream.events.model import ObservabilityEvent, check_run_id
from runlens_stream.explain.conversation import conversation_of
from runlens_stream.explain.diagnosis import diagnose
from runlens_stream.explain.facts import Facts
from runlens_stream.integrations.recording.recorder import flush_recorders
from runlens_stream.integrations.recording.roots import Root, resolve_root
from runlens_stream.queries.runs import run_status
from runlens_stream.settings.model import load_settings
from runlens_stream.stores.base import RunInfo, RunStatus
from runlens_stream.stores.local.store import LocalEventStore
from runlens_stream.stores.reading import find_run, read_records


@dataclass(frozen=True)
class RecordedRun:
    """A run at one moment.

    `metrics` and `diagnosis` are the JSON of the routes of those names. `conversation` is all the
    messages, and then any answer that is being written.
    """

    run_id: str
    status: RunStatus
    events: list[ObservabilityEvent] = field(repr=False)
    metrics: dict[str, Any] = field(repr=False)
    diagnosis: dict[str, Any] = field(repr=False)
    conversation: list[dict[str, Any]] = field(repr=False)


def read_run(run_id: str, root: Root | None = None) -> RecordedRun:
    """Read a run from its folder, with all that this process has recorded so far.

    `root` is by default that of an active `watch()`, or else `RUNLENS_ROOT`, or `./runs`. It
    blocks, also if an event loop is running. Raises RunNotFoundError, and RunCorruptError for a
    damaged log.
    """
    if not isinstance(run_id, str):
        raise TypeError(f"run_id must be a str, not {type(run_id).__name__}")
    check_run_id(run_id)
    folder = resolve_root(root)
    settings = load_settings(root=folder)
    flush_recorders(folder)
    # In a thread, since this one may have a loop of its own.
    with ThreadPoolExecutor(1, "runlens-read") as thread:
        reading = _read(folder, run_id, int(settings.max_line_bytes))
        run, records = thread.submit(asyncio.run, reading).result()
    status = run_status(run, settings.stall_after)
    events = [record.fields() for record in records]
    facts = Facts()
    for event in events:
        facts.add(event)
    diagnosis = diagnose(facts, run_id, status, time.time() - run.activity)
    return RecordedRun(
        run_id,
        status,
        events=[record.event() for record in records],
        metrics=facts.metrics.result().model_dump(mode="json"),
        diagnosis=diagnosis.model_dump(mode="json"),
        conversation=conversation_of(events),
    )


async def _read(root: Path, run_id: str, max_line_bytes: int) -> tuple[RunInfo, list[Record]]:
    store = LocalEventStore(root, keep_index=False, max_line_bytes=max_line_bytes)
    bus = EventBus(store)
    try:
        await bus.salvager.catch_up()  # with no server, nobody else stores what a killed agent left
        run = await find_run(store, run_id, whole=True)
        return run, [record async for record in read_records(store, run_id, START, run.head)]
    except RunNotFoundError:
        raise RunNotFoundError(f"there is no run {run_id!r} in {root}") from None
    finally:
        await bus.close()
