"""Which rules the servers of one store have, so that their leader can run them all.

- A **route** is a rule's name and its destination. However many servers have it, it fires once.
- A **rule set** is the routes of one configuration. It holds no secret: of a destination, only a
  digest and a label. So only a server that has the rule set can send its alerts.
- A rule set that starts for the first time while another is away **replaces** that one: it is a
  restart with other settings. Routes that it has under the same name carry on as they were.
- Any other rule set that is away may come back, and its routes go on firing for a day.
"""

import hashlib
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic_core import to_json

from runlens_stream.alerts.bodies import link_base
from runlens_stream.alerts.destinations import Destinations
from runlens_stream.settings.alert_rules import AlertRule
from runlens_stream.settings.model import Settings

AWAY_SECONDS = 86_400

_ABOUT_DELIVERY = {"webhook", "secret_env", "format", "command", "timeout"}


class Route(BaseModel):
    name: str
    destination: str  # its key
    label: str
    trigger: dict[str, Any]  # the rule's keys, but for those about delivery

    @property
    def address(self) -> str:
        return f"{self.name}\n{self.destination[:16]}"  # no name has a newline


class RuleSet(BaseModel):
    id: str
    routes: list[Route]
    link_base: str
    retry_for: float
    started_at: float
    started_beside: list[str] = []  # the sets that were running then, which it cannot replace
    away_since: float | None = None

    @staticmethod
    def of(settings: Settings, destinations: Destinations, now: float) -> "RuleSet":
        routes = [
            Route(
                name=rule.name,
                destination=destinations[rule.name].key,
                label=destinations[rule.name].label,
                trigger=rule.model_dump(
                    mode="json", exclude=_ABOUT_DELIVERY, exclude_defaults=True
                ),
            )
            for rule in sorted(settings.alert_rules, key=lambda rule: rule.name)
        ]
        return RuleSet(
            id=hashlib.sha256(to_json(routes)).hexdigest()[:12],
            routes=routes,
            link_base=link_base(settings),
            retry_for=settings.alert_retry_for,
            started_at=now,
        )

    def likeness(self, other: "RuleSet") -> tuple[int, int]:
        addresses = {route.address for route in self.routes}
        names = {route.name for route in self.routes}
        return (
            sum(route.address in addresses for route in other.routes),
            sum(route.name in names for route in other.routes),
        )


class Lineage(BaseModel):
    """What a route keeps when its trigger is edited, or a restart changes its destination."""

    key: str  # its name in the rules' memory and in its alerts' ids
    since: float  # its first start
    admitted_at: float  # when it began to fire


class ActiveRoute(NamedTuple):
    """A route as it fires now. Its rule set is the latest to have it, if possible a running one."""

    route: Route
    key: str
    since: float
    admitted_at: float
    rule_set: RuleSet

    @property
    def is_away(self) -> bool:
        return self.rule_set.away_since is not None

    @property
    def rule(self) -> AlertRule:
        """For the engine, which needs no destination."""
        return AlertRule.model_construct(**self.route.trigger).model_copy(update={"name": self.key})


class Roster(BaseModel):
    rule_sets: dict[str, RuleSet] = {}  # by id, in the order of their first starts
    lineages: dict[str, Lineage] = {}  # by address

    def active_routes(self) -> dict[str, ActiveRoute]:
        """By key."""
        routes = {}
        for rule_set in sorted(self.rule_sets.values(), key=lambda one: one.away_since is None):
            for route in rule_set.routes:
                lineage = self.lineages[route.address]
                routes[lineage.key] = ActiveRoute(route=route, rule_set=rule_set, **dict(lineage))
        return routes

    def is_running(self, rule_set_id: str | None) -> bool:
        rule_set = self.rule_sets.get(rule_set_id or "")
        return rule_set is not None and rule_set.away_since is None

    def admit(self, rule_set: RuleSet, now: float) -> None:
        """It is running. Those that are away must be marked so before this."""
        is_new = rule_set.id not in self.rule_sets
        self.rule_sets[rule_set.id] = rule_set
        inherited: dict[str, Lineage] = {}
        if is_new and (replaced := self._replaced_by(rule_set)):
            freed = self._remove(replaced)
            inherited = {r.name: freed[r.address] for r in replaced.routes if r.address in freed}
        for route in rule_set.routes:
            if route.address not in self.lineages:
                fresh = Lineage(
                    key=self._free_key(route), since=rule_set.started_at, admitted_at=now
                )
                self.lineages[route.address] = inherited.get(route.name, fresh)

    def drop_those_long_away(self, now: float) -> None:
        for rule_set in list(self.rule_sets.values()):
            if rule_set.away_since is not None and now - rule_set.away_since >= AWAY_SECONDS:
                self._remove(rule_set)

    def _replaced_by(self, new: RuleSet) -> RuleSet | None:
        """The most alike of those away. One with nothing in common only if no other is running."""
        others = [other for other in self.rule_sets.values() if other is not new]
        away = [other for other in others if other.away_since is not None]
        away = [other for other in away if other.id not in new.started_beside]
        if len(away) < len(others):
            away = [other for other in away if any(new.likeness(other))]
        return max(reversed(away), key=new.likeness, default=None)

    def _remove(self, rule_set: RuleSet) -> dict[str, Lineage]:
        """Returns the lineages of the routes that it alone had, by address."""
        del self.rule_sets[rule_set.id]
        kept = {route.address for other in self.rule_sets.values() for route in other.routes}
        freed = [address for address in self.lineages if address not in kept]
        return {address: self.lineages.pop(address) for address in freed}

    def _free_key(self, route: Route) -> str:
        taken = {lineage.key for lineage in self.lineages.values()}
        key = route.name
        while key in taken:
            key += f"\n{route.destination[:16]}"
        return key
