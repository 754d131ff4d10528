"""The leader's part in getting each alert to a server that can send it.

- One server of each rule set holds that set's lease, announces the set, and sends its alerts.
- Only the leader writes the roster, and only it gives an alert a sender.
- It takes alerts from a sender only while it holds that sender's lease itself, so no alert has two.
- What a route fires while its rule set is away is parked: it becomes an alert if the set returns.
"""

import contextlib
import math
import os
import time

from pydantic_core import from_json, to_json

from runlens_stream.alerts.bodies import alert_id
from runlens_stream.alerts.memory import Event
from runlens_stream.alerts.outbox import Outbox, StoredAlert, handing_over, saving
from runlens_stream.alerts.roster import ActiveRoute, Roster, RuleSet
from runlens_stream.bus.observer_errors import ObserverErrors
from runlens_stream.errors import LeaseHeldError
from runlens_stream.stores.base import StateChange, StateStore

_ROSTER = ("alerts/roster-1", "roster")
_ANNOUNCED = "alerts/announced-1"
_PARKED = "alerts/parked-1"
_PARKED_A_COMMIT = 200
_PROBE_SECONDS = 2  # in PostgreSQL, trying another's lease takes a connection


def lease_name(rule_set_id: str) -> str:
    return f"alerts-{rule_set_id}"


async def announce(state: StateStore, rule_set: RuleSet) -> None:
    """For the holder of the set's lease. The key is new, lest the leader delete it unread."""
    # The unread first, since the leader moves them from there to the roster.
    known = {RuleSet.model_validate_json(text).id for _, text in await state.items(_ANNOUNCED)}
    known.update(await admitted_sets(state))
    if rule_set.id not in known:
        rule_set.started_beside = [other for other in known if await _is_running(state, other)]
    key = f"{time.time_ns():020}-{os.urandom(4).hex()}"
    await state.commit([(_ANNOUNCED, key, rule_set.model_dump_json())])


async def admitted_sets(state: StateStore) -> list[str]:
    return list(Roster.model_validate_json(await state.get(*_ROSTER) or "{}").rule_sets)


async def _is_running(state: StateStore, rule_set_id: str) -> bool:
    try:
        async with state.lease(lease_name(rule_set_id), wait=False):
            return False
    except LeaseHeldError:
        return True


class Router:
    """For one term of the leader, whose rule set is `own`."""

    def __init__(self, state: StateStore, errors: ObserverErrors, own: RuleSet) -> None:
        self.routes: dict[str, ActiveRoute] = {}  # by key
        self._state = state
        self._errors = errors
        self._own = own
        self._outbox = Outbox(state)
        self._roster = Roster()
        self._stored: str | None = None
        self._probed_at = -math.inf

    async def load(self, known_since: dict[str, float]) -> None:
        """`known_since` has the first starts of rules that ran before there was a roster."""
        stored = await self._state.get(*_ROSTER)
        if stored:
            self._roster = Roster.model_validate_json(stored)
        else:
            self._roster.admit(self._own.model_copy(), time.time())
            for lineage in self._roster.lineages.values():
                lineage.since = known_since.get(lineage.key, lineage.since)
        self.routes = self._roster.active_routes()

    async def has_news(self) -> bool:
        return bool(await self._state.items(_ANNOUNCED, limit=1))

    async def update(self) -> list[StateChange]:
        """Find who has come and gone. Commit the changes, if any, and then call `settle`."""
        announced = await self._state.items(_ANNOUNCED)
        now = time.time()
        for rule_set in [*(RuleSet.model_validate_json(text) for _, text in announced), self._own]:
            if rule_set.id not in self._roster.rule_sets:
                await self._mark_those_away(now)
            self._roster.admit(rule_set.model_copy(), now)
        if time.monotonic() >= self._probed_at + _PROBE_SECONDS:
            await self._mark_those_away(now)
        self._roster.drop_those_long_away(now)
        text = self._roster.model_dump_json()
        if text == self._stored and not announced:
            return []
        self._stored = text
        self.routes = self._roster.active_routes()
        return [(*_ROSTER, text), *((_ANNOUNCED, key, None) for key, _ in announced)]

    async def settle(self) -> None:
        """Bring the pending and parked alerts into line with the roster."""
        await self._unpark()  # first, so that what a route has fired can be found
        senders = {alert.sender for alert in await self._outbox.pending()}
        for sender in senders:
            if not self._roster.is_running(sender):
                await self._take_from(sender)

    async def prepare(self, key: str, body: Event) -> list[StateChange]:
        """The changes that store what the route `key` has fired."""
        route = self.routes[key]
        identity = alert_id(key, body["event"])
        if route.is_away:
            return [(_PARKED, f"{time.time_ns():020}-{identity}", to_json([key, body]).decode())]
        if known := await self._outbox.find(identity):
            # The last leader's final commit can land after we settled what is pending.
            is_stranded = known.status == "pending" and not self._roster.is_running(known.sender)
            return _sending(known, route) if is_stranded else []
        alert, changes = self._outbox.prepare(identity, body, route.rule_set.retry_for)
        return [*changes, *_sending(alert, route)]

    async def pass_on_resends(self) -> bool:
        """Returns whether there were any."""
        alerts = await self._outbox.resends()
        for alert in alerts:
            alert.is_resent = True
            namesake = self._namesake(alert)
            if namesake and alert.route_key not in self.routes:
                changes = _sending(alert, namesake)
            else:
                changes = await self._moving(alert)
            await self._outbox.settle_resend(alert, changes)
        return bool(alerts)

    async def _mark_those_away(self, now: float) -> None:
        self._probed_at = time.monotonic()
        for rule_set in self._roster.rule_sets.values():
            is_in_doubt = rule_set.away_since is None and rule_set.id != self._own.id
            if is_in_doubt and not await _is_running(self._state, rule_set.id):
                rule_set.away_since = now

    async def _take_from(self, sender: str | None) -> None:
        with contextlib.suppress(LeaseHeldError):  # it is back, and will announce itself
            async with self._state.lease(lease_name(sender or "unsent"), wait=False):
                changes = await self._outbox.emptying_inbox(sender)
                for alert in await self._outbox.pending():
                    if alert.sender == sender:
                        changes += await self._moving(alert)
                await self._state.commit(changes)

    async def _moving(self, alert: StoredAlert) -> list[StateChange]:
        """Find a sender for a pending alert: of its own route, or of one that took its place."""
        route = self.routes.get(alert.route_key)
        if route and not route.is_away:
            return _sending(alert, route)
        # While its own route may return, only one that came too late to fire it is a successor.
        successor = self._namesake(alert, alert.created_at.timestamp() if route else 0)
        if successor and not await self._has_fired_too(successor, alert):
            return _sending(alert, successor)
        if route:  # it waits for its server
            return _sending(alert, route)
        return self._giving_up(alert)

    def _namesake(self, alert: StoredAlert, admitted_after: float = 0) -> ActiveRoute | None:
        """The latest running route with the name of the alert's rule."""
        routes = [
            route
            for route in self.routes.values()
            if route.route.name == alert.rule
            and route.admitted_at > admitted_after
            and not route.is_away
        ]
        return max(routes, key=lambda route: route.admitted_at, default=None)

    async def _has_fired_too(self, route: ActiveRoute, alert: StoredAlert) -> bool:
        event = from_json(await self._outbox.body(alert))["event"]
        twin = alert_id(route.key, event)
        return twin != alert.id and await self._outbox.find(twin) is not None

    def _giving_up(self, alert: StoredAlert) -> list[StateChange]:
        missing = "destination" if self._namesake(alert) else "rule"
        reason = f"its {missing} is no longer configured"
        alert.give_up(reason)
        self._errors.record(
            f"alert {alert.rule}", f"not delivered: {reason}", alert.run_id, alert.event_id
        )
        return saving(alert)

    async def _unpark(self) -> None:
        after = None
        while parked := await self._state.items(_PARKED, after=after, limit=_PARKED_A_COMMIT):
            changes: list[StateChange] = []
            for place, text in parked:
                key, body = from_json(text)
                route = self.routes.get(key)
                if route and route.is_away:
                    continue
                changes.append((_PARKED, place, None))
                if route:
                    changes += await self.prepare(key, body)
            await self._state.commit(changes)
            after = parked[-1][0]


def _sending(alert: StoredAlert, route: ActiveRoute) -> list[StateChange]:
    alert.route = route.key
    alert.sender = route.rule_set.id
    alert.destination = route.route.label
    return handing_over(alert)
