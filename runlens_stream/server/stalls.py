"""Dropping a client that does not take the end of a response.

The app is done once its last bytes are in the transport's buffer, so its own timeout cannot see
this. uvicorn's `close` would wait for that buffer for ever.
"""

import asyncio
import contextlib
import socket
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle


class DroppingStalledClients(HttpToolsProtocol):
    def __init__(self, *arguments: Any, send_timeout: float, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._send_timeout = send_timeout
        self._stall_timer: asyncio.TimerHandle | None = None
        self._answering: RequestResponseCycle | None = None

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._answering = cycle
        super()._start_asgi_task(cycle, app)

    def abort(self) -> None:
        self._tell_app()  # now, or uvicorn logs the unfinished response as our fault
        self.transport.abort()

    def _tell_app(self) -> None:
        """uvicorn tells only the latest request, which in a pipeline is not the one answered."""
        if self._answering and not self._answering.response_complete:
            self._answering.disconnected = True

    def on_response_complete(self) -> None:
        self._watch_unsent()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_watching()
        self._tell_app()
        super().connection_lost(exc)

    def resume_writing(self) -> None:
        if self._stall_timer:
            self._watch_unsent()
        super().resume_writing()

    def _watch_unsent(self) -> None:
        self._stop_watching()
        if unsent := self.transport.get_write_buffer_size():
            self._stall_timer = self.loop.call_later(self._send_timeout, self._check, unsent)

    def _stop_watching(self) -> None:
        if self._stall_timer:
            self._stall_timer.cancel()
            self._stall_timer = None

    def _check(self, unsent_before: int) -> None:
        if self.transport.get_write_buffer_size() != unsent_before:
            self._watch_unsent()
            return
        # uvloop ignores `abort` once `close` was called. This fails the waiting write instead.
        connection = self.transport.get_extra_info("socket")
        with contextlib.suppress(OSError), connection.dup() as duplicate:  # it may have just left
            duplicate.shutdown(socket.SHUT_RDWR)
        self.abort()
