"""Answering HTTP/1.0, which has no chunks. nginx speaks it to its upstreams unless told not to."""

import sys
from typing import Any

from uvicorn.protocols.http.httptools_impl import RequestResponseCycle

_KEEP_ALIVE = (b"connection", b"keep-alive")


def respond_without_chunks(cycle: RequestResponseCycle) -> None:
    """End a response that has no length by closing the connection. Call it before the app runs.

    uvicorn closes after every HTTP/1.0 response, but chunks all the same. It is led to take the
    response for one of a known length, which turns out to be right with the last piece.
    """
    send = cycle.send
    has_length = True

    async def send_unchunked(message: Any) -> None:
        nonlocal has_length
        if message["type"] == "http.response.start":
            headers = [header for header in message.get("headers", ()) if header != _KEEP_ALIVE]
            message = {**message, "headers": headers}
            has_length = any(name == b"content-length" for name, _ in headers)
            if not has_length:
                cycle.chunked_encoding = False
                cycle.expected_content_length = sys.maxsize
        elif not has_length and not message.get("more_body"):
            cycle.expected_content_length = len(message.get("body", b""))
        await send(message)

    cycle.send = send_unchunked  # type: ignore[method-assign]
    cycle.waiting_for_100_continue = False  # HTTP/1.0 has no interim responses either
