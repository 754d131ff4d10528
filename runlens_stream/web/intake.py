"""Routes that take in other systems' telemetry."""

from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from runlens_stream.errors import InvalidRequestError, StorageError, StoreUnavailableError
from runlens_stream.integrations.claude_code import Hook
from runlens_stream.integrations.otlp import decoding
from runlens_stream.integrations.otlp.decoding import PROTOBUF
from runlens_stream.integrations.otlp.metering import read_within
from runlens_stream.web.bodies import JSON, media_type, read_body, read_json
from runlens_stream.web.context import Context
from runlens_stream.web.endpoints import Endpoint, NoQuery, json_response, validate
from runlens_stream.web.errors import error_response


async def receive_traces(context: Context, request: Request, _: NoQuery) -> Response:
    """OTLP/HTTP. Spans are stored before the answer, and become runs once their agent is known."""
    is_json = media_type(request, (PROTOBUF, JSON)) == JSON
    read = decoding.read_json if is_json else decoding.read_protobuf
    try:
        body = await read_body(context, request)
        content = await context.integrations.content_policy()
        spans = partial(read_within, read, body, content, context.settings.request_memory)
        refusal = await context.integrations.otlp.accept(spans, content)
    except InvalidRequestError as error:
        response = error_response(error)
        response.status_code = 400  # as OTLP asks
        return response
    except StorageError as error:  # exporters try again after a 503, but not after a 507
        raise StoreUnavailableError(error.message) from error
    if is_json:
        return json_response(decoding.json_reply(refusal))
    return Response(decoding.protobuf_reply(refusal), media_type=PROTOBUF)


async def receive_claude_code_hook(context: Context, request: Request, _: NoQuery) -> Response:
    """Claude Code's HTTP hooks. 204 means stored, and is empty because a body could decide."""
    hook = validate(Hook, await read_json(context, request))
    await context.integrations.claude_code.accept(hook, context.integrations.content_policy)
    return Response(status_code=204)


ENDPOINTS = (
    Endpoint(
        "POST",
        "/v1/traces",
        receive_traces,
        dict[str, Any],
        body={JSON: dict[str, Any], PROTOBUF: bytes},
    ),
    Endpoint(
        "POST", "/api/hooks/claude-code", receive_claude_code_hook, body={JSON: Hook}, status=204
    ),
)
