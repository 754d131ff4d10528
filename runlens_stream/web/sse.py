"""The Server-Sent Events observer."""

from collections.abc import AsyncGenerator

from pydantic import Field
from sse_starlette import EventSourceResponse
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from runlens_stream.bus.streams.batch import Batch
from runlens_stream.bus.streams.subscription import Subscription
from runlens_stream.errors import StoreUnavailableError, TooManySubscribersError
from runlens_stream.events.model import ALL_RUNS, check_run_id
from runlens_stream.web.context import Context
from runlens_stream.web.direct import direct_socket
from runlens_stream.web.endpoints import Endpoint
from runlens_stream.web.sse_frames import EVENT_STREAM, encode_batch, refusal_response
from runlens_stream.web.streaming import (
    StreamQuery,
    close_with_grant,
    direct_writer,
    give_up,
    open_subscription,
)


class SseQuery(StreamQuery):
    named: bool = Field(False, description="Name each frame by its event's type.")


def _encode_named(batch: Batch) -> list[bytes]:
    return [encode_batch(batch, named=True)]


def _encode_unnamed(batch: Batch) -> list[bytes]:
    return [encode_batch(batch, named=False)]


async def _frames(
    scope: Scope, subscription: Subscription, *, named: bool
) -> AsyncGenerator[bytes, None]:
    yield b"retry: 1000\n\n"
    encode = _encode_named if named else _encode_unnamed
    batches = subscription.batches(direct_writer(scope, encode))
    try:
        async for batch in batches:
            yield batch.encoded(encode)[0]
            del batch  # an idle subscriber must not keep its last batch alive
    finally:
        await batches.aclose()


class SseStream(EventSourceResponse):
    """Sends `frames`, which are made from `subscription`, within the server's limits."""

    def __init__(
        self, context: Context, subscription: Subscription, frames: AsyncGenerator[bytes, None]
    ) -> None:
        self._context = context
        self._subscription = subscription
        # The hub's heartbeat carries the cursor, and takes the place of a ping task each.
        super().__init__(frames, ping=0, send_timeout=context.settings.send_timeout)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self._context.admit_subscriber()
        except TooManySubscribersError as refusal:
            await refusal_response(scope, refusal)(scope, receive, send)
            return
        stop_watching = close_with_grant(self._context, scope, self._subscription.close)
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
            if stop_watching:
                stop_watching()


async def _stream(context: Context, request: Request, run_id: str, query: SseQuery) -> Response:
    # A browser's reconnect repeats the first URL, so the header has to win.
    if last_event_id := request.headers.get("last-event-id"):
        query = query.model_copy(update={"cursor": last_event_id})
    try:
        subscription = await open_subscription(context, request.scope, run_id, query)
    except StoreUnavailableError as error:
        return refusal_response(request.scope, error)
    if last_event_id and subscription.is_over:
        return Response(status_code=204)
    frames = _frames(request.scope, subscription, named=query.named)
    return SseStream(context, subscription, frames)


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
