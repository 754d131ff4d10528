"""Each stated limit, at it and far past it, on a server whose memory and CPU time are capped."""

import gzip
import json
import resource

import pytest

from tests.support.clients import connect, http_client, sse, story
from tests.support.logs import append, line, notes
from tests.support.servers import ServerProcess

MIB = 1024 * 1024
JSON = {"Content-Type": "application/json"}


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (1024 * MIB, 1024 * MIB))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


@pytest.fixture
def server(root):
    with ServerProcess(root, preexec_fn=cap) as server:
        yield server
        assert (server.process.poll(), server.log) == (None, "")


def nested(depth):
    return b'{"event_type":"a","data":' + b'{"a":' * depth + b"1" + b"}" * (depth + 1)


BODIES = {
    "an event at its size": (lambda: json.dumps(notes(1, MIB - 300)).encode(), None),
    "an event past it": (lambda: json.dumps(notes(1, 15 * MIB)).encode(), "max_event_bytes"),
    "an event of very many values": (
        lambda: b'{"event_type":"a","data":{"a":[' + b"{}," * (5 * MIB) + b"1]}}",
        "max_event_bytes",
    ),
    "an event at its depth": (lambda: nested(64), None),
    "an event past its depth": (lambda: nested(65), "max_event_depth"),
    "an event far past its depth": (lambda: nested(100_000), "max_event_depth"),
    "a request at its size": (lambda: json.dumps(notes(16, MIB - 300)).encode(), None),
    "a request at its count": (lambda: json.dumps(notes(100_000)).encode(), None),
    "a request of very many events": (
        lambda: b'{"event_type":"a"}\n' * 800_000,
        "max_request_events",
    ),
    "a request past its size": (lambda: b" " * (17 * MIB), "max_request_bytes"),
}


@pytest.mark.parametrize("name", BODIES)
async def test_a_body_is_taken_up_to_a_limit_and_refused_by_name_past_it(server, name):
    make, limit = BODIES[name]
    async with http_client(server.url) as api:
        reply = await api.post("/api/runs/run/events", content=make(), headers=JSON)
    assert (reply.status_code, reply.json().get("error", {}).get("limit")) == (
        413 if limit else 201,
        limit,
    )


async def test_a_gzip_bomb_is_refused_before_it_is_inflated(server):
    async with http_client(server.url) as api:
        bomb = gzip.compress(b" " * (200 * MIB), 1)
        reply = await api.post(
            "/api/runs/run/events", content=bomb, headers=JSON | {"Content-Encoding": "gzip"}
        )
    assert reply.json()["error"]["limit"] == "max_request_bytes"


async def test_a_line_at_the_limit_is_read_and_one_larger_than_memory_is_skipped(server, root):
    path = append(root / ".staging", line(1, data={"text": "x" * (16 * MIB - 300)}))
    with path.open("r+b") as log:
        log.seek(1200 * MIB)  # a hole, which takes no room on disk
        log.write(b"\n" + line(2, "run.completed"))
    (root / ".staging/run").rename(root / "run")
    async with sse(server.url) as stream:
        frames = await stream.until("stream.end")
    assert story(frames) == [1, "problem", 2, "ready", "end"]
    assert "max_line_bytes" in frames[1].data["reason"]


async def test_a_socket_takes_100_subscriptions_and_no_huge_message(server):
    async with connect(server.url) as socket:
        for number in range(101):
            await socket.send(
                json.dumps({"type": "subscribe", "id": str(number), "run_id": f"r{number}"})
            )
        replies = [json.loads(await socket.recv()) for _ in range(101)]
        assert [(r["id"], r["limit"]) for r in replies if r["type"] == "error"] == [
            ("100", "max_socket_subscriptions")
        ]
        await socket.send("x" * 100_000)
        assert "65536 bytes" in await socket.recv()


async def test_the_server_takes_15000_subscribers_and_refuses_the_next(server):
    sockets = [await connect(server.url) for _ in range(150)]
    for socket in sockets:
        for number in range(100):
            await socket.send(json.dumps({"type": "subscribe", "id": str(number), "run_id": "run"}))
    for socket in sockets:
        assert {json.loads(await socket.recv())["type"] for _ in range(100)} == {"stream.ready"}
    async with http_client(server.url) as api:
        assert (await api.get("/api/stream")).json()["error"]["limit"] == "max_subscribers"
    for socket in sockets:
        await socket.close()
