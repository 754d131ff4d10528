"""Steps that are under way in this process, and how they nest across frameworks."""

import itertools
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar

from runlens_stream.events.sanitize import sanitize_text
from runlens_stream.integrations.recording.recorder import Recorder, Root
from runlens_stream.integrations.recording.termination import sigterm, termination_error
from runlens_stream.integrations.steps import SHOWN, Step, StepError, is_repeat
from runlens_stream.integrations.timeline import Event, Timeline

_current: ContextVar["LiveCall | None"] = ContextVar("runlens_call", default=None)
_serials = itertools.count()


def new_run_id(name: str | None) -> str:
    words = re.findall(r"[a-z0-9]+", sanitize_text(name or "").lower())
    stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime())
    return f"{'-'.join(words)[:48] or 'run'}-{stamp}-{os.urandom(4).hex()}"


def _absolute(workspace: Root | None) -> str | None:
    """With none given, the working directory, unless that has been deleted."""
    try:
        return os.path.abspath(os.path.expanduser(workspace or "."))
    except OSError:
        return None


class LiveRun:
    def __init__(
        self, recorder: Recorder, run_id: str, source: str, workspace: Root | None
    ) -> None:
        self.recorder = recorder
        self.workspace = _absolute(workspace)
        self.run_id = run_id
        self.timeline = Timeline(source)

    def begin(self, step: Step) -> None:
        self.recorder.send(self.run_id, self.timeline.start(step), self.workspace, begins=True)

    def send(self, events: Sequence[Event]) -> None:
        self.recorder.send(self.run_id, events, self.workspace)


def current_call() -> "LiveCall | None":
    """The innermost call that this thread or task is in."""
    call = _current.get()
    # A call is never unset: frameworks often end one in another context than they began it in.
    while call and call.is_closed:
        call = call.outer
    return call


class LiveCall:
    """A step from its start to its end. One that no run contains asks `begin_run` for one."""

    def __init__(
        self,
        step: Step,
        source: str,
        parent: "LiveCall | None",
        *,
        run: LiveRun | None = None,
        begin_run: Callable[[Step], LiveRun] | None = None,
    ) -> None:
        self.step = step
        self.source = source
        self.parent = parent
        self.serial = next(_serials)
        self.outer: LiveCall | None = None
        self.refresh: Callable[[], Step] | None = None  # for what is set after the start
        self.run = run
        self.is_root = self.is_shown = self.is_closed = False
        self._begin_run = begin_run
        self._last_agent_failure: StepError | None = None
        self._error_at_start = id(sys.exception())  # one that is being cleaned up after
        self._lock = threading.RLock()

    def make_current(self) -> None:
        self.outer = current_call()
        _current.set(self)

    @property
    def anchor(self) -> str | None:
        """The event that events inside this call point to."""
        holder = self._holder()
        return holder.step.id if holder and holder.is_shown else None

    def open(self) -> None:
        """Write the first events, once. An invisible step may become visible on a later try."""
        with self._lock:
            if self.is_root or self.is_shown or self.is_closed:
                return
            if refresh := self.refresh:
                self.step = refresh()
            if self.step.kind != "other":
                self._place()

    def open_if_unsettled(self) -> None:
        """Open it, unless its framework has taken `refresh` away to do so itself."""
        with self._lock:
            if self.refresh:
                self.open()

    def close(self, final: Step | None = None) -> None:
        """`final` replaces what was known of the step, but for the ids already written."""
        with self._lock:
            if self.is_closed:
                return
            self.refresh = None
            if final and (self.is_root or self.is_shown):
                final.kind, final.id = self.step.kind, self.step.id
                final.call_id, final.usage = self.step.call_id, final.usage or self.step.usage
            self.step = step = final or self.step
            step.ended = step.ended or time.time()
            if self._is_cut_by_sigterm():
                step.failure = termination_error()
            self.open()
            self.is_closed = True
            self._write_ending()
            step.input = step.output = None

    def _is_cut_by_sigterm(self) -> bool:
        error = sys.exception()
        if error is None or id(error) == self._error_at_start:
            return False
        return sigterm.has_caused(error, self.step.started)

    def _holder(self) -> "LiveCall | None":
        """The nearest call, from this one outwards, that has events of its own."""
        call: LiveCall | None = self
        while call:
            call.open()
            if call.is_root or call.is_shown:
                break
            call = call.parent
        return call

    def _place(self) -> None:
        step, holder = self.step, self.parent and self.parent._holder()
        if holder:
            self.run = holder.run
            if holder.is_shown and is_repeat(step, holder.step):
                return
        elif self._begin_run:
            self.run, self.is_root = self._begin_run(step), True
            self.run.begin(step)
        if self.run and step.kind in SHOWN and not (self.is_root and step.kind == "agent"):
            self.is_shown = True
            self.run.send(self.run.timeline.open(step, holder.anchor if holder else None))

    def _write_ending(self) -> None:
        step, run = self.step, self.run
        if run is None:
            return
        holder = self.parent and self.parent._holder()
        if self.is_shown:
            run.send(run.timeline.close(step))
            if holder and step.kind == "agent":
                holder._last_agent_failure = step.failure
        elif holder and step.kind == "llm":
            holder.step.usage = holder.step.usage or step.usage
        if step.kind != "tool" and step.approval == "pending":
            run.timeline.is_interrupted = True
        if self.is_root:
            if step.is_workflow:
                step.failure = step.failure or self._last_agent_failure
            run.send(run.timeline.finish(step))
