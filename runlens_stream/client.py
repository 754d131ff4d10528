"""Calling another runlens-stream server."""

import asyncio
import json
from collections.abc import AsyncIterator, Mapping
from typing import Any
from urllib.parse import quote

import httpx2

from runlens_stream._support.retries import retry_after
from runlens_stream.errors import RunLensError
from runlens_stream.events.limits import MAX_STORED_BYTES
from runlens_stream.events.model import ALL_RUNS, check_run_id

_RECONNECT_SECONDS = 1
_SILENCE_SECONDS = 60  # four missed heartbeats
_MAX_FRAME_BYTES = 4 * MAX_STORED_BYTES  # with room for what a stream escapes and adds


class RemoteError(RunLensError):
    """The server refused a request or, with no `status`, could not be reached."""

    code = "remote_error"

    def __init__(
        self,
        message: str,
        status: int | None = None,
        remote_code: str | None = None,
        retry_after: float = 0,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.remote_code = remote_code
        self.retry_after = retry_after

    @property
    def is_passing(self) -> bool:
        return self.status is None or self.status in (408, 429) or self.status >= 500


def run_path(run_id: str) -> str:
    return f"/api/runs/{quote(check_run_id(run_id), safe='')}"


class Client:
    def __init__(self, url: str, token: str | None) -> None:
        headers = {b"Authorization": b"Bearer " + token.encode()} if token else {}
        self._http = httpx2.AsyncClient(base_url=url, headers=headers, timeout=_SILENCE_SECONDS)

    async def close(self) -> None:
        await self._http.aclose()

    async def get(self, path: str, **parameters: object) -> Any:
        return await self.request("GET", path, params=_given(parameters))

    async def request(self, method: str, path: str, **options: Any) -> Any:
        """The reply's JSON. Raises RemoteError."""
        try:
            response = await self._http.request(method, path, **options)
        except httpx2.HTTPError as error:
            raise self._unreachable(error) from None
        return _checked_json(response)

    async def stream(self, run_id: str, **parameters: object) -> AsyncIterator[tuple[str, str]]:
        """(frame name, data) until `stream.end`. Once connected, it resumes after any break."""
        path = "/api/stream" if run_id == ALL_RUNS else f"{run_path(run_id)}/stream"
        resume: dict[str, str] = {}
        connected = ended = False
        while True:
            try:
                async with self._http.sse(
                    path, params=_given(parameters), headers=resume, max_event_size=_MAX_FRAME_BYTES
                ) as frames:
                    if frames.response.status_code == 204:
                        return
                    if frames.response.status_code != 200:
                        await frames.response.aread()
                        _checked_json(frames.response)
                    connected = True
                    # To the last byte: httpx2 may log an error for a body that is left unread.
                    async for frame in frames:
                        resume = {"Last-Event-ID": frame.id} if frame.id else resume
                        if frame.data:
                            yield frame.event, frame.data
                        ended |= frame.event == "stream.end"
            except httpx2.HTTPError as error:
                if not connected:
                    raise self._unreachable(error) from None
            except RemoteError as error:
                if not (connected and error.is_passing):
                    raise
            if ended:
                return
            await asyncio.sleep(_RECONNECT_SECONDS)

    def _unreachable(self, error: httpx2.HTTPError) -> RemoteError:
        server = self._http.base_url.netloc.decode()
        return RemoteError(
            f"cannot reach the server at {server}: {str(error) or type(error).__name__}"
        )


def _given(parameters: Mapping[str, object]) -> dict[str, Any]:
    return {name: value for name, value in parameters.items() if value not in (None, ())}


def _checked_json(response: httpx2.Response) -> Any:
    status = response.status_code
    wait = retry_after(response.headers)
    try:
        body = json.loads(response.content)
        if response.is_success:
            return body
        message, code = str(body["error"]["message"]), str(body["error"]["code"])
    except (ValueError, KeyError, TypeError):
        raise RemoteError(
            f"the answer (HTTP {status}) is not from a runlens-stream server", status, None, wait
        ) from None
    raise RemoteError(
        message + (" (set RUNLENS_TOKEN)" if status == 401 else ""), status, code, wait
    )
