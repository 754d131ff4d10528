"""Signing in to the dashboard, and tickets for pages that cannot send a header."""

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import Response

from runlens_stream.events.model import check_run_id
from runlens_stream.web.bodies import JSON, read_json
from runlens_stream.web.context import Context
from runlens_stream.web.endpoints import Endpoint, NoQuery, validate
from runlens_stream.web.errors import ForbiddenError, UnauthorizedError
from runlens_stream.web.sign_outs import SIGN_IN_SECONDS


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
    # A cookie that this one replaces keeps its id, so that signing out ends its copies too.
    cookie = await context.credentials.make_cookie(await _current_sign_in(context, request))
    return await _set_cookie(context, request, cookie, SIGN_IN_SECONDS)


async def sign_out(context: Context, request: Request, _: NoQuery) -> Response:
    """End the sign-in on every server of the store, close its streams and remove the cookie."""
    if current := await _current_sign_in(context, request):
        await context.credentials.sign_outs.add(current)
    return await _set_cookie(context, request, "", 0)


async def _current_sign_in(context: Context, request: Request) -> str | None:
    cookie = request.cookies.get(await context.credentials.cookie_name(), "")
    try:
        return (await context.credentials.check_cookie(cookie)).sign_in
    except UnauthorizedError:
        return None


async def _set_cookie(context: Context, request: Request, value: str, seconds: int) -> Response:
    name = await context.credentials.cookie_name()
    response = Response(status_code=204)
    # With no Path, the browser scopes it to this route's folder, under any proxy's prefix.
    secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
    response.set_cookie(
        name, value, seconds, path=None, secure=secure, httponly=True, samesite="strict"
    )
    return response


async def make_ticket(context: Context, request: Request, _: NoQuery) -> Ticket:
    """A credential for `?ticket=` that reads one run until it expires."""
    wanted = validate(TicketRequest, await read_json(context, request))
    return Ticket(
        ticket=await context.credentials.make_ticket(check_run_id(wanted.run_id), wanted.expires_in)
    )


ENDPOINTS = (
    Endpoint("POST", "/api/session", sign_in, body={JSON: SignIn}, status=204),
    Endpoint("DELETE", "/api/session", sign_out, status=204),
    Endpoint("POST", "/api/tickets", make_ticket, Ticket, body={JSON: TicketRequest}, status=201),
)
