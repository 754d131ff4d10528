"""Pages of a run's conversation. The fold says where each message is, and the log has its text."""

from bisect import bisect_left
from collections.abc import Sequence
from operator import itemgetter
from typing import NamedTuple

from pydantic import BaseModel, Field
from pydantic_core import to_json

from runlens_stream._support.cache import LruCache
from runlens_stream._support.threads import Workers
from runlens_stream.errors import NotFoundError, StaleCursorError
from runlens_stream.events.entries import Position, Record, records_in
from runlens_stream.explain.conversation import Conversation
from runlens_stream.explain.conversation_views import (
    AgentView,
    CallView,
    MessageView,
    PlainMessage,
    StoredMessages,
    view_agent,
    view_call,
)
from runlens_stream.explain.prompts import Source, prompt_sources
from runlens_stream.queries.folds import Folds
from runlens_stream.queries.pages import REPLY_BYTES
from runlens_stream.stores.base import PAGE_BYTES, EventStore

_LISTED_UNANSWERED = 1000
_READ_BEHIND = 100  # events


class Place(NamedTuple):
    """Where a page is. The first of these that is given decides."""

    at_sequence: int | None = None
    before: int | None = None
    tail: bool = False
    after_sequence: int | None = None
    offset: int = 0


class Unanswered(BaseModel):
    """A model call that failed or was cancelled before it wrote anything."""

    before_index: int = Field(description="The message that follows it.")
    call: CallView
    agent: AgentView | None


class ConversationPage(BaseModel):
    run_id: str
    messages: list[MessageView]
    writing: list[MessageView] = Field(description="The answers that are being written.")
    unanswered: list[Unanswered]
    offset: int = Field(description="The first message's index. Pass it as `before` to go back.")
    next_offset: int
    has_more: bool
    total: int
    focus: int | None = Field(description="The index of the message that `at_sequence` names.")
    has_content: bool
    last_sequence: int = Field(description="The last event that this covers.")
    cursor: str = Field(description="A stream from here has the deltas that go on with `writing`.")


class CallPage(BaseModel):
    run_id: str
    call: CallView
    prompt: list[PlainMessage]
    response: list[PlainMessage]
    offset: int
    next_offset: int
    has_more: bool
    total: int = Field(description="Messages in the whole prompt.")
    missing: int = Field(description="Messages of this page whose event is not in the log.")


class Conversations:
    """Every method raises RunNotFoundError, or RunCorruptError for a damaged run."""

    def __init__(self, store: EventStore, workers: Workers) -> None:
        self._store = store
        self._workers = workers
        self._folds = Folds(store, Conversation)

    async def page(self, run_id: str, place: Place, limit: int) -> ConversationPage:
        async with self._folds.current(run_id) as (run, conversation):
            reader = _Reader(self._store, run_id)
            total = len(conversation.lines)
            focus = None
            if place.at_sequence is not None and total:
                focus = conversation.index_of(place.at_sequence)
            if place.after_sequence is not None:
                place = place._replace(offset=conversation.index_from(place.after_sequence + 1))
            anchor, indexes = _window(total, place, focus, limit)
            views: dict[int, MessageView] = {}
            for index in indexes:
                views[index] = await reader.view(conversation, index)
                if not reader.has_room_after(views[index]):
                    break
            await reader.check(run.head)
            offset = min(views, default=anchor)
            end = offset + len(views)
            return ConversationPage(
                run_id=run_id,
                messages=[views[index] for index in range(offset, end)],
                writing=conversation.view_writing(),
                unanswered=_unanswered(conversation, offset, end + (end == total)),
                offset=offset,
                next_offset=end,
                has_more=end < total,
                total=total,
                focus=focus,
                has_content=conversation.has_content,
                last_sequence=run.head.sequence,
                cursor=str(run.head),
            )

    async def call(self, run_id: str, sequence: int, place: Place, limit: int) -> CallPage:
        """Raises NotFoundError if the event is not a model call's."""
        async with self._folds.current(run_id) as (run, conversation):
            call = conversation.call_at(sequence)
            if call is None or call.span_id not in conversation.exchanges:
                raise NotFoundError("the run has no model call with an event of this sequence")
            reader = _Reader(self._store, run_id)
            exchange = conversation.exchanges[call.span_id]
            total = exchange.prompt_length
            anchor, indexes = _window(total, place, None, limit)
            first = min(indexes, default=anchor)
            sources = await self._workers.run(
                prompt_sources, conversation.exchanges, call.span_id, first, first + len(indexes)
            )
            found: dict[int, PlainMessage | None] = {}
            for index in indexes:
                source = sources[index - first]
                message = found[index] = await reader.message(source) if source else None
                if message and not reader.has_room_after(message):
                    break
            offset = min(found, default=anchor)
            end = offset + len(found)
            prompt = [message for index in range(offset, end) if (message := found[index])]
            response = [await reader.message(source) for source in exchange.response]
            if not response and (parts := conversation.written(call)):
                response = [PlainMessage(role="assistant", parts=parts)]
            await reader.check(run.head)
            return CallPage(
                run_id=run_id,
                call=view_call(call),
                prompt=prompt,
                response=response,
                offset=offset,
                next_offset=end,
                has_more=end < total,
                total=total,
                missing=end - offset - len(prompt),
            )


def _window(total: int, place: Place, focus: int | None, limit: int) -> tuple[int, Sequence[int]]:
    """Where the page is held, and its indexes, nearest to that first: it may be full early."""
    if focus is not None:
        first = max(0, min(focus - limit // 2, total - limit))
        indexes = range(first, min(first + limit, total))
        return focus, sorted(indexes, key=lambda index: abs(index - focus))
    if place.before is not None or place.tail:
        end = total if place.before is None else min(place.before, total)
        return end, range(max(0, end - limit), end)[::-1]
    first = min(place.offset, total)
    return first, range(first, min(first + limit, total))


def _unanswered(conversation: Conversation, start: int, stop: int) -> list[Unanswered]:
    calls = conversation.unanswered
    first = bisect_left(calls, start, key=itemgetter(0))
    end = bisect_left(calls, stop, key=itemgetter(0))
    return [
        Unanswered(before_index=index, call=view_call(origin.call), agent=view_agent(origin.agent))
        for index, origin in calls[max(first, end - _LISTED_UNANSWERED) : end]
        if origin.call
    ]


class _Reader:
    """Reads the messages of one page from the log."""

    def __init__(self, store: EventStore, run_id: str) -> None:
        self._store = store
        self._run_id = run_id
        self._stored = StoredMessages()
        self._records = LruCache[int, Record](REPLY_BYTES)
        self._size = 0

    async def view(self, conversation: Conversation, index: int) -> MessageView:
        line = conversation.lines[index]
        view = conversation.view(line)
        if line.source:
            await self._load(line.source.sequence)
            view.parts = self._stored.parts_of(line)
        return view

    async def message(self, source: Source) -> PlainMessage:
        await self._load(source.sequence)
        return PlainMessage(**self._stored.message(source))

    def has_room_after(self, message: PlainMessage) -> bool:
        self._size += len(to_json(message))
        return self._size <= REPLY_BYTES

    async def check(self, head: Position) -> None:
        """Raise StaleCursorError if the log was replaced while it was read by sequence."""
        await self._store.read(self._run_id, head)

    async def _load(self, sequence: int) -> None:
        if sequence in self._stored.events:
            return
        record = self._records.get(sequence)
        if record is None:
            # A log is read forwards. Going back, start early to have the next messages too.
            is_going_back = any(sequence < loaded for loaded in self._stored.events)
            first = max(1, sequence - _READ_BEHIND) if is_going_back else sequence
            record = await self._read_through(first, sequence)
        self._stored.events = {sequence: record.fields()}

    async def _read_through(self, first: int, sequence: int) -> Record:
        after = first - 1
        size = 0
        while True:
            records = records_in((await self._store.read(self._run_id, Position(after))).entries)
            if not records or records[-1].sequence != after + len(records):  # not the log we folded
                raise StaleCursorError
            for record in records:
                self._records.put(record.sequence, record, len(record.encoded))
                size += len(record.encoded)
            if records[-1].sequence >= sequence:
                return records[sequence - after - 1]
            after = records[-1].sequence if size < 2 * PAGE_BYTES else sequence - 1
