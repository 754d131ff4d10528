"""The rules, as a pure fold over events and time.

Invariants:
- All that a rule remembers is in the `RunMemory` that is passed in, so it can be stored with the
  consumer's position. Windows, holds and cooldowns are per run.
- `now` drives the timers. Whether two events lie within some time of each other is judged by
  their own timestamps, so catching up after an outage gives the same alerts as keeping up.
- A match goes through up to three stages in order, and any may keep it: the hold
  (`unless_recovered_within`), the window (`count`), and the cooldown.
- An event is parsed only if a rule may need it.
"""

import hashlib
import json
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime

from runlens_stream._support.durations import format_duration
from runlens_stream.alerts.matching import Matcher
from runlens_stream.alerts.memory import Event, Firing, Held, RuleMemory, RunMemory
from runlens_stream.alerts.recovering import Recovery
from runlens_stream.alerts.shortening import shortened
from runlens_stream.alerts.wording import describe_event, describe_silence, one_line
from runlens_stream.events.entries import Record
from runlens_stream.explain.calls import comparable_arguments, seconds_between, text_of
from runlens_stream.explain.outcomes import STATE_CHANGE, outcome_after
from runlens_stream.explain.recoveries import SUCCESS_TYPES
from runlens_stream.explain.usage import MODEL_ENDINGS, spent_tokens
from runlens_stream.settings.alert_rules import AlertRule

_Trigger = tuple[AlertRule, str]
"""A rule, and why it fires."""


def seconds_of(event: Event) -> float:
    return datetime.fromisoformat(event["timestamp"]).timestamp()


class Engine:
    """`earliest` has, by a rule's name, the time before which events are none of its business."""

    def __init__(
        self, rules: Sequence[AlertRule], earliest: Mapping[str, float] | None = None
    ) -> None:
        self._earliest = earliest or {}
        self._rules = {rule.name: rule for rule in rules}
        self._matcher = Matcher(rules)
        self._budgets = [(r, r.tokens_over) for r in rules if r.tokens_over is not None]
        self._loop_rules = [rule for rule in rules if rule.repeats]
        self._silences = [(rule, rule.stalled_for) for rule in rules if rule.stalled_for]
        self.counts_tokens = bool(self._budgets)
        self.needs_outcome = bool(self._silences)
        self._always_parsed = {"run.failed"}
        if self._budgets:
            self._always_parsed |= MODEL_ENDINGS
        if self._loop_rules:
            self._always_parsed.add("tool.requested")

    def on_records(
        self, run: RunMemory, records: Sequence[Record], now: float, muted: Collection[str] = ()
    ) -> list[Firing]:
        """Rules named in `muted` take no notice of these records."""
        firings: list[Firing] = []
        for record in records:
            _note_outcome(run, record)
            if record.event_type in self._always_parsed or self._matcher.may_match(record):
                firings += self._on_event(run, record.fields(), now, muted)
        if records and self._silences:
            self._restart_silence(run, records[-1], now, muted)
        return firings

    def on_time(self, run: RunMemory, now: float) -> list[Firing]:
        for name in run.rules.keys() - self._rules.keys():  # no longer configured
            del run.rules[name]
        firings: list[Firing] = []
        for name, memory in run.rules.items():
            while (due := min(memory.timers(), default=math.inf)) <= now:
                firings += self._on_timer(run, self._rules[name], memory, due)
        return firings

    def is_held(self, event: Event) -> bool:
        """Whether some rule waits to see if this event is recovered."""
        rules = self._matcher.matching(event["event_type"], event["data"])
        return any(rule.unless_recovered_within for rule in rules)

    def may_have_recovered(self, run: RunMemory, records: Sequence[Record]) -> bool:
        """After `on_records`: whether the caller must find the recoveries for `on_recoveries`."""
        is_holding = any(memory.held for memory in run.rules.values())
        return is_holding and any(record.event_type in SUCCESS_TYPES for record in records)

    def on_recoveries(self, run: RunMemory, recoveries: Iterable[Recovery]) -> None:
        """Drop the held failures that were recovered in time."""
        took = {
            (event_id, failed_at): seconds_between(failed_at, recovered_at)
            for event_id, failed_at, recovered_at in recoveries
        }
        for name in run.rules.keys() & self._rules.keys():
            allowed = self._rules[name].unless_recovered_within or 0
            memory = run.rules[name]
            memory.held = [
                held
                for held in memory.held
                if took.get((held.event["event_id"], held.event["timestamp"]), math.inf) > allowed
            ]

    def _on_event(
        self, run: RunMemory, event: Event, now: float, muted: Collection[str]
    ) -> Iterator[Firing]:
        event_type = event["event_type"]
        for rule in self._matcher.matching(event_type, event["data"]):
            if not self._heeds(rule, event, muted):
                continue
            if rule.unless_recovered_within:
                held = Held(event=shortened(event), due=now + rule.unless_recovered_within)
                run.of_rule(rule.name).held.append(held)
            else:
                yield from _through_window(run, rule, event, now)
        triggers: list[_Trigger] = []
        if event_type in MODEL_ENDINGS and self._budgets:
            triggers = self._count_tokens(run, event)
        elif event_type == "tool.requested" and self._loop_rules:
            triggers = self._count_repeats(run, event)
        elif event_type == "run.failed":
            _stop_holding(run, now)
        for rule, summary in triggers:
            if self._heeds(rule, event, muted):
                yield from _through_cooldown(run, rule, summary, event, now)

    def _heeds(self, rule: AlertRule, event: Event, muted: Collection[str]) -> bool:
        earliest = self._earliest.get(rule.name, -math.inf)
        return rule.name not in muted and seconds_of(event) >= earliest

    def _count_tokens(self, run: RunMemory, event: Event) -> list[_Trigger]:
        before = run.tokens or 0
        run.tokens = before + spent_tokens(event["data"])
        return [
            (rule, f"The run has used {run.tokens:,} tokens, over its budget of {budget:,}")
            for rule, budget in self._budgets
            if before <= budget < run.tokens
        ]

    def _count_repeats(self, run: RunMemory, event: Event) -> list[_Trigger]:
        call = _fingerprint(event)
        if call is None or call != run.repeated_call:
            run.repeated_call = call
            run.repeats = 1
            return []
        run.repeats += 1
        tool = text_of(event["data"], ("tool_name",))
        summary = f"Tool {tool} was called {run.repeats} times running with the same arguments"
        return [(rule, summary) for rule in self._loop_rules if rule.repeats == run.repeats]

    def _restart_silence(
        self, run: RunMemory, last: Record, now: float, muted: Collection[str]
    ) -> None:
        run.last_event = shortened(last.fields()) if run.outcome == "running" else None
        for rule, stalled_for in self._silences:
            is_armed = run.last_event and self._heeds(rule, run.last_event, muted)
            run.of_rule(rule.name).stalls_at = now + stalled_for if is_armed else None

    def _on_timer(
        self, run: RunMemory, rule: AlertRule, memory: RuleMemory, due: float
    ) -> Iterator[Firing]:
        if memory.cooldown_ends == due:
            yield from _end_cooldown(rule, memory, due)
        elif memory.stalls_at == due:
            memory.stalls_at = None
            if run.last_event and rule.stalled_for:
                summary = describe_silence(run.last_event, rule.stalled_for)
                yield from _through_cooldown(run, rule, summary, run.last_event, due)
        else:
            yield from _through_window(run, rule, memory.held.pop(0).event, due)


def _note_outcome(run: RunMemory, record: Record) -> None:
    data = record.fields()["data"] if record.event_type == STATE_CHANGE else {}
    run.outcome = outcome_after(run.outcome, record.event_type, data)


def _stop_holding(run: RunMemory, now: float) -> None:
    """No recovery is coming."""
    for memory in run.rules.values():
        for held in memory.held:
            held.due = min(held.due, now)


def _through_window(run: RunMemory, rule: AlertRule, event: Event, now: float) -> Iterator[Firing]:
    summary = describe_event(event)
    if rule.count and rule.within:
        memory = run.of_rule(rule.name)
        moment = seconds_of(event)
        memory.window = [other for other in memory.window if abs(moment - other) <= rule.within]
        memory.window.append(moment)
        if len(memory.window) < rule.count:
            return
        memory.window = []
        summary = f"{rule.count} times within {format_duration(rule.within)}. The latest: {summary}"
    yield from _through_cooldown(run, rule, summary, event, now)


def _through_cooldown(
    run: RunMemory, rule: AlertRule, summary: str, event: Event, now: float
) -> Iterator[Firing]:
    firing = Firing(rule=rule.name, summary=one_line(summary), event=shortened(event))
    if rule.cooldown:
        memory = run.of_rule(rule.name)
        is_cooling = memory.cooldown_ends is not None and memory.cooldown_ends > now
        if memory.folded or is_cooling:
            firing.suppressed = memory.folded.suppressed + 1 if memory.folded else 1
            memory.folded = firing
            return
        memory.cooldown_ends = now + rule.cooldown
    yield firing


def _end_cooldown(rule: AlertRule, memory: RuleMemory, now: float) -> Iterator[Firing]:
    """What was folded meanwhile goes out as one alert, which begins another cooldown."""
    folded = memory.folded
    memory.folded = None
    memory.cooldown_ends = None
    if folded:
        memory.cooldown_ends = now + (rule.cooldown or 0)
        summary = f"{folded.suppressed:,} more during the cooldown. The latest: {folded.summary}"
        yield folded.model_copy(update={"summary": one_line(summary)})


def _fingerprint(event: Event) -> str | None:
    """What makes two calls the same. Arguments that are absent or hidden equal no others."""
    data = event["data"]
    arguments = comparable_arguments(data)
    if arguments is None:
        return None
    text = f"[{json.dumps(data.get('tool_name'))}, {arguments}]"
    return hashlib.sha256(text.encode()).hexdigest()
