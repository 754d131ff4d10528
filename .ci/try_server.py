"""Starts the server of this Python's installation, and streams events through it.

It imports only what that installation must have. `--otlp` needs the `otel` extra.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx2
from websockets.sync.client import connect

PATIENCE = 30


def check_dashboard(api):
    assert "<!doctype html>" in api.get("/").text.lower()


def check_sse(api):
    with api.sse("/api/runs/sse/stream") as stream:
        frames = (frame for frame in stream if frame.data)
        assert next(frames).event == "stream.ready"
        api.post("/api/runs/sse/events", json={"event_type": "run.completed"}).raise_for_status()
        assert json.loads(next(frames).data)["event_type"] == "run.completed"


def check_websocket(api):
    address = f"ws://127.0.0.1:{api.base_url.port}/api/ws?run_id=ws"
    with connect(address, proxy=None) as socket:
        assert json.loads(socket.recv(PATIENCE))["type"] == "stream.ready"
        api.post("/api/runs/ws/events", json={"event_type": "run.completed"}).raise_for_status()
        assert json.loads(socket.recv(PATIENCE))["events"][0]["event_type"] == "run.completed"


def check_otlp(api):
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    request = ExportTraceServiceRequest()
    span = request.resource_spans.add().scope_spans.add().spans.add()
    span.trace_id = b"t" * 16
    span.span_id = b"s" * 8
    span.start_time_unix_nano = 1_000_000_000
    span.end_time_unix_nano = 2_000_000_000
    span.attributes.add(key="gen_ai.operation.name").value.string_value = "chat"
    body = request.SerializeToString()
    headers = {"Content-Type": "application/x-protobuf"}
    with api.sse("/api/stream", params={"named": True}) as stream:
        names = (frame.event for frame in stream)
        assert "stream.ready" in names
        api.post("/v1/traces", content=body, headers=headers).raise_for_status()
        assert "llm.responded" in names


def main():
    os.environ["RUNLENS_HEARTBEAT"] = str(2 * PATIENCE)  # so that a silent stream times out
    command = [Path(sys.executable).with_name("runlens-stream"), "serve", "--port", "0"]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server,
    ):
        try:
            url = server.stdout.readline().split()[-1]
            with httpx2.Client(base_url=url, trust_env=False, timeout=PATIENCE) as api:
                check_dashboard(api)
                check_sse(api)
                check_websocket(api)
                if "--otlp" in sys.argv:
                    check_otlp(api)
        finally:
            server.terminate()
    assert server.returncode == 0


if __name__ == "__main__":
    main()
