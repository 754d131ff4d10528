"""A run's counts and totals."""

import sys
from array import array
from collections import Counter
from collections.abc import Iterable, Mapping
from statistics import median
from typing import Any

from pydantic import BaseModel, Field, SerializerFunctionWrapHandler, model_serializer

from runlens_stream.events.catalog import DELTA
from runlens_stream.events.model import ObservabilityEvent
from runlens_stream.explain.model_calls import ModelCall
from runlens_stream.explain.totals import Totals
from runlens_stream.explain.usage import MODEL_ENDINGS, NO_USAGE

Fields = Mapping[str, Any]
"""An event as a plain mapping, which the folds take because it is quick to make."""


_REASONS = 20  # a provider may use its own words, and a writer any


class TokenUsage(BaseModel):
    """Sums of what was reported. If no call reported it, a total is null and a part left out."""

    input_tokens: int | None
    output_tokens: int | None
    total_tokens: int | None
    cache_read_tokens: int | None = Field(None, description="A part of the input.")
    cache_write_tokens: int | None = Field(None, description="A part of the input.")
    reasoning_tokens: int | None = Field(None, description="A part of the output.")

    # With a return type, pydantic would put that in the API's schema in place of the fields.
    @model_serializer(mode="wrap")
    def _without_unreported_parts(self, serialize: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]
        fields = TokenUsage.model_fields
        return {
            name: count
            for name, count in serialize(self).items()
            if count is not None or fields[name].is_required()
        }


class ModelOutcomes(BaseModel):
    answered: int
    failed: int
    cancelled: int


class FirstToken(BaseModel):
    """Over the calls that were streamed."""

    median: float | None
    max: float | None


class ToolCalls(BaseModel):
    requested: int = Field(description="All calls, also those whose request was not recorded.")
    succeeded: int
    failed: int


class Artifacts(BaseModel):
    created: int
    validated: int
    rejected: int


class Metrics(BaseModel):
    total_events: int
    llm_calls: int = Field(description="With embeddings, and without a framework's cache hits.")
    token_usage: TokenUsage
    llm_outcomes: ModelOutcomes
    llm_retries: int = Field(description="HTTP tries beyond each call's first.")
    llm_cache_hits: int
    embedding_calls: int
    finish_reasons: dict[str, int]
    time_to_first_token_ms: FirstToken
    tool_calls: ToolCalls
    cancelled_tool_calls: int
    handoffs: int
    permission_denials: int
    hook_blocks: int
    recovery_attempts: int
    artifacts: Artifacts
    duration_ms_by_event_type: dict[str, float]


class MetricsFold:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.totals = Totals()
        self.cache_hits = 0
        self.embeddings = 0
        self._usage = NO_USAGE
        self._retries = 0
        self._finish_reasons: Counter[str] = Counter()
        self._first_token_ms = array("d")
        self._durations: dict[str, float] = {}

    def add(self, event: Fields) -> None:
        event_type = event["event_type"]
        self.counts[event_type] += 1
        if event_type == DELTA:
            return
        data = event.get("data") or {}
        self.totals.count(event_type, data)
        if (duration := event.get("duration_ms")) is not None:
            self._durations[event_type] = self._durations.get(event_type, 0) + duration
        if event_type in MODEL_ENDINGS:
            self._add_model_call(ModelCall.ended_with(data))

    def _add_model_call(self, call: ModelCall) -> None:
        if call.is_cached:
            self.cache_hits += 1
            return
        self.embeddings += call.is_embedding
        self._usage = self._usage.plus(call.usage)
        self._retries += call.retries
        if call.first_token_ms is not None:
            self._first_token_ms.append(call.first_token_ms)
        reason = call.finish_reason
        if reason and (reason in self._finish_reasons or len(self._finish_reasons) < _REASONS):
            self._finish_reasons[reason] += 1

    def result(self) -> Metrics:
        counts = self.counts
        waits = self._first_token_ms
        return Metrics(
            total_events=counts.total(),
            llm_calls=self.totals.llm_calls,
            token_usage=TokenUsage(**self._usage._asdict()),
            llm_outcomes=ModelOutcomes(
                answered=counts["llm.responded"] - self.cache_hits,
                failed=counts["llm.failed"],
                cancelled=counts["llm.cancelled"],
            ),
            llm_retries=self._retries,
            llm_cache_hits=self.cache_hits,
            embedding_calls=self.embeddings,
            finish_reasons=dict(self._finish_reasons.most_common()),
            time_to_first_token_ms=FirstToken(
                median=round(median(waits), 3) if waits else None, max=max(waits, default=None)
            ),
            tool_calls=ToolCalls(
                requested=self.totals.tool_calls,
                succeeded=counts["tool.completed"],
                failed=counts["tool.failed"],
            ),
            cancelled_tool_calls=counts["tool.cancelled"],
            handoffs=counts["agent.handoff"],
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
