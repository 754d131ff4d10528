"""An SSE and a WebSocket client with one interface, so that a stream test covers both."""

import contextlib
import json
from typing import NamedTuple
from urllib.parse import quote, urlencode

import httpx2
import websockets

from tests.support.waiting import PATIENCE, soon


class Refused(Exception):
    pass


class Frame(NamedTuple):
    kind: str  # "event", "heartbeat", "error" or a control frame's name
    data: dict
    cursor: str | None


class Stream:
    def __init__(self, frames):
        self.frames = frames
        self.cursor = None

    async def next(self):
        frame = await soon(anext(self.frames))
        self.cursor = frame.cursor or self.cursor
        return frame

    async def until(self, kind):
        """The frames up to and with the first of `kind`, without heartbeats."""
        frames = [await self.next()]
        while frames[-1].kind != kind:
            frames.append(await self.next())
        return [frame for frame in frames if frame.kind != "heartbeat" or kind == "heartbeat"]

    async def events(self, count):
        events = []
        while len(events) < count:
            frame = await self.next()
            assert frame.kind in ("event", "stream.ready", "heartbeat"), frame
            if frame.kind == "event":
                events.append(frame.data)
        return events

    async def sequences(self, count):
        return [event["sequence"] for event in await self.events(count)]


def story(frames):
    """Frames as sequences and control-frame names, for comparing."""
    return [f.data["sequence"] if f.kind == "event" else f.kind.partition(".")[2] for f in frames]


def http_client(url, **options):
    return httpx2.AsyncClient(base_url=url, trust_env=False, timeout=PATIENCE, **options)


@contextlib.asynccontextmanager
async def sse(url, run_id="run", headers=None, **query):
    path = "/api/stream" if run_id == "*" else f"/api/runs/{quote(run_id)}/stream"
    async with (
        http_client(url) as client,
        client.stream("GET", path, params=query, headers=headers) as response,
        contextlib.aclosing(response.aiter_bytes()) as chunks,
        contextlib.aclosing(_sse_frames(chunks)) as frames,
    ):
        if response.status_code != 200:
            raise Refused(await response.aread())
        yield Stream(frames)


async def _sse_frames(chunks):
    pending = b""
    async for chunk in chunks:
        *blocks, pending = (pending + chunk).split(b"\n\n")
        for block in blocks:
            fields = dict(text.decode().split(": ", 1) for text in block.split(b"\n"))
            if "data" in fields:
                yield Frame(fields.get("event", "event"), json.loads(fields["data"]), fields["id"])
            elif "id" in fields:
                yield Frame("heartbeat", {}, fields["id"])


def connect(url, headers=None, **query):
    address = f"{url.replace('http', 'ws', 1)}/api/ws?{urlencode(query, doseq=True)}"
    return websockets.connect(address, additional_headers=headers, proxy=None, close_timeout=0.1)


@contextlib.asynccontextmanager
async def websocket(url, run_id="run", headers=None, **query):
    async with (
        connect(url, headers, run_id=run_id, **query) as socket,
        contextlib.aclosing(_websocket_frames(socket)) as frames,
    ):
        yield Stream(frames)


async def _websocket_frames(socket):
    while True:
        message = json.loads(await socket.recv())
        if message["type"] != "events":
            yield Frame(message["type"], message, message.get("cursor"))
        elif not message["events"]:
            yield Frame("heartbeat", {}, message["cursor"])
        for event in message.get("events", ()):
            yield Frame(
                "event", event, message["cursor"] if event is message["events"][-1] else None
            )
