"""The corners of HTTP, spoken over bare sockets and by curl."""

import asyncio
import contextlib
import json
import os
import socket
from urllib.parse import urlsplit

import pytest

from tests.support.logs import notes, stored
from tests.support.programs import find_program
from tests.support.servers import ServerProcess, serving
from tests.support.waiting import eventually, soon

MIB = 1024 * 1024
BODY = b'{"event_type":"note"}'
POST = (
    b"POST /api/runs/run/events HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
)
H2C = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"
OFFERS = {
    "h2c": H2C,
    "tls": b"Connection: upgrade\r\nUpgrade: TLS/1.2\r\n",
    "websocket": b"Connection: Upgrade\r\nUpgrade: websocket\r\n",
}
FRAMINGS = {
    "length": (b"Content-Length: %d\r\n" % len(BODY), BODY),
    "chunks": (b"Transfer-Encoding: chunked\r\n", b"%x\r\n%s\r\n0\r\n\r\n" % (len(BODY), BODY)),
}


@contextlib.asynccontextmanager
async def connection(url):
    reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
    try:
        yield reader, writer
    finally:
        writer.transport.abort()


async def read_head(reader):
    status, *lines = (await soon(reader.readuntil(b"\r\n\r\n"))).decode().strip().split("\r\n")
    return int(status.split()[1]), [tuple(line.lower().split(": ", 1)) for line in lines]


async def read_reply(reader):
    status, headers = await read_head(reader)
    return status, await soon(reader.readexactly(int(dict(headers)["content-length"])))


def get(path, version=b"1.1", headers=b""):
    return b"GET %s HTTP/%s\r\nHost: localhost\r\n%s\r\n" % (path, version, headers)


@pytest.mark.parametrize("offer", OFFERS)
@pytest.mark.parametrize("framing", FRAMINGS)
async def test_a_declined_upgrade_keeps_its_body_and_its_connection(url, root, offer, framing):
    header, body = FRAMINGS[framing]
    head = POST + OFFERS[offer] + header
    async with connection(url) as (reader, writer):
        writer.write((head + b"\r\n" + body) * 2)
        assert [(await read_reply(reader))[0] for _ in range(2)] == [201, 201]

        writer.write(head + b"Expect: 100-continue\r\n\r\n")
        assert await read_head(reader) == (100, [])
        writer.write(body)
        assert (await read_reply(reader))[0] == 201

        writer.write(get(b"/healthz", headers=H2C))
        assert await read_reply(reader) == (200, b'{"status":"ok"}')

        writer.write(head + b"Connection: close\r\n\r\n" + body)
        assert (await read_reply(reader))[0] == 201
        assert await soon(reader.read()) == b""
    assert len(stored(root)) == 4


async def test_curl_with_http2_publishes_a_large_body(url, root, tmp_path):
    (tmp_path / "body").write_text(json.dumps(notes(2000, 1000)))
    curl = await asyncio.create_subprocess_exec(
        *(find_program("curl"), "--http2", "--noproxy", "*", "-fsS", "-o", os.devnull),
        *("-H", "Content-Type: application/json", "--data-binary", f"@{tmp_path / 'body'}"),
        f"{url}/api/runs/run/events",
    )
    assert await soon(curl.wait()) == 0
    assert len(stored(root)) == 2000


@pytest.mark.parametrize("framing", FRAMINGS)
async def test_a_body_that_another_server_drops_gets_no_success(bus, framing):
    header, body = FRAMINGS[framing]
    head = (
        b"POST /v1/traces HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/x-protobuf\r\n"
    )
    async with serving(bus, direct=False) as url, connection(url) as (reader, writer):
        writer.write(head + H2C + header + b"\r\n" + body)
        status, reply = await read_reply(reader)
    assert status == 400
    assert b"did not arrive whole; send it without the Upgrade header" in reply


@pytest.mark.parametrize(
    "start",
    [b"GET /", POST + b"Long: ", POST + b"Transfer-Encoding: chunked\r\n\r\n0\r\nTrailer: "],
    ids=["url", "header", "trailer"],
)
async def test_a_head_without_end_is_refused(url, start):
    async with connection(url) as (reader, writer):
        writer.write(start.ljust(MIB + 1, b"a"))
        assert await read_reply(reader) == (400, b"a URL and headers may be at most 1048576 bytes")


async def test_http_1_0_gets_a_stream_without_chunks(bus, url):
    await bus.publish("run", "stored")
    async with connection(url) as (reader, writer):
        writer.write(get(b"/api/runs/run/stream", b"1.0"))
        _, headers = await read_head(reader)
        body = await soon(reader.readuntil(b"stream.ready"))
        await bus.publish("run", "live")
        body += await soon(reader.readuntil(b'"live"'))
        await bus.publish("run", "run.completed")
        body += await soon(reader.read())
    assert "transfer-encoding" not in dict(headers)
    assert ("connection", "keep-alive") not in headers
    fields = [line.partition(b": ")[0] for line in body.splitlines() if line]
    event, notice = [b"id", b"data"], [b"id", b"event", b"data"]
    assert fields == [b"retry", *event, *notice, *event, *event, *notice]


def write_document(root, content):
    (root / "run/artifacts").mkdir(exist_ok=True)
    (root / "run/artifacts/a.bin").write_bytes(content)
    return b"/api/runs/run/documents/artifacts/a.bin"


async def test_http_1_0_gets_a_document_with_its_length(bus, url, root):
    await bus.publish("run", "note")
    content = os.urandom(600_000)
    async with connection(url) as (reader, writer):
        writer.write(get(write_document(root, content), b"1.0"))
        assert await read_reply(reader) == (200, content)
        assert await soon(reader.read()) == b""


def narrow_client(server, request):
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.connect(("127.0.0.1", server.port))
    client.sendall(request)
    client.setblocking(False)
    return client


def is_held(server, client):
    """Whether the server has the client's connection open, by the kernel's table."""
    ends = [f"0100007F:{port:04X}" for port in (server.port, client.getsockname()[1])]
    with open("/proc/net/tcp") as table:
        return any(row[1:3] == ends and row[9] != "0" for row in map(str.split, table))


async def test_a_client_that_stops_reading_a_plain_response_is_dropped(bus, root):
    await bus.publish_batch("run", notes(3000, 4000))
    page = b"/api/runs/run/events?limit=%d"
    requests = [
        get(page % 3000),
        get(write_document(root, bytes(20 * MIB))),
        # Among these are replies whose last bytes wait in the server once the app is done.
        get(page % 45),
        *(get(page % limit, headers=b"Connection: close\r\n") for limit in range(20, 60, 4)),
        get(page % 10) * 200,
    ]
    with (
        ServerProcess(root, env={"RUNLENS_SEND_TIMEOUT": "0.3"}) as server,
        contextlib.ExitStack() as stack,
    ):
        clients = [stack.enter_context(narrow_client(server, request)) for request in requests]
        for client in clients:
            await soon(asyncio.get_running_loop().sock_recv(client, 1))
        await eventually(lambda: not any(is_held(server, client) for client in clients))
        assert server.log == ""


async def test_a_client_that_reads_slowly_is_not_dropped(bus, root):
    await bus.publish("run", "note")
    request = get(write_document(root, bytes(8 * MIB) + b"end"), b"1.0")
    with (
        ServerProcess(root, env={"RUNLENS_SEND_TIMEOUT": "2"}) as server,
        narrow_client(server, request) as client,
    ):
        received = bytearray()
        while chunk := await soon(asyncio.get_running_loop().sock_recv(client, 4096)):
            received += chunk
            if len(received) < MIB:  # which takes longer than the timeout
                await asyncio.sleep(0.01)
    assert received.endswith(bytes(8 * MIB) + b"end")
