"""Steps that are under way in this process, and how they nest across frameworks."""

import itertools
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from types import FrameType

from runlens_stream.integrations.recording.accounts import add_answer, add_request
from runlens_stream.integrations.recording.live_run import LiveRun
from runlens_stream.integrations.recording.live_text import LiveText
from runlens_stream.integrations.recording.termination import sigterm, termination_error
from runlens_stream.integrations.steps import (
    SHOWN,
    Step,
    StepError,
    is_repeat,
)

RECORD_SOURCE = "agent"

_serials = itertools.count()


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
        quotes_content: bool = True,
    ) -> None:
        self.step = step
        self.source = source
        self.parent = parent
        self.serial = next(_serials)
        self.outer: LiveCall | None = None
        self.refresh: Callable[[], Step] | None = None  # for what is set after the start
        self.wire: Step | None = None  # a model call as its SDK sent and received it
        self.unreported_failure: StepError | None = None  # that its framework hides
        self.model_call: LiveCall | None = None  # of an agent that sends it from its own context
        self.generators: list[FrameType] = []
        self.run = run
        self.is_root = self.is_shown = self.is_closed = False
        self._begin_run = begin_run
        self._quotes_content = quotes_content  # in its error's message
        self._last_agent_failure: StepError | None = None
        self._error_at_start = id(sys.exception())  # one that is being cleaned up after
        self._end_wire: Callable[[], None] | None = None
        self._live_text: LiveText | None = None
        self._text_source: tuple[str, bool] | None = None
        self._lock = threading.RLock()

    def find_run(self) -> LiveRun | None:
        """Its run, which begins now if it was about to."""
        holder = self._holder()
        return holder.run if holder else self.run

    @property
    def anchor(self) -> str | None:
        """The event that events inside this call point to."""
        holder = self._holder()
        return holder.step.id if holder and holder.is_shown else None

    @property
    def agent_anchor(self) -> str | None:
        """The event that the tools which this model call asks for point to."""
        holder = self.parent and self.parent._holder()
        while holder and holder.step.kind == "node" and holder.parent:
            holder = holder.parent._holder()
        return holder.anchor if holder else None

    def attach_wire(self, wire: Step, end_wire: Callable[[], None]) -> None:
        """This model call's request is going out. `end_wire` is called before it closes."""
        with self._lock:
            self.wire = wire
            self._end_wire = end_wire
            was_shown = self.is_shown
            self.open()
            if was_shown and self.run and not self.step.input:
                add_request(self.step, wire)
                self.run.send(self.run.timeline.late_prompt(self.step))

    def open(self) -> None:
        """Write the first events, once. An invisible step may become visible on a later try."""
        with self._lock:
            if self.is_root or self.is_shown or self.is_closed:
                return
            if refresh := self.refresh:
                self.step = refresh()
            if self.wire:
                add_request(self.step, self.wire)
            if self.step.kind != "other":
                self._place()

    def open_if_unsettled(self, refresh: Callable[[], Step]) -> None:
        """Open it, unless its framework has taken that `refresh` away to do so itself."""
        with self._lock:
            if self.refresh is refresh:
                self.open()

    def write(self, source: str, kind: str, chunk: str, *, capture: bool) -> None:
        """A chunk of `text` or `reasoning`. One of any other kind is only a sign of progress."""
        live = self._live_text_for(source, capture=capture)
        if live and kind in ("text", "reasoning"):
            live.add(kind, chunk)
        elif live:
            live.progress()

    def _live_text_for(self, source: str, *, capture: bool) -> LiveText | None:
        """Where `source` writes the answer as it comes. None if another source does so already.

        One that has the text takes over from one that may only report progress.
        """
        if self._text_source == (source, capture):
            return self._live_text
        if self._text_source and (self._text_source[1] or not capture):
            return None
        self.open()
        if self.is_closed or not (self.is_shown and self.run):
            return None
        if self._live_text:
            self._live_text.close()
        self._text_source = source, capture
        self.step.first_token_ms = round((time.time() - self.step.started) * 1000, 3)
        self._live_text = LiveText(
            partial(self.run.send_delta, self.step.id),
            capture=capture,
            workspace=self.run.workspace,
            run_dir=self.run.folder,
        )
        return self._live_text

    def close(self, final: Step | None = None) -> None:
        """`final` replaces what was known of the step, but for the ids already written."""
        if self._end_wire:
            self._end_wire()
        if self._live_text:
            self._live_text.close()
        with self._lock:
            if self.is_closed:
                return
            self.refresh = None
            if final and (self.is_root or self.is_shown):
                final.kind, final.id = self.step.kind, self.step.id
                final.call_id = self.step.call_id
                final.conversation_id = self.step.conversation_id or final.conversation_id
                final.usage = final.usage or self.step.usage
                final.first_token_ms = final.first_token_ms or self.step.first_token_ms
            self.step = step = final or self.step
            step.ended = step.ended or time.time()
            self.open()
            if self.wire:
                is_recorded = self.source == RECORD_SOURCE
                add_answer(step, self.wire, is_recorded=is_recorded, is_run=self.is_root)
            if step.is_failure_unknown:
                step.failure = self.unreported_failure or step.failure
            if self._is_cut_by_sigterm():
                step.failure = termination_error()
                if self.is_shown and not self.is_root:  # only the run has failed
                    step.failure.status = "cancelled"
            if step.failure and not self._quotes_content:
                step.failure = step.failure.without_content()
            self.is_closed = True
            self._write_ending()
            # Closed calls are kept for a while, so they let go of their content.
            step.input = step.output = None
            self.model_call = self.wire = self._end_wire = self._live_text = None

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
