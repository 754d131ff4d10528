"""What counts as a failure, for the run list, the waterfall, the diagnosis and alerts alike."""

from typing import Literal, NamedTuple

Stage = Literal[
    "skill", "model", "permission", "tool", "hook", "agent", "recovery", "validation", "unknown"
]

SUBJECT_KEYS = ("tool_name", "hook_name", "path", "skill_name", "agent_name", "name")

# The `error_code` of a run that ended with its process, whatever it was doing.
PROCESS_GONE = "process_gone"
TERMINATED = "SIGTERM"

_FAILURE_ENDINGS = ("failed", "blocked", "denied", "rejected")


FAILED_CALL = "failure"


class FailureType(NamedTuple):
    stage: Stage
    sentence: str  # with {} for its subject
    noun: str = FAILED_CALL  # a refusal or a verdict is counted under another word


FAILURE_TYPES = {
    "llm.failed": FailureType("model", "A model call failed"),
    "tool.failed": FailureType("tool", "Tool {} failed"),
    "retrieval.failed": FailureType("tool", "Retrieval {} failed"),
    "hook.failed": FailureType("hook", "Hook {} failed"),
    "hook.blocked": FailureType("hook", "Hook {} blocked the agent", "block"),
    "permission.denied": FailureType("permission", "Permission for {} was denied", "denial"),
    "recovery.failed": FailureType("recovery", "Recovery failed", "failed recovery attempt"),
    "skill.validation_failed": FailureType("skill", "Skill {} failed validation", "invalid skill"),
    "artifact.rejected": FailureType("validation", "{} was rejected", "rejected artifact"),
}
"""The failures that begin where they are reported."""

STEP_FAILURE_TYPES = {
    "agent.failed": FailureType("agent", "Agent {} failed", "failed agent"),
    "node.failed": FailureType("agent", "Node {} failed", "failed node"),
}
"""Those of steps that hold calls, which often only pass on the failure of one."""

_GUARDRAIL_SENTENCES = {
    "hook.blocked": "Guardrail {} tripped",
    "hook.failed": "Guardrail {} failed",
}

FAILED_CALL_TYPES = frozenset(
    name for name, kind in FAILURE_TYPES.items() if kind.noun == FAILED_CALL
)


def failure_type(event_type: str) -> FailureType | None:
    return FAILURE_TYPES.get(event_type) or STEP_FAILURE_TYPES.get(event_type)


def is_failure(event_type: str) -> bool:
    """True of those, and of any other type that is named like them."""
    return event_type.endswith(_FAILURE_ENDINGS)


def because(reason: str | None) -> str:
    return f": {reason.rstrip('.!:')}" if reason else ""


def describe_failure(
    event_type: str, subject: str | None, reason: str | None, *, is_guardrail: bool = False
) -> str:
    if is_guardrail and event_type in _GUARDRAIL_SENTENCES:
        sentence = _GUARDRAIL_SENTENCES[event_type].format(subject or "(unnamed)")
    elif known := failure_type(event_type):
        sentence = known.sentence.format(subject or "(unnamed)")
    elif subject:
        sentence = f"{event_type} ({subject})"
    else:
        sentence = event_type
    return sentence + because(reason)
