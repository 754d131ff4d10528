"""Real servers on loopback: uvicorn in this process, and the command in another."""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import uvicorn

from runlens_stream import Settings, create_app
from runlens_stream.server.protocols import WebSocketProtocol, http_protocol
from tests.support.waiting import PATIENCE, eventually

PROJECT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "runlens_stream"]


class _Server(uvicorn.Server):
    def capture_signals(self):
        return contextlib.nullcontext()


@contextlib.asynccontextmanager
async def serving_app(app, *, direct=True):
    """Yields the URL. `direct` offers the direct-write extension, as `serve` does."""
    protocols = {"http": http_protocol(PATIENCE), "ws": WebSocketProtocol} if direct else {}
    config = uvicorn.Config(app, port=0, log_config=None, ws_per_message_deflate=False, **protocols)
    server = _Server(config)
    task = asyncio.create_task(server.serve())
    await eventually(lambda: server.started or task.done())
    try:
        yield f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"
    finally:
        server.should_exit = True
        while not task.done():  # a browser can slip a connection in while the server stops
            for connection in list(server.server_state.connections):
                connection.transport.abort()
            await asyncio.wait([task], timeout=0.05)
        await task


def serving(bus, *, direct=True, **settings):
    return serving_app(create_app(bus, Settings(**settings)), direct=direct)


def environment(**extra):
    return os.environ | {"PYTHONPATH": str(PROJECT), "NO_PROXY": "127.0.0.1"} | extra


def run_command(*arguments, env=None, cwd=None):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=environment(**env or {}),
        cwd=cwd,
        timeout=4 * PATIENCE,
    )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class ServerProcess:
    """`runlens-stream serve`, or another `command`. It keeps its port over a restart."""

    def __init__(self, *arguments, env=None, command="serve", preexec_fn=None):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._command = [*COMMAND, command, *map(str, arguments), "--port", str(self.port)]
        self._options = {"env": environment(**env or {}), "preexec_fn": preexec_fn}
        self._log = tempfile.TemporaryFile()  # noqa: SIM115

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._log.close()

    def start(self):
        self.process = subprocess.Popen(
            self._command, stdout=subprocess.PIPE, stderr=self._log, **self._options
        )
        assert self.url.encode() in self.process.stdout.readline(), self.log

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        try:
            return self.process.wait(PATIENCE)
        finally:
            self.process.kill()
            self.process.stdout.close()

    def kill(self):
        self.stop(signal.SIGKILL)

    @property
    def log(self):
        return os.pread(self._log.fileno(), 1 << 24, 0).decode()
