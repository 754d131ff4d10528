"""Publishing `llm.delta` events, each sanitized with the end of its call's earlier text.

Invariants:
- While a run has deltas on their way, its appends take turns, in the order of the calls.
- A context moves on only with what has been stored, and only once for each event.
- A context that is missing or behind, after a restart or when servers take turns, is made up from
  the log. Our own is better, since it has the text as it came.
"""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from runlens_stream._support.cache import LruCache
from runlens_stream._support.threads import Workers
from runlens_stream.errors import StaleCursorError
from runlens_stream.events.catalog import DELTA
from runlens_stream.events.codec import Draft, with_text
from runlens_stream.events.deltas import Chunk, Stream, chunk_of, weight_of
from runlens_stream.events.entries import Position, Record
from runlens_stream.events.limits import KIB, MIB
from runlens_stream.events.model import ObservabilityEvent
from runlens_stream.events.sanitizing.context import Context
from runlens_stream.events.sanitizing.paths import own_folders
from runlens_stream.stores.base import EventStore
from runlens_stream.stores.reading import read_records

_MEMORY = 16 * MIB
_REMEMBERED_IDS = 128
_ID_BYTES = 40
_EVENTS_READ_BACK = 512
# More work than this would hold up the streams, so it goes to a thread.
_FEW_CHUNKS = 8
_FEW_CHARACTERS = 4 * KIB

_Appending = asyncio.Future[list[ObservabilityEvent]]


class _Progress(NamedTuple):
    """How far one stream has come."""

    context: Context = Context()
    sequence: int = 0  # of its latest delta
    characters: int | None = 0  # as that one gave them
    ids: tuple[int, ...] = ()  # hashes, of the latest deltas

    def leads_to(self, chunk: Chunk) -> bool:
        """Whether the publisher's own count shows that no delta lies between."""
        return self.characters is not None and chunk.characters == self.characters + len(chunk.text)

    def after(self, event_id: str, chunk: Chunk, context: Context) -> "_Progress":
        ids = (*self.ids[1 - _REMEMBERED_IDS :], hash(event_id))
        return _Progress(context, self.sequence, chunk.characters, ids)


class DeltaPublisher:
    def __init__(self, store: EventStore, run_dir: Callable[[str], str]) -> None:
        self._store = store
        self._run_dir = run_dir
        self._progress = LruCache[tuple[str, Stream], _Progress](_MEMORY)
        self._last_appends: dict[str, _Appending] = {}
        self._thread = Workers("runlens-deltas", limit=1)

    def append(self, run_id: str, drafts: Sequence[Draft]) -> _Appending:
        """As `EventStore.append`, for events of any type."""
        earlier = self._last_appends.get(run_id)
        if earlier is None and not any(draft.chunk for draft in drafts):
            return self._store.append(run_id, drafts)
        task = asyncio.create_task(self._append(run_id, drafts, earlier))
        self._last_appends[run_id] = task
        task.add_done_callback(partial(self._on_done, run_id))
        return asyncio.shield(task)

    def forget(self, run_id: str) -> None:
        """Its log has been replaced, so the same ids may come again as new events."""
        for key in self._progress:
            if key[0] == run_id:
                self._progress.pop(key)

    async def close(self) -> None:
        """Finish the appends under way."""
        while self._last_appends:
            await asyncio.wait(self._last_appends.values())
        self._thread.close()

    def _on_done(self, run_id: str, task: _Appending) -> None:
        if self._last_appends[run_id] is task:
            del self._last_appends[run_id]
        if not task.cancelled():
            task.exception()  # it is for the caller, who may have left

    async def _append(
        self, run_id: str, drafts: Sequence[Draft], earlier: _Appending | None
    ) -> list[ObservabilityEvent]:
        if earlier:
            await asyncio.wait([earlier])
        del earlier  # or each would keep all before it alive
        chunks = [draft.chunk for draft in drafts if draft.chunk]
        firsts = {chunk.stream: chunk for chunk in reversed(chunks)}
        streams = {stream: self._progress.get((run_id, stream)) or _Progress() for stream in firsts}
        unsure = {s: streams[s] for s, chunk in firsts.items() if not streams[s].leads_to(chunk)}
        stored = await self._deltas_since(run_id, unsure) if unsure else []
        work = partial(self._sanitize, run_id, drafts, stored, streams)
        is_quick = len(chunks) + len(stored) <= _FEW_CHUNKS
        is_quick &= sum(len(chunk.text) for chunk in chunks) <= _FEW_CHARACTERS
        drafts = work() if is_quick else await self._thread.run(work)
        events = await self._store.append(run_id, drafts)
        pairs = zip(drafts, events, strict=True)
        lasts = {draft.chunk.stream: event.sequence for draft, event in pairs if draft.chunk}
        for stream, sequence in lasts.items():
            if sequence > streams[stream].sequence:  # or it was only a repeat
                progress = streams[stream]._replace(sequence=sequence)
                weight = weight_of(stream, progress.context) + _ID_BYTES * len(progress.ids)
                self._progress.put((run_id, stream), progress, weight)
        return events

    async def _deltas_since(self, run_id: str, streams: dict[Stream, _Progress]) -> list[Record]:
        """The latest ones of these streams that they have not seen."""
        run = await self._store.run(run_id)
        if run is None:
            return []
        seen = min(progress.sequence for progress in streams.values())
        after = Position(max(seen, run.head.sequence - _EVENTS_READ_BACK))
        records = []
        with contextlib.suppress(StaleCursorError):
            async for record in read_records(self._store, run_id, after, run.head):
                chunk = chunk_of(record.fields()) if record.event_type == DELTA else None
                progress = streams.get(chunk.stream) if chunk else None
                if progress and record.sequence > progress.sequence:
                    records.append(record)
        return records

    def _sanitize(
        self,
        run_id: str,
        drafts: Sequence[Draft],
        stored: list[Record],
        streams: dict[Stream, _Progress],
    ) -> list[Draft]:
        """Moves `streams` on, through what others have stored and then through the drafts."""
        run_dir = self._run_dir(run_id)
        folders = own_folders(run_dir, None)
        for record in stored:
            fields = record.fields()
            if chunk := chunk_of(fields):
                progress = streams[chunk.stream]._replace(sequence=record.sequence)
                context = progress.context.follow_stored(chunk.text, folders)
                streams[chunk.stream] = progress.after(fields["event_id"], chunk, context)
        sanitized = []
        for draft in drafts:
            chunk = draft.chunk
            if chunk and hash(draft.event.event_id) not in streams[chunk.stream].ids:
                progress = streams[chunk.stream]
                text, context = progress.context.follow(chunk.text, folders)
                streams[chunk.stream] = progress.after(draft.event.event_id, chunk, context)
                if text != chunk.text:
                    event, encoded = with_text(draft.encoded, text, run_dir)
                    sanitized.append(draft._replace(event=event, encoded=encoded))
                    continue
            sanitized.append(draft)
        return sanitized
