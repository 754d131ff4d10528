"""The rules, as a pure fold over events and time. Windows, holds and cooldowns are per run.

`now` drives the timers. Whether two events lie within some time of each other is judged by their
own timestamps, so catching up after an outage gives the same alerts as keeping up.
"""

import hashlib
import json
import math
import re
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime

from runlens_stream._support.durations import format_duration
from runlens_stream.alerts.matching import Matcher
from runlens_stream.alerts.memory import Event, Firing, Held, RuleMemory, RunMemory
from runlens_stream.alerts.wording import describe_event, one_line
from runlens_stream.events.entries import Record
from runlens_stream.events.filters import TypeFilter
from runlens_stream.explain.calls import text_of
from runlens_stream.explain.facts import CLEARING_TYPES, SUBJECT_KEYS, matter_of
from runlens_stream.explain.usage import spent_tokens
from runlens_stream.settings.alert_rules import AlertRule

_RUN_TYPES = ("run.started", "run.completed", "run.failed")
_CALL_TYPES = ("tool.requested", "tool.started", "tool.completed", "tool.failed")
_RECOVERY_TYPES = CLEARING_TYPES | {"recovery.started"}
_HIDDEN = re.compile(r"\[(?:REDACTED|EXTERNAL_PATH|TRUNCATED)")
_TRACKED_CALLS = 100


def seconds_of(event: Event) -> float:
    return datetime.fromisoformat(event["timestamp"]).timestamp()


class Engine:
    def __init__(self, rules: Sequence[AlertRule]) -> None:
        self._rules = {rule.name: rule for rule in rules}
        self._matcher = Matcher(rules)
        self._budgets = [(r, r.tokens_over) for r in rules if r.tokens_over is not None]
        self._loops = [rule for rule in rules if rule.repeats]
        self._stalls = [(rule, rule.stalled_for) for rule in rules if rule.stalled_for]
        self._held_types: set[str] = set()  # those that a rule has ever held
        self.counts_tokens = bool(self._budgets)
        self.needs_outcome = bool(self._stalls)
        holds_tools = any(
            rule.unless_recovered_within and TypeFilter.parse(rule.on).matches("tool.failed")
            for rule in rules
        )
        self._followed = {
            *_RUN_TYPES,
            *(["llm.responded"] if self._budgets else ()),
            *(["tool.requested"] if self._loops else ()),
            *(_CALL_TYPES if holds_tools else ()),
        }
        self._tracks_calls = holds_tools

    def on_records(
        self, run: RunMemory, records: Sequence[Record], now: float, muted: Collection[str] = ()
    ) -> list[Firing]:
        """Rules named in `muted` take no notice of these records."""
        firings: list[Firing] = []
        is_holding = any(memory.held for memory in run.rules.values())
        for record in records:
            event_type = record.event_type
            is_followed = event_type in self._followed or (
                is_holding and event_type in _RECOVERY_TYPES
            )
            if is_followed or self._matcher.may_match(record):
                firings += self._on_event(run, record.fields(), now, muted)
                is_holding = is_holding or event_type in self._held_types
        if records and self._stalls:
            run.last_event = None if run.finished else records[-1].fields()
            for rule, stalled_for in self._stalls:
                is_armed = not run.finished and rule.name not in muted
                self._memory(run, rule).stalls_at = now + stalled_for if is_armed else None
        return firings

    def on_time(self, run: RunMemory, now: float) -> list[Firing]:
        firings: list[Firing] = []
        for name in run.rules.keys() - self._rules.keys():
            del run.rules[name]
        for name, memory in run.rules.items():
            while (due := min(memory.timers(), default=math.inf)) <= now:
                firings += self._on_timer(run, self._rules[name], memory, due)
        return firings

    def _on_timer(
        self, run: RunMemory, rule: AlertRule, memory: RuleMemory, due: float
    ) -> Iterator[Firing]:
        if memory.cooldown_ends == due:
            folded, memory.folded, memory.cooldown_ends = memory.folded, None, None
            if folded:
                memory.cooldown_ends = due + (rule.cooldown or 0)
                more = (
                    f"{folded.suppressed:,} more during the cooldown. The latest: {folded.summary}"
                )
                yield folded.model_copy(update={"summary": one_line(more)})
        elif memory.stalls_at == due:
            memory.stalls_at = None
            if run.last_event and rule.stalled_for:
                subject = text_of(run.last_event["data"], (*SUBJECT_KEYS, "model"))
                last = run.last_event["event_type"] + (f" ({subject})" if subject else "")
                summary = (
                    f"The run has been silent for {format_duration(rule.stalled_for)} since {last}"
                )
                yield from self._fire(run, rule, summary, run.last_event, due)
        else:
            yield from self._count(run, rule, memory.held.pop(0).event, due)

    def _on_event(
        self, run: RunMemory, event: Event, now: float, muted: Collection[str]
    ) -> Iterator[Firing]:
        event_type = event["event_type"]
        if self._tracks_calls and event_type in _CALL_TYPES:
            _note_call(run, event)
        if event_type in _RECOVERY_TYPES:
            self._note_recovery(run, event)
        for rule in self._matcher.matching(event_type, event["data"]):
            if rule.name in muted:
                continue
            if rule.unless_recovered_within:
                memory = self._memory(run, rule)
                memory.held.append(
                    Held(event=event, due=now + rule.unless_recovered_within, beside=run.open_calls)
                )
                memory.last_held = event["event_id"]
                self._held_types.add(event_type)
            else:
                yield from self._count(run, rule, event, now)
        for rule, summary in self._thresholds_passed(run, event):
            if rule.name not in muted:
                yield from self._fire(run, rule, summary, event, now)
        if event_type in _RUN_TYPES:
            run.finished = event_type != "run.started"
        if event_type == "run.failed":  # no recovery is coming
            for memory in run.rules.values():
                for held in memory.held:
                    held.due = min(held.due, now)

    def _thresholds_passed(self, run: RunMemory, event: Event) -> list[tuple[AlertRule, str]]:
        if event["event_type"] == "llm.responded" and self._budgets:
            before = run.tokens or 0
            run.tokens = before + spent_tokens(event["data"])
            return [
                (rule, f"The run has used {run.tokens:,} tokens, over its budget of {budget:,}")
                for rule, budget in self._budgets
                if before <= budget < run.tokens
            ]
        if event["event_type"] == "tool.requested" and self._loops:
            call = _fingerprint(event)
            run.repeats = run.repeats + 1 if call and call == run.repeated_call else 1
            run.repeated_call = call
            if run.repeats > 1:
                tool = text_of(event["data"], ("tool_name",))
                summary = (
                    f"Tool {tool} was called {run.repeats} times running with the same arguments"
                )
                return [(rule, summary) for rule in self._loops if rule.repeats == run.repeats]
        return []

    def _note_recovery(self, run: RunMemory, event: Event) -> None:
        event_type = event["event_type"]
        for name, memory in run.rules.items():
            if event_type == "recovery.started":
                memory.recovering = memory.last_held
            elif event_type in CLEARING_TYPES and memory.held and name in self._rules:
                target = (
                    (memory.recovering or memory.last_held)
                    if event_type == "recovery.completed"
                    else None
                )
                latest = seconds_of(event) - (self._rules[name].unless_recovered_within or 0)
                memory.held = [
                    held
                    for held in memory.held
                    if seconds_of(held.event) < latest
                    or not (held.event["event_id"] == target or _is_retry(event, held))
                ]
            if event_type == "recovery.completed":
                memory.recovering = None

    def _count(self, run: RunMemory, rule: AlertRule, event: Event, now: float) -> Iterator[Firing]:
        summary = describe_event(event)
        if rule.count and rule.within:
            memory, moment = self._memory(run, rule), seconds_of(event)
            memory.window = [*(t for t in memory.window if abs(moment - t) <= rule.within), moment]
            if len(memory.window) < rule.count:
                return
            memory.window = []
            summary = (
                f"{rule.count} times within {format_duration(rule.within)}. The latest: {summary}"
            )
        yield from self._fire(run, rule, summary, event, now)

    def _fire(
        self, run: RunMemory, rule: AlertRule, summary: str, event: Event, now: float
    ) -> Iterator[Firing]:
        firing = Firing(rule=rule.name, summary=one_line(summary), event=event)
        if rule.cooldown:
            memory = self._memory(run, rule)
            if memory.folded or (memory.cooldown_ends or -math.inf) > now:
                firing.suppressed = memory.folded.suppressed + 1 if memory.folded else 1
                memory.folded = firing
                return
            memory.cooldown_ends = now + rule.cooldown
        yield firing

    @staticmethod
    def _memory(run: RunMemory, rule: AlertRule) -> RuleMemory:
        return run.rules.get(rule.name) or run.rules.setdefault(rule.name, RuleMemory())


def _note_call(run: RunMemory, event: Event) -> None:
    if call_id := text_of(event["data"], ("call_id",)):
        others = [other for other in run.open_calls[-_TRACKED_CALLS:] if other != call_id]
        run.open_calls = [*others, call_id] if event["event_type"] in _CALL_TYPES[:2] else others


def _is_retry(success: Event, held: Held) -> bool:
    was_beside = text_of(success["data"], ("call_id",)) in held.beside
    return not was_beside and matter_of(success) == matter_of(held.event)


def _fingerprint(event: Event) -> str | None:
    """What makes two calls the same. Arguments that are absent or hidden equal no others."""
    data = event["data"]
    arguments = data.get("arguments_digest") or data.get("arguments")
    if arguments is None or _HIDDEN.search(repr(arguments)):
        return None
    text = json.dumps([data.get("tool_name"), arguments], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()
