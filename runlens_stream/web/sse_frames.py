"""Events, notices and refusals as Server-Sent Events."""

from pydantic_core import to_json
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import Scope

from runlens_stream.bus.streams.batch import Batch
from runlens_stream.errors import RunLensError
from runlens_stream.events.entries import Record
from runlens_stream.web.errors import RETRY_SECONDS, error_response

EVENT_STREAM = "text/event-stream"
# A browser would take a frame with one of these names for an event of the connection itself.
_BROWSER_EVENTS = ("error", "open")
# JSON escapes every other character at which `str.splitlines` and its like end a line.
_LINE_BREAKS = {chr(code).encode(): b"\\u%04x" % code for code in (0x85, 0x2028, 0x2029)}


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
    return escape_line_breaks(b"".join(frames))


def refusal_response(scope: Scope, error: RunLensError) -> Response:
    """An EventSource gives up for good on an error status, so it is told to come back instead."""
    is_ag_ui = scope["path"].endswith("/ag-ui")  # whose clients would take the frame for an event
    if is_ag_ui or EVENT_STREAM not in Headers(scope=scope).get("accept", ""):
        return error_response(error)
    frame = b"retry: %d\nevent: stream.refused\ndata: %s\n\n" % (
        RETRY_SECONDS * 1000,
        escape_line_breaks(to_json(error.describe())),
    )
    return Response(frame, headers={"Cache-Control": "no-store"}, media_type=EVENT_STREAM)


def escape_line_breaks(frames: bytes) -> bytes:
    """They occur only inside JSON strings: no cursor or event type can hold one."""
    if not frames.isascii():
        for line_break, escape in _LINE_BREAKS.items():
            frames = frames.replace(line_break, escape)
    return frames
