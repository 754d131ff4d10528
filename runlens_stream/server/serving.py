"""Running the app on uvicorn, tuned for many open streams and a quick exit."""

import asyncio
import contextlib
import gc
import logging
import resource
import signal
import socket
import sys
from collections.abc import Callable, Generator

import uvicorn

from runlens_stream.bus.event_bus import EventBus
from runlens_stream.errors import ConfigurationError
from runlens_stream.server.protocols import WebSocketProtocol, http_protocol
from runlens_stream.settings.model import Settings
from runlens_stream.settings.opening import open_store
from runlens_stream.web.app import create_app
from runlens_stream.web.websocket import MAX_CLIENT_MESSAGE_BYTES

_BACKLOG = 4096
_GRACE_SECONDS = 0.7
_EXIT_SECONDS = 2.4  # of the 3 that are promised; the rest is for the interpreter to end

logger = logging.getLogger("runlens_stream")


class Server(uvicorn.Server):
    def __init__(self, bus: EventBus, settings: Settings) -> None:
        self.exit_by: float | None = None
        self.app = create_app(bus, settings)
        config = uvicorn.Config(
            self.app,
            http=http_protocol(settings.send_timeout),
            ws=WebSocketProtocol,
            ws_per_message_deflate=False,
            ws_max_size=4 * MAX_CLIENT_MESSAGE_BYTES,
            lifespan="off",  # `serve` starts the app itself, so that a failure has a clear message
            backlog=_BACKLOG,
            access_log=False,
            log_config=None,
            server_header=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=2,
            workers=1,
        )
        super().__init__(config)

    @contextlib.contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        """Unlike uvicorn, does not raise the signal again, so the store is closed properly."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self.handle_exit)
        yield

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        gc.disable()  # with thousands of streams to end, collecting takes much of the time
        loop = asyncio.get_running_loop()
        self.exit_by = loop.time() + _EXIT_SECONDS
        logging.getLogger("uvicorn.error").addFilter(_is_not_a_cancelled_request)
        # uvicorn waits for connections to close, which a stream never does by itself.
        timer = loop.call_later(_GRACE_SECONDS, self._abort_connections)
        await super().shutdown(sockets)
        timer.cancel()

    def _abort_connections(self) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()


def _is_not_a_cancelled_request(record: logging.LogRecord) -> bool:
    """uvicorn cancels the requests that outlast its grace, and logs each as the app's fault."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))


def listen(settings: Settings) -> socket.socket:
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(
            settings.host or None, settings.port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )[0]
        with contextlib.ExitStack() as on_failure:
            listener = on_failure.enter_context(socket.socket(family, kind, protocol))
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(address)
            listener.listen(_BACKLOG)
            on_failure.pop_all()
    except OSError as error:
        raise ConfigurationError(
            f"cannot listen on {settings.host}:{settings.port}: {error.strerror} (see --port)"
        ) from None
    return listener


async def serve(settings: Settings, on_ready: Callable[[str], object]) -> None:
    """Serve until SIGINT or SIGTERM. `on_ready` gets the server's URL."""
    settings.require_safe_access(listening=True)
    with listen(settings) as listener:
        host, port = listener.getsockname()[:2]
        settings = settings.model_copy(update={"port": port})
        bus = EventBus(open_store(settings, create=True), limits=settings.limits)
        server = None
        try:
            server = Server(bus, settings)
            with server.capture_signals():
                await server.app.state.context.start()
                _tune_process()
                on_ready(f"http://{f'[{host}]' if ':' in host else host}:{port}")
                await server.serve([listener])
        finally:
            await _close(bus, server.exit_by if server else None)


async def _close(bus: EventBus, deadline: float | None) -> None:
    try:
        async with asyncio.timeout_at(deadline):
            await bus.close(timeout=0.5)
    except TimeoutError:  # as safe as a crash: all that was acknowledged is stored
        logger.warning("the store is still busy; exiting without waiting for it")


def _tune_process() -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 1 << 20), most_files))
    # A thread that checks a large log must hand over to the event loop promptly.
    sys.setswitchinterval(0.0005)
    gc.freeze()  # what is loaded by now stays, so no collection need walk it
