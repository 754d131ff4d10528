"""The same answers from the files or from a server, as the JSON that the API gives."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from pydantic_core import from_json, to_jsonable_python

from runlens_stream._support.threads import Workers
from runlens_stream.bus.event_bus import EventBus
from runlens_stream.bus.streams.subscription import StreamRequest
from runlens_stream.errors import RunNotFoundError
from runlens_stream.events.entries import Record
from runlens_stream.events.filters import TypeFilter
from runlens_stream.queries.runs import list_runs, run_status
from runlens_stream.settings.model import Settings
from runlens_stream.settings.opening import open_search_index, open_store
from runlens_stream.stores.base import RunStatus
from runlens_stream.stores.reading import find_run

Result = TypeVar("Result")
Json = dict[str, Any]
Frames = AsyncIterator[tuple[str, Json]]
"""Events under the name "message", and control frames under their own."""


class LocalReader:
    def __init__(self, settings: Settings) -> None:
        self._stall_after = settings.stall_after
        self._store = open_store(settings)
        self._bus = EventBus(self._store)
        self._workers = Workers("runlens-reader", limit=1)

    async def open(self) -> None:
        """With no server, nobody else stores what a killed agent leaves."""
        await self._bus.salvager.catch_up()
        self._bus.salvager.start()

    async def close(self) -> None:
        await self._bus.close()

    async def runs(self, status: RunStatus | None, limit: int, cursor: str | None) -> Json:
        await self._store.wait_until_indexed()
        page = await list_runs(
            self._store, status=status, limit=limit, cursor=cursor, stall_after=self._stall_after
        )
        return page.model_dump(mode="json")

    async def status(self, run_id: str) -> str | None:
        """None if there is no such run."""
        run = await self._store.run(run_id)
        return run_status(run, self._stall_after) if run else None

    async def stream(self, run_id: str, event_type: Sequence[str], **start: Any) -> Frames:
        subscription = await self._bus.streams.open(
            StreamRequest(run_id, TypeFilter.parse(event_type), **start)
        )
        async with contextlib.aclosing(subscription.batches()) as batches:
            async for batch in batches:
                for _, item in batch.items:
                    yield ("message", item.fields()) if isinstance(item, Record) else item

    async def explain(self, run_id: str, limit: int) -> Json:
        from runlens_stream.queries.analysis import Analyst

        analyst = Analyst(self._store, self._workers, self._stall_after)
        is_legacy = (await find_run(self._store, run_id)).legacy_trace
        diagnosis = await analyst.diagnosis(run_id)
        metrics = None if is_legacy else await analyst.metrics(run_id)

        async def read_spans(limit: int, offset: int) -> Json:
            return dict(await analyst.spans(run_id, limit, offset=offset))

        tree = await _first_spans(read_spans, limit)
        return dict(to_jsonable_python(_explanation(diagnosis, metrics, tree)))

    async def search(self, q: str, event_type: Sequence[str], **filters: Any) -> Json:
        from runlens_stream.jobs.indexing import Indexer
        from runlens_stream.queries.search import Searcher

        index = open_search_index(self._store)
        indexer = Indexer(self._store, index, self._bus.observer_errors)
        try:
            found = await Searcher(self._store, index, indexer.catch_up_for).search(
                q, types=TypeFilter.parse(event_type), catch_up_seconds=None, **filters
            )
        finally:
            await indexer.close()
            await index.close()
        return found._asdict() | {"events": [from_json(event) for event in found.events]}


class RemoteReader:
    def __init__(self, url: str, settings: Settings) -> None:
        from runlens_stream.client import Client

        self._client = Client(url, settings.token.get_secret_value() if settings.token else None)

    async def close(self) -> None:
        await self._client.close()

    async def runs(self, status: RunStatus | None, limit: int, cursor: str | None) -> Json:
        return dict(await self._client.get("/api/runs", status=status, limit=limit, cursor=cursor))

    async def status(self, run_id: str) -> str | None:
        from runlens_stream.client import RemoteError, run_path

        try:
            return str((await self._client.get(run_path(run_id)))["status"])
        except RemoteError as error:
            if error.remote_code != RunNotFoundError.code:
                raise
            return None

    async def stream(self, run_id: str, event_type: Sequence[str], **start: Any) -> Frames:
        async for name, data in self._client.stream(run_id, event_type=event_type, **start):
            yield name, from_json(data)

    async def explain(self, run_id: str, limit: int) -> Json:
        from runlens_stream.client import run_path

        path, get = run_path(run_id), self._client.get
        diagnosis = await get(f"{path}/diagnosis")
        if (await get(path))["legacy"]:
            return _explanation(diagnosis, None, {"spans": [], "total": 0})
        tree = await _first_spans(partial(get, f"{path}/trace", view="tree"), limit)
        return _explanation(diagnosis, await get(f"{path}/metrics"), tree)

    async def search(self, q: str, **filters: Any) -> Json:
        return dict(await self._client.get("/api/search", q=q, **filters))


async def _first_spans(read_page: Callable[..., Awaitable[Json]], limit: int) -> Json:
    """Large spans make a page end early, so this may read several."""
    spans: list[object] = []
    while True:
        page = await read_page(limit=limit - len(spans), offset=len(spans))
        spans += page["spans"]
        if len(spans) == limit or not page["has_more"]:
            return page | {"spans": spans}


def _explanation(diagnosis: object, metrics: object, tree: Json) -> Json:
    return {
        "diagnosis": diagnosis,
        "metrics": metrics,
        "spans": tree["spans"],
        "span_count": tree["total"],
    }


Reader = LocalReader | RemoteReader


def with_reader(settings: Settings, work: Callable[[Reader], Awaitable[Result]]) -> Result:
    async def run() -> Result:
        reader = RemoteReader(settings.url, settings) if settings.url else LocalReader(settings)
        try:
            if isinstance(reader, LocalReader):
                await reader.open()
            return await work(reader)
        finally:
            await reader.close()

    return asyncio.run(run())
