"""Those who write and read during the soak, each behaving as the docs tell clients to."""

import asyncio
import contextlib
import gzip
import itertools
import json
import subprocess
import sys
import tempfile
from datetime import UTC, datetime

import httpx2
from websockets import WebSocketException

from tests.soak.checker import SECRET, SECRET_END, Seen, mark
from tests.support import clients
from tests.support.logs import FAILURE, append, event, log_path
from tests.support.servers import environment

_BROKEN = (OSError, httpx2.TransportError, WebSocketException, StopAsyncIteration, clients.Refused)


def content(chance):
    text = f"step {chance.random()} with token={SECRET} " + "报告 " * chance.choice((0, 0, 5, 60))
    if chance.random() < 0.002:
        return "tool.failed", FAILURE | {"error_message": text}
    return chance.choice(("note", "note", "rare")), {"text": text, "api_key": SECRET}


def cut_answer(chance):
    """The fields of an answer's deltas, with a cut just before the secret and one inside it."""
    call = f"call{chance.getrandbits(64):x}"
    inside = chance.randrange(1, len(SECRET) - len(SECRET_END))
    for text in ("I use pass", "word=", SECRET[:inside], f"{SECRET[inside:]} for", " that."):
        yield {"event_type": "llm.delta", "data": {"text": text}, "parent_event_id": call}


async def publish(apis, chance, run_id, count, acknowledged):
    batch = [
        dict(
            zip(("event_type", "data"), content(chance), strict=True),
            event_id=f"p{chance.getrandbits(80):x}",
        )
        for _ in range(count)
    ]
    await _send(apis, chance, run_id, batch, acknowledged)


async def publish_an_answer(apis, chance, run_id, acknowledged):
    for fields in cut_answer(chance):
        batch = [fields | {"event_id": f"p{chance.getrandbits(80):x}"}]
        await _send(apis, chance, run_id, batch, acknowledged)


async def _send(apis, chance, run_id, batch, acknowledged):
    """Sends the same batch again, to any server, until one acknowledges it."""
    while True:
        with contextlib.suppress(httpx2.TransportError):
            reply = await chance.choice(apis).post(f"/api/runs/{run_id}/events", json=batch)
            if reply.status_code == 201:
                receipts = reply.json()["events"]
                span = receipts[-1]["sequence"] - receipts[0]["sequence"] + 1
                assert span == len(batch), "a batch was stored in parts"
                acknowledged[run_id].update(map(mark, receipts))
                return
            assert reply.status_code == 503, reply.text
        await asyncio.sleep(0.05)


async def stop_reading_a_page(server, run_id):
    """Returns the socket, which holds a reply that nobody takes."""
    _, writer = await asyncio.open_connection("127.0.0.1", server.port, limit=1)
    path = f"/api/runs/{run_id}/events?limit=10000"
    writer.write(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode() * 4)
    return writer


async def post_a_bomb(api, run_id):
    body = gzip.compress(b'{"event_type": "note", "data": {"a": [%s{}]}}' % (b"{}," * 5_000_000))
    headers = {"Content-Type": "application/json", "Content-Encoding": "gzip"}
    reply = await api.post(f"/api/runs/{run_id}/events?lenient=true", content=body, headers=headers)
    assert reply.status_code == 413, reply.text


def damage_a_database(path):
    with contextlib.suppress(FileNotFoundError), path.open("r+b") as file:
        file.seek(4096)
        file.write(bytes(min(1 << 20, max(0, path.stat().st_size - 4096))))


class LibraryWriter:
    def __init__(self, run_ids, **variables):
        self._command = [sys.executable, "-m", "tests.soak.writer", *run_ids]
        self._environment = environment(**variables)
        self._receipts = tempfile.TemporaryFile("a+")  # noqa: SIM115
        self._process = None

    def restart(self):
        self._kill()
        self._process = subprocess.Popen(
            self._command, stdout=self._receipts, env=self._environment
        )

    def finish(self, acknowledged):
        self._kill()
        with self._receipts as receipts:
            receipts.seek(0)
            for run_id, sequence, event_id in map(str.split, receipts):
                acknowledged[run_id].add(mark({"sequence": int(sequence), "event_id": event_id}))

    def _kill(self):
        if self._process:
            assert self._process.poll() is None, "the library writer failed by itself"
            self._process.kill()
            self._process.wait()


class OutsideWriter:
    """Another tool, which appends raw lines in halves, and rotates and rewrites its log."""

    def __init__(self, root, run_id):
        self._root, self.run_id = root, run_id
        self._path = log_path(root, run_id)
        self._lock = asyncio.Lock()
        self._ids = itertools.count()
        self.logs = [[]]

    def _lines(self, chance, count):
        lines = []
        contents = [
            dict(zip(("event_type", "data"), content(chance), strict=True)) for _ in range(count)
        ]
        for given in [*contents, *cut_answer(chance)] if count > 3 else contents:
            identity = {
                "event_id": f"{self.run_id}-{next(self._ids)}",
                "timestamp": datetime.now(UTC).isoformat(),
            }
            fields = event(len(self.logs[-1]) + 1, run_id=self.run_id, **given, **identity)
            self.logs[-1].append((mark(fields), fields["event_type"]))
            lines.append(json.dumps(fields, ensure_ascii=False).encode() + b"\n")
        return b"".join(lines)

    async def write(self, chance, count):
        async with self._lock:
            lines = self._lines(chance, count)
            split = chance.randrange(len(lines))
            append(self._root, lines[:split], self.run_id)
            await asyncio.sleep(chance.choice((0, 0.01)))
            append(self._root, lines[split:], self.run_id)

    async def save_again(self):
        async with self._lock:
            self._replace(self._path.read_bytes())

    async def rotate(self, chance):
        async with self._lock:
            if not self._path.with_name("events.jsonl.1").exists():
                self._path.rename(f"{self._path}.1")
                append(self._root, self._lines(chance, 1), self.run_id)

    async def start_over(self, chance):
        async with self._lock:
            self.logs.append([])
            self._replace(self._lines(chance, 3))
            self._path.with_name("events.jsonl.1").unlink(missing_ok=True)

    def _replace(self, lines):
        self._path.with_name("new").write_bytes(lines)
        self._path.with_name("new").replace(self._path)


class Subscriber:
    def __init__(self, name, run_id, event_type, cursor):
        self.seen = Seen(name, run_id, event_type)
        self._cursor = cursor
        self.cut = False
        self.stall = 0

    async def follow(self, urls, chance):
        while True:
            listen = chance.choice((clients.sse, clients.websocket))
            query = {"event_type": self.seen.event_type, "cursor": self._cursor}
            with contextlib.suppress(*_BROKEN):
                async with listen(chance.choice(urls), self.seen.run_id, **query) as stream:
                    await self._read(stream)
            self.cut = False
            await asyncio.sleep(0.05)

    async def _read(self, stream):
        """Keeps only what a cursor covers, since the rest comes again."""
        pending = []
        async for frame in stream.frames:
            if self.cut or frame.kind == "error":
                return
            if self.stall:
                self.stall = await asyncio.sleep(self.stall, 0)
            pending += [frame[:2]] if frame.kind != "heartbeat" else []
            if frame.cursor:
                for kind, data in pending:
                    self.seen.take(kind, data)
                pending, self._cursor = [], frame.cursor
