"""An ASGI extension: writing to a socket at once, without waking the request's task.

Waking a task costs more than the send itself, which is all of the gap to a server in C at low
rates. `runlens-stream serve` offers the extension; on any other server the streams use `send`.
"""

from typing import Protocol

from starlette.types import Scope

EXTENSION = "runlens.direct"


class DirectSocket(Protocol):
    @staticmethod
    def frame(payload: bytes) -> bytes:
        """One body chunk or text message as it goes on the wire, the same for every socket."""

    def write_now(self, framed: bytes) -> bool:
        """Write, unless the socket is behind or closing."""

    def limit_backlog(self, size: int) -> None:
        """Let the kernel hold only about `size` unsent bytes, so that slow reading shows."""

    def abort(self) -> None:
        """Drop the connection, which ASGI cannot do while unsent bytes are waiting."""


def direct_socket(scope: Scope) -> DirectSocket | None:
    socket: DirectSocket | None = (scope.get("extensions") or {}).get(EXTENSION)
    return socket
