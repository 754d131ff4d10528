"""Reading another tool's JSON lines, which have their own field names and no sequence."""

import hashlib
from typing import Any

from runlens_stream.errors import InvalidEventError
from runlens_stream.events.timestamps import parse_timestamp

_TYPE_FIELDS = ("event_type", "type", "event", "kind")
_TIME_FIELDS = ("timestamp", "ts", "time", "created_at")
_DATA_FIELDS = ("data", "payload")
_TOOL_FAILED_DEFAULTS = (
    ("tool_name", "unknown"),
    ("status", "failed"),
    ("error_code", "unknown"),
    ("retryable", False),
)


def starts_plain_log(first: dict[str, Any]) -> bool:
    has = first.keys()
    return not (has >= {"event_id", "event_type"} or has >= {"sequence", "event_type", "data"})


def plain_event(fields: dict[str, Any], run_id: str, sequence: int) -> dict[str, Any]:
    """Map a plain line to an event's fields. What has no place of its own goes into `data`."""
    rest = dict(fields)
    event_type = _take(rest, _TYPE_FIELDS, str)
    timestamp = _take(rest, _TIME_FIELDS, (str, int, float))
    for found, what, names in (
        (event_type, "type", _TYPE_FIELDS),
        (timestamp, "time", _TIME_FIELDS),
    ):
        if found is None:
            raise InvalidEventError(f"the line has no {what}: looked for {', '.join(names)}")
    try:
        timestamp = parse_timestamp(timestamp)
    except ValueError as error:
        raise InvalidEventError(f"the line's time {error}") from None
    digest = hashlib.blake2b(
        ascii((event_type, str(timestamp))).encode(), digest_size=4
    ).hexdigest()
    event = {
        "event_id": f"line_{sequence}_{digest}",
        "run_id": run_id,
        "sequence": sequence,
        "timestamp": timestamp,
        "event_type": "_".join(event_type.split()),
        "source": _take(rest, ("source",), str) or "log",
    }
    duration = rest.get("duration_ms")
    if isinstance(duration, int | float) and type(duration) is not bool and 0 <= duration < 1e15:
        event["duration_ms"] = rest.pop("duration_ms")
    data = dict(_take(rest, _DATA_FIELDS, dict) or {})
    for key, value in rest.items():
        name = key
        while name in data:
            name = f"line.{name}"
        data[name] = value
    if event_type == "tool.failed":
        for key, default in (*_TOOL_FAILED_DEFAULTS, ("call_id", event["event_id"])):
            data.setdefault(key, default)
    return event | {"data": data}


def _take(fields: dict[str, Any], names: tuple[str, ...], kind: type | tuple[type, ...]) -> Any:
    return next((fields.pop(name) for name in names if isinstance(fields.get(name), kind)), None)
