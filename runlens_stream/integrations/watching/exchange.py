"""One model request of an SDK, from its first attempt to the end of its answer.

Invariants:
- It is the open model call of a framework or of `record()`, if one awaits a request. That call's
  owner ends it. Otherwise it is a call of its own, in the run around it or in a hand-written loop.
- It ends once, at the first of: the answer's end, an error, or the reader giving up.
- It only reads. Its caller guards every method, so that nothing is raised into the agent.
"""

import time

from pydantic_core import from_json

from runlens_stream.integrations.offers import Offer
from runlens_stream.integrations.recording.calls import RECORD_SOURCE, LiveCall
from runlens_stream.integrations.recording.context import current_call, enclosing
from runlens_stream.integrations.steps import Step, StepError
from runlens_stream.integrations.watching.loops import Loop
from runlens_stream.integrations.watching.tracer import Tracer
from runlens_stream.integrations.wire.body import EventStream, WholeBody
from runlens_stream.integrations.wire.dialect import Answer, Dialect, Request

_WRITER = "wire"


class Exchange:
    def __init__(self, tracer: Tracer, source: str, dialect: Dialect, step: Step) -> None:
        self.is_over = False
        self._tracer = tracer
        self._source = source
        self._dialect = dialect
        self._step = step
        self._content = tracer.content
        self._request = Request()
        self._body: WholeBody | EventStream = WholeBody(dialect)
        self._call: LiveCall | None = None
        self._loop: Loop | None = None
        self._outcome = ""  # of the latest attempt
        self._sent_at = 0.0

    def attempt(self, content: bytes) -> None:
        step = self._step
        if self._call is None:
            self._begin(content)
        else:
            step.retried = [*(step.retried or ()), self._outcome]
        step.attempts = (step.attempts or 0) + 1
        self._sent_at = time.perf_counter()

    def attempt_answered(self, status: int) -> None:
        self._outcome = "incomplete answer" if status < 300 else str(status)

    def attempt_failed(self, error: BaseException) -> None:
        self._outcome = type(error).__name__

    def feed(self, chunk: bytes) -> None:
        if not self.is_over:
            self._body.feed(chunk)
            if self._dialect.has_ended:
                self.end()

    def body_ended(self, error: BaseException | None = None) -> None:
        """`error` is what the SDK made of a whole answer, such as one that it could not parse."""
        if self.is_over:
            return
        self._body.end()
        # Bedrock's streams are not server-sent events, so we cannot tell how they end.
        is_read = isinstance(self._body, EventStream) and self._body.has_events
        cut = StepError("IncompleteStream", "the stream ended before the answer did", True)
        self.end(StepError.of(error), unless_whole=cut if is_read else None)

    def reader_left(self) -> None:
        self.end(unless_whole=StepError("closed", "the reader stopped", status="cancelled"))

    def end(
        self, failure: StepError | None = None, *, unless_whole: StepError | None = None
    ) -> None:
        """`unless_whole` is the failure if the answer had not come to its end."""
        call, step = self._call, self._step
        if self.is_over or call is None:
            return
        self.is_over = True
        answer = Answer()
        with self._tracer.guard():  # the call ends, whatever a server has sent
            answer = self._read_answer()
        is_whole = self._dialect.has_ended or answer.finish_reason
        step.failure = failure or answer.failure or (None if is_whole else unless_whole)
        step.ended = time.time()
        if call.step is step:
            call.close()
        if is_whole and not step.failure:
            self._note_tools(call, answer)
        if self._loop:
            self._tracer.loops.leave(self._loop, self._request, answer, step.failure)

    def _begin(self, content: bytes) -> None:
        step = self._step
        body = from_json(content, cache_strings="keys")
        self._request = self._dialect.read_request(body)
        if body.get("stream"):
            self._body = EventStream(self._dialect, self._on_chunk)
        step.operation = self._dialect.operation
        step.input = None if step.operation else self._content.messages(body)
        around = current_call()
        if awaiting := _awaiting_request(around, step):
            self._join(awaiting)
            return
        while around and around.step.kind == "llm":  # a stream, whose reader makes another call
            around = next(enclosing(around.outer), None)
        if not (around and around.find_run()):
            self._loop = self._tracer.loops.enter(self._request, step.name, self._source)
            around = self._loop.root
        self._note_results(around)
        self._call = LiveCall(step, self._source, around, quotes_content=self._content.capture)
        self._call.open()

    def _join(self, call: LiveCall) -> None:
        step = self._step
        if failed := call.wire:  # the framework tries again
            step.attempts = failed.attempts
            step.retried = [*(failed.retried or ()), failed.failure.code if failed.failure else ""]
        self._call = call
        self._note_results(call.parent)
        call.attach_wire(step, self.end)

    def _note_results(self, around: LiveCall | None) -> None:
        if self._request.results and around and (run := around.find_run()):
            run.note_results(self._request.results, self._content)

    def _on_chunk(self, kind: str, chunk: str) -> None:
        if self._step.first_token_ms is None:
            self._step.first_token_ms = round((time.perf_counter() - self._sent_at) * 1000, 3)
        if self._call:
            self._call.write(_WRITER, kind, chunk, capture=self._content.capture)

    def _read_answer(self) -> Answer:
        step = self._step
        answer = self._dialect.read_answer()
        step.usage = answer.usage
        step.cost_usd = answer.cost_usd
        step.finish_reason = answer.finish_reason
        if self._content.capture:
            step.output = self._content.messages(self._dialect.content(), "assistant")
        return answer

    def _note_tools(self, call: LiveCall, answer: Answer) -> None:
        run = call.run
        if run is None:
            return
        timeline = run.timeline
        parent = call.agent_anchor
        # A framework reports the tools that it runs, and so does a program that records its calls.
        is_hand_written = call.step is self._step and not timeline.offers.has_strangers
        if call.parent and not self._loop:
            is_hand_written &= call.parent.source == RECORD_SOURCE
        content = self._content
        for asked, result in answer.hosted:
            run.send(timeline.offer(asked.id, Offer(asked.as_step(content), parent)))
            run.note_results([result], content)
        for asked in answer.tool_calls:
            tool = asked.as_step(content, self._request.tools)
            is_announced = is_hand_written and not self._request.forces_tool
            run.send(timeline.offer(asked.id, Offer(tool, parent, is_announced)))
        for asked in answer.approvals if is_hand_written else ():
            tool = asked.as_step(content)
            tool.approval = "pending"
            run.send([*timeline.open(tool, parent), *timeline.close(tool)])


def _awaiting_request(around: LiveCall | None, wire: Step) -> LiveCall | None:
    """The oldest model call that is open here and has no answer. A batch opens all of its first."""
    awaiting = None
    if around and around.model_call and not around.model_call.is_closed:
        around = around.model_call
    for call in enclosing(around):
        kind = call.refresh().kind if call.refresh else call.step.kind
        if kind not in ("llm", "other"):
            break
        is_free = call.wire is None or call.wire.failure is not None
        if kind == "llm" and is_free and call.step.operation == wire.operation:
            awaiting = call if awaiting is None or call.wire is None else awaiting
    return awaiting
