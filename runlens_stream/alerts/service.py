"""Running the rules over all runs, on the one server that leads.

What an event caused is committed in one transaction with the position after it. A crash thus
leaves each event either wholly handled or not at all.
"""

import asyncio
import math
import time
from collections.abc import Sequence

from runlens_stream.alerts.bodies import Neighbourhood, alert_body, alert_id, link_base
from runlens_stream.alerts.destinations import Destinations
from runlens_stream.alerts.dispatch import Dispatcher
from runlens_stream.alerts.engine import Engine
from runlens_stream.alerts.memory import RUN_MEMORY, Firing, RunMemory
from runlens_stream.alerts.outbox import Alert, Outbox
from runlens_stream.bus.event_bus import EventBus
from runlens_stream.events.entries import START, Record
from runlens_stream.explain.usage import spent_tokens
from runlens_stream.jobs.consumer import Consumer, Stretch
from runlens_stream.settings.model import Settings
from runlens_stream.stores.base import StateChange

CONSUMER = "alerts"
_MEMORIES = "alerts/memories"
_STARTED_RULES = "alerts/rules"
_COMMIT_EVERY_SECONDS = 1
_GATHER_SECONDS = 0.005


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
    """One stretch of leadership, which begins from what is stored."""

    def __init__(
        self, bus: EventBus, settings: Settings, consumer: Consumer, destinations: Destinations
    ) -> None:
        self._store = bus.store
        self._pages = bus.streams.pages
        self._consumer = consumer
        self._destinations = destinations
        self._engine = Engine(settings.alert_rules)
        self._outbox = Outbox(bus.store.state, settings.alert_retry_for)
        self._base_url = link_base(settings)
        self._memories: dict[str, RunMemory] = {}
        self._unsaved: set[str] = set()
        self._new_rules: set[str] = set()
        self._next_timer = 0.0
        self._alerts: dict[str, Alert] = {}
        self._changes: list[StateChange] = []
        self.dispatcher = Dispatcher(bus, self._outbox, destinations)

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
            stretch = await self._consumer.next(
                max(0, min(self._next_timer, commit_at) - time.time())
            )
            now = time.time()
            if stretch:
                await self._take(stretch, now)
            if now >= self._next_timer:
                await self._run_timers(now)
            if stretch or self._unsaved:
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

    async def _take(self, stretch: Stretch, now: float) -> None:
        run_id, records = stretch.run_id, stretch.records
        memory = self._memories.get(run_id) or RunMemory()
        if stretch.replaced:  # what is held or folded is still owed; counts start over
            memory = RunMemory(rules=memory.rules)
        if self._engine.counts_tokens and memory.tokens is None:
            memory.tokens = await self._tokens_before(stretch)
        if run_id not in self._memories and stretch.before != START:
            run = await self._store.run(run_id) if self._engine.needs_outcome else None
            memory.finished = bool(run and run.finished)
        old = (
            sum(record.sequence <= stretch.stored_through for record in records)
            if self._new_rules
            else 0
        )
        firings = self._engine.on_records(memory, records[:old], now, muted=self._new_rules)
        firings += self._engine.on_records(memory, records[old:], now)
        self._keep(run_id, memory)
        await self._prepare(run_id, firings, records)

    async def _tokens_before(self, stretch: Stretch) -> int | None:
        """For a run that was under way before the rules met it."""
        if not any(record.event_type == "llm.responded" for record in stretch.records):
            return None
        tokens = 0
        async for entries in self._pages.between(stretch.run_id, START, stretch.before):
            answers = (
                e for e in entries if isinstance(e, Record) and e.event_type == "llm.responded"
            )
            tokens += sum(spent_tokens(answer.fields()["data"]) for answer in answers)
        return tokens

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
        self._unsaved, self._alerts, self._changes = set(), {}, []
