"""A conversation's messages as the API gives them."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, WithJsonSchema

from runlens_stream._support.cache import LruCache
from runlens_stream.errors import StaleCursorError
from runlens_stream.events.messages import Message
from runlens_stream.events.parts import Part
from runlens_stream.explain.calls import Call, Status
from runlens_stream.explain.metrics import Fields
from runlens_stream.explain.prompts import Key, Source, stored_messages
from runlens_stream.explain.transcript import Line, Origin, ToolStatus, ToolUse, agent_of

_NAMED_AGENTS = 16
_CONTENT_KEYS = ("content", "arguments", "response")
_TEXT = {"type": "string"}
_PART_SCHEMA = {
    "type": "object",
    "required": ["type"],
    "properties": {
        "type": _TEXT
        | {
            "description": "`text`, `reasoning`, `tool_call`, `tool_call_response`, `image`, "
            "`audio`, `video`, `file` or `other`."
        },
        **{key: {} for key in _CONTENT_KEYS},
        **dict.fromkeys(("name", "mime_type", "format", "url"), _TEXT),
        "id": {"type": ["string", "null"]},
        "size": {"type": "integer", "description": "In bytes."},
    },
}

PartView = Annotated[Part, WithJsonSchema(_PART_SCHEMA)]
AnswerStatus = Literal["complete", "failed", "cancelled", "interrupted", "writing"]

_ANSWER_STATUS: dict[Status, AnswerStatus] = {
    "open": "interrupted",
    "failed": "failed",
    "cancelled": "cancelled",
}


class CallView(BaseModel):
    """A model call."""

    event_id: str = Field(description="Of its `llm.requested`, which is its deltas' parent.")
    sequence: int
    end_sequence: int | None
    model: str | None
    status: Status
    duration_ms: float | None
    error: str | None
    input_tokens: int | None
    output_tokens: int | None


class AgentView(BaseModel):
    event_id: str
    sequence: int
    name: str | None
    depth: int = Field(description="1 for an agent that the run's own has started.")
    path: list[str | None] = Field(description="The names from the outermost agent to this one.")


class ToolView(BaseModel):
    id: str | None
    name: str | None
    status: ToolStatus = Field(
        description="With no event of the tool's own, it is `asked` until a prompt has its result."
    )
    sequence: int | None
    end_sequence: int | None
    duration_ms: float | None
    error: str | None
    call_index: int | None = Field(description="The message that asks for it.")
    result_index: int | None = Field(description="The message that has its result.")


class PlainMessage(BaseModel):
    role: str = Field(description="`system`, `user`, `assistant` or `tool`.")
    parts: list[PartView]


class MessageView(PlainMessage):
    index: int | None = Field(description="Its place for good. Null while it is being written.")
    sequence: int = Field(description="The event that it came from.")
    timestamp: str
    call: CallView | None = Field(description="The call that was first sent it, or that wrote it.")
    agent: AgentView | None = Field(description="Null for the run's own agent.")
    status: AnswerStatus | None = Field(description="Of an answer. `interrupted`: the run ended.")
    error: str | None
    finish_reason: str | None
    characters: int | None = Field(description="So far, of an answer that is being written.")
    tools: list[ToolView] = Field(description="One for each part about a tool, in their order.")


def view_call(call: Call) -> CallView:
    return CallView(
        event_id=call.span_id,
        sequence=call.start_sequence,
        end_sequence=call.end_sequence,
        model=call.name,
        status=call.status,
        duration_ms=call.took_ms,
        error=call.error,
        input_tokens=call.usage.input_tokens,
        output_tokens=call.usage.output_tokens,
    )


def view_agent(agent: Call | None) -> AgentView | None:
    if agent is None:
        return None
    path: list[str | None] = []
    outer: Call | None = agent
    while outer and len(path) < _NAMED_AGENTS:
        path.insert(0, outer.name)
        outer = agent_of(outer.parent)
    return AgentView(
        event_id=agent.span_id,
        sequence=agent.start_sequence,
        name=agent.name,
        depth=len(path),
        path=path,
    )


def view_line(line: Line, parts: list[Part]) -> MessageView:
    view = _view(line.role, line.origin, parts)
    view.index = line.index
    view.tools = [_view_tool(use) for use in line.tools]
    if line.is_answer:
        view.status = "complete"
        if call := line.origin.call:
            view.status = _ANSWER_STATUS.get(call.status, "complete")
            view.error = call.error
            view.finish_reason = call.model.finish_reason
    return view


def view_writing(origin: Origin, parts: list[Part], characters: int) -> MessageView:
    view = _view("assistant", origin, parts)
    view.status = "writing"
    view.characters = characters
    return view


def _view(role: str, origin: Origin, parts: list[Part]) -> MessageView:
    return MessageView(
        role=role,
        parts=parts,
        sequence=origin.sequence,
        timestamp=origin.timestamp,
        call=view_call(origin.call) if origin.call else None,
        agent=view_agent(origin.agent),
        tools=[],
        **dict.fromkeys(("index", "status", "error", "finish_reason", "characters")),
    )


def _view_tool(use: ToolUse) -> ToolView:
    view = ToolView(
        id=use.id,
        name=use.name,
        status=use.status,
        call_index=use.call_index,
        result_index=use.result_index,
        **dict.fromkeys(("sequence", "end_sequence", "duration_ms", "error")),
    )
    if call := use.call:
        view.sequence = call.start_sequence
        view.end_sequence = call.end_sequence
        view.duration_ms = call.took_ms
        view.error = call.error
    return view


class StoredMessages:
    """Takes messages out of `events`, which the caller fills."""

    def __init__(self) -> None:
        self.events: dict[int, Fields] = {}
        self._parsed = LruCache[tuple[int, Key], list[Message]](4)

    def message(self, source: Source) -> Message:
        messages = self._parsed.get((source.sequence, source.key))
        if messages is None:
            messages = stored_messages(self.events[source.sequence], source.key)
            self._parsed.put((source.sequence, source.key), messages)
        if source.place >= len(messages):
            raise StaleCursorError
        message = messages[source.place]
        if source.has_reasoning:
            return message
        return message | {"parts": [p for p in message["parts"] if p["type"] != "reasoning"]}

    def parts_of(self, line: Line) -> list[Part]:
        assert line.source
        parts = self.message(line.source)["parts"]
        if line.is_result:  # a tool's events may know it by another id
            return [parts[0] | {"id": line.tools[0].id}]
        return [part for number, part in enumerate(parts) if number not in line.left_out]
