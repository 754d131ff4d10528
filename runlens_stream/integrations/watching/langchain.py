"""The callback for LangChain and LangGraph."""

from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.outputs import LLMResult
from langchain_core.tracers.context import register_configure_hook

from runlens_stream.integrations.steps import Step, StepError, usage_of
from runlens_stream.integrations.watching.tracer import Tracer

SOURCE = "langchain"


def attach(tracer: Tracer) -> None:
    # As the variable's default, so that every thread and task has it.
    handler = ContextVar("runlens_langchain", default=RunLensCallback(tracer))  # noqa: B039
    register_configure_hook(handler, inheritable=True)  # type: ignore[arg-type]


class RunLensCallback(BaseCallbackHandler):
    run_inline = True  # in the caller's context and in order, not in an executor

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer

    def on_chain_start(self, serialized: Any, inputs: Any, *, run_id: UUID, **details: Any) -> None:
        with self._tracer.guard():
            parent_id = details.get("parent_run_id")
            is_node = any(tag.startswith("graph:step:") for tag in details.get("tags") or ())
            if is_node and (graph := self._tracer.find(SOURCE, parent_id)):
                graph.step.kind = "agent"  # only its nodes tell a nested graph from any chain
            step = Step("chain", details.get("name"))
            thread_id = (details.get("metadata") or {}).get("thread_id")
            step.conversation_id = None if thread_id is None else str(thread_id)
            # The outermost chain of a stream stays open while the caller does other things.
            encloses = parent_id is not None
            self._tracer.start(SOURCE, run_id, parent_id, step, encloses=encloses).open()

    def on_retriever_start(
        self, serialized: Any, query: str, *, run_id: UUID, **details: Any
    ) -> None:
        with self._tracer.guard():
            self._start(run_id, details, Step("other"))

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], *, run_id: UUID, **details: Any
    ) -> None:
        with self._tracer.guard():
            prompt = [{"role": m.type, "content": m.content} for part in messages for m in part]
            self._start_model(serialized, prompt, run_id, details)

    def on_llm_start(
        self, serialized: Any, prompts: list[str], *, run_id: UUID, **details: Any
    ) -> None:
        with self._tracer.guard():
            self._start_model(serialized, prompts, run_id, details)

    def on_tool_start(
        self, serialized: Any, input_str: str, *, run_id: UUID, **details: Any
    ) -> None:
        with self._tracer.guard():
            step = Step("tool", (serialized or {}).get("name") or details.get("name"))
            step.call_id, inputs = details.get("tool_call_id"), details.get("inputs")
            self._tracer.content.take_arguments(step, input_str if inputs is None else inputs)
            self._start(run_id, details, step)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **details: Any) -> None:
        with self._tracer.guard():
            if call := self._tracer.find(SOURCE, run_id):
                call.step.usage = _usage(response) or call.step.usage
                texts = [choice.text for choices in response.generations for choice in choices]
                call.step.output = self._tracer.content.messages("\n".join(texts), "assistant")
            self._tracer.end(SOURCE, run_id)

    def on_tool_end(self, output: Any, *, run_id: UUID, **details: Any) -> None:
        with self._tracer.guard():
            if call := self._tracer.find(SOURCE, run_id):
                is_message = isinstance(output, ToolMessage)
                call.step.output = self._tracer.content.keep(
                    output.content if is_message else output
                )
                if is_message and output.status == "error":  # LangChain has handled it
                    call.step.failure = StepError("ToolException", output.text)
            self._tracer.end(SOURCE, run_id)

    def _on_end(self, outputs: Any, *, run_id: UUID, **details: Any) -> None:
        with self._tracer.guard():
            self._tracer.end(SOURCE, run_id)

    def _on_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> None:
        with self._tracer.guard():
            if call := self._tracer.find(SOURCE, run_id):
                # By name, because LangGraph need not be installed.
                families = {family.__name__ for family in type(error).__mro__}
                if "GraphInterrupt" in families:
                    call.step.approval = "pending"
                elif "GraphBubbleUp" not in families:  # those steer the graph and are no failure
                    call.step.failure = StepError.of(error)
            self._tracer.end(SOURCE, run_id)

    on_chain_end = on_retriever_end = _on_end  # type: ignore[assignment]
    on_chain_error = on_llm_error = on_tool_error = on_retriever_error = _on_error

    def _start_model(
        self, serialized: Any, prompt: object, run_id: UUID, details: dict[str, Any]
    ) -> None:
        metadata = details.get("metadata") or {}
        step = Step("llm", metadata.get("ls_model_name") or (serialized or {}).get("name"))
        step.provider, step.input = (
            metadata.get("ls_provider"),
            self._tracer.content.messages(prompt),
        )
        self._start(run_id, details, step)

    def _start(self, run_id: UUID, details: dict[str, Any], step: Step) -> None:
        self._tracer.start(SOURCE, run_id, details.get("parent_run_id"), step).open()


def _usage(response: LLMResult) -> dict[str, int] | None:
    # Each choice of one call repeats the whole call's usage.
    for choices in response.generations:
        for choice in choices:
            if usage := getattr(getattr(choice, "message", None), "usage_metadata", None):
                return usage_of(usage.get("input_tokens"), usage.get("output_tokens"))
    usage = (response.llm_output or {}).get("token_usage") or {}
    return usage_of(usage.get("prompt_tokens"), usage.get("completion_tokens"))
