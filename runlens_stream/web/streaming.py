"""What the SSE and WebSocket observers share: parameters, admission, and failure."""

import asyncio
import time
from collections.abc import Callable
from functools import lru_cache

from pydantic import Field
from starlette.types import Scope

from runlens_stream.bus.streams.batch import Batch
from runlens_stream.bus.streams.feed import NO_DIRECT_WRITER, DirectWriter
from runlens_stream.bus.streams.subscription import StreamRequest, Subscription
from runlens_stream.web.access import GRANT
from runlens_stream.web.context import Context
from runlens_stream.web.credentials import EVERYTHING, Grant
from runlens_stream.web.direct import direct_socket
from runlens_stream.web.endpoints import Count, TypesQuery
from runlens_stream.web.errors import ForbiddenError, UnauthorizedError

Encoder = Callable[[Batch], list[bytes]]
"""A batch as body chunks or messages."""


class StreamQuery(TypesQuery):
    cursor: str | None = Field(None, description="Resume after this cursor.")
    after_sequence: Count | None = Field(None, description="Start after this event of the run.")
    tail: Count | None = Field(None, description="Start with the run's last so many events.")
    follow: bool = Field(False, description="Stay open after the run has finished.")


async def open_subscription(
    context: Context, scope: Scope, run_id: str, query: StreamQuery
) -> Subscription:
    grant: Grant = scope.get(GRANT, EVERYTHING)
    if grant.run_id not in (None, run_id):
        raise ForbiddenError("a ticket may only read the run that it was made for")
    if grant.expires and grant.expires <= time.time():
        raise UnauthorizedError("the ticket or sign-in has expired")
    if grant.sign_in and scope["type"] == "websocket":  # which may have been admitted long ago
        await context.credentials.sign_outs.check(grant.sign_in)
    request = StreamRequest(
        run_id, query.types, query.cursor, query.after_sequence, query.tail, query.follow
    )
    return await context.bus.streams.open(request)


def close_with_grant(
    context: Context, scope: Scope, close: Callable[[], object]
) -> Callable[[], None] | None:
    """A stream does not outlive the ticket or sign-in that opened it.

    Returns what to call when the stream ends by itself, or None if its grant never ends.
    """
    grant: Grant = scope.get(GRANT, EVERYTHING)
    if grant.expires is None:
        return None
    expiry = asyncio.get_running_loop().call_later(grant.expires - time.time(), close)
    sign_in = grant.sign_in
    if sign_in is None:
        return expiry.cancel
    sign_outs = context.credentials.sign_outs
    sign_outs.add_listener(sign_in, close)
    context.bus.background.ensure_running(sign_outs.poll)

    def stop_watching() -> None:
        expiry.cancel()
        sign_outs.remove_listener(sign_in, close)

    return stop_watching


def direct_writer(scope: Scope, encode: Encoder) -> DirectWriter:
    """A way for the feed to write to this socket itself, where the server offers one."""
    socket = direct_socket(scope)
    return (_framing(socket.frame, encode), socket.write_now) if socket else NO_DIRECT_WRITER


@lru_cache(maxsize=256)
def _framing(frame: Callable[[bytes], bytes], encode: Encoder) -> Callable[[Batch], bytes]:
    """Cached, because subscribers share bytes if they share this function."""
    return lambda batch: b"".join(map(frame, encode(batch)))


def give_up(
    context: Context, scope: Scope, observer: str, run_id: str | None, error: Exception
) -> None:
    """Record a stream's failure. The client can resume from its cursor."""
    if isinstance(error, TimeoutError):
        error = TimeoutError(f"the client read nothing for {context.settings.send_timeout:g} s")
    context.bus.observer_errors.record(observer, error, run_id)
    if socket := direct_socket(scope):
        socket.abort()
