"""uvicorn's protocols, offering the extension that `web/direct.py` describes."""

from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame, Opcode
from websockets.http11 import Request

from runlens_stream.web.direct import EXTENSION


class HttpProtocol(HttpToolsProtocol):
    def on_message_begin(self) -> None:
        super().on_message_begin()
        cast("dict[str, Any]", self.scope)["extensions"] = {EXTENSION: self}

    def frame(self, payload: bytes) -> bytes:
        # uvicorn chunks every response that has no length.
        return b"%x\r\n%s\r\n" % (len(payload), payload)

    def write_now(self, framed: bytes) -> bool:
        if self.flow.write_paused or self.transport.is_closing():
            return False
        self.transport.write(framed)
        return True

    def abort(self) -> None:
        self.cycle.disconnected = True  # or uvicorn logs the unfinished response as our fault
        self.transport.abort()


class WebSocketProtocol(WebSocketsSansIOProtocol):
    """Frames can be shared because per-message deflate is off."""

    def handle_connect(self, event: Request) -> None:
        super().handle_connect(event)
        if not self.close_sent:
            cast("dict[str, Any]", self.scope)["extensions"][EXTENSION] = self

    def frame(self, payload: bytes) -> bytes:
        return Frame(Opcode.TEXT, payload).serialize(mask=False)

    def write_now(self, framed: bytes) -> bool:
        if self.close_sent or not self.writable.is_set() or self.transport.is_closing():
            return False
        self.transport.write(framed)
        return True

    def abort(self) -> None:
        self.transport.abort()
