"""Finding out which held failures were recovered, by the diagnosis's own rules.

That takes a run's calls from its start. They are in the log, so none of this is stored, and only
a run that holds a failure is read.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from runlens_stream._support.cache import LruCache
from runlens_stream.alerts.memory import Event
from runlens_stream.events.entries import START, Record
from runlens_stream.explain.call_tree import CallMatcher
from runlens_stream.explain.failures import FAILURE_TYPES
from runlens_stream.explain.recoveries import Recoveries

_REMEMBERED_PARENTS = 2000  # an event whose parent is further back joins its call by id or name


class Recovery(NamedTuple):
    """A failure, by its id and time, and when it was recovered."""

    event_id: str
    failed_at: str
    recovered_at: str


class RecoveryFold:
    """`is_held` picks the events that a rule waits on, which need not be failures of ours."""

    def __init__(self, is_held: Callable[[Event], bool]) -> None:
        self.position = START
        self._is_held = is_held
        self._calls = CallMatcher(LruCache(_REMEMBERED_PARENTS))
        self._recoveries = Recoveries()

    @property
    def size(self) -> int:
        """About how many events it keeps something of."""
        parents = min(self.position.sequence, _REMEMBERED_PARENTS)
        return parents + len(self._calls.open) + self._recoveries.awaiting_retry

    def add(self, records: Iterable[Record]) -> list[Recovery]:
        found = []
        for record in records:
            event = record.fields()
            call = self._calls.add(event)
            for failure in self._recoveries.add(event, call):
                found.append(Recovery(failure.event_id, failure.timestamp, event["timestamp"]))  # noqa: PERF401
            if record.event_type in FAILURE_TYPES or self._is_held(event):
                self._recoveries.add_failure(event, call)
            self.position = record.position
        return found
