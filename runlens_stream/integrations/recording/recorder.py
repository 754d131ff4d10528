"""One recorder for each destination, which outlives forks and flushes when the process ends.

Invariants:
- Nothing raises into the agent. A failure goes to `errors`, and a loss also makes `flush` false.
- An event's data is copied before `send` returns, so the agent may go on changing its own.
- A process has its own writer. A forked child inherits none of its parent's events.
- Once the process is exiting, or if no thread can be had, `send` writes before it returns.
"""

import os
import threading
from collections.abc import Mapping, Sequence
from functools import cache
from multiprocessing.util import Finalize
from pathlib import Path

from runlens_stream._support.cache import LruCache
from runlens_stream.bus.observer_errors import ObserverErrors
from runlens_stream.errors import InvalidEventError
from runlens_stream.events.sanitize import sanitize_event_data
from runlens_stream.integrations.recording.outbox import STALL_SECONDS, Item
from runlens_stream.integrations.recording.snapshot import NotPlainError, snapshot
from runlens_stream.integrations.recording.writer import OBSERVER, Writer, WriterThreads
from runlens_stream.integrations.timeline import Event

Root = str | os.PathLike[str]


class Recorder:
    """Any thread may use it."""

    def __init__(self, root: Path, url: str | None) -> None:
        self.root = root
        self.url = url
        self.errors = ObserverErrors()
        self.digest_key = os.urandom(32)  # never stored, so nobody can test guesses against it
        self._lossy_runs: LruCache[str, None] = LruCache(10_000)
        self._writer: Writer | None = None
        self._parents_writers: list[Writer | None] = []
        self._threads: WriterThreads | None = None
        self._lock = threading.RLock()
        self._writes_at_once = False
        # Flushed first, so that the parent's events come before the child's.
        os.register_at_fork(before=self.flush, after_in_child=self._reset_in_child)

    def send(self, run_id: str, events: Sequence[Event]) -> None:
        """Hand over events, which become the recorder's. Their `data` is copied."""
        try:
            items = [self._copy(run_id, event) for event in events]
            writer = self._writer or self._start()
            if self._writes_at_once:
                with self._lock:  # so that no other thread closes the writer under these
                    self._put(self._start(), run_id, items)
                    self._close_writer()
            else:
                self._put(writer, run_id, items)
        except Exception as error:  # noqa: BLE001 - never into the agent
            self._on_loss(error, run_id)

    def report(self, error: BaseException | str, run_id: str | None = None) -> None:
        self.errors.record(OBSERVER, error, run_id)

    def flush(self, run_id: str | None = None) -> bool:
        """Wait for the events so far. False if any was lost or the disk takes nothing."""
        writer = self._writer
        if writer and not writer.outbox.flush(run_id):
            self.report(f"the disk took nothing for {STALL_SECONDS} s", run_id)
            return False
        if run_id is None:
            return not self._lossy_runs
        return run_id not in self._lossy_runs

    def close(self) -> None:
        """Finish the work and end the threads. Another event starts them again."""
        self._close_writer()
        if self._threads:
            self._threads.close()
            self._threads = None

    def _put(self, writer: Writer, run_id: str, items: Sequence[Item]) -> None:
        dropped_in_a_row = writer.outbox.put(run_id, items)
        if 0 < dropped_in_a_row <= len(items):  # these are the first
            cause = f"the disk took nothing for {STALL_SECONDS} s, so events are dropped"
            self._on_loss(cause, run_id)

    def _copy(self, run_id: str, event: Event) -> Item:
        try:
            event["data"], size = snapshot(event["data"])
        except NotPlainError:
            # Slower, but it is the only way to fix what an arbitrary object looks like now.
            if not isinstance(event["data"], Mapping):
                raise InvalidEventError("data must be a mapping", field="data") from None
            run_dir = os.path.realpath(self.root / run_id)
            event["data"], size = snapshot(sanitize_event_data(event["data"], run_dir))
        return event, size

    def _on_loss(self, cause: Exception | str, run_id: str) -> None:
        self._lossy_runs[run_id] = None
        self.report(cause, run_id)

    def _start(self) -> Writer:
        with self._lock:
            if self._threads is None:
                self._threads = WriterThreads()
                self._writes_at_once = not self._threads.are_running
                # Unlike atexit, this also runs in a multiprocessing child.
                Finalize(None, self._exit, exitpriority=0)
            if self._writer is None:
                self._writer = Writer(
                    self.root, self.url, self._threads, self.errors, self._on_loss
                )
            return self._writer

    def _close_writer(self) -> None:
        writer = self._writer
        self._writer = None
        if writer:
            writer.close()

    def _exit(self) -> None:
        self._writes_at_once = True  # for an exit handler that runs after this one
        self._close_writer()

    def _reset_in_child(self) -> None:
        # Kept, because collecting it would close files and databases that the parent is using.
        self._parents_writers.append(self._writer)
        self._writer = None
        self._threads = None
        self._lock = threading.RLock()


_recorder = cache(Recorder)


def recorder_for(root: Root, url: str | None) -> Recorder:
    """A relative `root` is fixed now, so that the agent may change directory later."""
    return _recorder(Path(os.path.abspath(os.path.expanduser(root))), url)
