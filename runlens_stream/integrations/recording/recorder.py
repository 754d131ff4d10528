"""One recorder for each destination, which outlives forks and flushes when the process ends."""

import os
import threading
from collections.abc import Mapping, Sequence
from functools import cache
from multiprocessing.util import Finalize
from pathlib import Path

from runlens_stream.bus.observers import ObserverErrors
from runlens_stream.errors import InvalidEventError
from runlens_stream.events.sanitize import sanitize_event_data
from runlens_stream.integrations.recent import Recent
from runlens_stream.integrations.recording.outbox import PATIENCE_SECONDS, Item
from runlens_stream.integrations.recording.snapshot import NotPlainError, snapshot
from runlens_stream.integrations.recording.writer import OBSERVER, Writer
from runlens_stream.integrations.timeline import Event

Root = str | os.PathLike[str]


class Recorder:
    """Any thread may use it. Its methods never raise: failures go to `errors`."""

    def __init__(self, root: Path, url: str | None) -> None:
        self.root = root
        self.url = url
        self.errors = ObserverErrors()
        self.digest_key = os.urandom(32)  # never stored, so nobody can test guesses against it
        self._lossy_runs: Recent[str, None] = Recent(10_000)
        self._writer: Writer | None = None
        self._parents_writers: list[Writer | None] = []
        self._starting = threading.RLock()
        self._is_exiting = False
        # Flushed first, so that the parent's events come before the child's.
        os.register_at_fork(before=self.flush, after_in_child=self._start_afresh)

    def send(self, run_id: str, events: Sequence[Event]) -> None:
        """Hand over events, which become the recorder's. Their `data` is copied."""
        try:
            writer = self._writer or self._start()
            dropped = writer.outbox.put(run_id, [self._copy(run_id, event) for event in events])
            if 0 < dropped <= len(events):
                cause = f"the disk took nothing for {PATIENCE_SECONDS} s, so events are dropped"
                self._on_loss(cause, run_id)
            if self._is_exiting:  # an exit handler that runs after ours
                self.close()
        except Exception as error:  # noqa: BLE001 - never into the agent
            self._on_loss(error, run_id)

    def report(self, error: BaseException | str, run_id: str | None = None) -> None:
        self.errors.record(OBSERVER, error, run_id)

    def flush(self, run_id: str | None = None) -> bool:
        """Wait for the events so far. False if any was lost or the disk takes nothing."""
        writer = self._writer
        if writer and not writer.outbox.flush(run_id):
            self.report(f"the disk took nothing for {PATIENCE_SECONDS} s", run_id)
            return False
        return run_id not in self._lossy_runs if run_id is not None else not self._lossy_runs

    def close(self) -> None:
        """Finish the work and end the threads. Another event starts them again."""
        writer, self._writer = self._writer, None
        if writer:
            writer.close()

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
        with self._starting:
            if self._writer is None:
                self._writer = Writer(self.root, self.url, self.errors, self._on_loss)
                # Unlike atexit, this also runs in a multiprocessing child.
                Finalize(None, self._exit, exitpriority=0)
            return self._writer

    def _exit(self) -> None:
        self._is_exiting = True
        self.close()

    def _start_afresh(self) -> None:
        # Kept, because collecting it would close files and databases that the parent is using.
        self._parents_writers.append(self._writer)
        self._writer, self._starting = None, threading.RLock()


_recorder = cache(Recorder)


def recorder_for(root: Root, url: str | None) -> Recorder:
    """A relative `root` is fixed now, so that the agent may change directory later."""
    return _recorder(Path(os.path.abspath(os.path.expanduser(root))), url)
