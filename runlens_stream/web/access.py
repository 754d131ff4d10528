"""Who gets in: the Host and Origin checks, then credentials. Plain ASGI, so sockets are covered."""

import logging
import re
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from runlens_stream.errors import RunLensError, StoreUnavailableError
from runlens_stream.settings.model import Settings
from runlens_stream.web.credentials import EVERYTHING, Credentials, Grant
from runlens_stream.web.errors import (
    ForbiddenError,
    ForbiddenHostError,
    ForbiddenOriginError,
    UnauthorizedError,
    error_response,
)
from runlens_stream.web.sse_frames import refusal_response

GRANT = "runlens.grant"

_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "[::1]")
_PORT = re.compile(r":\d*\Z")
_OPEN_PATHS = re.compile(r"/?|/healthz|/static/.*|/api/session")
_PUBLISHING_PATHS = re.compile(
    r"/api/runs/[^/]+/events|/v1/traces|/api/hooks/claude-code|/api/forwarding/checkpoint"
)
_QUERY_CREDENTIAL = re.compile(r"((?:ticket|token)=)[^&\s\"]*")


class AccessMiddleware:
    def __init__(self, app: ASGIApp, settings: Settings, credentials: Credentials) -> None:
        self._app = app
        self._credentials = credentials
        self._has_token = settings.token is not None
        self._origins = set(settings.allow_origin)
        self._hosts = {*_LOOPBACK_HOSTS, *(_host_name(host) for host in settings.allow_host)}
        self._any_host = self._has_token and not settings.allow_host
        if settings.public_url:
            public = urlsplit(settings.public_url.lower())
            self._origins.add(f"{public.scheme}://{public.netloc}")
            if self._has_token:
                self._hosts.add(_host_name(public.netloc))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            try:
                scope[GRANT] = await self._admit(scope)
            except RunLensError as refusal:
                await _refuse(refusal, scope, receive, send)
                return
        await self._app(scope, receive, send)

    async def _admit(self, scope: Scope) -> Grant:
        headers: dict[bytes, bytes] = dict(scope["headers"])
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        reads = scope.get("method") in ("GET", "HEAD", "OPTIONS")
        host = headers.get(b"host", b"").decode("latin-1").lower()
        exempt = self._any_host or (self._has_token and path == "/healthz")
        if not exempt and _host_name(host) not in self._hosts:
            raise ForbiddenHostError(
                "this Host is not allowed; use localhost, or set RUNLENS_TOKEN and --allow-host"
            )
        if not reads and b"origin" in headers:
            self._check_origin(headers[b"origin"].decode("latin-1").lower(), host)
        if not self._has_token or _OPEN_PATHS.fullmatch(path):
            return EVERYTHING
        grant = await self._identify(scope, headers.get(b"authorization", b""))
        if grant.role == "publish":
            if scope.get("method") != "POST" or not _PUBLISHING_PATHS.fullmatch(path):
                raise ForbiddenError("the publish token may only publish")
        elif grant.role == "ticket" and scope["type"] == "http":
            run = f"/api/runs/{grant.run_id}"
            is_read = reads or path == f"{run}/ag-ui"  # AG-UI's client reads with a POST
            if not (is_read and (path == run or path.startswith(run + "/"))):
                raise ForbiddenError("a ticket may only read the run that it was made for")
        return grant

    def _check_origin(self, origin: str, host: str) -> None:
        is_own = origin in (f"http://{host}", f"https://{host}")
        if not (is_own or origin in self._origins or "*" in self._origins):
            raise ForbiddenOriginError("this Origin is not allowed; grant it with --allow-origin")

    async def _identify(self, scope: Scope, authorization: bytes) -> Grant:
        scheme, _, token = authorization.partition(b" ")
        if scheme.lower() == b"bearer":
            return self._credentials.check_token(token.strip())
        connection = HTTPConnection(scope)
        if ticket := connection.query_params.get("ticket"):
            return await self._credentials.check_ticket(ticket)
        if connection.cookies:
            name = await self._credentials.cookie_name()
            if cookie := connection.cookies.get(name):
                return await self._credentials.check_cookie(cookie)
        raise UnauthorizedError("this needs `Authorization: Bearer`, a sign-in or a ticket")


async def _refuse(refusal: RunLensError, scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] != "http" and "websocket.http.response" not in scope.get("extensions", ()):
        await send({"type": "websocket.close", "code": 1008})
    elif isinstance(refusal, StoreUnavailableError):  # the credential could not be checked
        await refusal_response(scope, refusal)(scope, receive, send)
    else:
        await error_response(refusal)(scope, receive, send)


def _host_name(host: str) -> str:
    return _PORT.sub("", host.lower())


def _mask_credentials(record: logging.LogRecord) -> bool:
    if isinstance(record.args, tuple):
        record.args = tuple(
            _QUERY_CREDENTIAL.sub(r"\1[REDACTED]", part) if isinstance(part, str) else part
            for part in record.args
        )
    return True


def keep_tickets_out_of_logs() -> None:
    """uvicorn logs query strings, those of WebSockets even with its access log off."""
    for name in ("uvicorn.access", "uvicorn.error"):
        logging.getLogger(name).addFilter(_mask_credentials)
