"""Events and logs as another writer makes them."""

import json
import time

from runlens_stream.events.timestamps import format_timestamp

FAILURE = {
    "tool_name": "read",
    "call_id": "c1",
    "status": "failed",
    "error_code": "not_found",
    "retryable": False,
}


def event(sequence, event_type="note", data=None, *, run_id="run", **fields):
    return {
        "event_id": f"e{sequence}",
        "run_id": run_id,
        "sequence": sequence,
        "timestamp": "2026-11-03T09:15:00Z",
        "event_type": event_type,
        "source": "test",
        "data": data or {},
    } | fields


def line(*args, **fields):
    return json.dumps(event(*args, **fields), ensure_ascii=False).encode() + b"\n"


def failure(sequence, *, seconds_ago=0, **fields):
    """Dated by the clock, since a rule ignores what happened before its first start."""
    timestamp = format_timestamp(time.time() - seconds_ago)
    return event(sequence, "tool.failed", FAILURE, timestamp=timestamp, **fields)


def failure_line(*args, **fields):
    return json.dumps(failure(*args, **fields)).encode() + b"\n"


def lines(first, last, **fields):
    return b"".join(line(sequence, **fields) for sequence in range(first, last + 1))


def log_path(root, run_id="run"):
    return root / run_id / "runtime" / "events.jsonl"


def append(root, content, run_id="run"):
    path = log_path(root, run_id)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as log:
        log.write(content)
    return path


def stored(root, run_id="run"):
    return [json.loads(text) for text in log_path(root, run_id).read_bytes().splitlines()]


def notes(count, size=0):
    return [{"event_type": "note", "data": {"text": "x" * size}} for _ in range(count)]
