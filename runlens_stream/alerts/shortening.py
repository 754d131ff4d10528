"""An event as an alert carries it. Whole prompts would be too much for a webhook or a pager."""

from typing import Any

from pydantic_core import to_json

from runlens_stream.alerts.memory import Event
from runlens_stream.events.limits import KIB
from runlens_stream.events.shrink import shrink

_LONGEST_TEXT = 8000
_KEPT_AT_EACH_END = 2000  # a traceback says most at its end
_DATA_BYTES = 64 * KIB


def shortened(event: Event) -> Event:
    if len(to_json(event["data"])) <= _LONGEST_TEXT:
        return event
    data = _with_short_texts(event["data"])
    shrink(data, len(to_json(data)) - _DATA_BYTES)
    return event | {"data": data}


def _with_short_texts(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_short_texts(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_short_texts(item) for item in value]
    if isinstance(value, str) and len(value) > _LONGEST_TEXT:
        marker = f"[TRUNCATED from {len(value)} characters]"
        return f"{value[:_KEPT_AT_EACH_END]}{marker}{value[-_KEPT_AT_EACH_END:]}"
    return value
