"""OpenAI's Chat Completions, which most other providers speak too, and its embeddings."""

from itertools import takewhile

from runlens_stream.integrations.offers import ToolCall, ToolResult
from runlens_stream.integrations.steps import finish_reason_of, usage_of
from runlens_stream.integrations.wire.dialect import (
    Answer,
    Dialect,
    Json,
    OnChunk,
    Request,
    add_piece,
    inner,
    joined,
    objects,
    questions_in,
    reported_cost,
    reported_error,
    tool_names,
)

# OpenAI itself sends no reasoning here. DeepSeek and vLLM use the one key, OpenRouter the other.
_REASONING_KEYS = ("reasoning_content", "reasoning")


class ChatCompletions(Dialect):
    def __init__(self) -> None:
        super().__init__()
        self._choices: dict[object, Json] = {}
        self._calls: dict[tuple[object, object], Json] = {}

    def read_request(self, body: Json) -> Request:
        messages = objects(body.get("messages"))
        latest = takewhile(lambda message: message.get("role") != "assistant", reversed(messages))
        return Request(
            results=[
                ToolResult(message["tool_call_id"], message.get("content"))
                for message in reversed(list(latest))
                if isinstance(message.get("tool_call_id"), str)
            ],
            questions=questions_in(messages),
            tools=tool_names(_definition(tool).get("name") for tool in objects(body.get("tools"))),
            forces_tool=inner(body, "tool_choice").get("type") == "function",
            user_id=body.get("user") or body.get("safety_identifier"),
            metadata=inner(body, "metadata"),
        )

    def read_answer(self) -> Answer:
        usage = inner(self.body, "usage")
        input_details = inner(usage, "prompt_tokens_details")
        choice = next(iter(objects(self.body.get("choices"))), {})
        calls = joined(objects(inner(choice, "message").get("tool_calls")))
        return Answer(
            usage=usage_of(
                usage.get("prompt_tokens"),
                usage.get("completion_tokens"),
                cache_read=input_details.get("cached_tokens", usage.get("prompt_cache_hit_tokens")),
                cache_write=input_details.get("cache_write_tokens"),
                reasoning=inner(usage, "completion_tokens_details").get("reasoning_tokens"),
            ),
            cost_usd=reported_cost(usage),
            finish_reason=finish_reason_of(choice.get("finish_reason")),
            tool_calls=[_tool_call(call) for call in calls if call.get("id")],
            failure=reported_error(self.body.get("error")),
        )

    def content(self) -> object:
        choices = objects(self.body.get("choices"))
        return [joined(inner(choice, "message")) | {"role": "assistant"} for choice in choices]

    def add_event(self, event: Json, on_chunk: OnChunk) -> None:
        if usage := event.get("usage"):
            self.body["usage"] = usage
        if error := event.get("error"):
            self.body["error"] = error
            self.has_ended = True
        for update in objects(event.get("choices")):
            index = update.get("index") or 0
            choice = self._choices.get(index)
            if choice is None:
                choice = self._choices[index] = {"message": {}}
                self.body.setdefault("choices", []).append(choice)
            if reason := update.get("finish_reason"):
                choice["finish_reason"] = reason
            # Only the first of several choices is shown while it is written.
            self._add_delta(index, inner(update, "delta"), on_chunk if index == 0 else None)

    def _add_delta(self, index: object, delta: Json, on_chunk: OnChunk | None) -> None:
        message = self._choices[index]["message"]
        for kind, keys in (("reasoning", _REASONING_KEYS), ("text", ("content", "refusal"))):
            for key in keys:
                piece = delta.get(key)
                if piece and isinstance(piece, str):
                    add_piece(message, key, piece)
                    if on_chunk:
                        on_chunk(kind, piece)
                    break
        for update in objects(delta.get("tool_calls")):
            place = index, update.get("index")
            call = self._calls.get(place)
            # Some servers give every call the same index.
            if call is None or (update.get("id") or call["id"]) != call["id"]:
                call = self._calls[place] = {"id": update.get("id"), "function": {}}
                message.setdefault("tool_calls", []).append(call)
            function = inner(update, "function")
            if function.get("name"):
                call["function"]["name"] = function["name"]
            add_piece(call["function"], "arguments", function.get("arguments") or "")
            if on_chunk:
                on_chunk("arguments", "")


class Embeddings(ChatCompletions):
    operation = "embeddings"

    def read_answer(self) -> Answer:
        answer = super().read_answer()
        if answer.usage:
            answer.usage.setdefault("output_tokens", 0)  # a vector is no tokens
        return answer


def _definition(tool: Json) -> Json:
    return inner(tool, "function") or inner(tool, "custom")


def _tool_call(call: Json) -> ToolCall:
    fields = _definition(call)
    arguments = fields.get("arguments", fields.get("input"))
    return ToolCall(call["id"], str(fields.get("name")), arguments, "arguments" in fields)
