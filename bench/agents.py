"""What recording costs an agent, and how fast spans are taken in."""

import itertools
import statistics
import subprocess
import sys
import time

import httpx2
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from bench.corpus import agent_run
from bench.report import figure, number, percentile
from bench.servers import RunLens, scratch
from runlens_stream import record
from runlens_stream.integrations.recording.recorder import recorder_for

SPANS_A_REQUEST = 512  # the SDKs' default
PATIENCE_SECONDS = 120


def emitting():
    """The time that `run.emit` takes from the agent, with fsync on."""
    for name, count, pause in (("back to back", 20_000, 0), ("1 ms apart", 2000, 0.001)):
        with scratch() as root:
            took = []
            with record("run", root=root) as run:
                for event in list(agent_run("run", count, finished=False)):
                    began = time.perf_counter()
                    run.emit(event["event_type"], event["data"])
                    took.append((time.perf_counter() - began) * 1e6)
                    if pause:
                        time.sleep(pause)
            assert run.flush()
            recorder_for(root, None).close()
        note = f"99th percentile {number(percentile(took, 0.99))} µs"
        figure(f"an emit, {name}", statistics.median(took), "µs", ("<", 100), note)


def importing():
    """`import runlens_stream` in a new interpreter."""

    def milliseconds(statement):
        code = (
            f"import time; at = time.perf_counter(); {statement}; print(time.perf_counter() - at)"
        )
        runs = [subprocess.check_output([sys.executable, "-c", code]) for _ in range(5)]
        return statistics.median(map(float, runs)) * 1000

    note = f"{number(milliseconds('from runlens_stream import record'))} ms with `record`"
    figure("import runlens_stream", milliseconds("import runlens_stream"), "ms", ("<", 200), note)


def _span(trace, index, size):
    """The last span of a trace is its agent; the others are model and tool calls in turn."""
    if index == size:
        attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "assistant"}
    elif index % 2:
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": "gpt-4o-mini",
            "gen_ai.input.messages": "What is the weather? " * 40,
            "gen_ai.usage.input_tokens": 100,
            "gen_ai.usage.output_tokens": 10,
        }
    else:
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": "get_weather",
            "gen_ai.tool.call.id": f"call_{trace}_{index}",
            "gen_ai.tool.call.arguments": f'{{"city": "Oslo", "day": {index}}}',
        }
    return {
        "trace_id": trace.to_bytes(16),
        "span_id": index.to_bytes(8),
        "parent_span_id": b"" if index == size else size.to_bytes(8),
        "name": attributes["gen_ai.operation.name"],
        "start_time_unix_nano": (1_800_000_000 + index % size) * 10**9,
        "end_time_unix_nano": (1_800_000_001 + index) * 10**9,
        "attributes": [
            {"key": key, "value": {"int_value" if type(value) is int else "string_value": value}}
            for key, value in attributes.items()
        ],
    }


def _requests(traces, size):
    spans = (_span(t + 1, index + 1, size) for t in range(traces) for index in range(size))
    while batch := list(itertools.islice(spans, SPANS_A_REQUEST)):
        resource = {"scope_spans": [{"spans": batch}]}
        yield ExportTraceServiceRequest(resource_spans=[resource]).SerializeToString()


def otlp_intake():
    """Spans a second over OTLP in protobuf: until stored, and until published as runs."""
    for traces, size in ((200, 100), (500, 10)):
        bodies, headers = list(_requests(traces, size)), {"Content-Type": "application/x-protobuf"}
        with RunLens() as server:
            with httpx2.Client(base_url=f"http://127.0.0.1:{server.port}", trust_env=False) as http:
                http.post("/v1/traces", headers=headers).raise_for_status()  # loads protobuf
                began = time.perf_counter()
                for body in bodies:
                    http.post("/v1/traces", content=body, headers=headers).raise_for_status()
                stored = time.perf_counter() - began
            while len(list(server.root.glob("otlp-*/runtime/events.jsonl"))) < traces:
                assert time.perf_counter() - began < PATIENCE_SECONDS
                time.sleep(0.05)
            published = time.perf_counter() - began
        spans, shape = traces * size, f"{size} spans a run"
        figure(f"OTLP intake, {shape}", spans / stored, "spans/s", (">=", 5000))
        note = f"{number(traces / published)} new runs a second"
        figure(f"OTLP spans published, {shape}", spans / published, "spans/s", note=note)


WORKLOADS = (emitting, importing, otlp_intake)
