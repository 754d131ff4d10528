"""The bounded buffer between an agent's threads and the writer.

Invariants:
- An event stays here until it is on disk, or never can be.
- A run has a backlog exactly while the writer has work for it, and `due` gets each backlog once.
- When there is no room, the agent waits for as long as the disk takes anything at all. After
  STALL_SECONDS of nothing, events are dropped, and one event that counts them takes their place.
"""

import threading
import time
from collections.abc import Callable, Sequence
from queue import SimpleQueue

from runlens_stream.events.limits import MIB
from runlens_stream.integrations.timeline import Event

STALL_SECONDS = 5
RUN_BYTES = 8 * MIB  # so that one run with an unwritable folder leaves room for the others
TOTAL_BYTES = 64 * MIB
_EVENT_BYTES = 512
_BATCH = 500

Item = tuple[Event, int]
"""An event, and the size of its data."""


def _size(items: Sequence[Item]) -> int:
    return sum([size + _EVENT_BYTES for _, size in items])


class Backlog:
    """What one run has not written yet."""

    def __init__(self, run_id: str) -> None:
        self.run_id = run_id
        self.items: list[Item] = []
        self.size = 0
        self.settled = 0
        self.dropped = 0  # since the last of `items`
        self.progressed_at = time.monotonic()


class Outbox:
    """`note_drop(run_id, count)` makes the event that stands in for dropped ones."""

    def __init__(self, note_drop: Callable[[str, int], Event]) -> None:
        # Putting keeps the GIL, whereas waking an event loop would hand it to the writer.
        self.due: SimpleQueue[Backlog | None] = SimpleQueue()
        self._note_drop = note_drop
        self._backlogs: dict[str, Backlog] = {}
        self._size = 0
        self._progressed_at = time.monotonic()
        self._changed = threading.Condition()

    def put(self, run_id: str, items: Sequence[Item]) -> int:
        """Returns how many events of the run have been dropped in a row: 0 if these were taken."""
        with self._changed:
            while (progressed_at := self._full_since(run_id)) is not None:
                if not self._wait_for_progress(progressed_at):
                    backlog = self._backlog(run_id)
                    backlog.dropped += len(items)
                    return backlog.dropped
            self._add(self._backlog(run_id), items)
            return 0

    def take(self, backlog: Backlog) -> list[Item]:
        """The next events to write. If there are none, the backlog is over."""
        with self._changed:
            self._add(backlog, ())
            if not backlog.items:
                self._backlogs.pop(backlog.run_id, None)
            return backlog.items[:_BATCH]

    def settle(self, backlog: Backlog, items: Sequence[Item]) -> None:
        """Remove what `take` gave out: it is on disk, or never will be."""
        size = _size(items)
        with self._changed:
            del backlog.items[: len(items)]
            backlog.size -= size
            self._size -= size
            backlog.settled += len(items)
            backlog.progressed_at = self._progressed_at = time.monotonic()
            self._changed.notify_all()

    def flush(self, run_id: str | None = None) -> bool:
        """Wait for what has been put so far. False if the disk takes nothing."""
        with self._changed:
            goals = [
                (backlog, backlog.settled + len(backlog.items) + bool(backlog.dropped))
                for backlog in self._backlogs.values()
                if run_id in (None, backlog.run_id)
            ]
            reached = [self._reach(backlog, goal) for backlog, goal in goals]
            return all(reached)

    def _reach(self, backlog: Backlog, goal: int) -> bool:
        while backlog.settled < goal:
            if not self._wait_for_progress(backlog.progressed_at):
                return False
        return True

    def _wait_for_progress(self, progressed_at: float) -> bool:
        """Returns False, without waiting, if the disk has taken nothing for too long."""
        seconds_left = progressed_at + STALL_SECONDS - time.monotonic()
        if seconds_left <= 0:
            return False
        self._changed.wait(seconds_left)
        return True

    def _full_since(self, run_id: str) -> float | None:
        """When the buffer that has no room for this run last drained a little. None if it has."""
        backlog = self._backlogs.get(run_id)
        if backlog and backlog.size >= RUN_BYTES:
            return backlog.progressed_at
        if self._size >= TOTAL_BYTES:
            return self._progressed_at
        return None

    def _backlog(self, run_id: str) -> Backlog:
        backlog = self._backlogs.get(run_id)
        if backlog is None:
            backlog = Backlog(run_id)
            if not self._backlogs:
                self._progressed_at = backlog.progressed_at
            self.due.put(backlog)
            self._backlogs[run_id] = backlog
        return backlog

    def _add(self, backlog: Backlog, items: Sequence[Item]) -> None:
        if backlog.dropped:
            items = [(self._note_drop(backlog.run_id, backlog.dropped), 0), *items]
            backlog.dropped = 0
        size = _size(items)
        backlog.items += items
        backlog.size += size
        self._size += size
