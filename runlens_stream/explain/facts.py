"""What a diagnosis needs to know, gathered one event at a time."""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from typing import Literal

from runlens_stream.explain.calls import Call, CallTree, text_of
from runlens_stream.explain.metrics import Fields, MetricsFold

Stage = Literal["skill", "model", "permission", "tool", "hook", "recovery", "validation", "unknown"]

CITED = 20
_FAILURE_STAGES: dict[str, Stage] = {
    "skill.validation_failed": "skill",
    "llm.failed": "model",
    "permission.denied": "permission",
    "tool.failed": "tool",
    "hook.blocked": "hook",
    "hook.failed": "hook",
    "recovery.failed": "recovery",
    "artifact.rejected": "validation",
}
# Each of these clears earlier failures of the same matter.
CLEARING_TYPES = frozenset(
    {"llm.responded", "tool.completed", "hook.completed", "recovery.completed"}
    | {"skill.activated", "skill.loaded", "artifact.created", "artifact.validated"}
)
SUBJECT_KEYS = ("tool_name", "hook_name", "path", "skill_name")
REASON_KEYS = ("error_message", "reason", "error_code")


def matter_of(event: Fields) -> tuple[str, str | None]:
    """What a failure or a success is about: which tool, hook, skill or path, or the model."""
    domain = event["event_type"].partition(".")[0].replace("permission", "tool")
    return domain, None if domain in ("llm", "recovery") else text_of(event["data"], SUBJECT_KEYS)


@dataclass(slots=True, eq=False)
class Failure:
    sequence: int
    event_type: str
    stage: Stage
    subject: str | None
    reason: str | None
    call: Call
    cleared_by: int | None = None
    corrected: bool = False  # the call that cleared it had other arguments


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
    failure_count: int = 0
    cleared_count: int = 0
    uncleared: dict[tuple[str, str | None], list[Failure]] = field(default_factory=dict)
    progress: int = 0  # where the latest tool call that succeeded began
    validating_since: int | None = None
    plan: Fields | None = None
    _recovering: dict[Call, Failure] = field(default_factory=dict)

    def add(self, event: Fields) -> None:
        event_type = event["event_type"]
        self.metrics.add(event)
        call = self.tree.add(event)
        self.cited[event_type].append(event["sequence"])
        self.last = event
        if call.kind == "tool" and len(call.steps) == 1:
            self.tools[call.name or "an unnamed tool"] += 1
        if event_type in CLEARING_TYPES:
            self._note_success(event, call)
        elif event_type in _FAILURE_STAGES:
            self._note_failure(event, call)
        elif event_type == "recovery.started" and self.failures:
            self._recovering[call] = self.failures[-1]
        elif event_type.startswith("run."):
            self._note_run(event)
        if call.kind == "event" and event_type.startswith("artifact."):
            self._note_artifact(event)

    def _note_run(self, event: Fields) -> None:
        event_type, data = event["event_type"], event["data"]
        if event_type in ("run.completed", "run.failed"):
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
        event_type, data = event["event_type"], event["data"]
        stage, subject = _FAILURE_STAGES[event_type], text_of(data, SUBJECT_KEYS)
        if event_type == "tool.failed" and call.status == "denied":
            return  # the denial stands for it
        if stage == "hook" and (self.validating_since or "validat" in (subject or "").lower()):
            stage = "validation"
        reason = text_of(data, REASON_KEYS)
        failure = Failure(event["sequence"], event_type, stage, subject, reason, call)
        self.failures.append(failure)
        self.failure_count += 1
        self.uncleared.setdefault(matter_of(event), []).append(failure)

    def _note_success(self, event: Fields, call: Call) -> None:
        event_type = event["event_type"]
        if event_type == "llm.responded":
            self.latest[event_type] = event
        elif event_type == "tool.completed":
            self.progress = max(self.progress, call.start_sequence)
        elif call in self._recovering:
            self._clear(self._recovering.pop(call), event, call)
        failures = self.uncleared.get(matter_of(event))
        # A call that was already running beside the failure is no retry of it.
        if failures and failures[0].sequence < call.start_sequence:
            for failure in failures:
                if failure.sequence < call.start_sequence:
                    self._clear(failure, event, call)
            failures[:] = [failure for failure in failures if not failure.cleared_by]

    def _clear(self, failure: Failure, event: Fields, call: Call) -> None:
        self.cleared_count += failure.cleared_by is None
        failure.cleared_by = failure.cleared_by or event["sequence"]
        arguments = {failure.call.arguments, call.arguments}
        changed = call.kind == "tool" and len(arguments - {None}) == 2
        failure.corrected |= changed or event["data"].get("strategy") == "argument_correction"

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
