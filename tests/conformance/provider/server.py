"""The provider's HTTP side. A request is counted before the client can see the reply."""

import contextlib
import dataclasses
import itertools
import json
import select
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.conformance.provider import chat, messages, responses
from tests.conformance.provider.script import UNFINISHED, Script, Turn

_APIS = {
    "v1/chat/completions": ("chat", chat),
    "v1/responses": ("responses", responses),
    "v1/messages": ("messages", messages),
    "v1/embeddings": ("embeddings", chat),
}


class Provider(ThreadingHTTPServer):
    """
    with Provider() as provider:
        script = provider.script([Turn(status=429), Turn(text="Hello")])
        OpenAI(base_url=script.url + "/v1") or Anthropic(base_url=script.url)
        script.served
    """

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.scripts = {}
        self.is_stopping = False
        self._numbers = itertools.count(1)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.is_stopping = True
        self.shutdown()
        self.server_close()

    def script(self, turns, name=None, surcharge=0):
        """Ids in the replies are made from the name, so equal names give equal replies."""
        name = name or f"s{next(self._numbers)}"
        self.scripts[name] = Script(name, f"{self.url}/{name}", turns, surcharge)
        return self.scripts[name]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):  # clients may leave at any time
            super().handle()

    def do_PUT(self):
        turns = [Turn.from_json(turn) for turn in json.loads(self._read_body())]
        script = self.server.script(turns, self.path.strip("/"))
        self._send_json(200, {"url": script.url})

    def do_GET(self):
        script = self.server.scripts.get(self.path.strip("/"))
        if script is None:
            self._send_json(404, chat.error(404))
            return
        self._send_json(
            200, [dataclasses.asdict(one) | {"outcome": one.outcome} for one in script.served]
        )

    def do_POST(self):
        body = self._read_body()
        name, _, route = urlsplit(self.path).path.strip("/").partition("/")
        if name not in self.server.scripts or route not in _APIS:
            self._send_json(404, chat.error(404))
            return
        api, wire = _APIS[route]
        request = json.loads(body)
        served = self.server.scripts[name].take(
            api=api,
            body=body,
            headers={key.lower(): value for key, value in self.headers.items()},
            model=request["model"],
            streamed=bool(request.get("stream")),
        )
        try:
            self._reply(served, wire, request)
        finally:
            served.is_over = True

    def _reply(self, served, wire, request):
        turn = served.turn
        if turn.hang:
            self._wait_until_client_leaves()
        elif turn.status != 200:
            self._send_json(turn.status, wire.error(turn.status))
        elif served.streamed:
            self._send_stream(wire.stream(served, request), turn)
        elif turn.cut:
            self._send_head(200, {"Content-Type": "application/json", "Content-Length": 100})
            self.wfile.write(b'{"id": ')
            self.close_connection = True
        elif served.api == "embeddings":
            self._send_json(200, chat.embeddings(served, request))
        else:
            self._send_json(200, wire.whole(served, request))

    def _read_body(self):
        return self.rfile.read(int(self.headers["Content-Length"])).decode()

    def _send_head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _send_json(self, status, content):
        body = json.dumps(content, ensure_ascii=False).encode()
        headers = {"Content-Type": "application/json", "Content-Length": len(body)}
        if status != 200:
            headers["retry-after-ms"] = 1
        self._send_head(status, headers)
        self.wfile.write(body)

    def _send_stream(self, events, turn):
        self._send_head(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for event in events:
            if event is not UNFINISHED:
                self._send_chunk(_frame(event))
                time.sleep(turn.seconds_per_chunk)
            elif turn.cut:
                self.close_connection = True
                return
            elif turn.stall:
                self._wait_until_client_leaves()
                return
        self._send_chunk(b"")

    def _send_chunk(self, content):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(content), content))

    def _wait_until_client_leaves(self):
        self.close_connection = True
        poller = select.poll()
        poller.register(self.connection, select.POLLIN)
        while not self.server.is_stopping and not poller.poll(100):
            pass


def _frame(event):
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event, ensure_ascii=False)}\n\n".encode()
