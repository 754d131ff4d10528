"""A load generator on raw sockets and epoll, so that Python keeps up with a server in C.

Every subscriber's events are counted. A sample is parsed in full, for order and delay.
"""

import re
import select
import socket
import time
from collections import Counter

MARK = b'"bench_event_number"'
EVENT_BYTES = 400
PATIENCE = 120

_EVENT = re.compile(rb'"run_id":"([^"]+)"[^}]*?' + MARK + rb':(\d+),"sent":(\d+),')
_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)
_UPGRADE = (
    "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
    "Sec-WebSocket-Key: cnVubGVucy1iZW5jaC0xNg==\r\n"
)


def event_line(run_id, number, event_type="bench.step", size=EVENT_BYTES):
    """A whole event, which is the same size as the server sends it on."""
    start = (
        b'{"event_id":"e%d","run_id":"%s","sequence":%d,"timestamp":"2026-11-03T09:15:00.250000Z",'
        b'"event_type":"%s","source":"bench","data":{%s:%d,"sent":%d,"text":"'
    ) % (number, run_id.encode(), number, event_type.encode(), MARK, number, time.monotonic_ns())
    end = b'"},"duration_ms":null,"parent_event_id":null}'
    words = b"the agent read page %d of the report and went on " % number
    room = size - len(start) - len(end)
    return start + (words * (room // len(words) + 1))[:room] + end


def _connect(server):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=PATIENCE)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


class Subscriber:
    __slots__ = ("carry", "count", "last", "run_id", "sampled", "socket", "types")

    def __init__(self, connection, run_id, types, sampled):
        self.socket, self.run_id, self.types, self.sampled = connection, run_id, types, sampled
        self.count, self.carry, self.last = 0, b"", {}


class Publisher:
    """One keep-alive connection with one POST under way at a time."""

    def __init__(self, server):
        self._server = server
        self.socket = _connect(server)
        self.socket.setblocking(True)
        self.busy = False
        self._reply = b""

    def post(self, run_id, body):
        head = (
            f"POST {self._server.publish_path(run_id)} HTTP/1.1\r\nHost: localhost\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        self.socket.sendall(head.encode() + body)
        self.busy = True

    def poll(self):
        """Whether it is free for the next POST."""
        if self.busy:
            try:
                self._reply += self.socket.recv(1 << 16, socket.MSG_DONTWAIT)
            except BlockingIOError:
                return False
            head, found, body = self._reply.partition(b"\r\n\r\n")
            if found and len(body) >= int(_LENGTH.search(head)[1]):
                assert head.startswith(b"HTTP/1.1 20"), self._reply
                self.busy, self._reply = False, b""
        return not self.busy


class Load:
    def __init__(self, server, publishers=1, publish_to=None):
        self.server = server
        self.delays = []
        self.received = 0
        self.subscribers = {}
        self.published = Counter()  # by (run, type)
        self._numbers = Counter()
        self._epoll = select.epoll()
        self._buffer = bytearray(1 << 20)
        self._view = memoryview(self._buffer)
        self._publishers = [Publisher(publish_to or server) for _ in range(publishers)]
        for publisher in self._publishers:
            self._epoll.register(publisher.socket, select.EPOLLIN)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for client in (*self._publishers, *self.subscribers.values()):
            client.socket.close()
        self._epoll.close()

    def open_stream(self, transport, run_id, query=""):
        connection = _connect(self.server)
        kind = _UPGRADE if transport == "WebSocket" else "Accept: text/event-stream\r\n"
        path = self.server.subscribe_path(transport, run_id, query)
        connection.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n{kind}\r\n".encode())
        return connection

    def subscribe(self, transport, run_id, *, types=None, sampled=True, wait=True):
        connection = self.open_stream(transport, run_id, f"event_type={','.join(types or ())}")
        if wait:
            assert connection.recv(12, socket.MSG_PEEK)[9:] in (b"200", b"101")
        connection.setblocking(False)
        subscriber = self.subscribers[connection.fileno()] = Subscriber(
            connection, run_id, types, sampled
        )
        self._epoll.register(connection, select.EPOLLIN)
        return subscriber

    def crowd(self, transport, run_id, count, **options):
        return [
            self.subscribe(transport, run_id, sampled=n % 53 == 7, **options) for n in range(count)
        ]

    def next_event(self, run_id, event_type="bench.step", size=EVENT_BYTES):
        self._numbers[run_id] += 1
        self.published[run_id, event_type] += 1
        return event_line(run_id, self._numbers[run_id], event_type, size)

    def publish(
        self, choose, *, seconds=PATIENCE, count=float("inf"), rate=None, batch=1, size=EVENT_BYTES
    ):
        """POST for `seconds` or `count` times, as fast as replies come or at `rate` a second.

        `choose(n)` gives the run and type. A run keeps to one connection, and so to its order.
        """
        began, sent = time.monotonic(), 0

        def post_if_due():
            nonlocal sent
            while sent < count and (rate is None or sent <= (time.monotonic() - began) * rate):
                run_id, event_type = choose(sent)
                publisher = self._publishers[hash(run_id) % len(self._publishers)]
                if not publisher.poll():
                    return
                events = [self.next_event(run_id, event_type, size) for _ in range(batch)]
                publisher.post(run_id, events[0] if batch == 1 else b"[%s]" % b",".join(events))
                sent += 1

        while sent < count and time.monotonic() < began + seconds:
            post_if_due()
            self.pump(0.001, post_if_due)
        while not all(publisher.poll() for publisher in self._publishers):
            self.pump(0.001)
        return sent

    def pump(self, timeout, between=None):
        """Read what has arrived. `between` lets the publisher go ahead of the subscribers."""
        buffer, keep = self._buffer, len(MARK) - 1
        for turn, (descriptor, _) in enumerate(self._epoll.poll(timeout, 64)):
            subscriber = self.subscribers.get(descriptor)
            if subscriber is None:
                for publisher in self._publishers:
                    if publisher.socket.fileno() == descriptor:
                        publisher.poll()
                continue
            if between and turn % 8 == 7:
                between()
            start = len(subscriber.carry)
            buffer[:start] = subscriber.carry
            end = start + subscriber.socket.recv_into(self._view[start:])
            assert end > start, "the server closed a stream"
            if subscriber.sampled:
                count = self._parse(subscriber, bytes(self._view[:end]))
            else:
                count = buffer.count(MARK, 0, end)
                subscriber.carry = buffer[max(0, end - keep) : end]
            subscriber.count += count
            self.received += count

    def _parse(self, subscriber, data):
        now, count, end = time.monotonic_ns(), 0, 0
        for match in _EVENT.finditer(data):
            run_id, number, sent = match.groups()
            last, number = subscriber.last.get(run_id, 0), int(number)
            assert number > last if subscriber.types else number == last + 1, "out of order"
            subscriber.last[run_id] = number
            self.delays.append((now - int(sent)) / 1e9)
            count, end = count + 1, match.end()
        subscriber.carry = data[max(end, len(data) - EVENT_BYTES) :]
        return count

    def settle(self, seconds=0.5):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self.pump(0.01)

    def finish(self):
        """Wait until everyone has everything, and check that nobody has more. Returns the time."""
        expected = {}
        for key in {(s.run_id, s.types) for s in self.subscribers.values()}:
            expected[key] = sum(
                count
                for (run_id, event_type), count in self.published.items()
                if key[0] in (run_id, "*") and (not key[1] or event_type in key[1])
            )
        total = sum(expected[s.run_id, s.types] for s in self.subscribers.values())
        deadline = time.monotonic() + PATIENCE
        while self.received < total:
            assert time.monotonic() < deadline, f"{total - self.received} deliveries are missing"
            self.pump(0.01)
        done = time.monotonic()
        self.settle(0.1)
        assert all(s.count == expected[s.run_id, s.types] for s in self.subscribers.values())
        return done
