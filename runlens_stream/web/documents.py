"""The Documents API."""

import mimetypes
import os
from collections.abc import AsyncIterator
from typing import BinaryIO
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from runlens_stream.events.limits import KIB
from runlens_stream.explain.documents import Manifest, open_document
from runlens_stream.web.context import Context
from runlens_stream.web.endpoints import Endpoint, NoQuery
from runlens_stream.web.sending import PacedResponse

_CHUNK_BYTES = 256 * KIB
# An agent wrote the file. The sandbox gives it no script, no origin of ours and no network.
_HEADERS = {
    "Content-Security-Policy": (
        "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_TEXT_SUFFIXES = (".md", ".log", ".jsonl", ".yaml", ".yml", ".toml", ".js", ".mjs", ".css")


async def read_manifest(context: Context, request: Request, _: NoQuery) -> Manifest:
    """The run's manifest, with only the documents that can be fetched."""
    return (
        await context.analyst.manifest(request.path_params["run_id"], context.settings.documents)
    )[1]


async def read_document(context: Context, request: Request, _: NoQuery) -> Response:
    """One listed document, unchanged."""
    path, scope = request.path_params["path"], context.settings.documents
    folder, manifest = await context.analyst.manifest(request.path_params["run_id"], scope)
    file = await context.workers.run(open_document, folder, manifest, path, scope)
    size = os.fstat(file.fileno()).st_size

    async def chunks() -> AsyncIterator[bytes]:
        left = size  # the file may still be growing
        while chunk := await context.workers.run(file.read, min(left, _CHUNK_BYTES)):
            left -= len(chunk)
            yield chunk

    name = quote(path.rpartition("/")[2], safe="")
    headers = _HEADERS | {
        "Content-Disposition": f"inline; filename*=UTF-8''{name}",
        "Content-Length": str(size),  # without it, HTTP/1.0 cannot tell a cut copy from a whole one
    }
    response = _FileStream(file, chunks(), headers, _media_type(path))
    return PacedResponse(response, context.settings.send_timeout)


class _FileStream(StreamingResponse):
    def __init__(
        self, file: BinaryIO, chunks: AsyncIterator[bytes], headers: dict[str, str], media_type: str
    ) -> None:
        super().__init__(chunks, headers=headers, media_type=media_type)
        self._file = file

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._file:  # also when the client leaves early
            await super().__call__(scope, receive, send)


def _media_type(path: str) -> str:
    """Scripts and styles go as plain text, so that no page of ours can be made to load one."""
    guessed, compression = mimetypes.guess_type(f"./{path}")
    if path.lower().endswith(_TEXT_SUFFIXES) or "script" in (guessed or ""):
        return "text/plain"
    return guessed if guessed and not compression else "application/octet-stream"


ENDPOINTS = (
    Endpoint("GET", "/api/runs/{run_id}/documents", read_manifest, Manifest),
    Endpoint("GET", "/api/runs/{run_id}/documents/{path:path}", read_document, "*/*"),
)
