"""Numbering a group of appends and settling repeated ids, the same way in every store."""

import asyncio
from collections.abc import Callable, Sequence
from typing import NamedTuple

from runlens_stream.errors import EventConflictError, RunCorruptError
from runlens_stream.events.codec import Draft
from runlens_stream.events.deltas import may_be_left_of
from runlens_stream.events.entries import Position, Record, extend_checksum
from runlens_stream.events.model import ObservabilityEvent
from runlens_stream.events.packed import PackedEvent, pack

_COMPARED_FIELDS = ("event_type", "source", "data", "duration_ms", "parent_event_id")

Outcome = list[ObservabilityEvent] | Exception


class Append(NamedTuple):
    """One caller's batch, waiting for its turn."""

    drafts: Sequence[Draft]
    future: asyncio.Future[list[ObservabilityEvent]]


class AppendPlan:
    """What to write after `head`, and what to tell each caller. A conflict fails one batch.

    So does `damage` in the log, unless the batch is lenient: its events have nowhere else to go.
    """

    def __init__(
        self,
        batches: Sequence[Sequence[Draft]],
        head: Position,
        find_stored: Callable[[str], Record | None],
        damage: RunCorruptError | None = None,
    ) -> None:
        self.records: list[Record] = []
        self.events: dict[str, ObservabilityEvent] = {}
        self.outcomes: list[Outcome] = []
        self._sequence = head.sequence
        self._checksum = head.checksum or 0
        self._find_stored = find_stored
        for drafts in batches:
            if damage and not all(draft.is_lenient for draft in drafts):
                self.outcomes.append(damage)
                continue
            try:
                self.outcomes.append(self._add(drafts))
            except EventConflictError as conflict:
                self.outcomes.append(conflict)

    def _add(self, drafts: Sequence[Draft]) -> list[ObservabilityEvent]:
        fresh: dict[str, Draft] = {}
        events = []
        for index, draft in enumerate(drafts):
            event_id = draft.event.event_id
            known = fresh[event_id].event if event_id in fresh else self.events.get(event_id)
            if known is None and not draft.has_new_id and (record := self._find_stored(event_id)):
                known = record.event()
                if isinstance(draft.event, PackedEvent):  # a large batch that is sent again
                    known = pack(known, record.encoded)
            if known is None:
                fresh[event_id] = draft
            else:
                _require_same(known, draft, index)
            events.append(known or draft.event)
        for event_id, draft in fresh.items():
            # Through `vars`, because pydantic's own assignment costs as much as all the rest here.
            self._sequence = vars(draft.event)["sequence"] = self._sequence + 1
            line = draft.line(self._sequence)
            self._checksum = extend_checksum(line, self._checksum)
            self.records.append(
                Record(self._sequence, self._checksum, draft.event.event_type, line)
            )
            self.events[event_id] = draft.event
        return events


def _require_same(stored: ObservabilityEvent, draft: Draft, index: int) -> None:
    repeat = draft.event
    chunk = draft.chunk
    for field in _COMPARED_FIELDS:
        if field == "data" and chunk and may_be_left_of(stored.data, repeat.data, chunk):
            continue
        if getattr(stored, field) != getattr(repeat, field):
            raise EventConflictError(
                f"this event_id is already in the run with another {field}",
                index=index,
                field=field,
            )
