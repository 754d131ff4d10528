"""Hand-written loops: the runs of model calls that no framework and no `record()` contains.

A request that carries the result of a tool call belongs to the run in which the call was asked
for. Any other request begins a run. Some servers give every conversation the same call ids, so
where more than the id is in doubt, a request begins a run too, and never joins another user's.
"""

import os
import sys
import threading
from contextvars import ContextVar
from multiprocessing.util import Finalize
from typing import TYPE_CHECKING

from runlens_stream._support.cache import LruCache
from runlens_stream.integrations.recording.calls import LiveCall
from runlens_stream.integrations.recording.live_run import LiveRun
from runlens_stream.integrations.steps import Step, StepError
from runlens_stream.integrations.wire.dialect import Answer, Request

if TYPE_CHECKING:
    from runlens_stream.integrations.watching.tracer import Tracer

_UNIQUE_ID_CHARACTERS = 20  # OpenAI's and Anthropic's are longer, and counters are shorter
_REMEMBERED_LOOPS = 10_000


class Loop:
    def __init__(self, run: LiveRun) -> None:
        self.run = run
        self.root: LiveCall | None = None
        self.awaited: list[str] = []  # call ids
        self.question: int | None = None  # a hash of the last thing that the user said
        self.answer_id: str | None = None

    @property
    def has_ended(self) -> bool:
        return self.root is None or self.root.is_closed

    def has_offered(self, tool: Step) -> bool:
        offered = [(offer.tool.name, offer.tool.digest) for offer in self.run.timeline.offers]
        return (tool.name, tool.digest) in offered

    def announce_offers(self) -> None:
        """No framework is there to report the tool calls that its model has asked for."""
        timeline = self.run.timeline
        for offer in timeline.offers:
            if offer.tool.call_id and not offer.is_announced:
                offer.is_announced = True
                self.run.send(timeline.offer(offer.tool.call_id, offer))

    def end(self, failure: StepError | None) -> None:
        if self.root and not self.has_ended:
            self.root.step.failure = failure
            self.root.close()


_latest: ContextVar[Loop | None] = ContextVar("runlens_loop", default=None)


class Loops:
    """Any thread may use it."""

    def __init__(self, tracer: "Tracer") -> None:
        self._tracer = tracer
        self._begin_process()
        os.register_at_fork(after_in_child=self._begin_process)

    def _begin_process(self) -> None:
        self._awaiting: dict[str, list[Loop]] = {}
        self._loops = LruCache[Loop, Loop](_REMEMBERED_LOOPS, on_evict=self._give_up)
        self._lock = threading.RLock()
        self._has_exit_handler = False

    def enter(self, request: Request, model: str | None, source: str) -> Loop:
        """The loop that a request goes on with or begins. Its `root` is open."""
        with self._lock:
            loop = self._find(request)
            if loop:
                self._forget(loop)  # so that a second request with these results is no part of it
        step = Step("agent", model)
        step.label(
            session_id=request.session_id,
            user_id=request.user_id,
            tags=request.tags,
            metadata=request.metadata,
        )
        loop = loop or Loop(self._tracer.new_run(source, step))
        if loop.has_ended:
            run = loop.run
            quotes_content = self._tracer.content.capture
            loop.root = LiveCall(
                step, source, None, begin_run=lambda _: run, quotes_content=quotes_content
            )
            loop.root.open()
        if request.questions:
            loop.question = hash(request.questions[-1])
        _latest.set(loop)
        return loop

    def leave(
        self, loop: Loop, request: Request, answer: Answer, failure: StepError | None
    ) -> None:
        """After a call. A loop that has ended can still go on, if its program tries again."""
        if failure is None:
            loop.awaited = [call.id for call in (*answer.tool_calls, *answer.approvals)]
            loop.answer_id = answer.id
        if loop.awaited:
            self._remember(loop)
        if failure or request.forces_tool or not answer.tool_calls:
            loop.end(failure)

    def asking_for(self, tool: Step) -> LiveCall | None:
        """The root of the loop whose model asked for this tool call."""
        latest = _latest.get()
        with self._lock:
            if tool.call_id:
                loops = self._awaiting.get(tool.call_id, [])
            else:
                loops = [latest] if latest else []
            if len(tool.call_id or "") < _UNIQUE_ID_CHARACTERS:
                loops = [loop for loop in loops if loop.has_offered(tool)]
            loop = _only(loops)
        return loop.root if loop and not loop.has_ended else None

    def _find(self, request: Request) -> Loop | None:
        for result in reversed(request.results):
            loops = self._awaiting.get(result.call_id, [])
            alike = _going_on(loops, request)
            if not alike and len(result.call_id) >= _UNIQUE_ID_CHARACTERS:
                alike = loops
            if loop := _only(alike):
                return loop
        return None

    def _remember(self, loop: Loop) -> None:
        with self._lock:
            for call_id in loop.awaited:
                self._awaiting.setdefault(call_id, []).append(loop)
            self._loops[loop] = loop
            if not self._has_exit_handler:
                self._has_exit_handler = True
                Finalize(None, self._on_exit, exitpriority=1)  # before the recorder's

    def _forget(self, loop: Loop) -> None:
        self._loops.pop(loop)
        for call_id in loop.awaited:
            others = [other for other in self._awaiting.pop(call_id, []) if other is not loop]
            if others:
                self._awaiting[call_id] = others

    def give_up_all(self, crash: BaseException | None = None) -> None:
        """End the loops that still await results. A `crash` fails the one that was under way."""
        with self._tracer.guard(), self._lock:
            unended = [loop for loop in self._loops if not loop.has_ended]
            for loop in self._loops:
                was_under_way = loop is _latest.get() or unended == [loop]
                self._give_up(loop, StepError.of(crash) if was_under_way else None)

    def _on_exit(self) -> None:
        self.give_up_all(getattr(sys, "last_value", None))

    def _give_up(self, loop: Loop, failure: StepError | None = None) -> None:
        self._forget(loop)
        cause = "the program never sent the results of the tools that the model asked for"
        loop.end(failure or StepError("no_result", cause, status="cancelled"))


def _going_on(loops: list[Loop], request: Request) -> list[Loop]:
    """Those that a request could go on with, by what it says beside the results."""
    if request.follows:
        return [loop for loop in loops if loop.answer_id == request.follows]
    if not request.questions:  # the provider keeps the conversation
        return loops
    for question in reversed(request.questions):  # a program may add a remark to its results
        if alike := [loop for loop in loops if loop.question == hash(question)]:
            return alike
    return []


def _only(loops: list[Loop]) -> Loop | None:
    """This thread's or task's own, or else the one that there is."""
    latest = _latest.get()
    if latest in loops:
        return latest
    return loops[0] if len(loops) == 1 else None
