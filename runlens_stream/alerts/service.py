"""Running the rules over all runs, on the one server that leads.

What an event caused is committed in one transaction with the position after it. A crash thus
leaves each event either wholly handled or not at all.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import Sequence

from runlens_stream._support.cache import LruCache
from runlens_stream.alerts.bodies import Neighbourhood, alert_body, alert_id, link_base
from runlens_stream.alerts.destinations import Destinations
from runlens_stream.alerts.dispatch import Dispatcher
from runlens_stream.alerts.engine import Engine
from runlens_stream.alerts.memory import RUN_MEMORY, Firing, RunMemory
from runlens_stream.alerts.outbox import Alert, Outbox
from runlens_stream.alerts.recovering import Recovery, RecoveryFold
from runlens_stream.bus.event_bus import EventBus
from runlens_stream.bus.follower import Chunk
from runlens_stream.errors import RunUnreadableError, StaleCursorError
from runlens_stream.events.entries import START, Record, records_in
from runlens_stream.explain.usage import spent_tokens
from runlens_stream.jobs.consumer import Consumer
from runlens_stream.settings.model import Settings
from runlens_stream.stores.base import StateChange
from runlens_stream.stores.reading import read_range, read_records

CONSUMER = "alerts"
_MEMORIES = "alerts/memories"
_STARTED_RULES = "alerts/rules"
_COMMIT_EVERY_SECONDS = 1
_GATHER_SECONDS = 0.005
_FOLDED_EVENTS = 50_000  # for recoveries, over all runs


class AlertService:
    """Make it before `store.watch()`. Raises ConfigurationError."""

    def __init__(self, bus: EventBus, settings: Settings) -> None:
        self._bus = bus
        self._settings = settings
        self._destinations = Destinations(settings)
        self.consumer = Consumer(bus, CONSUMER, history=False)

    async def run(self) -> None:
        try:
            await self.consumer.lead(self._lead)
        finally:
            await self._destinations.close()

    async def _lead(self) -> None:
        term = _Term(self._bus, self._settings, self.consumer, self._destinations)
        await term.load()
        async with asyncio.TaskGroup() as group:
            term.dispatcher.start(group)
            await term.follow()


class _Term:
    """One term of leadership, which begins from what is stored."""

    def __init__(
        self, bus: EventBus, settings: Settings, consumer: Consumer, destinations: Destinations
    ) -> None:
        self._store = bus.store
        self._consumer = consumer
        self._destinations = destinations
        self._engine = Engine(settings.alert_rules)
        self._outbox = Outbox(self._store.state, settings.alert_retry_for)
        self._base_url = link_base(settings)
        self._memories: dict[str, RunMemory] = {}
        self._recovery_folds = LruCache[str, RecoveryFold](_FOLDED_EVENTS)
        self._unsaved: set[str] = set()
        self._new_rules: set[str] = set()
        self._next_timer = 0.0
        self._alerts: dict[str, Alert] = {}
        self._changes: list[StateChange] = []
        self.dispatcher = Dispatcher(
            self._store.state, bus.observer_errors, self._outbox, destinations
        )

    async def load(self) -> None:
        state = self._store.state
        self._memories = {
            run_id: RUN_MEMORY.validate_json(text) for run_id, text in await state.items(_MEMORIES)
        }
        started = {name for name, _ in await state.items(_STARTED_RULES)}
        self._new_rules = self._destinations.keys() - started
        await state.commit(
            (_STARTED_RULES, name, None) for name in started - self._destinations.keys()
        )
        if self._consumer.is_first_start:  # it skips what is old by itself
            await self._start_new_rules()
        await self.dispatcher.load()

    async def follow(self) -> None:
        commit_at = math.inf
        while True:
            wake_at = min(self._next_timer, commit_at)
            chunk = await self._consumer.next(max(0, wake_at - time.time()))
            now = time.time()
            if chunk:
                await self._take(chunk, now)
            if now >= self._next_timer:
                await self._run_timers(now)
            if chunk or self._unsaved:
                commit_at = min(commit_at, now + _COMMIT_EVERY_SECONDS)
            if self._alerts or now >= commit_at:
                await self._commit()
                commit_at = math.inf
            elif self._consumer.is_caught_up and self._new_rules:
                await self._commit()
                await self._start_new_rules()
            else:
                await asyncio.sleep(_GATHER_SECONDS if self._consumer.is_caught_up else 0)

    async def _start_new_rules(self) -> None:
        await self._store.state.commit((_STARTED_RULES, name, "") for name in self._new_rules)
        self._new_rules = set()

    async def _take(self, chunk: Chunk, now: float) -> None:
        memory = await self._memory_before(chunk)
        records = chunk.records
        old = 0  # how many were stored before the new rules' first start
        if self._new_rules:
            old = sum(record.sequence <= chunk.old_through for record in records)
        firings = self._engine.on_records(memory, records[:old], now, muted=self._new_rules)
        firings += self._engine.on_records(memory, records[old:], now)
        if self._engine.may_have_recovered(memory, records):
            self._engine.on_recoveries(memory, await self._recoveries_through(chunk))
        self._keep(chunk.run_id, memory)
        await self._prepare(chunk.run_id, firings, records)

    async def _memory_before(self, chunk: Chunk) -> RunMemory:
        """What is remembered of the run, and what the log tells if the rules meet it midway."""
        memory = self._memories.get(chunk.run_id) or RunMemory()
        if chunk.replaced:  # what is held or folded is still owed; counts start over
            memory = RunMemory(rules=memory.rules)
            self._recovery_folds.pop(chunk.run_id)
        if self._engine.counts_tokens and memory.tokens is None:
            memory.tokens = await self._tokens_before(chunk)
        is_met_midway = chunk.run_id not in self._memories and chunk.before != START
        if is_met_midway and self._engine.needs_outcome:
            run = await self._store.run(chunk.run_id)
            memory.finished = run is not None and run.finished
        return memory

    async def _tokens_before(self, chunk: Chunk) -> int | None:
        if not any(record.event_type == "llm.responded" for record in chunk.records):
            return None
        tokens = 0
        async for record in read_records(self._store, chunk.run_id, START, chunk.before):
            if record.event_type == "llm.responded":
                tokens += spent_tokens(record.fields()["data"])
        return tokens

    async def _recoveries_through(self, chunk: Chunk) -> list[Recovery]:
        fold = self._recovery_folds.pop(chunk.run_id) or RecoveryFold(self._engine.is_held)
        recoveries: list[Recovery] = []
        # If the log is gone, nothing shows a recovery, and the alert goes out.
        with contextlib.suppress(StaleCursorError, RunUnreadableError):
            async for entries in read_range(self._store, chunk.run_id, fold.position, chunk.end):
                recoveries += fold.add(records_in(entries))
            self._recovery_folds.put(chunk.run_id, fold, fold.size)
        return recoveries

    async def _run_timers(self, now: float) -> None:
        self._next_timer = math.inf
        for run_id, memory in list(self._memories.items()):
            due = memory.next_timer()
            if due is None:
                continue
            if due > now:
                self._next_timer = min(self._next_timer, due)
            elif self._consumer.is_behind(run_id):  # the recovery or the next event may be there
                self._next_timer = min(self._next_timer, now + 0.05)
            else:
                firings = self._engine.on_time(memory, now)
                self._keep(run_id, memory)
                await self._prepare(run_id, firings, ())

    def _keep(self, run_id: str, memory: RunMemory) -> None:
        due = memory.next_timer()
        self._next_timer = min(self._next_timer, math.inf if due is None else due)
        if due is not None or not (memory.finished or memory.is_blank):
            self._memories[run_id] = memory
            self._unsaved.add(run_id)
        elif self._memories.pop(run_id, None):
            self._unsaved.add(run_id)

    async def _prepare(self, run_id: str, firings: list[Firing], records: Sequence[Record]) -> None:
        if not firings:
            return
        neighbourhood = Neighbourhood(self._store, run_id, records)
        for firing in firings:
            body = alert_body(firing, await neighbourhood.context_of(firing.event), self._base_url)
            label, key = self._destinations[firing.rule].label, alert_id(firing)
            if key not in self._alerts and (
                prepared := await self._outbox.prepare(key, body, label)
            ):
                self._alerts[key] = prepared[0]
                self._changes += prepared[1]

    async def _commit(self) -> None:
        memories = [(run_id, self._memories.get(run_id)) for run_id in self._unsaved]
        self._changes += (
            (_MEMORIES, run_id, RUN_MEMORY.dump_json(m).decode() if m else None)
            for run_id, m in memories
        )
        await self._consumer.commit(self._changes)
        await self.dispatcher.add(self._alerts.values())
        self._unsaved = set()
        self._alerts = {}
        self._changes = []
