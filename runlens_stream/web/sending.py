"""Sending a plain response at the client's pace, and dropping a client that takes nothing."""

import asyncio
from collections.abc import Iterator

from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from runlens_stream.events.limits import KIB
from runlens_stream.web.direct import direct_socket

# A server buffers whatever it is handed at once, and waits for the client only between sends.
PIECE_BYTES = 64 * KIB


class PacedResponse(Response):
    """Sends another response in pieces, and gives up if one has to wait for `timeout` seconds."""

    def __init__(self, response: Response, timeout: float) -> None:
        self._response = response
        self._timeout = timeout

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        socket = direct_socket(scope)
        if socket:
            socket.limit_backlog(PIECE_BYTES)
        try:
            async with asyncio.timeout(None) as deadline:

                async def send_in_pieces(message: Message) -> None:
                    for piece in _pieces(message):
                        deadline.reschedule(asyncio.get_running_loop().time() + self._timeout)
                        await send(piece)
                    deadline.reschedule(None)  # the time that we take is not the client's

                await self._response(scope, receive, send_in_pieces)
        except TimeoutError:
            # Any other server closes the connection, since the response is left unfinished.
            if socket:
                socket.abort()


def _pieces(message: Message) -> Iterator[Message]:
    body = message.get("body", b"")
    if len(body) <= PIECE_BYTES:
        yield message
        return
    for start in range(0, len(body), PIECE_BYTES):
        end = start + PIECE_BYTES
        more_body = end < len(body) or message.get("more_body", False)
        yield {"type": "http.response.body", "body": body[start:end], "more_body": more_body}
