"""What a diagnosis needs to know, gathered one event at a time."""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field

from runlens_stream.events.catalog import RUN_ENDINGS
from runlens_stream.explain.calls import Call, CallTree, text_of
from runlens_stream.explain.failures import FAILURE_TYPES
from runlens_stream.explain.metrics import DELTA, Fields, MetricsFold
from runlens_stream.explain.recoveries import Failure, Recoveries

CITED = 20


@dataclass(slots=True)
class Artifact:
    state: str
    sequence: int
    reason: str | None = None
    exists: bool = False


@dataclass
class Facts:
    metrics: MetricsFold = field(default_factory=MetricsFold)
    tree: CallTree = field(default_factory=CallTree)
    cited: defaultdict[str, deque[int]] = field(
        default_factory=lambda: defaultdict(lambda: deque(maxlen=CITED))
    )
    latest: dict[str, Fields] = field(default_factory=dict)  # of the types that `add` picks
    last: Fields | None = None
    ending: Fields | None = None
    tools: Counter[str] = field(default_factory=Counter)
    artifacts: dict[str, Artifact] = field(default_factory=dict)
    failures: deque[Failure] = field(default_factory=lambda: deque(maxlen=CITED))
    answers_without_usage: int = 0
    failure_count: int = 0
    recovered_count: int = 0
    progress: int = 0  # where the latest tool call that succeeded began
    validating_since: int | None = None
    plan: Fields | None = None
    _recoveries: Recoveries = field(default_factory=Recoveries)

    def add(self, event: Fields) -> None:
        event_type = event["event_type"]
        self.metrics.add(event)
        call = self.tree.add(event)
        self.last = event
        if event_type == DELTA:
            return
        self.cited[event_type].append(event["sequence"])
        if call.kind == "tool" and len(call.steps) == 1:
            self.tools[call.name or "an unnamed tool"] += 1
        for failure in self._recoveries.add(event, call):
            self.recovered_count += failure.is_counted
        if event_type == "llm.responded":
            self.latest[event_type] = event
            self.answers_without_usage += call.usage.total_tokens is None
        elif event_type == "tool.completed":
            self.progress = max(self.progress, call.start_sequence)
        elif event_type in FAILURE_TYPES:
            self._note_failure(event, call)
        elif event_type.startswith("run."):
            self._note_run(event)
        if call.kind == "event" and event_type.startswith("artifact."):
            self._note_artifact(event)

    def _note_run(self, event: Fields) -> None:
        event_type, data = event["event_type"], event["data"]
        if event_type in RUN_ENDINGS:
            self.ending = event
        elif event_type == "run.started":
            self.ending = None
        elif event_type == "run.state_changed":
            self.latest[event_type] = event
            self.plan = event if data.get("plan_step") is not None else self.plan
            state = (text_of(data, ("to_state",)) or "").lower()
            if "validat" in state:
                self.validating_since = event["sequence"]
            elif "fail" not in state:
                self.validating_since = None

    def _note_failure(self, event: Fields, call: Call) -> None:
        failure = self._recoveries.add_failure(event, call)
        if not failure.is_counted:
            return
        is_validating = self.validating_since or "validat" in (failure.subject or "").lower()
        if failure.stage == "hook" and is_validating:
            failure.stage = "validation"
        self.failures.append(failure)
        self.failure_count += 1

    def _note_artifact(self, event: Fields) -> None:
        state, path = event["event_type"].partition(".")[2], text_of(event["data"], ("path",))
        if path and state in ("created", "validated", "rejected"):
            reason = text_of(event["data"], ("reason",))
            existed = path in self.artifacts and self.artifacts[path].exists
            is_missing = reason is not None and any(
                sign in reason.lower() for sign in ("missing", "not found", "not exist")
            )
            exists = state != "rejected" or (not is_missing and (existed or reason is not None))
            self.artifacts[path] = Artifact(state, event["sequence"], reason, exists)
