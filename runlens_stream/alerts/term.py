"""Running every server's rules over all runs, on the one server that leads.

What an event caused is committed in one transaction with the position after it. A crash thus
leaves each event either wholly handled or not at all.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Sequence

from runlens_stream._support.cache import LruCache
from runlens_stream.alerts.bodies import Neighbourhood, alert_body
from runlens_stream.alerts.engine import Engine
from runlens_stream.alerts.loss import mark_as_started
from runlens_stream.alerts.memory import RUN_MEMORY, Firing, RunMemory
from runlens_stream.alerts.outbox import Outbox
from runlens_stream.alerts.recovering import Recovery, RecoveryFold
from runlens_stream.alerts.roster import ActiveRoute, RuleSet
from runlens_stream.alerts.routing import Router
from runlens_stream.bus.event_bus import EventBus
from runlens_stream.bus.follower import Chunk
from runlens_stream.errors import RunUnreadableError, StaleCursorError
from runlens_stream.events.entries import START, Record, records_in
from runlens_stream.explain.usage import MODEL_ENDINGS, spent_tokens
from runlens_stream.jobs.consumer import Consumer
from runlens_stream.jobs.repeats import CLOCK_SKEW_SECONDS
from runlens_stream.stores.base import StateChange
from runlens_stream.stores.reading import read_range, read_records

NEWS_SECONDS = 0.1
"""An event stored this long after a rule set was announced meets its rules."""

_MEMORIES = "alerts/memories"
_STARTED_RULES = "alerts/rules"
_COMMIT_EVERY_SECONDS = 1
_GATHER_SECONDS = 0.005
_ROLL_CALL_SECONDS = 0.5
_FORGET_EVERY_SECONDS = 3600
_FOLDED_EVENTS = 50_000  # for recoveries, over all runs


class Term:
    """One term of leadership, which begins from what is stored.

    To the engine and in the memories, a rule's name is its route's key.
    """

    def __init__(
        self, bus: EventBus, consumer: Consumer, own: RuleSet, on_handover: Callable[[], None]
    ) -> None:
        self._store = bus.store
        self._consumer = consumer
        self._is_first_start = consumer.is_first_start  # which its survey soon changes
        self._on_handover = on_handover
        self._router = Router(self._store.state, bus.observer_errors, own)
        self._engine = Engine([])
        self._memories: dict[str, RunMemory] = {}
        self._recovery_folds = LruCache[str, RecoveryFold](_FOLDED_EVENTS)
        self._unsaved: set[str] = set()
        self._started_names: set[str] = set()
        self._new_rules: set[str] = set()  # the routes whose name has not started yet
        self._next_timer = 0.0
        self._next_news = 0.0
        self._next_roll_call = 0.0
        self._fired: set[tuple[str, str, str, str]] = set()  # since the last commit
        self._changes: list[StateChange] = []

    async def load(self) -> None:
        state = self._store.state
        self._memories = {
            run_id: RUN_MEMORY.validate_json(text) for run_id, text in await state.items(_MEMORIES)
        }
        self._started_names = {name for name, _ in await state.items(_STARTED_RULES)}
        first_start = await self._consumer.first_started_at() or time.time()
        await self._router.load(dict.fromkeys(self._started_names, first_start))
        await self._commit_roster(await self._update_routes())
        if self._is_first_start:  # it skips what is old by itself
            await self._start_new_rules()
        await mark_as_started(self._store)

    async def follow(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._forget_old_alerts())
            await self._follow()

    async def _forget_old_alerts(self) -> None:
        while True:
            await Outbox(self._store.state).forget_old()
            await asyncio.sleep(_FORGET_EVERY_SECONDS)

    async def _follow(self) -> None:
        commit_at = math.inf
        while True:
            wake_at = min(self._next_timer, commit_at, time.time() + _ROLL_CALL_SECONDS)
            chunk = await self._consumer.next(max(0, wake_at - time.time()))
            roster_changes = await self._roster_changes()
            now = time.time()
            if chunk:
                await self._take(chunk, now)
            if now >= self._next_timer:
                await self._run_timers(now)
            if chunk or self._unsaved:
                commit_at = min(commit_at, now + _COMMIT_EVERY_SECONDS)
            if roster_changes:
                await self._commit_roster(roster_changes)
                commit_at = math.inf
            elif self._fired or now >= commit_at:
                await self._commit()
                commit_at = math.inf
            else:
                await asyncio.sleep(_GATHER_SECONDS if self._consumer.is_caught_up else 0)
            if self._new_rules and self._consumer.is_caught_up:
                await self._commit()
                await self._start_new_rules()

    async def _roster_changes(self) -> list[StateChange]:
        """Take up the rules of servers that have come or gone, if it is time to look."""
        now = time.monotonic()
        if now < self._next_news:
            return []
        self._next_news = now + NEWS_SECONDS
        if now < self._next_roll_call and not await self._router.has_news():
            return []
        self._next_roll_call = now + _ROLL_CALL_SECONDS
        if await self._router.pass_on_resends():
            self._on_handover()
        return await self._update_routes()

    async def _update_routes(self) -> list[StateChange]:
        before = self._router.routes
        changes = await self._router.update()
        if not changes:
            return []
        routes = self._router.routes
        self._engine = Engine(
            [route.rule for route in routes.values()],
            {key: route.since - CLOCK_SKEW_SECONDS for key, route in routes.items()},
        )
        self._recovery_folds = LruCache(_FOLDED_EVENTS)  # each knows the rules of its making
        for key in routes.keys() - before.keys():
            self._join_namesake(routes[key], before)
        removed = self._started_names - {route.route.name for route in routes.values()}
        self._started_names -= removed
        self._new_rules = {k for k, r in routes.items() if r.route.name not in self._started_names}
        return [*changes, *((_STARTED_RULES, name, None) for name in removed)]

    def _join_namesake(self, new: ActiveRoute, others: dict[str, ActiveRoute]) -> None:
        """A rule at another destination may be the old one moving, so it owes the same alerts."""
        namesakes = [other for other in others.values() if other.route.name == new.route.name]
        if not namesakes:
            return
        for run_id, memory in self._memories.items():
            if owed := memory.rules.get(namesakes[-1].key):
                memory.rules[new.key] = owed.model_copy(deep=True)
                if folded := memory.rules[new.key].folded:
                    folded.rule = new.key
                self._unsaved.add(run_id)

    async def _commit_roster(self, changes: list[StateChange]) -> None:
        self._changes += changes
        await self._commit()
        await self._router.settle()
        self._on_handover()

    async def _start_new_rules(self) -> None:
        names = {self._router.routes[key].route.name for key in self._new_rules}
        await self._store.state.commit((_STARTED_RULES, name, "") for name in names)
        self._started_names |= names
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
            memory.outcome = run.summary.outcome if run else "running"
        return memory

    async def _tokens_before(self, chunk: Chunk) -> int | None:
        if not any(record.event_type in MODEL_ENDINGS for record in chunk.records):
            return None
        tokens = 0
        async for record in read_records(self._store, chunk.run_id, START, chunk.before):
            if record.event_type in MODEL_ENDINGS:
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
            event = firing.event
            cause = (firing.rule, run_id, event["event_id"], event["timestamp"])
            if cause in self._fired:
                continue
            self._fired.add(cause)
            route = self._router.routes[firing.rule]
            body = alert_body(
                firing.model_copy(update={"rule": route.route.name}),
                await neighbourhood.context_of(event),
                route.rule_set.link_base,
            )
            self._changes += await self._router.prepare(route.key, body)

    async def _commit(self) -> None:
        memories = [(run_id, self._memories.get(run_id)) for run_id in self._unsaved]
        self._changes += (
            (_MEMORIES, run_id, RUN_MEMORY.dump_json(m).decode() if m else None)
            for run_id, m in memories
        )
        await self._consumer.commit(self._changes)
        if self._fired:
            self._on_handover()
        self._unsaved = set()
        self._fired = set()
        self._changes = []
