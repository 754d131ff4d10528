"""The bounded buffer between an agent's threads and the writer.

Invariants:
- An event stays here, and in the spool, until it is in its log or never can be.
- A run has a backlog exactly while the writer has work for it, and `due` gets each backlog once.
- When there is no room, the agent waits for as long as the disk takes anything at all. After
  STALL_SECONDS of nothing, events are dropped, and one event that counts them takes their place.
"""

import threading
import time
from collections.abc import Callable, Sequence
from queue import SimpleQueue

from runlens_stream.bus.salvage import first_batch
from runlens_stream.events.limits import MIB
from runlens_stream.integrations.timeline import Event
from runlens_stream.stores.local.spool import Entry, Kind, Spool

STALL_SECONDS = 5
RUN_BYTES = 8 * MIB  # so that one run with an unwritable folder leaves room for the others
TOTAL_BYTES = 64 * MIB
_EVENT_BYTES = 512


def _size(items: Sequence[Entry]) -> int:
    return sum([len(item.body) + _EVENT_BYTES for item in items])


class Backlog:
    """What one run has not written yet."""

    def __init__(self, run_id: str) -> None:
        self.run_id = run_id
        self.items: list[Entry] = []
        self.size = 0
        self.settled = 0
        self.dropped = 0  # since the last of `items`
        self.tally: Entry | None = None  # says so, should the process die
        self.progressed_at = time.monotonic()


class Outbox:
    """`encode(run_id, event)` makes an entry, and `on_loss` hears how many were dropped."""

    def __init__(
        self,
        spool: Spool,
        encode: Callable[[str, Event], Entry],
        on_loss: Callable[[str, str], None],
    ) -> None:
        # Putting keeps the GIL, whereas waking an event loop would hand it to the writer.
        self.due: SimpleQueue[Backlog | None] = SimpleQueue()
        self._spool = spool
        self._encode = encode
        self._on_loss = on_loss
        self._backlogs: dict[str, Backlog] = {}
        self._size = 0
        self._progressed_at = time.monotonic()
        # One lock for both, so that a signal handler that waits here lets go of the spool too.
        self._changed = threading.Condition(spool.lock)

    def put(self, run_id: str, items: Sequence[Entry]) -> int:
        """Returns how many events of the run have been dropped in a row: 0 if these were taken."""
        with self._changed:
            while (progressed_at := self._full_since(run_id)) is not None:
                if not self._wait_for_progress(progressed_at):
                    backlog = self._backlog(run_id)
                    self._drop(backlog, len(items))
                    return backlog.dropped
            self._add(self._backlog(run_id), items)
            return 0

    def ask_to_gather(self, run_id: str) -> None:
        """Queue an ending with no event: the writer first stores what other processes hold."""
        with self._changed:
            backlog = self._backlog(run_id)
            # One that is not first has not been started on, so it serves this caller too.
            if len(backlog.items) < 2 or backlog.items[-1].body:
                self._queue(backlog, [Entry(Kind.ENDING, run_id)])

    def take(self, backlog: Backlog) -> Sequence[Entry]:
        """The next events to write. If there are none, the backlog is over."""
        with self._changed:
            self._add(backlog, ())
            if not backlog.items:
                self._backlogs.pop(backlog.run_id, None)
            return first_batch(backlog.items)

    def settle(self, backlog: Backlog, items: Sequence[Entry]) -> None:
        """Remove what `take` gave out: it is on disk, or never will be."""
        size = _size(items)
        with self._changed:
            self._spool.remove(items)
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

    def _drop(self, backlog: Backlog, count: int) -> None:
        backlog.dropped += count
        self._withdraw_tally(backlog)
        backlog.tally = self._count_dropped(backlog)
        backlog.tally.kind = Kind.TALLY
        self._spool.add(backlog.tally)

    def _count_dropped(self, backlog: Backlog) -> Entry:
        data = {"count": backlog.dropped}
        event = {"event_type": "recorder.dropped", "source": "recorder", "data": data}
        return self._encode(backlog.run_id, event)

    def _withdraw_tally(self, backlog: Backlog) -> None:
        if backlog.tally:
            self._spool.remove([backlog.tally])
            backlog.tally = None

    def _add(self, backlog: Backlog, items: Sequence[Entry]) -> None:
        if backlog.dropped:
            self._on_loss(f"dropped {backlog.dropped} events in all", backlog.run_id)
            items = [self._count_dropped(backlog), *items]
            self._withdraw_tally(backlog)
            backlog.dropped = 0
        for item in items:
            self._spool.add(item)
        # Looked up again: a signal handler that flushed meanwhile has ended the backlog.
        self._queue(self._backlog(backlog.run_id), items)

    def _queue(self, backlog: Backlog, items: Sequence[Entry]) -> None:
        size = _size(items)
        backlog.items += items
        backlog.size += size
        self._size += size
