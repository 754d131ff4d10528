"""Following the calls that frameworks report, and giving each its run."""

import sys
import time
from collections.abc import Callable, Container, Hashable, Iterable
from functools import partial

from runlens_stream._support.cache import LruCache
from runlens_stream.integrations.offers import Offer, ToolCall
from runlens_stream.integrations.recording.calls import LiveCall
from runlens_stream.integrations.recording.context import current_call, enclosing, make_current
from runlens_stream.integrations.recording.live_run import LiveRun, new_run_id
from runlens_stream.integrations.recording.recorder import Recorder
from runlens_stream.integrations.recording.roots import Root
from runlens_stream.integrations.recording.termination import sigterm
from runlens_stream.integrations.recording.timer import timer
from runlens_stream.integrations.steps import ContentPolicy, Step, StepError
from runlens_stream.integrations.watching.loops import Loops

# Frameworks name a call's model or id just after its start: up to about half of this.
_SETTLING_SECONDS = 0.05


class _Guard:
    """Not a generator, which would cost several times as much, and is entered for each chunk."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception):
            return False
        self._recorder.report(error)
        return True


class Tracer:
    """Any thread may use it. A framework's keys need only be unique among its own."""

    def __init__(self, recorder: Recorder, capture_content: bool) -> None:
        self.point_at(recorder, capture_content, None)
        self.loops = Loops(self)
        self._open: LruCache[Hashable, tuple[LiveCall, int]] = LruCache(100_000)  # some never end
        self._closed = LruCache[Hashable, LiveCall](4096)  # for children that outlive them

    def point_at(self, recorder: Recorder, capture_content: bool, workspace: Root | None) -> None:
        self._workspace = workspace
        self.recorder = recorder
        self.content = ContentPolicy(capture_content, recorder.digest_key)
        self.is_active = True
        self._paused: LruCache[str, LiveRun] = LruCache(10_000)

    def guard(self) -> "_Guard":
        """For every callback from a framework, so that none raises into the agent."""
        return _Guard(self.recorder)

    def find(self, source: str, key: Hashable) -> LiveCall | None:
        entry = self._open.get((source, key))
        return entry[0] if entry else self._closed.get((source, key))

    def start(
        self,
        source: str,
        key: Hashable,
        parent_key: Hashable,
        step: Step,
        *,
        encloses: bool = True,
    ) -> LiveCall:
        """Note a call, for the caller to open. It `encloses` what is done meanwhile.

        Its parent is the call of `parent_key`, or else the one that this thread or task is in.
        """
        parent, around = self.find(source, parent_key), current_call()
        while around and around.source == source and around.step.kind == "llm":
            around = next(enclosing(around.outer), None)  # a stream or a batch that is under way
        if parent is None or (around and around.source != source and around.serial > parent.serial):
            parent = around
        if self.is_active:
            call = LiveCall(
                step,
                source,
                parent,
                begin_run=partial(self._run, source),
                quotes_content=self.content.capture,
            )
        else:
            call = LiveCall(step, source, None)
        if encloses:
            make_current(call)
        self._open[source, key] = call, id(sys.exception())
        return call

    def open_soon(
        self, call: LiveCall, refresh: Callable[[], Step], seconds: float = _SETTLING_SECONDS
    ) -> None:
        """Open it once its details have settled, or sooner if it ends or gets a child."""
        call.refresh = refresh
        if self.is_active and call.parent is None:  # it may begin a run, in our other thread
            sigterm.install()
        timer.call_at(time.monotonic() + seconds, partial(self._settle, call, refresh))

    def offer(
        self, model: LiveCall, calls: Iterable[ToolCall], tools: Container[str] | None = None
    ) -> None:
        """Note the tool calls that a model has asked for, unless the wire has."""
        if model.wire is None and model.run:
            for asked in calls:
                offer = Offer(asked.as_step(self.content, tools), model.agent_anchor)
                model.run.timeline.offers.add(asked.id, offer)

    def escaping(self, source: str, key: Hashable) -> StepError | None:
        """The exception that is leaving the call now, which frameworks often do not report."""
        entry, error = self._open.get((source, key)), sys.exception()
        return StepError.of(error) if entry and entry[1] != id(error) else None

    def end(self, source: str, key: Hashable, final: Step | None = None) -> None:
        if not (entry := self._open.get((source, key))):
            return
        call = self._closed[source, key] = entry[0]
        self._open.pop((source, key))
        call.close(final)
        conversation = call.step.conversation_id
        if call.is_root and conversation and call.run and call.run.timeline.is_paused:
            self._paused[conversation] = call.run

    def new_run(self, source: str, step: Step) -> LiveRun:
        return LiveRun(self.recorder, new_run_id(step.name), source, self._workspace)

    def _run(self, source: str, step: Step) -> LiveRun:
        """A conversation that waited for approval goes on in the same run."""
        paused = self._paused.pop(step.conversation_id or "")
        return paused or self.new_run(source, step)

    def _settle(self, call: LiveCall, refresh: Callable[[], Step]) -> None:
        with self.guard():
            call.open_if_unsettled(refresh)
