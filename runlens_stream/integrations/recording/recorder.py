"""One recorder for each destination, which outlives forks and flushes when the process ends.

Invariants:
- Nothing raises into the agent. A failure goes to `errors`, and a loss also makes `flush` false.
- When `send` returns, its events are sanitized and in the spool. The agent may go on changing its
  data, and the process may die.
- A process has its own writer and spool. A forked child inherits none of its parent's events, and
  none of its runs ends with the child.
- Once the process is exiting, or if no thread can be had, `send` writes before it returns.
"""

import os
import threading
from collections.abc import Sequence
from multiprocessing.util import Finalize
from pathlib import Path

from runlens_stream._support.cache import LruCache
from runlens_stream.bus.observer_errors import ObserverErrors
from runlens_stream.events.model import ALL_RUNS, is_run_id
from runlens_stream.explain.outcomes import WAITING
from runlens_stream.integrations.forwarding.names import RECORDED_FOR, job_name
from runlens_stream.integrations.recording.claims import Claims
from runlens_stream.integrations.recording.outbox import STALL_SECONDS
from runlens_stream.integrations.recording.roots import Root, resolve_root
from runlens_stream.integrations.recording.termination import shielded, sigterm, termination_error
from runlens_stream.integrations.recording.writer import OBSERVER, Writer, WriterThreads
from runlens_stream.integrations.timeline import Event
from runlens_stream.stores.local.spool import Entry, Kind, Spool


class Recorder:
    """Any thread may use it."""

    def __init__(self, root: Path, url: str | None) -> None:
        self.root = root
        self.url = url
        self.errors = ObserverErrors()
        self.digest_key = os.urandom(32)  # never stored, so nobody can test guesses against it
        self._lossy_runs: LruCache[str, None] = LruCache(10_000)
        self._parents_writers: list[Writer | None] = []
        self._writes_at_once = False
        self._set_up_process()
        os.register_at_fork(before=self.flush_own, after_in_child=self._reset_in_child)

    def _set_up_process(self) -> None:
        label = None if self.url is None else job_name(RECORDED_FOR, self.url)
        self._spool = Spool(self.root, label, self.report)
        self._claims = Claims(self._spool)
        self._writer: Writer | None = None
        self._threads: WriterThreads | None = None
        self._lock = threading.RLock()

    @shielded
    def send(
        self,
        run_id: str,
        events: Sequence[Event],
        workspace: str | None = None,
        *,
        begins: bool = False,
    ) -> None:
        """Record events. A run that this process `begins` fails if the process dies in it."""
        try:
            writer = self._writer or self._start()
            if self._writes_at_once:
                with self._lock:  # so that no other thread closes the writer under these
                    self._put(self._start(), run_id, events, workspace, begins)
                    self._finish_writing()
            else:
                self._put(writer, run_id, events, workspace, begins)
            self._spool.wait()
            sigterm.stay_in_front()
        except Exception as error:  # noqa: BLE001 - never into the agent
            self._on_loss(error, run_id)

    def report(self, error: BaseException | str, run_id: str | None = None) -> None:
        self.errors.record(OBSERVER, error, run_id)

    @shielded
    def flush(self, run_id: str | None = None) -> bool:
        """Wait for the events so far, other processes' too.

        False if any was lost or the disk takes nothing.
        """
        if not self._writes_at_once:
            outbox = (self._writer or self._start()).outbox
            for wanted in [run_id] if run_id else [*self._claims.run_ids(), ALL_RUNS]:
                outbox.ask_to_gather(wanted)
        if not self.flush_own(run_id):
            return False
        if run_id is None:
            writer = self._writer
            return not self._lossy_runs and (writer is None or writer.has_salvaged_all)
        return run_id not in self._lossy_runs

    @shielded
    def flush_own(self, run_id: str | None = None) -> bool:
        """Before another process joins in, so that its events come after ours."""
        self._spool.wait()
        writer = self._writer
        if writer and not self._writes_at_once and not writer.outbox.flush(run_id):
            self.report(f"the disk took nothing for {STALL_SECONDS} s", run_id)
            return False
        return True

    @shielded
    def close(self) -> None:
        """Finish the work and end the threads. Another event starts them again."""
        self._finish_writing()
        if self._threads:
            self._threads.close()
            self._threads = None

    def note_signal(self, number: int) -> None:
        self._spool.note_signal(number)

    def terminate(self) -> None:
        failure = termination_error()
        data = {"error_code": failure.code, "error_message": failure.message}
        for run_id in self._claims.run_ids():
            self.send(run_id, [{"event_type": "run.failed", "source": OBSERVER, "data": data}])
        self._finish_writing()

    def _put(
        self,
        writer: Writer,
        run_id: str,
        events: Sequence[Event],
        workspace: str | None,
        begins: bool,
    ) -> None:
        entries: list[Entry] = []
        is_released = False
        for event in events:
            try:
                entry = writer.encode(run_id, event, workspace)
            except Exception as error:  # noqa: BLE001 - one bad event does not take others along
                self._on_loss(error, run_id)
                continue
            entries.append(entry)
            if entry.kind is Kind.ENDING or _state(event, "to_state") == WAITING:
                is_released = True
            elif _state(event, "from_state") == WAITING and self._claims.has_begun(run_id):
                begins = True
        if begins and entries:
            self._claims.claim(run_id)
            sigterm.listen(self)
        dropped_in_a_row = writer.outbox.put(run_id, entries) if entries else 0
        if 0 < dropped_in_a_row <= len(entries):  # these are the first
            cause = f"the disk took nothing for {STALL_SECONDS} s, so events are dropped"
            self._on_loss(cause, run_id)
        if is_released:
            self._claims.release(run_id)
            if not self._claims:
                sigterm.stop_listening(self)
            if self._claims:  # another thread may have begun one meanwhile
                sigterm.listen(self)

    def _on_loss(self, cause: Exception | str, run_id: str) -> None:
        self._lossy_runs[run_id] = None
        if is_run_id(run_id):
            self._claims.note_loss(run_id)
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
                    self.root, self.url, self._spool, self._threads, self.errors, self._on_loss
                )
            return self._writer

    def _finish_writing(self) -> None:
        writer = self._writer
        self._writer = None
        if writer:
            writer.close()
        self._spool.close()

    @shielded
    def _exit(self) -> None:
        self._writes_at_once = True  # for an exit handler that runs after this one
        self._finish_writing()

    def _reset_in_child(self) -> None:
        # Kept, because collecting it would close files and databases that the parent is using.
        self._parents_writers.append(self._writer)
        self._spool.leave_to_parent()
        self._set_up_process()


def _state(event: Event, key: str) -> object:
    if event["event_type"] != "run.state_changed":
        return None
    return event["data"].get(key)


_recorders: dict[tuple[Path, str | None], Recorder] = {}


def recorder_for(root: Root | None, url: str | None) -> Recorder:
    key = resolve_root(root), url
    return _recorders.get(key) or _recorders.setdefault(key, Recorder(*key))


def flush_recorders(root: Path) -> None:
    """Wait until what this process has recorded under `root` is in the logs."""
    for recorder in list(_recorders.values()):
        if recorder.root.resolve() == root.resolve():
            recorder.flush_own()
