"""What counts as a failure, for the run list, the waterfall, the diagnosis and alerts alike."""

from typing import Literal, NamedTuple

Stage = Literal["skill", "model", "permission", "tool", "hook", "recovery", "validation", "unknown"]

SUBJECT_KEYS = ("tool_name", "hook_name", "path", "skill_name", "agent_name", "name")
REASON_KEYS = ("error_message", "reason", "error_code")

# The `error_code` of a run that ended with its process, whatever it was doing.
PROCESS_GONE = "process_gone"
TERMINATED = "SIGTERM"

_FAILURE_ENDINGS = ("failed", "blocked", "denied", "rejected")


class FailureType(NamedTuple):
    stage: Stage
    sentence: str  # with {} for its subject
    is_failed_call: bool = False  # as opposed to a refusal or a verdict


FAILURE_TYPES = {
    "llm.failed": FailureType("model", "A model call failed", is_failed_call=True),
    "tool.failed": FailureType("tool", "Tool {} failed", is_failed_call=True),
    "retrieval.failed": FailureType("tool", "Retrieval {} failed", is_failed_call=True),
    "hook.failed": FailureType("hook", "Hook {} failed", is_failed_call=True),
    "hook.blocked": FailureType("hook", "Hook {} blocked the run"),
    "permission.denied": FailureType("permission", "Permission for {} was denied"),
    "recovery.failed": FailureType("recovery", "Recovery failed"),
    "skill.validation_failed": FailureType("skill", "Skill {} failed validation"),
    "artifact.rejected": FailureType("validation", "{} was rejected"),
}
"""The failures that we can explain."""

FAILED_CALL_TYPES = frozenset(name for name, kind in FAILURE_TYPES.items() if kind.is_failed_call)


def is_failure(event_type: str) -> bool:
    """True of those, and of any other type that is named like them."""
    return event_type.endswith(_FAILURE_ENDINGS)


def because(reason: str | None) -> str:
    return f": {reason.rstrip('.')}" if reason else ""


def describe_failure(event_type: str, subject: str | None, reason: str | None) -> str:
    if event_type in FAILURE_TYPES:
        sentence = FAILURE_TYPES[event_type].sentence.format(subject or "(unnamed)")
    elif subject:
        sentence = f"{event_type} ({subject})"
    else:
        sentence = event_type
    return sentence + because(reason)
