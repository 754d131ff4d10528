"""A real webhook receiver on loopback, which verifies signatures."""

import asyncio
import contextlib
import json
import time
from typing import NamedTuple

from standardwebhooks import Webhook
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.routing import Route

from tests.support.servers import serving_app
from tests.support.waiting import eventually

SECRET = "whsec_bWFkZS11cC1zZWNyZXQtZm9yLXRoZS10ZXN0cw=="
HANG = "hang"


class Request(NamedTuple):
    path: str
    headers: dict
    body: dict
    time: float


class Receiver:
    """`script[path]` lists the next answers: a status, (status, headers[, body]) or HANG."""

    def __init__(self):
        self.requests = []
        self.script = {}

    def at(self, path="hook"):
        return [request for request in self.requests if request.path == path]

    async def bodies(self, count, path="hook"):
        await eventually(lambda: len(self.at(path)) >= count)
        return [request.body for request in self.at(path)]

    async def handle(self, request):
        try:
            raw, path = await request.body(), request.path_params["path"]
        except ClientDisconnect:
            return Response(status_code=400)
        if "webhook-signature" in request.headers:
            Webhook(SECRET).verify(raw, dict(request.headers))
        self.requests.append(
            Request(path, dict(request.headers), json.loads(raw), time.monotonic())
        )
        answer = self.script[path].pop(0) if self.script.get(path) else 200
        if answer == HANG:
            await request.receive()  # until the sender hangs up
            answer = 500
        status, headers, *body = answer if isinstance(answer, tuple) else (answer, None)
        await asyncio.sleep(0)
        return Response(*body, status_code=status, headers=headers)


@contextlib.asynccontextmanager
async def receiving():
    receiver = Receiver()
    app = Starlette(routes=[Route("/{path:path}", receiver.handle, methods=["POST"])])
    async with serving_app(app, direct=False) as receiver.url:
        yield receiver
