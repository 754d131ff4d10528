"""How errors reach a client: `{"error": {"code", "message", ...}}` with a fitting status."""

from http import HTTPStatus

from pydantic import BaseModel, ConfigDict
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from runlens_stream.errors import RunLensError

RETRY_SECONDS = 2

_STATUS = {
    "invalid_request": 422,
    "invalid_event": 422,
    "unauthorized": 401,
    "forbidden": 403,
    "forbidden_host": 400,
    "forbidden_origin": 403,
    "run_not_found": 404,
    "not_found": 404,
    "event_conflict": 409,
    "events_missing": 409,
    "run_read_only": 409,
    "run_corrupt": 409,
    "stale_cursor": 409,
    "limit_exceeded": 413,
    "unsupported_media_type": 415,
    "missing_extra": 501,
    "too_many_subscribers": 503,
    "store_unavailable": 503,
    "storage_error": 507,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": str(RETRY_SECONDS)}}


class UnauthorizedError(RunLensError):
    code = "unauthorized"


class ForbiddenError(RunLensError):
    code = "forbidden"


class ForbiddenHostError(RunLensError):
    code = "forbidden_host"


class ForbiddenOriginError(RunLensError):
    code = "forbidden_origin"


class UnsupportedMediaTypeError(RunLensError):
    code = "unsupported_media_type"


class ErrorDetail(BaseModel):
    model_config = ConfigDict(extra="allow")

    code: str
    message: str


class ErrorBody(BaseModel):
    error: ErrorDetail


def error_response(error: RunLensError) -> Response:
    status = _STATUS.get(error.code, 500)
    return JSONResponse({"error": error.describe()}, status, _HEADERS.get(status))


async def handle_error(_: Request, error: Exception) -> Response:
    if isinstance(error, RunLensError):
        return error_response(error)
    status, headers = HTTPStatus.INTERNAL_SERVER_ERROR, None
    if isinstance(error, HTTPException):
        status, headers = HTTPStatus(error.status_code), error.headers
    body = {"code": status.name.lower(), "message": status.description}
    return JSONResponse({"error": body}, status, headers)
