"""LlamaIndex's model calls. A span would not do: that of a stream ends before the stream begins."""

from typing import Any

from llama_index.core.base.embeddings.base import BaseEmbedding
from llama_index.core.base.llms.base import BaseLLM
from llama_index.core.callbacks.token_counting import get_tokens_from_response

from runlens_stream.events.parts import as_parts
from runlens_stream.integrations.steps import Step, usage_of
from runlens_stream.integrations.watching.llama_index.streams import SOURCE, MaybeStreaming
from runlens_stream.integrations.watching.tracer import Tracer
from runlens_stream.integrations.watching.wrapping import (
    Invocation,
    follow_subclasses,
    is_directly_in,
    write_chunk,
)

_CHATS = ("chat", "complete", "stream_chat", "stream_complete")
# Beneath the public methods, which split texts into batches and answer from a cache.
_EMBEDDINGS = ("get_query_embedding", "get_text_embedding", "get_text_embeddings")


def attach(tracer: Tracer) -> None:
    for prefix in ("", "a"):
        follow_subclasses(tracer, _ModelCall, BaseLLM, *(prefix + name for name in _CHATS))
        embeddings = (f"_{prefix}{name}" for name in _EMBEDDINGS)
        follow_subclasses(tracer, _Embedding, BaseEmbedding, *embeddings)


class _ModelCall(MaybeStreaming):
    def describe(self) -> Step | None:
        # Not from `metadata`, which some models fetch from their server.
        names = (getattr(self.instance, name, None) for name in ("model", "model_name"))
        name = next((each for each in names if isinstance(each, str)), None)
        step = Step("llm", name or type(self.instance).__name__)
        if is_directly_in(SOURCE, step):
            return None
        prompt = self.argument(0, "messages") or self.kwargs.get("prompt", "")
        if self.tracer.content.capture:
            messages = prompt if isinstance(prompt, str) else list(map(_readable, prompt))
            step.input = self.tracer.content.messages(messages)
        self._latest: Any = None  # each item of a stream holds the whole answer so far
        return step

    def yielded(self, item: Any) -> None:
        self._latest = item
        if thought := item.additional_kwargs.get("thinking_delta"):
            write_chunk(self.tracer, self.call, "reasoning", thought)
        write_chunk(self.tracer, self.call, "text", item.delta)

    def returned(self, result: Any) -> None:
        self._read(result or self._latest)

    def raised(self, error: BaseException) -> None:
        super().raised(error)
        self._read(self._latest)

    def _read(self, response: Any) -> None:
        if response is None:
            return
        answer = response.message if hasattr(response, "message") else response.text
        self.call.step.output = self.tracer.content.messages(answer, "assistant")
        try:
            tokens = get_tokens_from_response(response)
        except (TypeError, ValueError, AttributeError):  # a raw answer of a shape unknown to it
            return
        if any(tokens):
            self.call.step.usage = usage_of(*tokens)


def _readable(message: Any) -> Any:
    """A tool's result keeps its call's id among the extras."""
    if getattr(message, "role", None) != "tool":
        return message
    parts = as_parts(message.blocks)
    is_text = all(part["type"] == "text" for part in parts)
    return {
        "role": "tool",
        "tool_call_id": message.additional_kwargs.get("tool_call_id"),
        "content": message.content if is_text else parts,
    }


class _Embedding(Invocation):
    source = SOURCE

    def describe(self) -> Step | None:
        step = Step("llm", self.instance.model_name, operation="embeddings")
        return None if is_directly_in(SOURCE, step) else step

    def returned(self, result: Any) -> None:
        """Vectors are not kept."""
