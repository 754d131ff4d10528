"""Taking in spans durably, and publishing them as runs.

Any server puts spans into the inbox, and the one with the lease takes them out. It stores what
it decided (the trace, and the events in the outbox) before it appends anything, so after a crash
the very same events are appended again, which changes nothing.
"""

import asyncio
import os
import time
from collections.abc import Callable, Iterable
from typing import Any, Literal

from pydantic import TypeAdapter
from pydantic_core import from_json, to_json

from runlens_stream._support.tasks import settle, wait_until
from runlens_stream._support.threads import Workers
from runlens_stream.bus.event_bus import EventBus
from runlens_stream.errors import RunLensError, StorageError, StoreUnavailableError
from runlens_stream.events.codec import Draft
from runlens_stream.events.sanitize import Sanitizer
from runlens_stream.integrations.otlp.decoding import Received, Refusal
from runlens_stream.integrations.otlp.traces import Assembly, Node, Trace
from runlens_stream.integrations.spans import read_span
from runlens_stream.integrations.steps import ContentPolicy, Step
from runlens_stream.jobs.leadership import lead
from runlens_stream.stores.base import StateChange

NAME = "otlp-intake"
_INBOX, _OUTBOX, _TRACES, _DEADLINES = (f"{NAME}/{s}" for s in ("in", "out", "traces", "due"))
_FORMAT: Literal[1] = 1
_PAGE = 64
_POLL_SECONDS = 0.5  # for deadlines, and for what other servers took in
# A sender of a few traces finds its runs published on return; a bulk sender is not held up.
_FEW_TRACES = 8
_PUBLISH_WAIT_SECONDS = 2

_TEXTS = (
    "name",
    "provider",
    "call_id",
    "conversation_id",
    "session_id",
    "user_id",
    "finish_reason",
)

_INBOX_ENTRY = TypeAdapter(tuple[Literal[1], list[Node]])
_TRACE = TypeAdapter(Trace)


class Intake:
    def __init__(self, bus: EventBus) -> None:
        self._bus = bus
        self._state = bus.store.state
        self._workers = Workers("runlens-otlp", limit=2)
        self._news = asyncio.Event()
        self._waiters: list[asyncio.Future[None]] | None = None  # a list while this server leads

    async def accept(
        self, read: Callable[[], Iterable[Received]], content: ContentPolicy
    ) -> Refusal | None:
        """Return once the spans are stored."""
        entries, refusal = await self._workers.run(_pack, read, content)
        await self._state.commit(entries)
        self._news.set()
        if self._waiters is not None and 0 < len(entries) <= _FEW_TRACES:
            self._waiters.append(published := asyncio.get_running_loop().create_future())
            await asyncio.wait([published], timeout=_PUBLISH_WAIT_SECONDS)
        return refusal

    async def run(self) -> None:
        try:
            await lead(self._bus, NAME, self._lead)
        finally:
            self._workers.close()

    async def _lead(self) -> None:
        self._waiters = []
        try:
            await self._take_out()
        finally:
            self._waiters = None

    async def _take_out(self) -> None:
        await self._publish(await self._state.items(_OUTBOX))
        while True:
            self._news.clear()
            waiters, self._waiters = self._waiters or [], []
            after = None
            while entries := await self._next_entries(after):
                await self._advance(entries, ())
                after = entries[-1][0]
            for waiter in waiters:
                settle(waiter, None)
            if due := await self._due_traces():
                await self._advance([], due)
                continue
            await wait_until(self._news, _POLL_SECONDS)

    async def _next_entries(self, after: str | None) -> list[tuple[str, str]]:
        """A page that splits no trace, or a root could be seen before its waiting children."""
        entries = more = await self._state.items(_INBOX, after=after, limit=_PAGE)
        while len(more) == _PAGE:
            last = entries[-1][0]
            more = await self._state.items(_INBOX, after=last, limit=_PAGE)
            more = [entry for entry in more if _trace_of(entry[0]) == _trace_of(last)]
            entries = entries + more
        return entries

    async def _due_traces(self) -> list[str]:
        now = _deadline_key(time.time(), "")
        deadlines = await self._state.items(_DEADLINES, limit=_PAGE)
        return [trace_id for key, trace_id in deadlines if key < now]

    async def _advance(self, entries: list[tuple[str, str]], due: Iterable[str]) -> None:
        arrived: dict[str, list[str]] = {trace_id: [] for trace_id in due}
        for key, entry in entries:
            arrived.setdefault(_trace_of(key), []).append(entry)
        stored = await asyncio.gather(*(self._state.get(_TRACES, trace) for trace in arrived))
        changes = await self._workers.run(_assemble, arrived, stored)
        await self._state.commit([*((_INBOX, key, None) for key, _ in entries), *changes])
        await self._publish(
            [(run, pending) for at, run, pending in changes if at == _OUTBOX and pending]
        )

    async def _publish(self, outbox: list[tuple[str, str]]) -> None:
        def draft() -> list[list[Draft]]:
            return [
                self._bus.draft(run, from_json(pending)["events"], None) for run, pending in outbox
            ]

        run_ids, batches = [run_id for run_id, _ in outbox], await self._workers.run(draft)
        appends = map(self._bus.publish_drafts, run_ids, batches)
        outcomes = await asyncio.gather(*appends, return_exceptions=True)
        for run_id, outcome in zip(run_ids, outcomes, strict=True):
            is_passing = isinstance(outcome, StorageError | StoreUnavailableError)
            if isinstance(outcome, RunLensError) and not is_passing:
                self._bus.observer_errors.record(NAME, outcome, run_id)
            elif isinstance(outcome, BaseException):
                raise outcome
        await self._state.commit((_OUTBOX, run_id, None) for run_id in run_ids)


def _trace_of(inbox_key: str) -> str:
    return inbox_key.partition("/")[0]


def _deadline_key(due: float, trace_id: str) -> str:
    return f"{due:016.3f}/{trace_id}"


def _pack(
    read: Callable[[], Iterable[Received]], content: ContentPolicy
) -> tuple[list[StateChange], Refusal | None]:
    """One inbox entry for each trace, under a key that no other request has."""
    traces: dict[str, list[Node]] = {}
    refused, sanitizer = 0, Sanitizer(None)
    for received in read():
        if not received.has_valid_ids:
            refused += 1
            continue
        step = read_span(received.span, content)
        _sanitize(step, sanitizer)
        node = Node(step, received.parent_id, received.parent_is_remote)
        traces.setdefault(received.trace_id, []).append(node)
    request = os.urandom(8).hex()
    entries: list[StateChange] = [
        (_INBOX, f"{trace_id}/{request}", _dump(_INBOX_ENTRY, (_FORMAT, nodes)))
        for trace_id, nodes in traces.items()
    ]
    return entries, Refusal(refused) if refused else None


def _sanitize(step: Step, sanitizer: Sanitizer) -> None:
    for name in _TEXTS:
        if text := getattr(step, name):
            setattr(step, name, sanitizer.text(text))
    if failure := step.failure:
        failure.code = sanitizer.text(failure.code)
        failure.message = failure.message and sanitizer.text(failure.message)
    step.output_tools = tuple(map(sanitizer.text, step.output_tools))
    for name in ("offers", "unanswered", "denials"):
        if pairs := getattr(step, name):
            setattr(step, name, tuple(tuple(map(sanitizer.text, pair)) for pair in pairs))
    if step.input is not None or step.output is not None:
        content = {"prompt": step.input, "response": step.output}
        step.input, step.output = sanitizer.data(content).values()
    if step.tags or step.metadata:
        labels = {"tags": step.tags, "metadata": step.metadata}
        step.tags, step.metadata = sanitizer.data(labels).values()


def _assemble(arrived: dict[str, list[str]], stored: list[str | None]) -> list[StateChange]:
    changes: list[StateChange] = []
    now = time.time()
    for (trace_id, entries), known in zip(arrived.items(), stored, strict=True):
        trace = _TRACE.validate_json(known) if known else Trace(_FORMAT)
        changes.append((_DEADLINES, _deadline_key(trace.due, trace_id), None))
        if not entries and trace.held_since is None:
            changes.append((_TRACES, trace_id, None))
            continue
        nodes = [node for entry in entries for node in _INBOX_ENTRY.validate_json(entry)[1]]
        for run_id, events in Assembly(trace_id, trace, nodes, now).events.items():
            pending = to_json({"format": _FORMAT, "events": events}).decode()
            changes.append((_OUTBOX, run_id, pending))
        changes.append((_TRACES, trace_id, _dump(_TRACE, trace)))
        changes.append((_DEADLINES, _deadline_key(trace.due, trace_id), trace_id))
    return changes


def _dump(adapter: TypeAdapter[Any], value: object) -> str:
    return adapter.dump_json(value, exclude_none=True).decode()
