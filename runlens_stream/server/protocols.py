"""uvicorn's protocols, offering the extension that `web/direct.py` describes."""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.flow_control import HIGH_WATER_LIMIT
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame, Opcode
from websockets.http11 import Request

from runlens_stream.web.direct import EXTENSION


def _write_now(transport: asyncio.Transport, framed: bytes) -> bool:
    if transport.is_closing() or transport.get_write_buffer_size() > HIGH_WATER_LIMIT:
        return False
    transport.write(framed)
    return True


class HttpProtocol(HttpToolsProtocol):
    def on_message_begin(self) -> None:
        super().on_message_begin()
        cast("dict[str, Any]", self.scope)["extensions"] = {EXTENSION: self}

    @staticmethod
    def frame(payload: bytes) -> bytes:
        # uvicorn chunks every response that has no length.
        return b"%x\r\n%s\r\n" % (len(payload), payload)

    def write_now(self, framed: bytes) -> bool:
        return _write_now(self.transport, framed)

    def abort(self) -> None:
        self.cycle.disconnected = True  # or uvicorn logs the unfinished response as our fault
        self.transport.abort()


class WebSocketProtocol(WebSocketsSansIOProtocol):
    """Frames can be shared because per-message deflate is off."""

    def handle_connect(self, event: Request) -> None:
        super().handle_connect(event)
        if not self.close_sent:
            cast("dict[str, Any]", self.scope)["extensions"][EXTENSION] = self

    @staticmethod
    def frame(payload: bytes) -> bytes:
        return Frame(Opcode.TEXT, payload).serialize(mask=False)

    def write_now(self, framed: bytes) -> bool:
        return not self.close_sent and _write_now(self.transport, framed)

    def abort(self) -> None:
        self.transport.abort()
