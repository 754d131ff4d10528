"""A run's counts and totals."""

import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel

from runlens_stream.events.model import ObservabilityEvent
from runlens_stream.explain.usage import token_counts, total_tokens

Fields = Mapping[str, Any]
"""An event as a plain mapping, which the folds take because it is quick to make."""


class TokenUsage(BaseModel):
    """Sums of what was reported. Null where no call reported any."""

    input_tokens: int | None
    output_tokens: int | None
    total_tokens: int | None


class ToolCalls(BaseModel):
    requested: int
    succeeded: int
    failed: int


class Artifacts(BaseModel):
    created: int
    validated: int
    rejected: int


class Metrics(BaseModel):
    total_events: int
    llm_calls: int
    token_usage: TokenUsage
    tool_calls: ToolCalls
    permission_denials: int
    hook_blocks: int
    recovery_attempts: int
    artifacts: Artifacts
    duration_ms_by_event_type: dict[str, float]


class MetricsFold:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.calls_without_usage = 0
        self._durations: dict[str, float] = {}
        self._tokens: list[int | None] = [None, None, None]

    def add(self, event: Fields) -> None:
        event_type = event["event_type"]
        self.counts[event_type] += 1
        if (duration := event.get("duration_ms")) is not None:
            self._durations[event_type] = self._durations.get(event_type, 0) + duration
        if event_type == "llm.responded":
            data = event.get("data") or {}
            counts = (*token_counts(data), total_tokens(data))
            self.calls_without_usage += None in counts
            for index, count in enumerate(counts):
                if count is not None:
                    self._tokens[index] = (self._tokens[index] or 0) + count

    def result(self) -> Metrics:
        counts = self.counts
        input_tokens, output_tokens, total = self._tokens
        if total is not None:  # a call that gave half of its counts adds that half
            total = max(total, (input_tokens or 0) + (output_tokens or 0))
        return Metrics(
            total_events=counts.total(),
            llm_calls=counts["llm.requested"],
            token_usage=TokenUsage(
                input_tokens=input_tokens, output_tokens=output_tokens, total_tokens=total
            ),
            tool_calls=ToolCalls(
                requested=counts["tool.requested"],
                succeeded=counts["tool.completed"],
                failed=counts["tool.failed"],
            ),
            permission_denials=counts["permission.denied"],
            hook_blocks=counts["hook.blocked"],
            recovery_attempts=counts["recovery.started"],
            artifacts=Artifacts(
                **{name: counts[f"artifact.{name}"] for name in Artifacts.model_fields}
            ),
            duration_ms_by_event_type={
                event_type: round(min(duration, sys.float_info.max), 3)
                for event_type, duration in sorted(self._durations.items())
            },
        )


def aggregate_metrics(events: Iterable[ObservabilityEvent | Fields]) -> dict[str, Any]:
    """The metrics of some events, given as models or as mappings, in the shape of metrics.json."""
    fold = MetricsFold()
    for event in events:
        fold.add(vars(event) if isinstance(event, ObservabilityEvent) else event)
    return fold.result().model_dump()
