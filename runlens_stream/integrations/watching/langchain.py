"""The callback for LangChain and LangGraph."""

from collections.abc import Iterator
from contextvars import ContextVar
from itertools import takewhile
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import Generation, LLMResult
from langchain_core.tracers.context import register_configure_hook

from runlens_stream.integrations.offers import ToolCall, ToolResult
from runlens_stream.integrations.recording.calls import LiveCall
from runlens_stream.integrations.steps import Step, StepError, finish_reason_of, usage_of
from runlens_stream.integrations.watching.tracer import Tracer

SOURCE = "langchain"
_SESSION_KEYS = ("thread_id", "session_id", "conversation_id")
_OWN_METADATA = ("ls_", "lc_", "langgraph_", "checkpoint_", "_")
_OWN_TAGS = ("graph:step:", "seq:step:", "map:key:", "langsmith:")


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
            name = details.get("name") or ""
            step = Step("node" if is_node and not name.startswith("__") else "chain", name or None)
            if parent_id is None:
                _label(step, details)
            # The outermost chain of a stream stays open while the caller does other things.
            encloses = parent_id is not None
            self._tracer.start(SOURCE, run_id, parent_id, step, encloses=encloses).open()

    def on_retriever_start(
        self, serialized: Any, query: str, *, run_id: UUID, **details: Any
    ) -> None:
        with self._tracer.guard():
            step = Step("retrieval", details.get("name") or (serialized or {}).get("name"))
            self._start(run_id, details, step)

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], *, run_id: UUID, **details: Any
    ) -> None:
        with self._tracer.guard():
            prompt = [message for part in messages for message in part]
            self._note_results(self._tracer.find(SOURCE, details.get("parent_run_id")), prompt)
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

    def on_llm_new_token(self, token: Any, *, run_id: UUID, **details: Any) -> None:
        call = self._tracer.find(SOURCE, run_id)
        if call is None or call.wire:
            return
        with self._tracer.guard():
            for kind, chunk in _chunks(token, details.get("chunk")):
                call.write(SOURCE, kind, chunk, capture=self._tracer.content.capture)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **details: Any) -> None:
        with self._tracer.guard():
            if call := self._tracer.find(SOURCE, run_id):
                self._read_answer(call, response)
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
                self._note_results(node, outputs.get("messages"))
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
                if "GraphInterrupt" in families:
                    call.step.approval = "pending"
                elif "GraphBubbleUp" not in families:  # those steer the graph and are no failure
                    call.step.failure = StepError.of(error)
                if call.step.kind == "llm" and (partial := details.get("response")):
                    self._read_output(call, partial)
        self._end(run_id)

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
        parent_id = details.get("parent_run_id")
        if parent_id is None:
            _label(step, details)
        self._tracer.start(SOURCE, run_id, parent_id, step).open()

    def _end(self, run_id: UUID) -> None:
        with self._tracer.guard():
            self._tracer.end(SOURCE, run_id)

    def _read_output(self, call: LiveCall, response: LLMResult) -> list[Generation]:
        choices: list[Generation] = [choice for each in response.generations for choice in each]
        answers = [getattr(choice, "message", choice.text) for choice in choices]
        call.step.output = self._tracer.content.messages(answers, "assistant")
        return choices

    def _read_answer(self, call: LiveCall, response: LLMResult) -> None:
        step = call.step
        choices = self._read_output(call, response)
        # Each choice of one call repeats the whole call's usage.
        message = getattr(choices[0], "message", None) if choices else None
        if not isinstance(message, AIMessage):
            message = AIMessage("")
        usage: dict[str, Any] = dict(message.usage_metadata or {})
        step.is_cached = call.wire is None and usage.get("total_cost") == 0  # its only sign
        if not step.is_cached:
            step.usage = _usage(usage, response) or step.usage
        about = message.response_metadata
        step.finish_reason = finish_reason_of(
            about.get("finish_reason") or about.get("stop_reason")
        )
        asked = [*message.tool_calls, *message.invalid_tool_calls]
        calls = [ToolCall(c["id"], str(c["name"]), c["args"]) for c in asked if c["id"]]
        self._tracer.offer(call, calls)

    def _note_results(self, around: LiveCall | None, messages: object) -> None:
        """LangGraph answers a call of an unknown tool by itself, with no callback."""
        if not (around and around.run and isinstance(messages, list)):
            return
        latest = takewhile(lambda message: not isinstance(message, AIMessage), reversed(messages))
        results = [
            ToolResult(
                each.tool_call_id, each.content, "failed" if each.status == "error" else None
            )
            for each in latest
            if isinstance(each, ToolMessage)
        ]
        around.run.note_results(reversed(results), self._tracer.content)


def _label(step: Step, details: dict[str, Any]) -> None:
    given = details.get("metadata") or {}
    if given.get("thread_id") is not None:
        step.conversation_id = str(given["thread_id"])
    step.label(
        session_id=next((given[key] for key in _SESSION_KEYS if key in given), None),
        user_id=given.get("user_id"),
        tags=[tag for tag in details.get("tags") or () if not tag.startswith(_OWN_TAGS)],
        metadata={
            key: value
            for key, value in given.items()
            if not str(key).startswith(_OWN_METADATA) and key not in (*_SESSION_KEYS, "user_id")
        },
    )


def _chunks(token: Any, generation: object) -> Iterator[tuple[str, str]]:
    message = getattr(generation, "message", None)
    if message is None:
        yield "text", str(token)
        return
    for block in message.content_blocks:
        kind = block["type"]
        yield kind, block.get(kind) or ""


def _usage(usage: dict[str, Any], response: LLMResult) -> dict[str, int] | None:
    if not usage:
        usage = (response.llm_output or {}).get("token_usage") or {}
        return usage_of(usage.get("prompt_tokens"), usage.get("completion_tokens"))
    input_details = usage.get("input_token_details") or {}
    return usage_of(
        usage.get("input_tokens"),
        usage.get("output_tokens"),
        cache_read=input_details.get("cache_read"),
        cache_write=input_details.get("cache_creation"),
        reasoning=(usage.get("output_token_details") or {}).get("reasoning"),
    )
