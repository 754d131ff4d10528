"""Bounding a request's URL, headers and trailers, which httptools collects without limit."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from runlens_stream.events.limits import MIB

_MAX_HEAD_BYTES = MIB


class LimitingHeads(HttpToolsProtocol):
    _head_bytes = 0  # received since the last piece of a body or the last request's end

    def data_received(self, data: bytes | memoryview) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > _MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"a URL and headers may be at most {_MAX_HEAD_BYTES} bytes")

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()
