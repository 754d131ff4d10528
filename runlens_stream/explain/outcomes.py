"""How a run stands after each event, for the stores and for alerts alike."""

from collections.abc import Mapping
from typing import Any, Literal

Outcome = Literal["running", "waiting", "completed", "failed", "cancelled"]

UNFINISHED = ("running", "waiting")

WAITING = "waiting_for_approval"
"""The state of a run that waits for a person."""

STATE_CHANGE = "run.state_changed"

_OUTCOMES: dict[str, Outcome] = {
    "run.started": "running",
    "run.completed": "completed",
    "run.failed": "failed",
    "run.cancelled": "cancelled",
}
# A publisher may never say that the wait is over, and its run could then hang unnoticed.
_NEW_WORK = ("llm.requested", "tool.started")


def outcome_after(outcome: Outcome, event_type: str, data: Mapping[str, Any]) -> Outcome:
    """Only `run.started` reopens a finished run. Only a STATE_CHANGE needs its `data`."""
    if event_type in _OUTCOMES:
        return _OUTCOMES[event_type]
    if outcome not in UNFINISHED:
        return outcome
    if event_type == STATE_CHANGE:
        return "waiting" if data.get("to_state") == WAITING else "running"
    if event_type in _NEW_WORK:
        return "running"
    return outcome
