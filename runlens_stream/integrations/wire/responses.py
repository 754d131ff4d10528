"""OpenAI's Responses."""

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

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_DELTAS = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "text",
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.function_call_arguments.delta": "arguments",
    "response.custom_tool_call_input.delta": "arguments",
    "response.mcp_call_arguments.delta": "arguments",
    "response.code_interpreter_call_code.delta": "arguments",
}


class Responses(Dialect):
    def __init__(self) -> None:
        super().__init__()
        self._written: dict[str, Json] = {}  # by kind, for an answer that does not get to its end
        self._reasoning_part: tuple[object, ...] = ()

    def read_request(self, body: Json) -> Request:
        given = body.get("input")
        items = objects(given)
        conversation = body.get("conversation")
        return Request(
            results=_latest_results(items),
            questions=[given] if isinstance(given, str) else questions_in(items),
            follows=body.get("previous_response_id"),
            tools=tool_names(_name_of(tool) for tool in objects(body.get("tools"))),
            forces_tool=inner(body, "tool_choice").get("type") == "function",
            session_id=conversation.get("id") if isinstance(conversation, dict) else conversation,
            user_id=body.get("user") or body.get("safety_identifier"),
            metadata=inner(body, "metadata"),
        )

    def read_answer(self) -> Answer:
        body = self.body
        usage = inner(body, "usage")
        input_details = inner(usage, "input_tokens_details")
        answer = Answer(
            id=body.get("id"),
            usage=usage_of(
                usage.get("input_tokens"),
                usage.get("output_tokens"),
                cache_read=input_details.get("cached_tokens"),
                cache_write=input_details.get("cache_write_tokens"),
                reasoning=inner(usage, "output_tokens_details").get("reasoning_tokens"),
            ),
            cost_usd=reported_cost(usage),
            failure=reported_error(body.get("error")),
        )
        _read_calls(objects(body.get("output")), answer)
        if body.get("status") == "completed":
            answer.finish_reason = "tool_calls" if answer.tool_calls else "stop"
        elif body.get("status") == "incomplete":
            reason = inner(body, "incomplete_details").get("reason")
            answer.finish_reason = finish_reason_of(reason or "incomplete")
        return answer

    def content(self) -> object:
        if self.body.get("status") == "completed" or not self._written:
            return objects(self.body.get("output"))
        return {"role": "assistant", "parts": joined(list(self._written.values()))}

    def add_event(self, event: Json, on_chunk: OnChunk) -> None:
        event_type = event.get("type", "")
        if kind := _DELTAS.get(event_type):
            self._add_delta(kind, event, on_chunk)
        elif event_type == "response.output_item.done":
            self.body.setdefault("output", []).append(event.get("item"))
        elif event_type in _ENDINGS:
            whole = inner(event, "response")
            # Some servers leave the items out here, having sent each already.
            self.body = whole | {"output": whole.get("output") or self.body.get("output")}
            self.has_ended = True
        elif event_type == "error":
            self.body["error"] = event.get("error") or event
            self.has_ended = True

    def _add_delta(self, kind: str, event: Json, on_chunk: OnChunk) -> None:
        piece = event.get("delta") or ""
        if kind == "reasoning":
            part = event.get("item_id"), event.get("summary_index"), event.get("content_index")
            if part != self._reasoning_part and part[:1] == self._reasoning_part[:1]:
                piece = "\n\n" + piece  # as `as_messages` joins the parts of one item
            self._reasoning_part = part
        if kind != "arguments":
            add_piece(self._written.setdefault(kind, {"type": kind}), "content", piece)
        on_chunk(kind, piece)


def _name_of(tool: Json) -> object:
    return tool.get("name") if tool.get("type") in ("function", "custom") else None


def _latest_results(items: list[Json]) -> list[ToolResult]:
    """Agents put them after all of an answer's calls, or each after its own."""
    results: dict[str, ToolResult] = {}
    for item in reversed(items):
        kind = item.get("type") or "message"
        if kind.endswith("_call_output") and isinstance(item.get("call_id"), str):
            results.setdefault(item["call_id"], _result(item["call_id"], item))
        elif kind == "mcp_approval_response":
            call_id = str(item.get("approval_request_id"))
            results[call_id] = ToolResult(call_id, None, None if item.get("approve") else "refused")
        elif item.get("role") == "assistant" or kind == "reasoning":
            break
    return list(reversed(results.values()))


def _read_calls(items: list[Json], answer: Answer) -> None:
    for item in items:
        kind = item.get("type") or ""
        if not kind.endswith(("_call", "_approval_request")):
            continue
        arguments = item.get("arguments") or item.get("input") or item.get("action")
        name = item.get("name") or kind.removesuffix("_call")
        call_id = item.get("call_id") or item.get("approval_request_id") or item.get("id")
        call = ToolCall(str(call_id), name, arguments, takes_json=kind == "function_call")
        if kind == "mcp_approval_request":
            answer.approvals.append(call)
        elif "call_id" in item and not _is_answered(call.id, items):
            answer.tool_calls.append(call)
        else:
            answer.hosted.append((call, _result(call.id, item)))


def _result(call_id: str, item: Json) -> ToolResult:
    if item.get("error") or item.get("status") == "failed":
        return ToolResult(call_id, item.get("error") or item.get("output"), "failed")
    return ToolResult(call_id, item.get("output"))


def _is_answered(call_id: str, items: list[Json]) -> bool:
    """A hosted shell's call looks like a local one's, but comes with its output."""
    return any(
        item.get("call_id") == call_id and str(item.get("type")).endswith("_output")
        for item in items
    )
