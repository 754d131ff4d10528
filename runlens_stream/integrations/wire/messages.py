"""Anthropic's Messages."""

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

# For each type of delta: its kind, the key of its piece, and the key that it adds to.
_DELTAS = {
    "text_delta": ("text", "text", "text"),
    "thinking_delta": ("reasoning", "thinking", "thinking"),
    "input_json_delta": ("arguments", "partial_json", "input"),
}


class Messages(Dialect):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[object, Json] = {}

    def read_request(self, body: Json) -> Request:
        messages = objects(body.get("messages"))
        latest = takewhile(lambda message: message.get("role") != "assistant", reversed(messages))
        return Request(
            results=[result for message in reversed(list(latest)) for result in _results(message)],
            questions=questions_in(messages),
            tools=tool_names(tool.get("name") for tool in objects(body.get("tools"))),
            forces_tool=inner(body, "tool_choice").get("type") == "tool",
            user_id=inner(body, "metadata").get("user_id"),
        )

    def read_answer(self) -> Answer:
        usage = inner(self.body, "usage")
        cache_read = usage.get("cache_read_input_tokens")
        cache_write = usage.get("cache_creation_input_tokens")
        input_tokens = usage.get("input_tokens")
        if input_tokens is not None:  # here alone, it leaves the cached ones out
            input_tokens += (cache_read or 0) + (cache_write or 0)
        answer = Answer(
            usage=usage_of(
                input_tokens,
                usage.get("output_tokens"),
                cache_read=cache_read,
                cache_write=cache_write,
                reasoning=inner(usage, "output_tokens_details").get("thinking_tokens"),
            ),
            cost_usd=reported_cost(usage),
            finish_reason=finish_reason_of(self.body.get("stop_reason")),
            failure=reported_error(self.body.get("error")),
        )
        _read_calls(objects(self.body.get("content")), answer)
        return answer

    def content(self) -> object:
        return {"role": "assistant", "content": joined(objects(self.body.get("content")))}

    def add_event(self, event: Json, on_chunk: OnChunk) -> None:
        match event.get("type"):
            case "content_block_delta":
                delta = inner(event, "delta")
                if reading := _DELTAS.get(delta.get("type", "")):
                    kind, piece_key, key = reading
                    if piece := delta.get(piece_key):
                        add_piece(self._blocks[event.get("index")], key, piece)
                        on_chunk(kind, piece)
            case "content_block_start":
                block = self._blocks[event.get("index")] = inner(event, "content_block")
                self.body.setdefault("content", []).append(block)
                if block.get("text"):
                    on_chunk("text", block["text"])
            case "message_start":
                message = inner(event, "message")
                self.body = message | {"content": objects(message.get("content"))}
            case "message_delta":
                self.body |= inner(event, "delta")
                counts = {key: n for key, n in inner(event, "usage").items() if n is not None}
                self.body["usage"] = inner(self.body, "usage") | counts
            case "message_stop":
                self.has_ended = True
            case "error":
                self.body["error"] = event.get("error")
                self.has_ended = True


def _results(message: Json) -> list[ToolResult]:
    return [
        _result(block)
        for block in objects(message.get("content"))
        if block.get("type") == "tool_result"
    ]


def _result(block: Json) -> ToolResult:
    content = block.get("content")
    error_code = inner(block, "content").get("error_code")  # of a tool that the provider runs
    is_error = bool(block.get("is_error") or error_code)
    return ToolResult(
        str(block.get("tool_use_id")), error_code or content, "failed" if is_error else None
    )


def _read_calls(blocks: list[Json], answer: Answer) -> None:
    results = {block["tool_use_id"]: _result(block) for block in blocks if "tool_use_id" in block}
    for block in blocks:
        if not str(block.get("type")).endswith("tool_use"):
            continue
        call = ToolCall(str(block.get("id")), str(block.get("name")), joined(block.get("input")))
        if block["type"] == "tool_use":
            answer.tool_calls.append(call)
        elif call.id in results:
            answer.hosted.append((call, results[call.id]))
