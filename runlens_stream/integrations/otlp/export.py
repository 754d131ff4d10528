"""Sending runs to an OpenTelemetry collector, from a stored cursor."""

import asyncio
import os

import httpx2
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.proto.trace.v1.trace_pb2 import Span
from opentelemetry.util.re import parse_env_headers

from runlens_stream.bus.event_bus import EventBus
from runlens_stream.events.entries import Position
from runlens_stream.integrations.history import events_until
from runlens_stream.integrations.otlp.decoding import PROTOBUF
from runlens_stream.integrations.otlp.encoding import RunSpans, encode_request
from runlens_stream.integrations.otlp.traces import came_by_otlp
from runlens_stream.integrations.recent import Recent
from runlens_stream.integrations.retries import retry_delays
from runlens_stream.jobs.consumer import Consumer, Stretch

NAME = "otlp-export"
_PATH = "/v1/traces"
_BATCH_SPANS = 512
_BATCH_STRETCHES = 64
_TIMEOUT_SECONDS = 10
_LONGEST_WAIT_SECONDS = 60


class Exporter:
    def __init__(self, bus: EventBus, endpoint: str) -> None:
        """The endpoint may be a collector's base URL or the full one."""
        url = httpx2.URL(endpoint)
        self._bus = bus
        self._url = url.copy_with(path=url.path.rstrip("/").removesuffix(_PATH) + _PATH)
        self._consumer = Consumer(bus, NAME, history=True)
        self._runs: Recent[str, tuple[Position, RunSpans]] = Recent(1024)
        self._service_name = os.environ.get("OTEL_SERVICE_NAME") or "runlens-stream"
        given = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_HEADERS") or os.environ.get(
            "OTEL_EXPORTER_OTLP_HEADERS", ""
        )
        self._headers = {**parse_env_headers(given, liberal=True), "content-type": PROTOBUF}

    async def run(self) -> None:
        await self._consumer.lead(self._export)

    async def _export(self) -> None:
        async with httpx2.AsyncClient(headers=self._headers, timeout=_TIMEOUT_SECONDS) as http:
            while True:
                if spans := await self._next_batch():
                    await self._deliver(http, spans)
                await self._consumer.commit()

    async def _next_batch(self) -> list[Span]:
        spans: list[Span] = []
        for taken in range(_BATCH_STRETCHES):
            stretch = await self._consumer.next(0 if taken else None)
            if stretch and not came_by_otlp(stretch.run_id):
                spans += await self._spans_of(stretch)
            if stretch is None or len(spans) >= _BATCH_SPANS:
                break
        return spans

    async def _spans_of(self, stretch: Stretch) -> list[Span]:
        position, run = self._runs.pop(stretch.run_id, (None, None))
        if run is None or position != stretch.before:
            # The calls that were open at the cursor are in the log, so they need no storing.
            run = RunSpans(stretch.run_id)
            async for event in events_until(self._bus, stretch.run_id, stretch.before):
                run.add(event)
        spans = [run.add(record.fields()) for record in stretch.records]
        if not run.is_finished:
            self._runs[stretch.run_id] = stretch.end, run
        return [span for span in spans if span is not None]

    async def _deliver(self, http: httpx2.AsyncClient, spans: list[Span]) -> None:
        """Return once the collector has the spans, or has called them invalid."""
        body, errors = encode_request(spans, self._service_name), self._bus.observer_errors
        for delay in retry_delays(_LONGEST_WAIT_SECONDS):
            try:
                reply = await http.post(self._url, content=body)
            except httpx2.HTTPError as error:
                # Only the type: the text can hold the URL or a header, and so a credential.
                errors.record(NAME, f"cannot reach the collector: {type(error).__name__}")
                await asyncio.sleep(delay)
                continue
            if reply.status_code == 413 and (half := len(spans) // 2):
                await self._deliver(http, spans[:half])
                return await self._deliver(http, spans[half:])
            if reply.is_success or reply.status_code in (400, 413):
                if rejected := _rejected(reply) if reply.is_success else len(spans):
                    errors.record(NAME, f"the collector rejected {rejected} spans for good")
                return None
            # Also a wrong key or path: once that is mended, nothing is missing.
            errors.record(NAME, f"the collector answered HTTP {reply.status_code}")
            await asyncio.sleep(max(delay, _asked_wait(reply)))
        return None


def _rejected(reply: httpx2.Response) -> int:
    try:
        return ExportTraceServiceResponse.FromString(reply.content).partial_success.rejected_spans
    except DecodeError:
        return 0


def _asked_wait(reply: httpx2.Response) -> float:
    seconds = reply.headers.get("retry-after", "")
    return min(float(seconds), 3600) if seconds.isdecimal() else 0
