"""Reading a request's body, whole and within the limits."""

import io
import zlib
from collections.abc import Sequence
from typing import Any

from starlette.requests import ClientDisconnect, Request

from runlens_stream.errors import InvalidEventError, InvalidRequestError, LimitExceededError
from runlens_stream.events.codec import parse_json
from runlens_stream.events.memory import (
    SMALL_BODY_BYTES,
    Budget,
    embedded_size,
    footprint,
    parse_within,
    parsed_size,
)
from runlens_stream.settings.model import Settings
from runlens_stream.web.context import Context
from runlens_stream.web.errors import UnsupportedMediaTypeError

JSON = "application/json"
# Those of a hook's fields that are not sanitized or kept unless content is captured.
_CONTENT_FIELDS = ("prompt", "tool_input", "tool_response", "last_assistant_message")
_DIGEST_COPIES = 6  # two of the JSON, in which an escape may be three times its character
_STORED_COPIES = 3


def media_type(request: Request, accepted: Sequence[str]) -> str:
    """A browser sends a form or plain text to any site without asking, so those are refused."""
    given = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if given not in accepted:
        raise UnsupportedMediaTypeError(
            f"send the header Content-Type: {' or '.join(accepted[:2])}"
        )
    return given


async def read_body(context: Context, request: Request) -> bytes:
    """The body, decompressed, and refused as soon as it passes the limit."""
    limit = int(context.settings.max_request_bytes)
    length = request.headers.get("content-length", "")
    declared = int(length) if length.isdecimal() else 0
    _check_size(declared, limit)
    received = io.BytesIO()  # a list would take far more for a body that comes byte by byte
    try:
        async for chunk in request.stream():
            received.write(chunk)
            _check_size(received.tell(), limit)
    except ClientDisconnect:
        raise InvalidRequestError("the connection closed before the body's end") from None
    body = received.getvalue()
    if len(body) < declared or not body:
        _check_nothing_is_lost(request, declared)
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding == "identity":
        return body
    if encoding not in ("gzip", "deflate"):
        raise UnsupportedMediaTypeError("Content-Encoding must be gzip, deflate or absent")
    return await context.workers.run(_decompress, body, limit)


async def read_json(context: Context, request: Request) -> Any:
    media_type(request, (JSON,))
    body = await read_body(context, request)
    try:
        if len(body) <= SMALL_BODY_BYTES:
            return parse_json(body)
        return await context.workers.run(_parse_large, body, context.settings)
    except InvalidEventError as error:
        raise InvalidRequestError(f"the body is {error.message}") from None


def _parse_large(body: bytes, settings: Settings) -> Any:
    """Leaves room to digest each field, and to sanitize and store it."""
    budget = Budget(settings.request_memory)
    budget.spend(len(body) + parsed_size(body))
    fields = parse_within(body, budget)
    budget.require(_DIGEST_COPIES * len(body))
    for name, value in fields.items() if isinstance(fields, dict) else ():
        embedded = embedded_size(value)
        if name in _CONTENT_FIELDS and not settings.capture_content:
            budget.require(embedded + _DIGEST_COPIES * len(body))
        else:
            size = footprint(value)
            budget.spend(_STORED_COPIES * (embedded + size.copy))
            budget.require(size.work)
    return fields


def _check_nothing_is_lost(request: Request, declared: int) -> None:
    """Some ASGI servers drop the body of a request that offers an upgrade."""
    offers_upgrade = "upgrade" in request.headers
    if declared or (offers_upgrade and "transfer-encoding" in request.headers):
        advice = "; send it without the Upgrade header" if offers_upgrade else ""
        raise InvalidRequestError(f"the body did not arrive whole{advice}")


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise LimitExceededError(
            f"a request may be at most {limit} bytes (max_request_bytes)", limit="max_request_bytes"
        )


def _decompress(compressed: bytes, limit: int) -> bytes:
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # either header
    try:
        body = inflater.decompress(compressed, limit + 1)
    except zlib.error:
        body = b""
    _check_size(len(body), limit)
    if not inflater.eof or inflater.unused_data:
        raise InvalidRequestError("the body is not one whole gzip or deflate stream")
    return body
