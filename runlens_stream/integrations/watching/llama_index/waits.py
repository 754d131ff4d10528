"""Knowing when a workflow waits for a person.

A step asks by returning an `InputRequiredEvent`, or by `wait_for_event`. That ends the step with an
exception which no span reports, and the whole step runs again once the answer has come.
"""

from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from workflows import Context
from workflows.events import HumanResponseEvent, InputRequiredEvent
from workflows.runtime.types.results import WaitingForEvent

from runlens_stream.integrations.recording.calls import LiveCall
from runlens_stream.integrations.recording.context import current_call, enclosing
from runlens_stream.integrations.recording.live_run import LiveRun
from runlens_stream.integrations.steps import Step, StepError
from runlens_stream.integrations.watching.llama_index.streams import SOURCE
from runlens_stream.integrations.watching.tracer import Tracer
from runlens_stream.integrations.watching.wrapping import Invocation, follow

_ANY_RESPONSE = ""


class Waits:
    def __init__(self, tracer: Tracer) -> None:
        # What must begin for each run to go on: a step, by its call id or name, or a response.
        self._awaited: WeakKeyDictionary[LiveRun, set[str | None]] = WeakKeyDictionary()
        self._asking: WeakSet[LiveCall] = WeakSet()
        follow(tracer, _WaitForEvent, Context, "wait_for_event")

    def note_result(self, call: LiveCall, result: Any) -> None:
        if isinstance(result, InputRequiredEvent):
            self._asking.add(call)

    def after_step(self, call: LiveCall) -> None:
        if call.run is None:
            return
        if call.step.approval == "pending":
            self._wait(call.run, call.step.call_id or call.step.name)
        elif call in self._asking:
            self._wait(call.run, _ANY_RESPONSE)

    def before_step(self, step: Step, event: Any) -> None:
        around = current_call()
        run = around.find_run() if around else None
        if run is None or run not in self._awaited:
            return
        awaited = self._awaited[run]
        awaited.discard(step.call_id or step.name)
        if isinstance(event, HumanResponseEvent):
            awaited.discard(_ANY_RESPONSE)
        if not awaited:
            del self._awaited[run]
            run.go_on()

    def _wait(self, run: LiveRun, awaited: str | None) -> None:
        run.timeline.is_interrupted = False  # the workflow stays open, so its end is no pause
        if run not in self._awaited:
            run.wait()
        self._awaited.setdefault(run, set()).add(awaited)


class _WaitForEvent(Invocation):
    source = SOURCE

    def describe(self) -> Step:
        return Step("other")

    def raised(self, error: Any) -> None:
        steps = (call.step for call in enclosing(self.call) if call.step.kind in ("tool", "node"))
        step = next(steps, None)
        if step is None or not isinstance(error, WaitingForEvent):
            return
        is_question = isinstance(error.add.waiter_event, InputRequiredEvent)
        if is_question or issubclass(error.add.event_type, HumanResponseEvent):
            step.approval = "pending"
        else:
            step.failure = StepError(type(error).__name__, str(error), status="cancelled")
