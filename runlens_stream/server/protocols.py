"""uvicorn's protocols, offering the extension that `web/direct.py` describes."""

import asyncio
import socket
import sys
from functools import partial
from typing import Any, cast

from uvicorn.protocols.http.flow_control import HIGH_WATER_LIMIT
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame, Opcode
from websockets.http11 import Request

from runlens_stream.server.heads import LimitingHeads
from runlens_stream.server.http10 import respond_without_chunks
from runlens_stream.server.stalls import DroppingStalledClients
from runlens_stream.server.upgrades import DecliningUpgrades
from runlens_stream.web.direct import EXTENSION

# TCP_NOTSENT_LOWAT, from <netinet/tcp.h>. Pythons built for old systems, as conda's are, lack it.
_UNSENT_LIMIT = 0x201 if sys.platform == "darwin" else 25


def _write_now(transport: asyncio.Transport, framed: bytes) -> bool:
    if transport.is_closing() or transport.get_write_buffer_size() > HIGH_WATER_LIMIT:
        return False
    transport.write(framed)
    return True


def _limit_backlog(transport: asyncio.Transport, size: int) -> None:
    if not transport.is_closing():
        connection = transport.get_extra_info("socket")
        connection.setsockopt(socket.IPPROTO_TCP, _UNSENT_LIMIT, size)


class HttpProtocol(LimitingHeads, DecliningUpgrades, DroppingStalledClients):
    def on_message_begin(self) -> None:
        super().on_message_begin()
        cast("dict[str, Any]", self.scope)["extensions"] = {EXTENSION: self}

    def on_headers_complete(self) -> None:
        earlier_cycle = self.cycle
        super().on_headers_complete()
        if self.scope["http_version"] == "1.0" and self.cycle is not earlier_cycle:
            cast("dict[str, Any]", self.scope)["extensions"][EXTENSION] = _Unchunked(self)
            respond_without_chunks(self.cycle)

    @staticmethod
    def frame(payload: bytes) -> bytes:
        # uvicorn chunks every response that has no length.
        return b"%x\r\n%s\r\n" % (len(payload), payload)

    def write_now(self, framed: bytes) -> bool:
        return _write_now(self.transport, framed)

    def limit_backlog(self, size: int) -> None:
        _limit_backlog(self.transport, size)


def http_protocol(send_timeout: float) -> type[asyncio.Protocol]:
    """For uvicorn's `http` option, which only ever calls it."""
    return cast("type[asyncio.Protocol]", partial(HttpProtocol, send_timeout=send_timeout))


class _Unchunked:
    """The extension for an HTTP/1.0 request."""

    def __init__(self, protocol: HttpProtocol) -> None:
        self.write_now = protocol.write_now
        self.limit_backlog = protocol.limit_backlog
        self.abort = protocol.abort

    @staticmethod
    def frame(payload: bytes) -> bytes:
        return payload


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

    def limit_backlog(self, size: int) -> None:
        _limit_backlog(self.transport, size)

    def abort(self) -> None:
        self.transport.abort()
