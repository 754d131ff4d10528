"""The callback for LangChain and LangGraph."""

from contextvars import ContextVar
from typing import Any, NamedTuple
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import Generation, LLMResult
from langchain_core.tracers.context import register_configure_hook

from runlens_stream._support.cache import LruCache
from runlens_stream.integrations.offers import ToolCall, ToolResult
from runlens_stream.integrations.recording.calls import LiveCall
from runlens_stream.integrations.steps import Step, StepError, finish_reason_of
from runlens_stream.integrations.watching.langchain_values import (
    chunks_of,
    label,
    latest_results,
    request_of,
    usage_in,
)
from runlens_stream.integrations.watching.loops import Loop
from runlens_stream.integrations.watching.tracer import Tracer
from runlens_stream.integrations.wire.dialect import Answer, Request

SOURCE = "langchain"


class _Turn(NamedTuple):
    """A model call of a hand-written loop."""

    loop: Loop
    request: Request
    answer: Answer


def attach(tracer: Tracer) -> None:
    # As the variable's default, so that every thread and task has it.
    handler = ContextVar("runlens_langchain", default=RunLensCallback(tracer))  # noqa: B039
    register_configure_hook(handler, inheritable=True)  # type: ignore[arg-type]


class RunLensCallback(BaseCallbackHandler):
    run_inline = True  # in the caller's context and in order, not in an executor

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._turns = LruCache[UUID, _Turn](10_000)

    def on_chain_start(self, serialized: Any, inputs: Any, *, run_id: UUID, **details: Any) -> None:
        with self._tracer.guard():
            parent_id = details.get("parent_run_id")
            is_node = any(tag.startswith("graph:step:") for tag in details.get("tags") or ())
            if is_node and (graph := self._tracer.find(SOURCE, parent_id)):
                graph.step.kind = "agent"  # only its nodes tell a nested graph from any chain
            name = details.get("name") or ""
            step = Step("node" if is_node and not name.startswith("__") else "chain", name or None)
            if parent_id is None:
                label(step, details)
            # The outermost chain of a stream stays open while the caller does other things.
            encloses = parent_id is not None
            self._tracer.start(SOURCE, run_id, parent_id, step, encloses=encloses).open()

    def on_retriever_start(
        self, serialized: Any, query: str, *, run_id: UUID, **details: Any
    ) -> None:
        with self._tracer.guard():
            step = Step("retrieval", details.get("name") or (serialized or {}).get("name"))
            self._start(run_id, details, step).open()

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], *, run_id: UUID, **details: Any
    ) -> None:
        with self._tracer.guard():
            prompt = [message for part in messages for message in part]
            call = self._start(run_id, details, self._model(serialized, prompt, details))
            results = latest_results(prompt)
            options = details.get("invocation_params") or {}
            if (options.get("tools") or results) and self._is_outermost(call):
                request = request_of(prompt, results, options, call.step)
                loop = self._tracer.loops.enter(request, call.step.name, SOURCE)
                self._turns[run_id] = _Turn(loop, request, Answer())
                call.parent = loop.root
            self._note_results(call.parent, results)
            call.open()

    def on_llm_start(
        self, serialized: Any, prompts: list[str], *, run_id: UUID, **details: Any
    ) -> None:
        with self._tracer.guard():
            self._start(run_id, details, self._model(serialized, prompts, details)).open()

    def on_tool_start(
        self, serialized: Any, input_str: str, *, run_id: UUID, **details: Any
    ) -> None:
        with self._tracer.guard():
            step = Step("tool", (serialized or {}).get("name") or details.get("name"))
            step.call_id, inputs = details.get("tool_call_id"), details.get("inputs")
            self._tracer.content.take_arguments(step, input_str if inputs is None else inputs)
            call = self._start(run_id, details, step)
            if self._is_outermost(call):
                call.parent = self._tracer.loops.asking_for(step)
            call.open()

    def on_llm_new_token(self, token: Any, *, run_id: UUID, **details: Any) -> None:
        call = self._tracer.find(SOURCE, run_id)
        if call is None or call.wire:
            return
        with self._tracer.guard():
            for kind, chunk in chunks_of(token, details.get("chunk")):
                call.write(SOURCE, kind, chunk, capture=self._tracer.content.capture)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **details: Any) -> None:
        with self._tracer.guard():
            if call := self._tracer.find(SOURCE, run_id):
                asked = self._read_answer(call, response)
                if turn := self._turns.get(run_id):
                    turn.answer.tool_calls = asked
        self._end(run_id)

    def on_retriever_end(self, documents: Any, *, run_id: UUID, **details: Any) -> None:
        with self._tracer.guard():
            if call := self._tracer.find(SOURCE, run_id):
                call.step.output = self._tracer.content.keep([d.page_content for d in documents])
        self._end(run_id)

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **details: Any) -> None:
        with self._tracer.guard():
            node = self._tracer.find(SOURCE, run_id)
            if node and node.step.kind == "node" and isinstance(outputs, dict):
                self._note_results(node, latest_results(outputs.get("messages")))
        self._end(run_id)

    def on_tool_end(self, output: Any, *, run_id: UUID, **details: Any) -> None:
        with self._tracer.guard():
            if call := self._tracer.find(SOURCE, run_id):
                is_message = isinstance(output, ToolMessage)
                call.step.output = self._tracer.content.keep(
                    output.content if is_message else output
                )
                if is_message and output.status == "error":  # LangChain has handled it
                    call.step.failure = StepError("ToolException", output.text)
        self._end(run_id)

    def _on_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> None:
        with self._tracer.guard():
            if call := self._tracer.find(SOURCE, run_id):
                # By name, because LangGraph need not be installed.
                families = {family.__name__ for family in type(error).__mro__}
                if "GraphInterrupt" in families or _has_read_interrupt(call, error):
                    call.step.approval = "pending"
                elif "GraphBubbleUp" not in families:  # those steer the graph and are no failure
                    call.step.failure = StepError.of(error)
                if call.step.kind == "llm" and (partial := details.get("response")):
                    self._read_output(call, partial)
        self._end(run_id)

    on_chain_error = on_llm_error = on_tool_error = on_retriever_error = _on_error

    def _model(self, serialized: Any, prompt: object, details: dict[str, Any]) -> Step:
        metadata = details.get("metadata") or {}
        step = Step("llm", metadata.get("ls_model_name") or (serialized or {}).get("name"))
        step.provider = metadata.get("ls_provider")
        step.input = self._tracer.content.messages(prompt)
        return step

    def _start(self, run_id: UUID, details: dict[str, Any], step: Step) -> LiveCall:
        parent_id = details.get("parent_run_id")
        if parent_id is None:
            label(step, details)
        return self._tracer.start(SOURCE, run_id, parent_id, step)

    def _is_outermost(self, call: LiveCall) -> bool:
        return self._tracer.is_active and not (call.parent and call.parent.find_run())

    def _end(self, run_id: UUID) -> None:
        with self._tracer.guard():
            call = self._tracer.find(SOURCE, run_id)
            if call is None:
                return
            raised = call.step.failure  # the call forgets it if the model has answered
            self._tracer.end(SOURCE, run_id)
            if turn := self._turns.pop(run_id):
                failure = call.step.failure or raised
                if not (failure or turn.request.forces_tool):
                    turn.loop.announce_offers()
                self._tracer.loops.leave(turn.loop, turn.request, turn.answer, failure)

    def _read_output(self, call: LiveCall, response: LLMResult) -> list[Generation]:
        choices: list[Generation] = [choice for each in response.generations for choice in each]
        answers = [getattr(choice, "message", choice.text) for choice in choices]
        call.step.output = self._tracer.content.messages(answers, "assistant")
        return choices

    def _read_answer(self, call: LiveCall, response: LLMResult) -> list[ToolCall]:
        """Returns the tool calls that it asks for."""
        step = call.step
        choices = self._read_output(call, response)
        # Each choice of one call repeats the whole call's usage.
        message = getattr(choices[0], "message", None) if choices else None
        if not isinstance(message, AIMessage):
            message = AIMessage("")
        usage: dict[str, Any] = dict(message.usage_metadata or {})
        step.is_cached = call.wire is None and usage.get("total_cost") == 0  # its only sign
        if not step.is_cached:
            step.usage = usage_in(usage, response) or step.usage
        about = message.response_metadata
        step.finish_reason = finish_reason_of(
            about.get("finish_reason") or about.get("stop_reason")
        )
        asked = [*message.tool_calls, *message.invalid_tool_calls]
        calls = [ToolCall(c["id"], str(c["name"]), c["args"]) for c in asked if c["id"]]
        self._tracer.offer(call, calls)
        return calls

    def _note_results(self, around: LiveCall | None, results: list[ToolResult]) -> None:
        """LangGraph answers a call of an unknown tool by itself, with no callback."""
        if around and around.run:
            around.run.note_results(results, self._tracer.content)


def _has_read_interrupt(graph: LiveCall, error: BaseException) -> bool:
    """A reader often leaves a graph's stream as soon as it says that it waits for a person."""
    if not (isinstance(error, GeneratorExit) and graph.is_root and graph.run):
        return False
    return graph.step.approval == "pending" or graph.run.timeline.is_waiting
