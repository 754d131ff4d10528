"""What a diagnosis needs to know of a run's model calls."""

from collections import Counter, deque
from dataclasses import dataclass, field

from runlens_stream.explain.calls import Call
from runlens_stream.explain.metrics import Fields
from runlens_stream.explain.usage import count_of

CUTS = {"length": "cut at its token limit", "content_filter": "stopped by a content filter"}
"""The finish reasons of an answer that is not whole."""

_KEPT = 20


@dataclass
class ModelFacts:
    latest: Call | None = None  # by its start
    final_answer: int | None = None  # the latest ending, if it is an answer that asks for no tool
    cut: deque[Call] = field(default_factory=lambda: deque(maxlen=_KEPT))
    cut_counts: Counter[str] = field(default_factory=Counter)
    retried: deque[Call] = field(default_factory=lambda: deque(maxlen=_KEPT))
    retried_count: int = 0
    retries: int = 0
    answers_without_usage: int = 0
    cancelled_without_usage: int = 0
    differing_totals: int = 0

    def add(self, ending: Fields, call: Call) -> None:
        data = ending["data"]
        model = call.model
        is_answer = ending["event_type"] == "llm.responded"
        self.final_answer = None
        if is_answer and model.finish_reason in CUTS:
            self.cut.append(call)
            self.cut_counts[model.finish_reason] += not model.is_cached
        elif is_answer and data.get("response_type") == "content":
            self.final_answer = ending["sequence"]
        if model.retries:
            self.retried.append(call)
            self.retried_count += 1
            self.retries += model.retries
        if model.usage.total_tokens is not None:
            usage = data.get("usage")
            reported = count_of(usage, "total_tokens") if isinstance(usage, dict) else None
            self.differing_totals += reported not in (None, model.usage.total_tokens)
        elif is_answer:
            self.answers_without_usage += not model.is_cached
        elif ending["event_type"] == "llm.cancelled":
            self.cancelled_without_usage += 1

    def last_cut(self, since: int) -> Call | None:
        """The latest model call, if its answer is not whole."""
        call = self.latest
        if call and call.start_sequence > since and call.model.finish_reason in CUTS:
            return call
        return None
