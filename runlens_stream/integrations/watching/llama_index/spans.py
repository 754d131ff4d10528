"""Reading the spans of LlamaIndex's dispatcher as runs, agents, nodes, tools and retrievals."""

from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

from llama_index.core.agent.workflow import AgentSetup, AgentWorkflow, BaseWorkflowAgent, ToolCall
from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.event_handlers import BaseEventHandler
from llama_index.core.instrumentation.span_handlers import BaseSpanHandler
from llama_index.core.response_synthesizers import BaseSynthesizer
from llama_index.core.tools import BaseTool
from llama_index_instrumentation.dispatcher import active_instrument_tags
from workflows import Workflow
from workflows.events import Event

from runlens_stream.integrations.offers import ToolResult
from runlens_stream.integrations.recording.calls import LiveCall
from runlens_stream.integrations.recording.context import current_call, enclosing
from runlens_stream.integrations.steps import Step, StepError
from runlens_stream.integrations.watching.llama_index.streams import SOURCE, Lifetime, follow_answer
from runlens_stream.integrations.watching.llama_index.waits import Waits
from runlens_stream.integrations.watching.tracer import Tracer


def attach(tracer: Tracer) -> None:
    spans = _Spans(tracer)

    # Each hook keeps no span of the dispatcher's kind, and so returns None.
    class SpanHandler(BaseSpanHandler):  # type: ignore[misc]
        def new_span(
            self, id_: str, bound_args: Any, instance: Any, parent_span_id: str | None, **_: Any
        ) -> None:
            with tracer.guard():
                spans.enter(id_, parent_span_id, instance, bound_args.arguments)

        def prepare_to_exit_span(self, id_: str, instance: Any, result: Any, **_: Any) -> None:
            with tracer.guard():
                spans.read_result(id_, instance, result)
            with tracer.guard():
                spans.leave(id_, None)

        def prepare_to_drop_span(self, id_: str, err: BaseException | None, **_: Any) -> None:
            with tracer.guard():
                spans.leave(id_, StepError.of(err))

    class EventHandler(BaseEventHandler):  # type: ignore[misc]
        def handle(self, event: Any, **_: Any) -> None:
            # A span that is cancelled then exits as if all were well.
            if type(event).__name__ == "SpanCancelledEvent":
                with tracer.guard():
                    spans.cancel(event.span_id, event.reason)

    get_dispatcher().add_span_handler(SpanHandler())
    get_dispatcher().add_event_handler(EventHandler())


class _Spans:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._waits = Waits(tracer)
        self._workflows: dict[str, Any] = {}  # by the id of their open span
        self._lifetimes: dict[str, Lifetime] = {}  # likewise
        self._speakers: WeakKeyDictionary[LiveCall, str] = WeakKeyDictionary()  # by their workflow

    def enter(
        self, span_id: str, parent_id: str | None, instance: Any, arguments: Mapping[str, Any]
    ) -> None:
        around = current_call()
        if around and around.source == SOURCE and around.step.kind == "llm":
            return
        if isinstance(instance, Workflow) and "start_event" in arguments:
            self._workflows[span_id] = instance
            step = _describe_workflow(instance, arguments["start_event"])
        elif parent_id in self._workflows:
            event = next((each for each in arguments.values() if isinstance(each, Event)), None)
            step = self._describe_workflow_step(span_id, parent_id, event)
            self._waits.before_step(step, event)
        else:
            step = self._describe_component(span_id, instance, arguments)

        parent_key: object = parent_id
        if parent_id is None and step.kind == "other":
            name = _method_of(span_id) if instance is None else type(instance).__name__
            parent_key = lifetime = self._lifetimes[span_id] = Lifetime(self._tracer, name)
            _label(lifetime.call.step)
        self._tracer.start(SOURCE, span_id, parent_key, step).open()

    def read_result(self, span_id: str, instance: Any, result: Any) -> None:
        call = self._tracer.find(SOURCE, span_id)
        if call is None or result is None:
            return
        step, content = call.step, self._tracer.content
        if step.kind == "tool":
            output = getattr(result, "tool_output", result)
            step.failure = _tool_failure(output)
            step.output = None if step.failure else content.keep(output.content)
        elif step.kind == "retrieval" and content.capture:
            step.output = [
                {"id": hit.node_id, "score": hit.score, "text": hit.get_content()} for hit in result
            ]
        elif step.kind == "agent" and content.capture:
            step.output = content.keep(str(result.result))
        elif step.kind == "node":
            self._waits.note_result(call, result)
        elif isinstance(instance, BaseSynthesizer) and "response_gen" in _fields_of(result):
            follow_answer(self._tracer, result)

    def cancel(self, span_id: str, reason: str) -> None:
        if call := self._tracer.find(SOURCE, span_id):
            call.step.failure = StepError("CancelledError", reason, status="cancelled")

    def leave(self, span_id: str, failure: StepError | None) -> None:
        call = self._tracer.find(SOURCE, span_id)
        if call is None:
            return
        call.step.failure = failure or call.step.failure
        self._workflows.pop(span_id, None)
        self._tracer.end(SOURCE, span_id)
        self._waits.after_step(call)
        lifetime = self._lifetimes.pop(span_id, None)
        if lifetime and failure:
            lifetime.end(failure)
        elif lifetime:
            lifetime.release(None)

    def _describe_workflow_step(self, span_id: str, workflow_id: str, event: Any) -> Step:
        """The steps of an agent are its inner workings, but for those that run a tool."""
        if not _is_agent(self._workflows[workflow_id]):
            return Step("node", _method_of(span_id))
        if isinstance(event, ToolCall):
            step = Step("tool", event.tool_name, call_id=event.tool_id)
            self._tracer.content.take_arguments(step, event.tool_kwargs)
            return step
        if isinstance(event, AgentSetup):
            self._note_speaker(workflow_id, event.current_agent_name)
        return Step("other")

    def _note_speaker(self, workflow_id: str, name: str) -> None:
        workflow = self._tracer.find(SOURCE, workflow_id)
        if workflow is None:
            return
        former = self._speakers.get(workflow, name)
        self._speakers[workflow] = name
        if former != name:
            handoff = Step("handoff", name, input=former)
            self._tracer.start(SOURCE, handoff.id, workflow_id, handoff, encloses=False)
            self._tracer.end(SOURCE, handoff.id)

    def _describe_component(
        self, span_id: str, instance: Any, arguments: Mapping[str, Any]
    ) -> Step:
        if isinstance(instance, BaseRetriever) and _method_of(span_id) in ("retrieve", "aretrieve"):
            step = Step("retrieval", type(instance).__name__)
        elif isinstance(instance, BaseTool) and not _is_running(instance.metadata.name):
            step = Step("tool", instance.metadata.name)
            self._tracer.content.take_arguments(step, arguments.get("kwargs") or dict(arguments))
        else:
            return Step("other")
        _label(step)
        return step


def _describe_workflow(workflow: Any, start_event: Any) -> Step:
    if isinstance(workflow, BaseWorkflowAgent):
        step = Step("agent", workflow.name)
    else:
        step = Step("agent", type(workflow).__name__)
    memory = start_event.get("memory") if _is_agent(workflow) and start_event else None
    _label(step, getattr(memory, "session_id", None))
    return step


def _label(step: Step, session_id: str | None = None) -> None:
    """From the caller's `instrument_tags`."""
    tags = active_instrument_tags.get()
    own = {key: value for key, value in tags.items() if not key.startswith("llamaindex.")}
    session_id = own.pop("session_id", session_id)
    step.label(session_id=session_id, user_id=own.pop("user_id", None), metadata=own)


def _is_agent(workflow: Any) -> bool:
    return isinstance(workflow, BaseWorkflowAgent | AgentWorkflow)


def _is_running(tool_name: str | None) -> bool:
    """One call of a tool passes through several of its methods."""
    steps = (call.step for call in enclosing(current_call()) if call.step.kind != "other")
    step = next(steps, None)
    return step is not None and step.kind == "tool" and step.name == tool_name


def _method_of(span_id: str) -> str:
    """An id is `Class.method-<uuid>`."""
    return span_id.partition("-")[0].rpartition(".")[2]


def _fields_of(result: object) -> Mapping[str, Any]:
    return getattr(result, "__dict__", {})


def _tool_failure(output: Any) -> StepError | None:
    if output.is_error:
        return StepError.of(output.exception) or StepError("tool_error", output.content)
    # The result of an MCP tool is handed on as it came, whatever its flag says.
    raw = output.raw_output
    if type(raw).__name__ == "CallToolResult":
        return ToolResult("", raw.model_dump()).failure()
    return None
