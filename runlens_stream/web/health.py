"""How the server itself is doing."""

from typing import Literal

from pydantic import BaseModel
from starlette.requests import Request

from runlens_stream.observers import ObserverError
from runlens_stream.web.context import Context
from runlens_stream.web.endpoints import Endpoint, NoQuery


class Health(BaseModel):
    status: Literal["ok"]


class ObserverErrors(BaseModel):
    observer_errors: list[ObserverError]


async def read_health(context: Context, _request: Request, _: NoQuery) -> Health:
    """200 while the store can be reached, otherwise 503."""
    await context.store.check_health()
    return Health(status="ok")


async def read_observer_errors(context: Context, _request: Request, _: NoQuery) -> ObserverErrors:
    """This server's latest observer failures, oldest first."""
    return ObserverErrors(observer_errors=context.bus.observer_errors)


ENDPOINTS = (
    Endpoint("GET", "/healthz", read_health, Health),
    Endpoint("GET", "/api/observer-errors", read_observer_errors, ObserverErrors),
)
