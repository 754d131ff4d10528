"""Folding a run's events into its conversation.

The fold keeps the text of answers that have no other home than their deltas. For all other
messages it keeps their place in the log, and `conversation_views.py` fills them in.
"""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from runlens_stream.events.catalog import DELTA, RUN_ENDINGS
from runlens_stream.events.parts import Part
from runlens_stream.explain.call_tree import CallTree
from runlens_stream.explain.calls import Call, text_of
from runlens_stream.explain.conversation_views import (
    MessageView,
    StoredMessages,
    view_line,
    view_writing,
)
from runlens_stream.explain.metrics import Fields
from runlens_stream.explain.prompts import Exchange, Source, stored_messages
from runlens_stream.explain.transcript import Line, Origin, ToolUse, Transcript, agent_of
from runlens_stream.explain.usage import MODEL_ENDINGS


@dataclass(slots=True)
class Writing:
    """An answer as far as its deltas go."""

    origin: Origin
    stretches: list[tuple[str, list[str]]] = field(default_factory=list)  # (kind, its chunks)
    characters: dict[str, int] = field(default_factory=dict)  # by kind
    line: Line | None = None  # once the call or the run has ended without the whole answer

    def add(self, data: Fields) -> None:
        kind = delta_kind(data)
        text = data.get("text")
        count = self.characters.get(kind, 0)
        if isinstance(text, str) and text:
            count += len(text)
            if not self.stretches or self.stretches[-1][0] != kind:
                self.stretches.append((kind, []))
            self.stretches[-1][1].append(text)
        elif type(data.get("characters")) is int:
            count = data["characters"]
        self.characters[kind] = count

    @property
    def parts(self) -> list[Part]:
        return [{"type": kind, "content": "".join(chunks)} for kind, chunks in self.stretches]


def delta_kind(data: Fields) -> str:
    return "reasoning" if data.get("kind") == "reasoning" else "text"


class Conversation:
    def __init__(self) -> None:
        self.tree = CallTree()
        self.exchanges: dict[str, Exchange] = {}  # by the id of the call's first event
        self.uses: dict[Call, ToolUse] = {}
        self.unanswered: list[tuple[int, Origin]] = []  # with the index of the line that follows
        self._transcript = Transcript()
        self.lines = self._transcript.lines
        self._writing: dict[Call, Writing] = {}
        self._unfinished: dict[Call | None, Writing] = {}
        self._focus: dict[Call, int] = {}
        self._has_answered: set[Call | None] = set()  # agents, and None for the run's own

    def add(self, event: Fields) -> Call:
        """Returns the call that the event went into."""
        event_type = event["event_type"]
        call = self.tree.add(event)
        if call.kind == "llm" and event_type == DELTA:
            self._add_delta(event, call)
        elif call.kind == "llm":
            self._add_model_event(event, call)
        elif call.kind == "tool":
            self._add_tool_event(event, call)
        elif event_type == "permission.denied":
            self._deny(event, call)
        elif event_type == "prompt.assembled":
            self._add_question(event, call)
        elif event_type in RUN_ENDINGS:
            for open_call in list(self._writing):
                self._cut_short(open_call, _origin(event, open_call))
            self._add_final_result(event, None)
            self._has_answered.clear()
        elif event_type == "agent.completed":
            self._add_final_result(event, call)
        return call

    @property
    def has_content(self) -> bool:
        return bool(self.lines) or any(writing.stretches for writing in self._writing.values())

    def view(self, line: Line) -> MessageView:
        """The line as it is now. If it has a source, its parts are yet to be filled in."""
        parts = [] if line.source else self._unfinished[line.origin.call].parts
        return view_line(line, parts)

    def view_writing(self) -> list[MessageView]:
        return [
            view_writing(writing.origin, writing.parts, sum(writing.characters.values()))
            for writing in self._writing.values()
        ]

    def written(self, call: Call) -> list[Part]:
        """The call's answer as far as its deltas go, while no event has it whole."""
        writing = self._writing.get(call) or self._unfinished.get(call)
        return writing.parts if writing else []

    def call_at(self, sequence: int) -> Call | None:
        index = self.tree.index_of(sequence)
        return self.tree.calls[index] if index < len(self.tree.calls) else None

    def index_from(self, sequence: int) -> int:
        """The first line that comes from this event or a later one."""
        return bisect_left(self.lines, sequence, key=lambda line: line.origin.sequence)

    def index_of(self, sequence: int) -> int:
        """The line that best stands for the event's call: a model's answer, or a tool's call."""
        call = self.call_at(sequence)
        if call in self._focus:
            return self._focus[call]
        return max(0, min(self.index_from(sequence), len(self.lines) - 1))

    def _add_delta(self, event: Fields, call: Call) -> None:
        if call.status != "open":
            return
        writing = self._writing.get(call) or self._unfinished.get(call)
        if writing is None:
            writing = self._writing[call] = Writing(_origin(event, call))
        writing.add(event["data"])

    def _add_model_event(self, event: Fields, call: Call) -> None:
        data = event["data"]
        origin = _origin(event, call)
        exchange = self.exchanges.setdefault(call.span_id, Exchange())
        is_ending = event["event_type"] in MODEL_ENDINGS
        # Some publishers repeat the prompt with the answer.
        is_repeat = is_ending and exchange.own and exchange.own[0][0] == call.start_sequence
        if not is_repeat and ("prompt" in data or "prompt_layout" in data):
            exchange.take_layout(data.get("prompt_layout"))
            messages = stored_messages(event, "prompt")
            exchange.own.append((origin.sequence, len(messages)))
            if call.operation != "embeddings":
                self._transcript.add_prompt(messages, origin, is_whole=exchange.layout is None)
        if "response" in data:
            self._add_answer(event, call, exchange)
        if is_ending and exchange.response:
            self._writing.pop(call, None)
        elif is_ending:
            self._cut_short(call, origin)

    def _add_answer(self, event: Fields, call: Call, exchange: Exchange) -> None:
        origin = _origin(event, call)
        for place, message in enumerate(stored_messages(event, "response")):
            source = Source(origin.sequence, "response", place)
            exchange.response.append(source)
            if call.operation == "embeddings":
                continue
            unfinished = self._unfinished.get(call)
            if unfinished and unfinished.line and not unfinished.line.source:
                unfinished.line.source = source  # the answer came after the run's end
            elif line := self._transcript.add(message, origin, source, is_answer=True):
                self._focus.setdefault(call, line.index)
            if any(part["type"] == "text" for part in message["parts"]):
                self._note_answer(origin)

    def _cut_short(self, call: Call, origin: Origin) -> None:
        """No event has the call's answer, so its deltas are the answer."""
        writing = self._writing.pop(call, None)
        if writing and writing.stretches:
            self._unfinished[call] = writing
            self._focus[call] = len(self.lines)
            self._note_answer(origin)
            message = {"role": "assistant", "parts": writing.parts}
            writing.line = self._transcript.add(message, origin, None, is_answer=True)
        elif call.status in ("failed", "cancelled") and self.lines and call not in self._unfinished:
            self.unanswered.append((len(self.lines), origin))

    def _note_answer(self, origin: Origin) -> None:
        """An agent's result is the answer of a model within it, however deep."""
        agent = origin.agent
        while agent and agent not in self._has_answered:
            self._has_answered.add(agent)
            agent = agent_of(agent.parent)
        self._has_answered.add(None)

    def _add_tool_event(self, event: Fields, call: Call) -> None:
        data = event["data"]
        # A ruling on the call may have a `result` too, which is not the tool's.
        has_result = "result" in data and event["event_type"].startswith("tool.")
        if not (self.lines or "arguments" in data or has_result):
            return
        origin = _origin(event, call)
        use = self.uses.get(call)
        if use is None:
            message = stored_messages(event, "arguments")[0]
            use = self._transcript.find_use(message["parts"][0], origin.agent)
            if use is None:
                source = Source(origin.sequence, "arguments")
                use = self._transcript.add_unasked(message, origin, source)
            use.call = call
            self.uses[call] = use
            self._focus[call] = use.call_index or 0
        if has_result:
            message = stored_messages(event, "result")[0]
            self._transcript.add_result(use, message, origin, Source(origin.sequence, "result"))

    def _deny(self, event: Fields, call: Call) -> None:
        """A call that was refused before it began has no tool events."""
        if text_of(event["data"], ("call_id",)):
            part = stored_messages(event, "arguments")[0]["parts"][0]
            if use := self._transcript.find_use(part, agent_of(call)):
                use.is_denied = True

    def _add_question(self, event: Fields, call: Call) -> None:
        origin = _origin(event, call)
        for place, message in enumerate(stored_messages(event, "prompt")):
            self._transcript.add(message, origin, Source(origin.sequence, "prompt", place))
        self._has_answered.discard(origin.agent)

    def _add_final_result(self, event: Fields, agent: Call | None) -> None:
        """Hooks tell of no model call, and give the answer as the agent's result."""
        if agent in self._has_answered or "result" not in event["data"]:
            return
        messages = stored_messages(event, "result")
        if messages and messages[-1]["role"] == "assistant":
            source = Source(event["sequence"], "result", len(messages) - 1)
            self._transcript.add(messages[-1], _origin(event, agent), source, is_answer=True)


def _origin(event: Fields, call: Call | None) -> Origin:
    model_call = call if call and call.kind == "llm" else None
    return Origin(event["sequence"], event["timestamp"], model_call, agent_of(call))


def conversation_of(events: Iterable[Fields]) -> list[dict[str, Any]]:
    """All of a run's messages, and then the answers that are being written."""
    conversation = Conversation()
    stored = StoredMessages()
    for event in events:
        conversation.add(event)
        if event["event_type"] != DELTA:
            stored.events[event["sequence"]] = event
    views = []
    for line in conversation.lines:
        view = conversation.view(line)
        if line.source:
            view.parts = stored.parts_of(line)
        views.append(view)
    return [view.model_dump() for view in (*views, *conversation.view_writing())]
