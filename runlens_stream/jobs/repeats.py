"""Telling the events that a replaced log holds again from its new ones.

A repair or a restore brings handled events back, perhaps renumbered. A rerun brings others, by any
clock. So a consumer that must not act twice stores a digest of each event that it handles, in the
transaction that stores its position. A run's rows are:

| key       | value                                                                          |
| --------- | ------------------------------------------------------------------------------ |
| a number  | the digests of that block of sequences in today's log                          |
| `skipped` | those of the latest events that the consumer's first start skipped             |
| `earlier` | those of the logs that today's replaced                                        |
| `unseen`  | a sequence and a time: events up to both came before any digest, and count too |

The rows go when the run does.
"""

import contextlib
import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from runlens_stream._support.cache import LruCache
from runlens_stream.bus.follower import Chunk
from runlens_stream.errors import StaleCursorError, StorageError
from runlens_stream.events.entries import START, Position, Record
from runlens_stream.stores.base import EventStore, RunQuery, StateChange, StateStore
from runlens_stream.stores.reading import read_records

CLOCK_SKEW_SECONDS = 120
"""How far behind ours a writer's clock may be, where only a timestamp can tell old from new."""

_SKIPPED = "skipped"
_EARLIER = "earlier"
_UNSEEN = "unseen"
_DIGEST_CHARACTERS = 16
_BLOCK_EVENTS = 64
_OLDER_EVENTS = 10_000  # kept of the logs before the last one, and of a skipped run
_SKIPPED_RUNS = 200
_CACHED_DIGESTS = 250_000
# The id and the time. A plain log's ids begin with their line's number, which an edit can shift.
_IDENTITY = re.compile(
    rb'"event_id":"(?:line_[0-9]+_)?((?:[^"\\]++|\\.)*+)".*?,"timestamp":("[^"]*")'
)


def _digest(record: Record) -> str:
    identity = _IDENTITY.search(record.encoded)
    assert identity
    return hashlib.blake2b(identity[1] + identity[2], digest_size=8).hexdigest()


def _split(digests: str) -> list[str]:
    starts = range(0, len(digests), _DIGEST_CHARACTERS)
    return [digests[start : start + _DIGEST_CHARACTERS] for start in starts]


def _block_of(sequence: int) -> str:
    return str(sequence // _BLOCK_EVENTS)


def _space(consumer: str, run_id: str) -> str:
    return f"handled-1/{consumer}/{run_id}"


async def forgetting(state: StateStore, consumer: str, run_ids: Iterable[str]) -> list[StateChange]:
    """The changes that remove a consumer's digests of these runs."""
    changes: list[StateChange] = []
    for run_id in run_ids:
        space = _space(consumer, run_id)
        changes += [(space, key, None) for key, _ in await state.items(space)]
    return changes


@dataclass(slots=True)
class _Run:
    block: str = ""  # the key of the last block
    digests: str = ""  # and its value
    earlier: set[str] = field(default_factory=set)
    unseen: tuple[int, float] = (0, 0)  # only once the log was replaced

    def could_be_unseen(self, record: Record) -> bool:
        sequence, before = self.unseen
        return record.sequence <= sequence and record.event().timestamp.timestamp() < before


class Repeats:
    """For one term of a consumer, which commits `changes` with its positions."""

    def __init__(self, store: EventStore, consumer: str) -> None:
        self._store = store
        self._state = store.state
        self._consumer = consumer
        self._runs = LruCache[str, _Run](_CACHED_DIGESTS)
        self._unsaved: dict[str, dict[str, str | None]] = {}  # by space and key

    def take_changes(self) -> list[StateChange]:
        unsaved = self._unsaved
        self._unsaved = {}
        return [(space, *row) for space, rows in unsaved.items() for row in rows.items()]

    async def leave_out(self, chunk: Chunk, handled: Position, newest: float) -> Chunk:
        """The chunk without its repeats. The run was `handled` so far, up to the time `newest`."""
        space = _space(self._consumer, chunk.run_id)
        run = self._runs.get(chunk.run_id) or await self._load(space, handled, newest)
        if chunk.replaced:
            run = await self._start_over(space, is_removed=chunk.end == START)
        rows = self._unsaved.setdefault(space, {})
        new = []
        for record in chunk.records:
            digest = _digest(record)
            block = _block_of(record.sequence)
            if block != run.block:
                run.block = block
                run.digests = ""
            run.digests += digest
            rows[block] = run.digests
            if digest not in run.earlier and not run.could_be_unseen(record):
                new.append(record)
        self._runs.put(chunk.run_id, run, _BLOCK_EVENTS + len(run.earlier))
        return chunk._replace(records=new)

    async def note_skipped(self, skipped: Mapping[str, Position], since: float) -> None:
        """Store digests for the skipped runs that were active after `since`, just before now.

        The events of the others are old by any clock.
        """
        recent = await self._store.runs(RunQuery(_SKIPPED_RUNS, active_since=since))
        for run in recent.runs:
            end = skipped.get(run.run_id, START)
            after = Position(max(0, end.sequence - _OLDER_EVENTS))
            with contextlib.suppress(StaleCursorError, StorageError):  # the follower tells
                records = read_records(self._store, run.run_id, after, end)
                digests = "".join([_digest(record) async for record in records])
                space = _space(self._consumer, run.run_id)
                await self._state.commit([(space, _SKIPPED, digests or None)])

    async def _get(self, space: str, key: str) -> str | None:
        unsaved = self._unsaved.get(space, {})
        return unsaved[key] if key in unsaved else await self._state.get(space, key)

    async def _load(self, space: str, handled: Position, newest: float) -> _Run:
        if handled == START:
            return _Run()
        block = _block_of(handled.sequence)
        digests = await self._get(space, block)
        if digests is None and handled.sequence:
            self._unsaved.setdefault(space, {})[_UNSEEN] = f"{handled.sequence} {newest}"
        run = await self._recall_replaced(space)
        run.block = block
        run.digests = digests or ""
        return run

    async def _recall_replaced(self, space: str) -> _Run:
        earlier = await self._get(space, _EARLIER)
        if earlier is None:
            return _Run()
        sequence, before = (await self._get(space, _UNSEEN) or "0 0").split()
        return _Run(earlier=set(_split(earlier)), unseen=(int(sequence), float(before)))

    async def _start_over(self, space: str, *, is_removed: bool) -> _Run:
        rows = dict(await self._state.items(space)) | self._unsaved.get(space, {})
        changes: dict[str, str | None] = dict.fromkeys(rows)
        if not is_removed:
            changes[_UNSEEN] = rows.pop(_UNSEEN, None)
            older = (rows.pop(_EARLIER, None) or "")[-_OLDER_EVENTS * _DIGEST_CHARACTERS :]
            changes[_EARLIER] = older + "".join(digests or "" for digests in rows.values())
        self._unsaved[space] = changes
        return await self._recall_replaced(space)
