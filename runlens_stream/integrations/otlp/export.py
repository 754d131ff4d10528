"""Sending runs to an OpenTelemetry collector, from a stored cursor.

OTLP allows a request to be sent again only after 429, 502, 503, 504 or no answer. A batch that
gets any other error is dropped. But while the collector turns down the key or the path, the stored
cursor stays where it is, so that a restart with mended settings sends all that it has missed.
"""

import asyncio
import os
from collections.abc import Sequence
from functools import partial

import httpx2
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.proto.trace.v1.trace_pb2 import Span
from opentelemetry.util.re import parse_env_headers

from runlens_stream._support.cache import LruCache
from runlens_stream._support.retries import Backoff, BatchRefusedError, retry_after, send_in_halves
from runlens_stream.bus.event_bus import EventBus
from runlens_stream.bus.follower import Chunk
from runlens_stream.events.entries import START, Position
from runlens_stream.integrations.otlp.decoding import PROTOBUF
from runlens_stream.integrations.otlp.encoding import RunSpans, encode_request
from runlens_stream.integrations.otlp.traces import came_by_otlp
from runlens_stream.jobs.consumer import Consumer
from runlens_stream.stores.reading import read_records

NAME = "otlp-export"
_PATH = "/v1/traces"
_BATCH_SPANS = 512
_BATCH_CHUNKS = 64
_TIMEOUT_SECONDS = 10
_BACKOFF = Backoff(first=0.25, longest=60)
_RETRYABLE = (429, 502, 503, 504)
_WRONG_SETTINGS = (301, 302, 303, 307, 308, 401, 403, 404, 405, 407, 415)
_WRONG_PATH = (404, 405)


class Exporter:
    def __init__(self, bus: EventBus, endpoint: str) -> None:
        """The endpoint may be a collector's base URL or the full one."""
        self._store = bus.store
        self._errors = bus.observer_errors
        self._urls = _possible_urls(httpx2.URL(endpoint))
        self._is_turned_down = False
        self._consumer = Consumer(bus, NAME, history=True)
        self._runs: LruCache[str, tuple[Position, RunSpans]] = LruCache(1024)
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
                    await send_in_halves(spans, partial(self._post, http), self._skip)
                if not self._is_turned_down:
                    await self._consumer.commit()

    async def _next_batch(self) -> list[Span]:
        spans: list[Span] = []
        for taken in range(_BATCH_CHUNKS):
            chunk = await self._consumer.next(0 if taken else None)
            if chunk and not came_by_otlp(chunk.run_id):
                spans += await self._spans_of(chunk)
            if chunk is None or len(spans) >= _BATCH_SPANS:
                break
        return spans

    async def _spans_of(self, chunk: Chunk) -> list[Span]:
        position, run = self._runs.pop(chunk.run_id) or (None, None)
        if run is None or position != chunk.before:
            # The calls that were open at the cursor are in the log, so they need no storing.
            run = RunSpans(chunk.run_id)
            async for record in read_records(self._store, chunk.run_id, START, chunk.before):
                run.add(record.fields())
        spans = [run.add(record.fields()) for record in chunk.records]
        if not run.is_finished:
            self._runs[chunk.run_id] = chunk.end, run
        return [span for span in spans if span is not None]

    async def _post(self, http: httpx2.AsyncClient, spans: Sequence[Span]) -> None:
        """Return once the collector has the spans, or has refused them."""
        body = encode_request(list(spans), self._service_name)
        for url in self._urls:
            reply = await self._final_reply(http, url, body)
            if reply.status_code not in _WRONG_PATH:
                break
        if reply.status_code == 413:
            raise BatchRefusedError
        answer = f"the collector answered HTTP {reply.status_code}"
        if reply.is_success:
            self._urls = [url]
            self._is_turned_down = False
            self._report_rejected(_rejected(reply))
        elif reply.status_code in _WRONG_SETTINGS:
            self._is_turned_down = True
            self._errors.record(NAME, f"{answer}: check the endpoint and its headers, and restart")
        else:
            self._errors.record(NAME, f"{answer}, so {len(spans)} spans are dropped")

    async def _final_reply(
        self, http: httpx2.AsyncClient, url: httpx2.URL, body: bytes
    ) -> httpx2.Response:
        failures = 0
        while True:
            failures += 1
            try:
                reply = await http.post(url, content=body)
            except httpx2.HTTPError as error:
                # Only the type: the text can hold the URL or a header, and so a credential.
                self._errors.record(NAME, f"cannot reach the collector: {type(error).__name__}")
                await asyncio.sleep(_BACKOFF.delay(failures))
                continue
            if reply.status_code not in _RETRYABLE:
                return reply
            self._errors.record(NAME, f"the collector answered HTTP {reply.status_code}")
            await asyncio.sleep(_BACKOFF.delay(failures, retry_after(reply.headers)))

    async def _skip(self, _span: Span, _refusal: BatchRefusedError) -> None:
        self._report_rejected(1)

    def _report_rejected(self, count: int) -> None:
        if count:
            self._errors.record(NAME, f"the collector rejected {count} spans for good")


def _possible_urls(endpoint: httpx2.URL) -> list[httpx2.URL]:
    """A path is taken as the full one. Only if nothing is served there is it a base."""
    base = endpoint.path.rstrip("/")
    standard = endpoint.copy_with(path=base.removesuffix(_PATH) + _PATH)
    return [standard] if not base or base.endswith(_PATH) else [endpoint, standard]


def _rejected(reply: httpx2.Response) -> int:
    try:
        return ExportTraceServiceResponse.FromString(reply.content).partial_success.rejected_spans
    except DecodeError:
        return 0
