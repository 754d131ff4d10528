"""Serving a request that offers an upgrade which we do not speak, such as `h2c`.

httptools takes whatever follows such a request's head for the new protocol, so uvicorn would
start the app with an empty body. The head is parsed again without the offer instead, and the app
sees only that second request.
"""

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class DecliningUpgrades(HttpToolsProtocol):
    _declined_head: bytes | None = None  # from the end of a head until the parser stops there

    def data_received(self, data: bytes | memoryview) -> None:
        """As uvicorn's, which does not tell where in `data` the parser stopped."""
        if self.parser is None:  # the connection is lost
            return
        self._unset_keepalive_if_required()
        while True:
            try:
                self.parser.feed_data(data)
            except httptools.HttpParserError:
                message = "Invalid HTTP request received."
                self.logger.warning(message)
                self.send_400_response(message)
            except httptools.HttpParserUpgrade as upgrade:
                if self._declined_head:
                    data = self._declined_head + data[upgrade.args[0] :]
                    self._restart_parser()
                    continue
                if self._should_upgrade():
                    self.handle_websocket_upgrade()
            return

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade() and self._is_declined():
            self._declined_head = self._head_without_upgrade()
        else:
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        if not self._declined_head:
            super().on_message_complete()

    def _is_declined(self) -> bool:
        if self.parser.get_method() == b"GET" and self._should_upgrade():  # a WebSocket
            return False
        return any(name == b"upgrade" for name, _ in self.headers)  # CONNECT needs none

    def _head_without_upgrade(self) -> bytes:
        version = self.parser.get_http_version().encode()
        lines = [b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, version)]
        lines += (b"%s: %s" % (name, value) for name, value in self.headers if name != b"upgrade")
        return b"\r\n".join(lines) + b"\r\n\r\n"

    def _restart_parser(self) -> None:
        """The old one takes nothing more after a request that said `Connection: close`."""
        self._declined_head = None
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn does
