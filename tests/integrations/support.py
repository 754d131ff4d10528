"""Reading recorded runs, running an agent in a process, and making OTLP requests."""

import subprocess
import sys
import textwrap

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from runlens_stream import aggregate_metrics
from runlens_stream.events.filters import TypeFilter
from runlens_stream.queries.runs import page_events
from runlens_stream.stores.reading import find_run
from tests.support.logs import stored
from tests.support.servers import environment
from tests.support.waiting import PATIENCE

TRACE = "ab" * 16
PROTOBUF = {"Content-Type": "application/x-protobuf"}


def runs_in(root):
    return [stored(root, log.parts[-3]) for log in sorted(root.glob("*/runtime/events.jsonl"))]


async def events_of(bus, run_id):
    if await bus.store.run(run_id) is None:
        return []
    run = await find_run(bus.store, run_id, whole=True)
    page = await page_events(bus.store, run, 0, TypeFilter.parse(None), 10_000)
    return [record.fields() for record in page.records]


def types(events):
    return [event["event_type"] for event in events]


def of_type(events, event_type):
    return [event for event in events if event["event_type"] == event_type]


def counts(events):
    """Model calls, tokens in and out, and tools requested, succeeded and failed."""
    metrics = aggregate_metrics(events)
    tokens = metrics["token_usage"]
    calls = metrics["tool_calls"].values()
    return metrics["llm_calls"], tokens["input_tokens"], tokens["output_tokens"], *calls


def holds(root, text):
    return any(text.encode() in path.read_bytes() for path in root.rglob("*") if path.is_file())


def run_python(code, cwd, *, without=(), **env):
    """`without` names modules and distributions that are to look uninstalled."""
    hide = f"""
        import importlib.metadata, sys
        found = importlib.metadata.distributions
        importlib.metadata.distributions = lambda **given: (
            () if str(given.get("name")).startswith({tuple(without)!r}) else found(**given)
        )
        sys.modules.update(dict.fromkeys({tuple(without)!r}))
    """
    script = textwrap.dedent(hide) + textwrap.dedent(code)
    return subprocess.run(
        [sys.executable, "-c", script],
        cwd=cwd,
        env=environment(**env),
        capture_output=True,
        text=True,
        timeout=2 * PATIENCE,
    )


def span_id(number):
    return f"{number:016x}"


def span(number, parent, operation, start, end, error=None, **attributes):
    """In OTLP's JSON form. In attribute names, `__` stands for a dot."""
    if operation:
        attributes["gen_ai.operation.name"] = operation
    return {
        "traceId": TRACE,
        "spanId": span_id(number),
        "parentSpanId": span_id(parent) if parent else "",
        "name": f"{operation} n{number}",
        "startTimeUnixNano": str((1_800_000_000 + start) * 10**9),
        "endTimeUnixNano": str((1_800_000_000 + end) * 10**9),
        "status": {} if error is None else {"code": 2, "message": error},
        "attributes": [
            {
                "key": key.replace("__", "."),
                "value": {"intValue" if isinstance(value, int) else "stringValue": str(value)},
            }
            for key, value in attributes.items()
        ],
    }


def chat(number, parent, start, end, **attributes):
    usage = {"gen_ai__usage__input_tokens": 100, "gen_ai__usage__output_tokens": 10}
    return span(number, parent, "chat", start, end, **usage, **attributes)


def as_json(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}


def as_protobuf(*spans):
    request = ExportTraceServiceRequest()
    scoped = request.resource_spans.add().scope_spans.add()
    for given in spans:
        made = scoped.spans.add(
            trace_id=bytes.fromhex(given["traceId"]),
            span_id=bytes.fromhex(given["spanId"]),
            parent_span_id=bytes.fromhex(given["parentSpanId"]),
            name=given["name"],
            start_time_unix_nano=int(given["startTimeUnixNano"]),
            end_time_unix_nano=int(given["endTimeUnixNano"]),
            status=given["status"],
        )
        for pair in given["attributes"]:
            ((kind, text),) = pair["value"].items()
            value = {"int_value": int(text)} if kind == "intValue" else {"string_value": text}
            made.attributes.add(key=pair["key"], value=value)
    return request.SerializeToString()
