"""How the server itself is doing."""

from typing import Literal

from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import Response

from runlens_stream.bus.observer_errors import ObserverError
from runlens_stream.web.context import Context
from runlens_stream.web.endpoints import Endpoint, NoQuery


class Health(BaseModel):
    status: Literal["ok"]


class ObserverErrorList(BaseModel):
    observer_errors: list[ObserverError]


async def read_health(context: Context, _request: Request, _: NoQuery) -> Health:
    """200 while the store can be reached, otherwise 503."""
    await context.store.check_health()
    return Health(status="ok")


async def read_observer_errors(
    context: Context, _request: Request, _: NoQuery
) -> ObserverErrorList:
    """This server's latest observer failures, oldest first."""
    return ObserverErrorList(observer_errors=context.bus.observer_errors)


async def read_server_metrics(context: Context, _request: Request, _: NoQuery) -> Response:
    """This server's figures, for Prometheus."""
    from runlens_stream.web.prometheus import metrics_response  # slow to import

    return metrics_response(context.bus)


ENDPOINTS = (
    Endpoint("GET", "/metrics", read_server_metrics, "text/plain"),
    Endpoint("GET", "/healthz", read_health, Health),
    Endpoint("GET", "/api/observer-errors", read_observer_errors, ObserverErrorList),
)
