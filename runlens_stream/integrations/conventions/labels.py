"""The session, the user, the tags and the metadata that a span names."""

from typing import Any

from runlens_stream.events.parts import parse_if_json
from runlens_stream.integrations.conventions.attributes import (
    Attributes,
    first,
    has_any,
    json_object,
    text,
    under,
)
from runlens_stream.integrations.steps import Step

_METADATA_PREFIXES = (
    "traceloop.association.properties.",
    "ai.telemetry.metadata.",
    "ai.settings.context.",
)
_METADATA_STARTS = ("metadata", *_METADATA_PREFIXES)
_LABEL_STARTS = ("gen_ai.conversation.", "session.", "user.", "enduser.", "tag.", *_METADATA_STARTS)
_SESSION_KEYS = ("session_id", "sessionId", "thread_id", "threadId", "group_id")
_USER_KEYS = ("user_id", "userId")
_LANGCHAINS_OWN = ("ls_", "lc_", "langgraph_", "checkpoint_")


def framework_metadata(attributes: Attributes) -> dict[str, Any]:
    """The user's metadata, and what a framework has added to it."""
    if not has_any(attributes, _METADATA_STARTS):
        return {}
    metadata = dict(json_object(attributes.get("metadata")))
    for prefix in _METADATA_PREFIXES:
        metadata |= under(attributes, prefix)
    return metadata


def read_labels(attributes: Attributes, step: Step) -> None:
    if not has_any(attributes, _LABEL_STARTS):
        return
    step.conversation_id = text(attributes, "gen_ai.conversation.id", "session.id")
    metadata = framework_metadata(attributes)
    # The user's own word comes before the id that a framework makes up for each conversation.
    session = first(attributes, "session.id") or first(metadata, *_SESSION_KEYS)
    step.session_id = _label(session) or step.conversation_id
    step.user_id = _label(
        first(attributes, "user.id", "enduser.id") or first(metadata, *_USER_KEYS)
    )
    tags = parse_if_json(attributes.get("tag.tags") or metadata.get("tags"))
    if isinstance(tags, list | tuple):
        step.tags = [tag for tag in tags if isinstance(tag, str)]
    step.metadata = {
        key: value
        for key, value in metadata.items()
        if key not in (*_SESSION_KEYS, *_USER_KEYS, "tags") and not key.startswith(_LANGCHAINS_OWN)
    } or None


def _label(value: object) -> str | None:
    return str(value) if value != "" and type(value) in (str, int) else None
