"""The same answers from the files or from a server, as the JSON that the API gives."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, TypeVar

from pydantic_core import from_json

from runlens_stream.bus import EventBus
from runlens_stream.events.entries import Record
from runlens_stream.events.filters import TypeFilter
from runlens_stream.opening import open_store
from runlens_stream.queries import list_runs
from runlens_stream.settings import Settings
from runlens_stream.stores.base import RunStatus
from runlens_stream.streams.hub import StreamRequest

Result = TypeVar("Result")
Json = dict[str, Any]
Frames = AsyncIterator[tuple[str, Json]]
"""Events under the name "message", and control frames under their own."""


class LocalReader:
    def __init__(self, settings: Settings) -> None:
        self._stall_after = settings.stall_after
        self._store = open_store(settings)
        self._bus = EventBus(self._store)

    async def close(self) -> None:
        await self._bus.close()

    async def runs(self, status: RunStatus | None, limit: int, cursor: str | None) -> Json:
        await self._store.wait_until_indexed()
        page = await list_runs(
            self._store, status=status, limit=limit, cursor=cursor, stall_after=self._stall_after
        )
        return page.model_dump(mode="json")

    async def stream(self, run_id: str, event_type: Sequence[str], **start: Any) -> Frames:
        subscription = await self._bus.streams.open(
            StreamRequest(run_id, TypeFilter.parse(event_type), **start)
        )
        async with contextlib.aclosing(subscription.batches()) as batches:
            async for batch in batches:
                for _, item in batch.items:
                    yield ("message", item.fields()) if isinstance(item, Record) else item


class RemoteReader:
    def __init__(self, url: str, settings: Settings) -> None:
        from runlens_stream.client import Client

        self._client = Client(url, settings.token.get_secret_value() if settings.token else None)

    async def close(self) -> None:
        await self._client.close()

    async def runs(self, status: RunStatus | None, limit: int, cursor: str | None) -> Json:
        return dict(await self._client.get("/api/runs", status=status, limit=limit, cursor=cursor))

    async def stream(self, run_id: str, event_type: Sequence[str], **start: Any) -> Frames:
        async for name, data in self._client.stream(run_id, event_type=event_type, **start):
            yield name, from_json(data)


Reader = LocalReader | RemoteReader


def with_reader(settings: Settings, work: Callable[[Reader], Awaitable[Result]]) -> Result:
    async def run() -> Result:
        reader = RemoteReader(settings.url, settings) if settings.url else LocalReader(settings)
        try:
            return await work(reader)
        finally:
            await reader.close()

    return asyncio.run(run())
