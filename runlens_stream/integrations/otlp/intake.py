"""Taking in spans durably, and publishing them as runs.

Any server puts spans into the inbox, and the one with the lease takes them out. It stores what
it decided (the trace, and the events in the outbox) before it appends anything, so after a crash
the very same events are appended again, which changes nothing.
"""

import asyncio
import os
import time
from collections.abc import Callable, Iterable, Iterator

from pydantic_core import from_json, to_json

from runlens_stream._support.cache import LruCache
from runlens_stream._support.tasks import settle, wait_until
from runlens_stream._support.threads import Workers
from runlens_stream.bus.event_bus import EventBus
from runlens_stream.errors import RunLensError, StorageError, StoreUnavailableError
from runlens_stream.events.codec import Draft
from runlens_stream.events.sanitize import Sanitizer
from runlens_stream.integrations.otlp.decoding import Received, Refusal
from runlens_stream.integrations.otlp.nodes import Node, read_node, sanitize
from runlens_stream.integrations.otlp.state import (
    Header,
    Trace,
    dump_header,
    dump_nodes,
    load_header,
    load_nodes,
)
from runlens_stream.integrations.otlp.traces import Assembly, Recent
from runlens_stream.integrations.steps import ContentPolicy
from runlens_stream.integrations.timeline import Event
from runlens_stream.jobs.leadership import lead
from runlens_stream.stores.base import StateChange

NAME = "otlp-intake"
_INBOX = f"{NAME}/in"
_OUTBOX = f"{NAME}/out"
_TRACES = f"{NAME}/traces"
_SEGMENTS = f"{NAME}/spans"
_DEADLINES = f"{NAME}/due"
_OUTBOX_FORMAT = 1
_PAGE = 64
_POLL_SECONDS = 0.5  # for what other servers took in
_ROUNDING = 0.001  # of the time in a deadline's key
# A sender of a few traces finds its runs published on return; a bulk sender is not held up.
_FEW_TRACES = 8
_PUBLISH_WAIT_SECONDS = 2
_CACHED_SPANS = 40_000
_TRACE_WEIGHT = 10
_REMEMBERED_SCOPES = 1024
_NAMED_SCOPES = 5
_UNREAD = (
    "spans from {} made no run, since none in their trace could be read as an agent, a model call "
    "or a tool call. The GenAI conventions, OpenInference, OpenLLMetry and the AI SDK's are read"
)


class Intake:
    def __init__(self, bus: EventBus) -> None:
        self._bus = bus
        self._state = bus.store.state
        self._workers = Workers("runlens-otlp", limit=2)
        self._news = asyncio.Event()
        self._waiters: list[asyncio.Future[None]] | None = None  # a list while this server leads
        self._reported_scopes = LruCache[str, bool](_REMEMBERED_SCOPES)
        self._forget()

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
            self._forget()

    def _forget(self) -> None:
        """What is in memory may be ahead of the store, or fall behind another leader."""
        self._traces = LruCache[str, Trace](_CACHED_SPANS)
        self._recent = Recent()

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
            due, seconds = await self._due_traces()
            if due:
                await self._advance([], due)
            else:
                await wait_until(self._news, min(seconds, _POLL_SECONDS))

    async def _next_entries(self, after: str | None) -> list[tuple[str, str]]:
        """A page that splits no trace, or a root could be seen before its waiting children."""
        entries = more = await self._state.items(_INBOX, after=after, limit=_PAGE)
        while len(more) == _PAGE:
            last = entries[-1][0]
            more = await self._state.items(_INBOX, after=last, limit=_PAGE)
            more = [entry for entry in more if _trace_of(entry[0]) == _trace_of(last)]
            entries = entries + more
        return entries

    async def _due_traces(self) -> tuple[list[str], float]:
        """Those that are due, and the seconds until the first is."""
        deadlines = await self._state.items(_DEADLINES, limit=_PAGE)
        now = time.time()
        waits = {
            trace_id: float(key.partition("/")[0]) + _ROUNDING - now for key, trace_id in deadlines
        }
        due = [trace_id for trace_id, wait in waits.items() if wait <= 0]
        return due, min(waits.values(), default=_POLL_SECONDS)

    async def _advance(self, entries: list[tuple[str, str]], due: Iterable[str]) -> None:
        arrived: dict[str, list[str]] = {trace_id: [] for trace_id in due}
        for key, entry in entries:
            arrived.setdefault(_trace_of(key), []).append(entry)
        traces = await asyncio.gather(*map(self._load, arrived))
        changes, unread = await self._workers.run(self._assemble, arrived, traces)
        await self._state.commit([*((_INBOX, key, None) for key, _ in entries), *changes])
        kept = {trace_id for at, trace_id, header in changes if at == _TRACES and header}
        for trace_id, trace in zip(arrived, traces, strict=True):
            if trace_id in kept and trace.tree.root is None:  # more is to come
                self._traces.put(trace_id, trace, len(trace.tree.nodes) + _TRACE_WEIGHT)
        self._report_unread(unread)
        await self._publish(
            [(run, pending) for at, run, pending in changes if at == _OUTBOX and pending]
        )

    async def _load(self, trace_id: str) -> Trace:
        if trace := self._traces.pop(trace_id):
            return trace
        stored = await self._state.get(_TRACES, trace_id)
        if stored is None:
            return Trace()
        header = await self._workers.run(load_header, trace_id, stored)
        rows = await self._state.items(_SEGMENTS, after=f"{trace_id}/", limit=header.segments)
        return await self._workers.run(Trace, header, [segment for _, segment in rows])

    def _assemble(
        self, arrived: dict[str, list[str]], traces: list[Trace]
    ) -> tuple[list[StateChange], set[str]]:
        """What to store, and the scopes of spans that could not be read."""
        changes: list[StateChange] = []
        unread: set[str] = set()
        events: dict[str, list[Event]] = {}  # a resumed run has several traces
        now = time.time()
        for (trace_id, entries), trace in zip(arrived.items(), traces, strict=True):
            header = trace.header
            changes.append((_DEADLINES, _deadline_key(header.due, trace_id), None))
            assembly = Assembly(trace_id, trace, self._recent, now)
            assembly.advance(node for entry in entries for node in load_nodes(entry))
            unread |= assembly.unread_scopes
            changes += _changes(trace_id, header, assembly.settled, now)
            for run_id, more in assembly.events.items():
                events.setdefault(run_id, []).extend(more)
        for run_id, new in events.items():
            pending = to_json({"format": _OUTBOX_FORMAT, "events": new}).decode()
            changes.append((_OUTBOX, run_id, pending))
        return changes, unread

    def _report_unread(self, scopes: set[str]) -> None:
        """Once for each library, since a web server can send such a trace with every request."""
        new = sorted(scope for scope in scopes if scope not in self._reported_scopes)
        for scope in new:
            self._reported_scopes[scope] = True
        if new:
            names = ", ".join(
                repr(scope) if scope else "an unnamed library" for scope in new[:_NAMED_SCOPES]
            )
            self._bus.observer_errors.record(NAME, _UNREAD.format(names))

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


def _segment_key(trace_id: str, number: int) -> str:
    return f"{trace_id}/{number:09}"


def _pack(
    read: Callable[[], Iterable[Received]], content: ContentPolicy
) -> tuple[list[StateChange], Refusal | None]:
    """One inbox entry for each trace, under a key that no other request has."""
    traces: dict[str, list[Node]] = {}
    refused = 0
    sanitizer = Sanitizer(None)
    for received in read():
        if not received.has_valid_ids:
            refused += 1
            continue
        node = read_node(received, content)
        sanitize(node, sanitizer)
        traces.setdefault(received.trace_id, []).append(node)
    request = os.urandom(8).hex()
    entries: list[StateChange] = [
        (_INBOX, f"{trace_id}/{request}", dump_nodes(nodes)) for trace_id, nodes in traces.items()
    ]
    return entries, Refusal(refused) if refused else None


def _changes(
    trace_id: str, header: Header, settled: list[Node], now: float
) -> Iterator[StateChange]:
    if header.due <= now:  # it has been remembered for long enough
        yield _TRACES, trace_id, None
        for number in range(header.segments):
            yield _SEGMENTS, _segment_key(trace_id, number), None
        return
    if settled:
        yield _SEGMENTS, _segment_key(trace_id, header.segments), dump_nodes(settled)
        header.segments += 1
    yield _TRACES, trace_id, dump_header(header)
    yield _DEADLINES, _deadline_key(header.due, trace_id), trace_id
