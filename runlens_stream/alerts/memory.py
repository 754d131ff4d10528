"""What the rules remember about one run. It is stored, so timers and counts outlive a crash."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, TypeAdapter

from runlens_stream.explain.outcomes import UNFINISHED, Outcome

Event = dict[str, Any]


class Firing(BaseModel):
    """A rule's decision to alert."""

    rule: str
    summary: str
    event: Event
    suppressed: int = 0


class Held(BaseModel):
    """A failure that waits to see whether it is recovered."""

    event: Event
    due: float


class RuleMemory(BaseModel):
    window: list[float] = []
    held: list[Held] = []
    stalls_at: float | None = None
    cooldown_ends: float | None = None
    folded: Firing | None = None

    def timers(self) -> Iterator[float]:
        yield from (held.due for held in self.held[:1])
        yield from (time for time in (self.stalls_at, self.cooldown_ends) if time is not None)


@dataclass(slots=True)
class RunMemory:
    """Not a model, whose assignments are slow: this one changes with nearly every event."""

    rules: dict[str, RuleMemory] = field(default_factory=dict)
    last_event: Event | None = None
    finished: bool = False
    waiting: bool = False  # for a person
    tokens: int | None = None
    repeated_call: str | None = None
    repeats: int = 0

    def of_rule(self, name: str) -> RuleMemory:
        if name not in self.rules:
            self.rules[name] = RuleMemory()
        return self.rules[name]

    @property
    def outcome(self) -> Outcome:
        """No rule needs to know how a run finished."""
        if self.finished:
            return "completed"
        return "waiting" if self.waiting else "running"

    @outcome.setter
    def outcome(self, outcome: Outcome) -> None:
        self.finished = outcome not in UNFINISHED
        self.waiting = outcome == "waiting"

    @property
    def is_blank(self) -> bool:
        """Whether, apart from timers, there is nothing to remember."""
        counts = self.tokens is not None or self.repeated_call
        return not (counts or any(rule.window for rule in self.rules.values()))

    def next_timer(self) -> float | None:
        return min((time for rule in self.rules.values() for time in rule.timers()), default=None)


RUN_MEMORY = TypeAdapter(RunMemory)
