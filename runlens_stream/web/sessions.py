"""Signing in to the dashboard, and tickets for pages that cannot send a header."""

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import Response

from runlens_stream.events.model import check_run_id
from runlens_stream.web.context import Context
from runlens_stream.web.credentials import COOKIE
from runlens_stream.web.endpoints import JSON, Endpoint, NoQuery, read_json, validate
from runlens_stream.web.errors import ForbiddenError

_SESSION_SECONDS = 30 * 86_400


class SignIn(BaseModel):
    token: str


class TicketRequest(BaseModel):
    run_id: str
    expires_in: float = Field(3600, gt=0, le=7 * 86_400, description="Seconds.")


class Ticket(BaseModel):
    ticket: str


async def sign_in(context: Context, request: Request, _: NoQuery) -> Response:
    """Trade the token for an HttpOnly cookie."""
    token = validate(SignIn, await read_json(context, request)).token
    if context.credentials.check_token(token.encode()).role != "all":
        raise ForbiddenError("the publish token may only publish")
    return _set_cookie(
        request, await context.credentials.sign(_SESSION_SECONDS, None), _SESSION_SECONDS
    )


async def sign_out(_context: Context, request: Request, _: NoQuery) -> Response:
    """Remove the cookie."""
    return _set_cookie(request, "", 0)


def _set_cookie(request: Request, value: str, seconds: int) -> Response:
    response = Response(status_code=204)
    # With no Path, the browser scopes it to this route's folder, under any proxy's prefix.
    secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
    response.set_cookie(
        COOKIE, value, seconds, path=None, secure=secure, httponly=True, samesite="strict"
    )
    return response


async def make_ticket(context: Context, request: Request, _: NoQuery) -> Ticket:
    """A credential for `?ticket=` that reads one run until it expires."""
    wanted = validate(TicketRequest, await read_json(context, request))
    return Ticket(
        ticket=await context.credentials.sign(wanted.expires_in, check_run_id(wanted.run_id))
    )


ENDPOINTS = (
    Endpoint("POST", "/api/session", sign_in, body={JSON: SignIn}, status=204),
    Endpoint("DELETE", "/api/session", sign_out, status=204),
    Endpoint("POST", "/api/tickets", make_ticket, Ticket, body={JSON: TicketRequest}, status=201),
)
