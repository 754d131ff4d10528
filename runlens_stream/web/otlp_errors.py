"""Errors as OTLP wants them: a `google.rpc.Status`, encoded as the request was."""

from collections.abc import Awaitable

from pydantic_core import from_json, to_json
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from runlens_stream.integrations.otlp.decoding import PROTOBUF
from runlens_stream.web.bodies import JSON

_TRACES = "/v1/traces"
_OTHER_SIGNALS = ("/v1/logs", "/v1/metrics")
_ONLY_TRACES = "only traces are taken: set OTEL_EXPORTER_OTLP_TRACES_ENDPOINT, not the general one"
_RPC_CODES = {400: 3, 401: 16, 403: 7, 404: 5, 413: 8, 415: 3, 501: 12, 503: 14}
_UNKNOWN = 2


class OtlpErrors:
    """It stands outside the access checks, whose refusals an exporter has to read too."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if scope.get("method") == "POST" and scope["path"].endswith((_TRACES, *_OTHER_SIGNALS)):
            send = _StatusSender(scope, send)
        return self._app(scope, receive, send)


class _StatusSender:
    """Our errors are JSON, sent in one piece."""

    def __init__(self, scope: Scope, send: Send) -> None:
        self._scope = scope
        self._send = send
        self._start: Message | None = None

    async def __call__(self, message: Message) -> None:
        if message["type"] == "http.response.start" and message["status"] >= 400:
            if Headers(raw=message["headers"]).get("content-type") == JSON:
                self._start = message
                return
        elif self._start:
            message["body"] = self._rewrite(self._start, message["body"])
            await self._send(self._start)
        await self._send(message)

    def _rewrite(self, start: Message, body: bytes) -> bytes:
        fields = from_json(body)
        code = _RPC_CODES.get(start["status"], _UNKNOWN)
        text = fields["error"]["message"]
        if (limit := fields["error"].get("limit")) and limit not in text:
            text = f"{text} ({limit})"
        if start["status"] == 404 and self._scope["path"].endswith(_OTHER_SIGNALS):
            text = _ONLY_TRACES
        headers = MutableHeaders(scope=start)
        if Headers(scope=self._scope).get("content-type", "").lower().startswith(PROTOBUF):
            headers["content-type"] = PROTOBUF
            body = _encode_status(code, text)
        else:
            body = to_json({"code": code, "message": text, **fields})
        headers["content-length"] = str(len(body))
        return body


def _encode_status(code: int, message: str) -> bytes:
    """By hand, because one of the errors is that protobuf is not installed."""
    text = message.encode()
    return b"\x08" + _varint(code) + b"\x12" + _varint(len(text)) + text


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])
