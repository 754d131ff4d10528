"""The Server-Sent Events observer."""

from collections.abc import AsyncGenerator

from pydantic import Field
from pydantic_core import to_json
from sse_starlette import EventSourceResponse
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from runlens_stream.bus.streams.batch import Batch
from runlens_stream.bus.streams.subscription import Subscription
from runlens_stream.errors import RunLensError, StoreUnavailableError, TooManySubscribersError
from runlens_stream.events.entries import Record
from runlens_stream.events.model import ALL_RUNS, check_run_id
from runlens_stream.web.context import Context
from runlens_stream.web.direct import direct_socket
from runlens_stream.web.endpoints import Endpoint
from runlens_stream.web.errors import RETRY_SECONDS, error_response
from runlens_stream.web.streaming import (
    StreamQuery,
    close_on_expiry,
    direct_writer,
    give_up,
    open_subscription,
)

EVENT_STREAM = "text/event-stream"
# A browser would take a frame with one of these names for an event of the connection itself.
_BROWSER_EVENTS = ("error", "open")


class SseQuery(StreamQuery):
    named: bool = Field(False, description="Name each frame by its event's type.")


def encode_batch(batch: Batch, *, named: bool) -> bytes:
    if not batch.items:
        return b": heartbeat\nid: %s\n\n" % batch.cursor.encode()
    frames = []
    name: str
    for cursor, item in batch.items:
        if not isinstance(item, Record):
            name, data = item.type, to_json(item.data | {"cursor": cursor})
        elif named and item.event_type not in _BROWSER_EVENTS:
            name, data = item.event_type, item.encoded
        else:
            frames.append(b"id: %s\ndata: %s\n\n" % (cursor.encode(), item.encoded))
            continue
        frames.append(b"id: %s\nevent: %s\ndata: %s\n\n" % (cursor.encode(), name.encode(), data))
    return b"".join(frames)


def _encode_named(batch: Batch) -> list[bytes]:
    return [encode_batch(batch, named=True)]


def _encode_unnamed(batch: Batch) -> list[bytes]:
    return [encode_batch(batch, named=False)]


class SseStream(EventSourceResponse):
    def __init__(
        self, context: Context, scope: Scope, subscription: Subscription, *, named: bool
    ) -> None:
        self._context = context
        self._subscription = subscription
        # The hub's heartbeat carries the cursor, and takes the place of a ping task each.
        super().__init__(
            self._frames(scope, named), ping=0, send_timeout=context.settings.send_timeout
        )

    async def _frames(self, scope: Scope, named: bool) -> AsyncGenerator[bytes, None]:
        yield b"retry: 1000\n\n"
        encode = _encode_named if named else _encode_unnamed
        batches = self._subscription.batches(direct_writer(scope, encode))
        try:
            async for batch in batches:
                yield batch.encoded(encode)[0]
                del batch  # an idle subscriber must not keep its last batch alive
        finally:
            await batches.aclose()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self._context.admit_subscriber()
        except TooManySubscribersError as refusal:
            await _refuse(scope, refusal)(scope, receive, send)
            return
        expiry = close_on_expiry(scope, self._subscription.close)
        try:
            await super().__call__(scope, receive, send)
            socket = direct_socket(scope)
            if self.active and socket and not socket.write_now(b""):  # stalled at shutdown
                socket.abort()
        except Exception as error:  # noqa: BLE001 - a failing observer disturbs nothing
            if isinstance(error, TimeoutError) or not isinstance(error, OSError):  # or a disconnect
                give_up(self._context, scope, "sse", self._subscription.request.run_id, error)
        finally:
            self._context.subscribers -= 1
            if expiry:
                expiry.cancel()


def _refuse(scope: Scope, error: RunLensError) -> Response:
    """An EventSource gives up for good on an error status, so it is told to come back instead."""
    if EVENT_STREAM not in Headers(scope=scope).get("accept", ""):
        return error_response(error)
    frame = b"retry: %d\nevent: stream.refused\ndata: %s\n\n" % (
        RETRY_SECONDS * 1000,
        to_json(error.describe()),
    )
    return Response(frame, headers={"Cache-Control": "no-store"}, media_type=EVENT_STREAM)


async def _stream(context: Context, request: Request, run_id: str, query: SseQuery) -> Response:
    # A browser's reconnect repeats the first URL, so the header has to win.
    if last_event_id := request.headers.get("last-event-id"):
        query = query.model_copy(update={"cursor": last_event_id})
    try:
        subscription = await open_subscription(context, request.scope, run_id, query)
    except StoreUnavailableError as error:
        return _refuse(request.scope, error)
    if last_event_id and subscription.is_over:
        return Response(status_code=204)
    return SseStream(context, request.scope, subscription, named=query.named)


async def stream_run(context: Context, request: Request, query: SseQuery) -> Response:
    """One run's events, stored and then live. A run that does not exist yet is waited for."""
    return await _stream(context, request, check_run_id(request.path_params["run_id"]), query)


async def stream_all_runs(context: Context, request: Request, query: SseQuery) -> Response:
    """The events of all runs, from now or from `cursor`."""
    return await _stream(context, request, ALL_RUNS, query)


ENDPOINTS = (
    Endpoint("GET", "/api/runs/{run_id}/stream", stream_run, EVENT_STREAM, SseQuery),
    Endpoint("GET", "/api/stream", stream_all_runs, EVENT_STREAM, SseQuery),
)
