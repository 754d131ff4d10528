"""An alert's body: the event, the call that it belongs to, and a link to it."""

import hashlib
import json
import socket
from collections.abc import Sequence
from urllib.parse import quote

from pydantic_core import to_json

from runlens_stream.alerts.memory import Event, Firing
from runlens_stream.alerts.shortening import shortened
from runlens_stream.errors import StaleCursorError, StorageError
from runlens_stream.events.catalog import PIECES
from runlens_stream.events.entries import Position, Record, records_in
from runlens_stream.events.limits import KIB
from runlens_stream.explain.calls import text_of
from runlens_stream.settings.model import Settings
from runlens_stream.stores.base import EventStore

# How far back to look: first nearby, then further if a named parent is still missing.
_LOOK_BACK = (100, 5000)
_CONTEXT_EVENTS = 20
_CONTEXT_BYTES = 256 * KIB


def link_base(settings: Settings) -> str:
    host = socket.gethostname() if settings.host in ("", "0.0.0.0", "::") else settings.host  # noqa: S104
    return settings.public_url or f"http://{f'[{host}]' if ':' in host else host}:{settings.port}"


def alert_id(route_key: str, event: Event) -> str:
    """The same for the same cause, however often it is decided. A rerun has other timestamps."""
    cause = [route_key, *(event[key] for key in ("run_id", "event_id", "timestamp"))]
    return "msg_" + hashlib.sha256(json.dumps(cause).encode()).hexdigest()[:32]


def alert_body(firing: Firing, context: list[Event], base_url: str) -> Event:
    run_id, sequence = firing.event["run_id"], firing.event["sequence"]
    return {
        "type": "alert",
        "rule": firing.rule,
        "run_id": run_id,
        "summary": firing.summary,
        "event": firing.event,
        "context": context,
        "suppressed": firing.suppressed,
        "url": f"{base_url}/#/runs/{quote(run_id, safe='')}/events/{sequence}",
    }


class Neighbourhood:
    """Events of one run, read as far back as the calls of some events need."""

    def __init__(self, store: EventStore, run_id: str, known: Sequence[Record] = ()) -> None:
        self._store = store
        self._run_id = run_id
        self._by_id: dict[str, Event] = {}
        self._related: dict[tuple[str, str], list[Event]] = {}
        self._read: set[int] = set()
        self._add(known)

    async def context_of(self, event: Event) -> list[Event]:
        """Its parents and the earlier events of the same call, in order."""
        parents: list[Event] = []
        for distance in _LOOK_BACK:
            await self._read_back(event["sequence"], distance)
            parents, is_whole = self._parents(event)
            if is_whole:
                break
        related = (self._related.get(key, ()) for key in _relations(event))
        siblings = [e for events in related for e in events if e["sequence"] < event["sequence"]]
        context: dict[int, Event] = {}
        size = 0
        for other in (*parents, *sorted(siblings, key=lambda e: -e["sequence"])):
            if other["sequence"] not in context:
                brief = shortened(other)
                size += len(to_json(brief))
                if size > _CONTEXT_BYTES or len(context) == _CONTEXT_EVENTS:
                    break
                context[other["sequence"]] = brief
        return [context[sequence] for sequence in sorted(context)]

    def _parents(self, event: Event) -> tuple[list[Event], bool]:
        parents: list[Event] = []
        while event["parent_event_id"] in self._by_id and len(parents) < _CONTEXT_EVENTS // 2:
            parents.append(event := self._by_id[event["parent_event_id"]])
        return parents, bool(parents) or event["parent_event_id"] is None

    async def _read_back(self, sequence: int, distance: int) -> None:
        wanted = range(max(1, sequence - distance), sequence)
        try:
            for missing in (number for number in wanted if number not in self._read):
                page = await self._store.read(self._run_id, Position(missing - 1))
                self._add(records_in(page.entries))
                self._read.update(range(missing, page.end.sequence + 1))
        except (StaleCursorError, StorageError):
            pass  # the log is gone; the alert goes out all the same

    def _add(self, records: Sequence[Record]) -> None:
        for record in records:
            if record.sequence not in self._read and record.event_type not in PIECES:
                self._read.add(record.sequence)
                event = record.fields()
                self._by_id[event["event_id"]] = event
                for key in _relations(event):
                    self._related.setdefault(key, []).append(event)


def _relations(event: Event) -> list[tuple[str, str]]:
    keys = (("parent", event["parent_event_id"]), ("call", text_of(event["data"], ("call_id",))))
    return [(kind, name) for kind, name in keys if name]
