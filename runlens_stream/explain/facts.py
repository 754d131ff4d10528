"""What a diagnosis needs to know, gathered one event at a time.

A run that is started again after it ended makes a new **attempt**. Counts cover all attempts. What
a run waits on, and why it failed, is looked for in the latest.
"""

import re
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from itertools import islice, takewhile

from runlens_stream.events.catalog import DELTA, RUN_ENDINGS
from runlens_stream.explain.call_tree import CallTree
from runlens_stream.explain.calls import Call, text_of
from runlens_stream.explain.evidence import Evidence, ReportedError
from runlens_stream.explain.failures import FAILURE_TYPES, is_failure
from runlens_stream.explain.metrics import Fields, MetricsFold
from runlens_stream.explain.model_facts import ModelFacts
from runlens_stream.explain.outcomes import STATE_CHANGE, WAITING
from runlens_stream.explain.reasons import HIDDEN, reason_of
from runlens_stream.explain.recoveries import Failure, Recoveries
from runlens_stream.explain.usage import MODEL_ENDINGS

CITED = 20

_INNER_FAILURES = 20
_MISSING = re.compile(
    r"^missing\.?$|\b(?:is|file|artifact) missing\b(?! \w)"
    r"|\bmissing (?:required )?(?:file|artifact)"
    r"|^(?:file )?(?:was )?not found|^(?:\S+ )?does not exist|no such file",
    re.IGNORECASE,
)


def _latest() -> deque[Call]:
    return deque(maxlen=CITED)


@dataclass(slots=True)
class Artifact:
    path: str
    state: str  # created, validated, rejected or missing
    sequence: int
    reason: str | None


@dataclass
class Attempt:
    start: int = 0
    progress: int = 0  # where the latest tool call that succeeded began
    validating_since: int | None = None
    cancelled: deque[Call] = field(default_factory=_latest)
    tool_calls: deque[Call] = field(default_factory=_latest)
    repeats: Counter[tuple[str | None, int | None]] = field(default_factory=Counter)
    calls: Counter[tuple[str, str | None]] = field(default_factory=Counter)  # by kind and name


@dataclass
class Facts:
    metrics: MetricsFold = field(default_factory=MetricsFold)
    tree: CallTree = field(default_factory=CallTree)
    model: ModelFacts = field(default_factory=ModelFacts)
    attempt: Attempt = field(default_factory=Attempt)
    cited: defaultdict[str, deque[int]] = field(
        default_factory=lambda: defaultdict(lambda: deque(maxlen=CITED))
    )
    last: Fields | None = None
    ending: Fields | None = None
    earlier_failures: deque[Fields] = field(default_factory=lambda: deque(maxlen=CITED))
    earlier_failure_count: int = 0  # of `run.failed` events before the latest attempt's end
    state_change: Fields | None = None
    pauses: int = 0
    plan: Fields | None = None
    names: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    handoffs: deque[Call] = field(default_factory=_latest)
    artifacts: dict[str | int, Artifact] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)
    last_success: dict[str | None, Call] = field(default_factory=dict)  # by tool
    _recoveries: Recoveries = field(default_factory=Recoveries)

    def add(self, event: Fields) -> None:
        event_type = event["event_type"]
        self.metrics.add(event)
        call = self.tree.add(event)
        self.last = event
        if event_type == DELTA:
            return
        self.cited[event_type].append(event["sequence"])
        if call.kind != "event" and call.start_sequence == event["sequence"]:
            self._note_call(call)
        self._recoveries.add(event, call)
        if event_type in MODEL_ENDINGS:
            self.model.add(event, call)
        if event_type.startswith("run."):
            self._note_run(event)
        elif event_type == "tool.completed":
            self.attempt.progress = max(self.attempt.progress, call.start_sequence)
            self.last_success[call.name] = call
        elif event_type == "agent.handoff":
            self.handoffs.append(call)
        elif event_type.endswith(".cancelled") and call.kind != "event":
            self.attempt.cancelled.append(call)
        elif is_failure(event_type):
            self._note_failure(event, call)
        if call.kind == "event" and event_type.startswith("artifact."):
            self._note_artifact(event)

    def failures_since(self, sequence: int, limit: int) -> list[Failure]:
        """The latest first."""
        latest = islice(reversed(self.failures), limit)
        return list(takewhile(lambda failure: failure.sequence > sequence, latest))

    def has_gone_on(self, failure: Failure) -> bool:
        """Whether a model was asked after it, which no cleaning up does."""
        return bool(self.model.latest and self.model.latest.start_sequence > failure.sequence)

    def _note_call(self, call: Call) -> None:
        self.names[call.kind][call.name or "(unnamed)"] += 1
        self.attempt.calls[call.kind, call.name] += 1
        if call.kind == "llm":
            self.model.latest = call
        elif call.kind == "tool":
            self.attempt.tool_calls.append(call)
            if call.arguments is not None:
                self.attempt.repeats[call.name, call.arguments] += 1

    def _note_run(self, event: Fields) -> None:
        event_type = event["event_type"]
        if event_type == "run.started" and self.ending:
            self._replace_ending(None)
            self.attempt = Attempt(start=event["sequence"])
        elif event_type in RUN_ENDINGS:
            self._replace_ending(event)
        elif event_type == STATE_CHANGE:
            self._note_state(event)

    def _replace_ending(self, event: Fields | None) -> None:
        is_repeated = event is not None and event["event_type"] == "run.failed"
        if self.ending and self.ending["event_type"] == "run.failed" and not is_repeated:
            self.earlier_failures.append(self.ending)
            self.earlier_failure_count += 1
        self.ending = event

    def _note_state(self, event: Fields) -> None:
        self.state_change = event
        if event["data"].get("plan_step") is not None:
            self.plan = event
        state = (text_of(event["data"], ("to_state",)) or "").lower()
        self.pauses += state == WAITING
        if "validat" in state:
            self.attempt.validating_since = event["sequence"]
        elif "fail" not in state:
            self.attempt.validating_since = None

    def _note_failure(self, event: Fields, call: Call) -> None:
        failure = self._recoveries.add_failure(event, call)
        is_validating = (
            self.attempt.validating_since or "validat" in (failure.subject or "").lower()
        )
        if failure.stage == "hook" and is_validating and not failure.is_guardrail:
            failure.stage = "validation"
        if failure.is_cancellation:
            self.attempt.cancelled.append(call)
        elif inner := self._failure_inside(call, event):
            failure.passes_on = inner.origin
            if inner.call is call and inner.event_type == "permission.denied":
                inner.noun = None  # the run's totals count the two as one failed call
        if not failure.is_failed_call and (failure.passes_on or failure.is_cancellation):
            failure.noun = None
        self.failures.append(failure)

    def _failure_inside(self, call: Call, event: Fields) -> Failure | None:
        """The failure that this call's own only passes on."""
        recent = self.failures_since(call.start_sequence - 1, _INNER_FAILURES)
        if call.status == "denied":
            return next((f for f in recent if f.call is call), None)
        # A guardrail need not be recorded inside the agent that it stops.
        inner = [f for f in recent if call in f.call.ancestors() or f.is_guardrail]
        if not inner or call.kind == "llm":
            return None
        error = ReportedError(event["data"])
        matches = error.matches(inner)
        if matches and matches[0].evidence >= Evidence.ALIKE:
            return matches[0].failure
        if event["event_type"] in FAILURE_TYPES:
            return None  # it does work of its own, unlike an agent or a node
        if matches and not self.has_gone_on(matches[0].failure):
            return matches[0].failure
        if error.reason is None or error.is_group:
            return next((f for f in inner if not f.recovered_by and not f.is_cancellation), None)
        return None

    def _note_artifact(self, event: Fields) -> None:
        state = event["event_type"].partition(".")[2]
        path = text_of(event["data"], ("path",))
        if not path or state not in ("created", "validated", "rejected"):
            return
        reason = reason_of(event["data"])
        if state == "rejected" and reason and _says_missing(reason, path):
            state = "missing"
        key = event["sequence"] if HIDDEN.search(path) else path
        self.artifacts[key] = Artifact(path, state, event["sequence"], reason)


def _says_missing(reason: str, path: str) -> bool:
    """Of the file itself, and not of a column or a heading in it."""
    names = (path, path.rpartition("/")[2])
    return bool(_MISSING.search(reason)) or reason.lower() in (
        f"missing {n}".lower() for n in names
    )
