"""The known event types and the keys that each requires of `data`."""

from collections.abc import Mapping
from types import MappingProxyType

_CALL = ("tool_name", "call_id")
_FAMILIES: tuple[tuple[str, tuple[str, ...]], ...] = (
    ("run.created run.started run.completed run.failed run.cancelled", ()),
    ("llm.cancelled tool.cancelled agent.cancelled", ()),
    ("run.state_changed", ("from_state", "to_state")),
    ("skill.match_evaluated skill.selected skill.loaded skill.activated", ()),
    ("skill.validation_failed prompt.assembled", ()),
    ("llm.requested llm.delta llm.content llm.responded llm.failed", ()),
    ("agent.started agent.completed agent.failed agent.handoff", ()),
    ("retrieval.started retrieval.completed retrieval.failed retrieval.cancelled", ()),
    ("node.started node.completed node.failed node.cancelled", ()),
    ("tool.requested tool.started tool.completed", _CALL),
    ("tool.failed", (*_CALL, "status", "error_code", "retryable")),
    ("permission.evaluated permission.allowed permission.denied", ()),
    ("hook.started hook.completed hook.blocked hook.failed", ("hook_name",)),
    ("recovery.started recovery.completed recovery.failed", ()),
    ("artifact.created artifact.validated artifact.rejected", ("path",)),
)

DELTA = "llm.delta"
PIECES = (DELTA, "llm.content")  # of a model call's text
# The keys of `data` that hold what was said and done, in an event of any type.
CONTENT_KEYS = frozenset(("prompt", "response", "arguments", "result"))

RUN_ENDINGS = ("run.completed", "run.failed", "run.cancelled")

CATALOG: Mapping[str, tuple[str, ...]] = MappingProxyType(
    {event_type: keys for types, keys in _FAMILIES for event_type in types.split()}
)

# Other writers are held only to the keys that alerts depend on.
REQUIRED_WHEN_READING: Mapping[str, tuple[str, ...]] = MappingProxyType(
    {"tool.failed": CATALOG["tool.failed"]}
)
