"""The interface of a search index. Each kind of store has one, in files or tables of its own."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from runlens_stream.events.entries import Position
from runlens_stream.events.filters import TypeFilter
from runlens_stream.explain.words import Phrase

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def microseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(microseconds=1)


class SearchRow(NamedTuple):
    sequence: int
    microseconds: int  # its timestamp, since 1970
    event_type: str
    words: str  # as `explain.words` makes them
    encoded: bytes


class SearchUpdate(NamedTuple):
    """Moves a run's indexed position. Ignored unless the index still stands at `before`."""

    run_id: str
    before: Position
    end: Position
    rows: Sequence[SearchRow]


class SearchQuery(NamedTuple):
    phrases: Sequence[Phrase]  # all must occur
    run_id: str | None
    types: TypeFilter
    since: int  # microseconds, included
    until: int  # excluded
    below: tuple[int, int] | None  # the `place` of the last hit so far
    limit: int


class SearchHit(NamedTuple):
    place: tuple[int, int]
    encoded: bytes


class SearchIndex(ABC):
    """Words to events. Rebuildable, and filled from above by `jobs.indexing`."""

    on_emptied: Callable[[], object] | None = None
    """Called if the index was damaged, and has lost all that it held."""

    @abstractmethod
    async def positions(self, run_ids: Sequence[str] | None = None) -> dict[str, Position]: ...

    @abstractmethod
    async def add(self, updates: Sequence[SearchUpdate]) -> None: ...

    @abstractmethod
    async def remove(self, run_id: str) -> None: ...

    @abstractmethod
    async def find(self, query: SearchQuery) -> list[SearchHit]:
        """Newest first, by timestamp."""

    async def compact(self) -> None:  # noqa: B027 - a database server does this by itself
        """Leave nothing of removed runs in the index's files, and free their room."""

    async def close(self) -> None:  # noqa: B027 - not every index holds anything of its own
        """Release what the index holds. Its store is closed separately."""
