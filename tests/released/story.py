"""What the release is given to store. Every name and secret here is made up.

Each run is written in two parts. `forward` runs between them, and the alert receiver goes down.
The tests of every release read this module, so a later release may only add names to it.
"""

import json
from pathlib import Path

# The checksums of a run that mentions its own folder depend on this path.
ROOT = Path("/tmp/runlens-release/runs")
SECRET = "made-up-secret-4f9a1c"
REPORT = "# Report\n\nThe walrus is well.\n"
SEARCHES = ["walrus", '"timed out"', "ledg*", "反馈", SECRET]
TRACE_ID = "0af7651916cd43dd8448eb211c80319c"
_AGENT_SPAN_ID = "b7ad6b7169203331"

# So that the answers do not depend on the day on which the data is opened.
_A_CENTURY = "36500d"


def settings(receiver_url):
    return {
        "public_url": "https://lens.example.com",
        "stall_after": _A_CENTURY,
        "alert_retry_for": _A_CENTURY,
        "alerts": [
            {
                "name": "hard-failures",
                "on": "tool.failed",
                "where": {"retryable": False},
                "webhook": f"{receiver_url}/hook",
            },
            {
                "name": "unrecovered",
                "on": "tool.failed",
                "where": {"retryable": True},
                "unless_recovered_within": "20s",
                "webhook": f"{receiver_url}/held",
            },
        ],
    }


def failure(tool_name, message, *, retryable):
    return {
        "tool_name": tool_name,
        "call_id": "c1",
        "status": "error",
        "error_code": "failed",
        "error_message": message,
        "retryable": retryable,
    }


def _call(tool_name, **arguments):
    return {"tool_name": tool_name, "call_id": "c1", "arguments": arguments}


def _run(run_id, minute, *steps):
    """Each step is a type and its data. A call's ending points at the step before it."""
    events = []
    for number, (event_type, data) in enumerate(steps, 1):
        event = {
            "event_id": f"{run_id}-{number}",
            "timestamp": f"2026-11-03T09:{minute:02}:{number:02}.250000Z",
            "event_type": event_type,
            "source": "agent",
            "data": data,
        }
        if event_type in ("llm.responded", "tool.completed", "tool.failed"):
            event["parent_event_id"] = events[-1]["event_id"]
            event["duration_ms"] = 12.5
        events.append(event)
    return events


_FINISHED = _run(
    "finished",
    1,
    ("run.started", {"name": "report"}),
    ("llm.requested", {"model": "m", "prompt": "Sum up the walrus 反馈"}),
    ("llm.responded", {"model": "m", "usage": {"input_tokens": 12, "output_tokens": 3}}),
    ("artifact.created", {"path": "artifacts/report.md"}),
    ("run.completed", {}),
)
_FAILED = _run(
    "failed",
    2,
    ("run.started", {"name": "export"}),
    ("tool.requested", _call("export", api_key=SECRET)),
    ("tool.failed", failure("export", "the export timed out", retryable=False)),
    ("run.failed", {"error_message": "nothing was exported"}),
)
_UNFINISHED = _run(
    "unfinished",
    3,
    ("run.started", {"name": "fetch"}),
    ("tool.requested", _call("fetch", topic="walrus")),
    ("tool.failed", failure("fetch", "the host is busy", retryable=True)),
)
_ARCHIVED = _run(
    "archived",
    4,
    ("run.started", {"name": "audit"}),
    ("tool.requested", _call("read", file="ledger.csv")),
    ("tool.failed", failure("read", "the ledger is locked", retryable=False)),
    ("run.completed", {}),
)
OUR_RUNS = {
    "finished": (_FINISHED[:2], _FINISHED[2:]),
    "unfinished": (_UNFINISHED[:2], _UNFINISHED[2:]),
    "failed": (_FAILED[:2], _FAILED[2:]),
    "archived": (_ARCHIVED, []),
}

_FOREIGN = [
    {**event, "run_id": "foreign", "sequence": sequence}
    for sequence, event in enumerate(
        _run(
            "foreign",
            5,
            ("run.started", {"name": "notes"}),
            ("tool.requested", _call("write", path=f"{ROOT}/foreign/walrus.md", api_key=SECRET)),
            ("tool.failed", failure("write", "the disk timed out", retryable=False)),
            ("run.completed", {}),
        ),
        1,
    )
]
_PLAIN = [
    {"ts": "2026-11-03T09:06:01Z", "type": "job started", "job": "walrus census"},
    {"ts": "2026-11-03T09:06:02Z", "type": "login", "password": SECRET},
    {"ts": "2026-11-03T09:06:03Z", "type": "step", "payload": {"rows": 7}},
    {"ts": "2026-11-03T09:06:04Z", "type": "job done"},
]
OTHER_WRITERS_LOGS = {
    "foreign/runtime/events.jsonl": (_FOREIGN[:3], _FOREIGN[3:]),
    "plain/events.jsonl": (_PLAIN[:2], _PLAIN[2:]),
}


def as_lines(objects):
    return "".join(json.dumps(one) + "\n" for one in objects)


def _otlp_request(name, attributes, **ids):
    span = {
        "traceId": TRACE_ID,
        "name": name,
        "startTimeUnixNano": "1793696820000000000",
        "endTimeUnixNano": "1793696821000000000",
        "attributes": [
            {"key": f"gen_ai.{key}", "value": {"stringValue": value}}
            for key, value in attributes.items()
        ],
        **ids,
    }
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}


TOOL_SPAN = _otlp_request(
    "execute_tool lookup",
    {"operation.name": "execute_tool", "tool.name": "lookup", "tool.call.id": "c7"},
    spanId="00f067aa0ba902b7",
    parentSpanId=_AGENT_SPAN_ID,
)
# The release never gets this one.
ROOT_SPAN = _otlp_request(
    "invoke_agent helpdesk",
    {"operation.name": "invoke_agent", "agent.name": "helpdesk"},
    spanId=_AGENT_SPAN_ID,
)
