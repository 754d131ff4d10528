"""The few facts about a run that a store keeps current, for the run list and for `stream.end`."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from runlens_stream.events.catalog import RUN_ENDINGS
from runlens_stream.events.model import ObservabilityEvent
from runlens_stream.explain.failures import FAILED_CALL_TYPES
from runlens_stream.explain.outcomes import UNFINISHED, Outcome, outcome_after
from runlens_stream.explain.outcomes import WAITING as WAITING
from runlens_stream.explain.usage import token_counts

_SUBJECT_KEYS = ("tool_name", "model", "hook_name", "to_state", "path", "skill_name", "strategy")
_LABEL_CHARACTERS = 200


@dataclass
class RunSummary:
    outcome: Outcome = "running"
    name: str | None = None
    plugin: str | None = None
    plugin_version: str | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None
    last_event_at: datetime | None = None
    last_event_type: str | None = None
    last_event_subject: str | None = None
    event_count: int = 0
    llm_calls: int = 0
    tool_calls: int = 0
    failures: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None

    @property
    def is_finished(self) -> bool:
        return self.outcome not in UNFINISHED

    def after(self, events: Iterable[ObservabilityEvent]) -> "RunSummary":
        """A new summary that also covers `events`."""
        summary = RunSummary(**vars(self))
        last = None
        for last in events:
            summary._count(last)
        if last is not None:
            summary.last_event_at = last.timestamp
            summary.last_event_type = last.event_type
            summary.last_event_subject = _label(last, _SUBJECT_KEYS)
        return summary

    def _count(self, event: ObservabilityEvent) -> None:
        event_type = event.event_type
        if not self.event_count:
            self.started_at = event.timestamp
        self.event_count += 1
        self.outcome = outcome_after(self.outcome, event_type, event.data)
        if event_type == "llm.requested":
            self.llm_calls += 1
        elif event_type == "tool.requested":
            self.tool_calls += 1
        elif event_type == "llm.responded":
            input_tokens, output_tokens = token_counts(event.data)
            if input_tokens is not None:
                self.input_tokens = (self.input_tokens or 0) + input_tokens
            if output_tokens is not None:
                self.output_tokens = (self.output_tokens or 0) + output_tokens
        elif event_type in FAILED_CALL_TYPES:
            self.failures += 1
        elif event_type.startswith("run."):
            self.name = self.name or _label(event, ("name", "plugin"))
            self.plugin = self.plugin or _label(event, ("plugin",))
            self.plugin_version = self.plugin_version or _label(event, ("plugin_version",))
            if event_type in RUN_ENDINGS:
                self.finished_at = event.timestamp
            elif not self.is_finished:
                self.finished_at = None


def _label(event: ObservabilityEvent, keys: tuple[str, ...]) -> str | None:
    for key in keys:
        if isinstance(value := event.data.get(key), str):
            return value[:_LABEL_CHARACTERS]
    return None
