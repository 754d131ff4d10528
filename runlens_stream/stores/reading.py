"""Finding a run, and reading a range of its log a page at a time, on any store."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import TypeVar

from runlens_stream.errors import EmptiedError, RunNotFoundError, StaleCursorError
from runlens_stream.events.entries import Entry, Position, Record, records_in
from runlens_stream.stores.base import EventStore, RunInfo

Answer = TypeVar("Answer")


async def again_if_emptied(ask: Callable[[], Awaitable[Answer]]) -> Answer:
    """For a question that waits for its index to be filled."""
    try:
        return await ask()
    except EmptiedError:
        return await ask()


async def find_run(store: EventStore, run_id: str, *, whole: bool = False) -> RunInfo:
    """Raises RunNotFoundError and, if it has to be `whole`, RunCorruptError."""
    run = await store.run(run_id)
    if run is None:
        raise RunNotFoundError
    if whole and run.problems:
        raise run.problems[0].error()
    return run


def entries_through(entries: Sequence[Entry], end: Position) -> Sequence[Entry]:
    """The part of a page that does not pass `end`. Raises StaleCursorError if there is none."""
    count = len(entries)
    while count and end.is_before(entries[count - 1].position):
        count -= 1
    if not count:
        raise StaleCursorError
    return entries[:count]


async def read_range(
    store: EventStore, run_id: str, after: Position, end: Position
) -> AsyncIterator[Sequence[Entry]]:
    """The entries from `after` to `end`. Raises StaleCursorError if the log is replaced."""
    while after.is_before(end):
        page = await store.read(run_id, after)
        entries = entries_through(page.entries, end)
        after = entries[-1].position
        if after != end and not after.is_before(end):
            await store.read(run_id, end)  # the store decides whether `end` is in this log
        yield entries


async def read_records(
    store: EventStore, run_id: str, after: Position, end: Position
) -> AsyncIterator[Record]:
    """`read_range`, one valid event at a time."""
    async for entries in read_range(store, run_id, after, end):
        for record in records_in(entries):
            yield record
