"""Searching events."""

import asyncio
import contextlib
import re
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import NamedTuple

from runlens_stream.errors import InvalidRequestError, StorageError
from runlens_stream.events.filters import TypeFilter
from runlens_stream.events.timestamps import parse_timestamp
from runlens_stream.explain.words import parse_phrases
from runlens_stream.stores.base import EventStore
from runlens_stream.stores.reading import again_if_emptied, find_run
from runlens_stream.stores.search import SearchIndex, SearchQuery, microseconds

_CURSOR = re.compile(r"(-?[0-9]{1,18})_([0-9]{1,19})")


class Found(NamedTuple):
    events: list[bytes]
    next_cursor: str | None
    indexing: bool  # some events are not searched yet


class Searcher:
    """`catch_up` brings the index up to date for one run, or with None for all."""

    def __init__(
        self,
        store: EventStore,
        index: SearchIndex,
        catch_up: Callable[[str | None], Awaitable[None]],
    ) -> None:
        self._store = store
        self._index = index
        self._catch_up = catch_up

    async def search(
        self,
        q: str,
        *,
        run_id: str | None,
        types: TypeFilter,
        since: str | None,
        until: str | None,
        limit: int,
        cursor: str | None,
        catch_up_seconds: float | None,
    ) -> Found:
        query = SearchQuery(
            parse_phrases(q),
            run_id,
            types,
            _time_limit("since", since, datetime.min),
            _time_limit("until", until, datetime.max),
            _parse_cursor(cursor) if cursor else None,
            limit + 1,
        )
        if run_id is not None:
            await find_run(self._store, run_id, whole=True)
        return await again_if_emptied(lambda: self._find(query, limit, catch_up_seconds))

    async def _find(self, query: SearchQuery, limit: int, catch_up_seconds: float | None) -> Found:
        indexing = True
        # What is indexed can be searched even if the index can take no more, as on a full disk.
        with contextlib.suppress(TimeoutError, StorageError):
            async with asyncio.timeout(catch_up_seconds):
                await self._catch_up(query.run_id)
                indexing = False
        hits = await self._index.find(query)
        next_cursor = "{}_{}".format(*hits[limit - 1].place) if len(hits) > limit else None
        return Found([hit.encoded for hit in hits[:limit]], next_cursor, indexing)


def _parse_cursor(cursor: str) -> tuple[int, int]:
    match = _CURSOR.fullmatch(cursor)
    if not match or int(match[2]) >= 2**63:
        raise InvalidRequestError("cursor is not one that a search gave out", field="cursor")
    return int(match[1]), int(match[2])


def _time_limit(name: str, text: str | None, default: datetime) -> int:
    try:
        return microseconds(parse_timestamp(text) if text else default.replace(tzinfo=UTC))
    except ValueError as error:
        raise InvalidRequestError(f"{name} {error}", field=name) from None
