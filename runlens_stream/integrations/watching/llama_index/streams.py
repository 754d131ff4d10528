"""Keeping a query's run open until its streamed answer has been read.

A streaming query returns, and so ends all of its spans, before its model is even called.
"""

import threading
from typing import Any

from runlens_stream.integrations.recording.calls import LiveCall
from runlens_stream.integrations.steps import Step, StepError
from runlens_stream.integrations.watching.tracer import Tracer
from runlens_stream.integrations.watching.wrapping import Invocation

SOURCE = "llama_index"

_lifetimes: dict[LiveCall, "Lifetime"] = {}


class Lifetime:
    """Of an outermost span's call. It ends once the span and each stream begun in it have."""

    def __init__(self, tracer: Tracer, name: str) -> None:
        self._tracer = tracer
        self._holders = 1
        self._lock = threading.RLock()
        # Not opened: it becomes a run only if something that is shown happens inside of it.
        self.call = tracer.start(SOURCE, self, None, Step("chain", name), encloses=False)
        _lifetimes[self.call] = self

    def hold(self) -> None:
        with self._lock:
            self._holders += 1

    def release(self, failure: StepError | None) -> None:
        """The last to let go decides the outcome."""
        with self._lock:
            self._holders -= 1
            is_last = self._holders == 0
        if is_last:
            self.end(failure)

    def end(self, failure: StepError | None) -> None:
        if _lifetimes.pop(self.call, None):
            self.call.step.failure = failure
            if not self.call.is_root:
                self.call.step.kind = "other"
            self._tracer.end(SOURCE, self)


class MaybeStreaming(Invocation):
    """Holds the lifetimes around it open for as long as it lasts."""

    source = SOURCE

    def started(self) -> None:
        super().started()
        self._held = []
        call = self.call.parent
        while call:
            if lifetime := _lifetimes.get(call):
                lifetime.hold()
                self._held.append(lifetime)
            call = call.parent

    def end(self) -> None:
        super().end()
        while self._held:
            self._held.pop(0).release(self.call.step.failure)


class _Answer(MaybeStreaming):
    def describe(self) -> Step:
        return Step("other")


def follow_answer(tracer: Tracer, response: Any) -> None:
    """Make what happens while a `StreamingResponse` is read a part of the current call."""
    answer = _Answer(tracer, response, (), {})
    if answer.begin():
        response.response_gen = answer.take(response.response_gen)
