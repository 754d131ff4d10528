"""Assembling the ASGI app."""

import contextlib
from collections.abc import AsyncIterator, Awaitable
from typing import Literal

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import BaseRoute, Route, WebSocketRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from runlens_stream.bus.event_bus import EventBus
from runlens_stream.errors import ConfigurationError, RunLensError
from runlens_stream.settings.model import Settings, load_settings
from runlens_stream.web import (
    ag_ui,
    alerts,
    conversation,
    documents,
    events,
    explain,
    forwarding,
    health,
    intake,
    runs,
    sessions,
    sse,
)
from runlens_stream.web.access import AccessMiddleware, keep_tickets_out_of_logs
from runlens_stream.web.context import Context
from runlens_stream.web.dashboard import dashboard_routes
from runlens_stream.web.endpoints import Endpoint, json_response, make_route
from runlens_stream.web.errors import error_response, handle_error
from runlens_stream.web.openapi import describe_api
from runlens_stream.web.otlp_errors import OtlpErrors
from runlens_stream.web.websocket import WebSocketEndpoint

ENDPOINTS: tuple[Endpoint, ...] = (
    *events.ENDPOINTS,
    *sse.ENDPOINTS,
    *runs.ENDPOINTS,
    *explain.ENDPOINTS,
    *conversation.ENDPOINTS,
    *ag_ui.ENDPOINTS,
    *documents.ENDPOINTS,
    *intake.ENDPOINTS,
    *forwarding.ENDPOINTS,
    *alerts.ENDPOINTS,
    *sessions.ENDPOINTS,
    *health.ENDPOINTS,
)


def create_app(
    bus: EventBus,
    settings: Settings | None = None,
    *,
    access: Literal["builtin", "external"] = "builtin",
) -> Starlette:
    """The API, the streams and the dashboard for `bus`, to serve or to mount under a prefix.

    `settings` default to the environment's. `access="external"` leaves the Host, Origin and
    token checks to the app that this one is mounted in. Closing the bus is the caller's job.
    """
    if access not in ("builtin", "external"):
        raise ConfigurationError('access must be "builtin" or "external"')
    context = Context(bus, settings or load_settings())
    keep_tickets_out_of_logs()

    @contextlib.asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        await context.start()
        yield
        await context.stop()

    app = Starlette(
        routes=_routes(context),
        middleware=[
            Middleware(OtlpErrors),
            *(_access(context) if access == "builtin" else ()),
            Middleware(_StartOnUse, context),
        ],
        exception_handlers=dict.fromkeys((RunLensError, HTTPException, Exception), handle_error),
        lifespan=lifespan,
    )
    app.state.context = context
    return app


def _routes(context: Context) -> list[BaseRoute]:
    by_path: dict[str, list[Endpoint]] = {}
    for endpoint in ENDPOINTS:
        by_path.setdefault(endpoint.path, []).append(endpoint)
    return [
        *(make_route(context, path, endpoints) for path, endpoints in by_path.items()),
        WebSocketRoute("/api/ws", WebSocketEndpoint(context)),
        Route("/openapi.json", lambda _: json_response(describe_api(ENDPOINTS))),
        *dashboard_routes(),
    ]


def _access(context: Context) -> list[Middleware]:
    settings = context.settings
    settings.require_safe_access(listening=False)
    cors = Middleware(
        CORSMiddleware,
        allow_origins=settings.allow_origin,
        allow_methods=("GET", "POST"),
        allow_headers=("Authorization", "Content-Encoding", "Last-Event-ID"),
    )
    guard = Middleware(AccessMiddleware, settings, context.credentials)
    return [cors, guard] if settings.allow_origin else [guard]


class _StartOnUse:
    """A mounted app gets no lifespan."""

    def __init__(self, app: ASGIApp, context: Context) -> None:
        self._app = app
        self._context = context

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        # Not a coroutine itself, which would cost every open stream a frame.
        ready = self._context.started or scope["type"] == "lifespan"
        return (self._app if ready else self._start_first)(scope, receive, send)

    async def _start_first(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._context.start()
        except RunLensError as error:
            await error_response(error)(scope, receive, send)
        else:
            await self._app(scope, receive, send)
