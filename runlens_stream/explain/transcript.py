"""A conversation's messages in order, and telling a new message from one that is sent again.

- Lines are only appended, so a message keeps its index.
- A line says where its message is in the log. Of the text, only a hash is kept.
- One fact often comes twice: an answer returns in the next prompt, and a tool's call and result
  are both in a model's messages and in the tool's own events. Whichever comes first is the line.
"""

from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Literal, NamedTuple

from pydantic_core import to_json

from runlens_stream.events.messages import Message, text_of_message
from runlens_stream.events.parts import Part
from runlens_stream.explain.calls import Call, Status
from runlens_stream.explain.prompts import Source

ToolStatus = Status | Literal["asked", "answered"]

_DEEPEST = 64  # or a chain of parents would make each event cost as much as the run


def agent_of(call: Call | None) -> Call | None:
    """The innermost agent that the call is, or is in."""
    for _ in range(_DEEPEST):
        if call is None or call.kind == "agent":
            return call
        call = call.parent
    return None


class Origin(NamedTuple):
    """The event that a message came from."""

    sequence: int
    timestamp: str
    call: Call | None  # of a model
    agent: Call | None


@dataclass(slots=True, eq=False)
class ToolUse:
    """A tool call, joined from a model's request, the tool's events and its result."""

    id: str | None
    name: str | None
    arguments: int | None = None  # a hash
    call: Call | None = None
    is_denied: bool = False
    call_index: int | None = None
    result_index: int | None = None

    @property
    def status(self) -> ToolStatus:
        if self.call:
            return self.call.status
        if self.is_denied:
            return "denied"
        return "asked" if self.result_index is None else "answered"


@dataclass(slots=True)
class Line:
    index: int
    role: str
    origin: Origin
    source: Source | None  # None for an answer that only its deltas hold
    is_answer: bool = False
    tools: tuple[ToolUse, ...] = ()  # one for each part about a tool
    left_out: tuple[int, ...] = ()  # parts that an earlier line shows

    @property
    def is_result(self) -> bool:
        """Its role does not tell: anyone may publish a `tool` message that holds a call."""
        return bool(self.tools) and self.tools[0].result_index == self.index


class Transcript:
    def __init__(self) -> None:
        self.lines: list[Line] = []
        self._places: defaultdict[int, list[int]] = defaultdict(list)  # of lines, by their hash
        # The latest call whose prompt ended with a line, by that line and the system prompt's hash.
        self._askers: dict[tuple[int, int | None], Call | None] = {}
        self._by_id: dict[str | None, list[ToolUse]] = {}  # the latest, as some models reuse ids
        # By agent: the calls that its last answer asked for, and those that no answer did.
        self._asked: dict[Call | None, Sequence[ToolUse]] = {}
        self._unasked: defaultdict[Call | None, list[ToolUse]] = defaultdict(list)

    def add(
        self, message: Message, origin: Origin, source: Source | None, *, is_answer: bool = False
    ) -> Line | None:
        """Add a message that is new. None if other lines show all of it."""
        if message["parts"] and message["parts"][0]["type"] == "tool_call_response":
            return self._add_result(message, origin, source)
        line = Line(len(self.lines), message["role"], origin, source, is_answer)
        uses: dict[str | None, list[ToolUse]] = {}
        place = line.index
        for number, part in enumerate(message["parts"]):
            if part["type"] != "tool_call":
                continue
            if use := self._claim_unasked(part, origin.agent, by_name=not is_answer):
                line.left_out += (number,)
                place = use.call_index or 0
            else:
                use = ToolUse(part["id"], part["name"], _hash(part["arguments"]))
                use.call_index = line.index
                line.tools += (use,)
            uses.setdefault(part["id"], []).append(use)
        self._by_id |= uses
        if is_answer and line.tools:
            self._asked[origin.agent] = line.tools
        if line.left_out and len(line.left_out) == len(message["parts"]):
            self._place(message, place)
            return None
        return self._append(line, message)

    def add_prompt(self, messages: Sequence[Message], origin: Origin, *, is_whole: bool) -> None:
        """Add what is new in a prompt. One with a layout is not whole: it has left out the old."""
        identities = [self._identify(message) for message in messages]
        system = _system_hash(messages, identities) if is_whole else None
        # All are judged before any is added, or one would pass for a repeat of its neighbour.
        verdicts = list(self._judge(messages, identities, system, is_whole=is_whole))
        for number, is_old in enumerate(verdicts):
            if not is_old:
                self.add(messages[number], origin, Source(origin.sequence, "prompt", number))
        if messages and messages[-1]["role"] == "user":
            self._askers[self._places[identities[-1]][-1], system] = origin.call
        self._unasked.pop(origin.agent, None)

    def _judge(
        self,
        messages: Sequence[Message],
        identities: list[int],
        system: int | None,
        *,
        is_whole: bool,
    ) -> Iterator[bool]:
        """Whether each message is an earlier line. A prompt repeats lines in their order.

        With a layout, only an answer that its writer did not know again is old, and perhaps what
        leads up to it. `_add_result` knows the results that this lets through by their calls.
        """
        answers = [n for n, message in enumerate(messages) if message["role"] == "assistant"]
        known = [number for number in answers if identities[number] in self._places]
        maybe_old = len(messages) if is_whole else max(known, default=-1) + 1
        results = Counter[int]()
        after = -1  # the line that was repeated last
        matched: set[int] = set()  # its identities that were: an answer may come back in pieces
        follows_old_answer = False
        for number, (message, identity) in enumerate(zip(messages, identities, strict=True)):
            places = self._places.get(identity, [])
            first_part = message["parts"][0]
            if message["role"] == "system":
                yield bool(places)
            elif first_part["type"] != "tool_call_response":
                first = after + (identity in matched)
                is_old = number < maybe_old and bool(places) and places[-1] >= first
                if is_old and number == len(messages) - 1:
                    is_old = not self._was_answered(places[-1], system)
                if is_old:
                    place = places[bisect_left(places, first)]
                    matched = {identity, *matched} if place == after else {identity}
                    after = place
                if message["role"] == "assistant":
                    follows_old_answer = is_old and number != answers[-1]
                yield is_old
            elif uses := self._by_id.get(first_part["id"]):
                # A later answer has used the id again, and this is not its result.
                yield follows_old_answer and (uses[0].call_index or 0) > after
            else:
                results[identity] += 1
                yield number < maybe_old and results[identity] <= len(places)

    def find_use(self, part: Part, agent: Call | None) -> ToolUse | None:
        """The model's request that a tool's first event carries out."""
        if part["id"] in self._by_id:
            # A call that waited for approval may be started a second time.
            uses = self._by_id[part["id"]]
            free = [use for use in uses if use.call is None]
            free += [use for use in uses if use.call and use.call.status in ("open", "cancelled")]
            return next(iter(free), None)
        waiting = [
            use for use in self._asked.get(agent, ()) if not use.call and use.result_index is None
        ]
        return _likeliest(waiting, part)

    def add_unasked(self, message: Message, origin: Origin, source: Source) -> ToolUse:
        """Add a tool call that no answer has asked for so far."""
        part = message["parts"][0]
        use = ToolUse(part["id"], part["name"], _hash(part["arguments"]))
        use.call_index = len(self.lines)
        self._by_id[use.id] = [use]
        self._unasked[origin.agent].append(use)
        self.lines.append(Line(len(self.lines), "assistant", origin, source, tools=(use,)))
        return use

    def add_result(
        self, use: ToolUse, message: Message, origin: Origin, source: Source | None
    ) -> Line | None:
        if use.result_index is not None:
            return None
        use.result_index = len(self.lines)
        return self._append(Line(len(self.lines), "tool", origin, source, tools=(use,)), message)

    def _add_result(self, message: Message, origin: Origin, source: Source | None) -> Line | None:
        call_id = message["parts"][0]["id"]
        uses = self._by_id.get(call_id) or [ToolUse(call_id, None)]
        use = next((use for use in uses if use.result_index is None), uses[0])
        return self.add_result(use, message, origin, source)

    def _append(self, line: Line, message: Message) -> Line:
        self.lines.append(line)
        self._place(message, line.index)
        return line

    def _place(self, message: Message, index: int) -> None:
        for identity in set(_identities(message)):
            insort(self._places[identity], index)

    def _identify(self, message: Message) -> int:
        identities = _identities(message)
        return next((known for known in identities if known in self._places), identities[0])

    def _claim_unasked(self, part: Part, agent: Call | None, *, by_name: bool) -> ToolUse | None:
        unasked = self._unasked.get(agent)
        if not unasked:
            return None
        use = next((use for use in unasked if use.id == part["id"]), None)
        if use is None and by_name:
            use = _likeliest(unasked, part)
        if use:
            unasked.remove(use)
        return use

    def _was_answered(self, place: int, system: int | None) -> bool:
        """Whether this agent has answered the line. If so, it is being said a second time."""
        asker = self._askers.get((place, system)) or self._askers.get((place, None))
        return asker is not None and asker.status == "succeeded"


def _likeliest(uses: Sequence[ToolUse], part: Part) -> ToolUse | None:
    named = [use for use in uses if use.name == part["name"]]
    arguments = _hash(part["arguments"])
    return min(named, key=lambda use: use.arguments != arguments, default=None)


def _system_hash(messages: Sequence[Message], identities: list[int]) -> int:
    """It tells one agent from another."""
    return hash(tuple(compress(identities, (message["role"] == "system" for message in messages))))


def _identities(message: Message) -> list[int]:
    """Hashes that a message is known by, the most telling first.

    An answer is often sent back in another dialect, or without its reasoning, text or other calls.
    """
    role = message["role"]
    parts = [part for part in message["parts"] if part["type"] != "reasoning"]
    identities = []
    if role == "assistant":
        if text := "".join(text_of_message(message).split()):
            identities.append(hash((role, text)))
        identities += [_essence(part) for part in parts if part["type"] == "tool_call"]
    return identities or [hash((role, *map(_essence, parts)))]


def _essence(part: Part) -> int:
    if part["type"] == "tool_call":
        return hash((part["id"], part["name"]))
    if part["type"] == "tool_call_response":
        return _hash(part["response"])
    return _hash(part["content"] if part["type"] == "text" else part)


def _hash(value: object) -> int:
    """Equal for a number and its text, since a result reaches the model as text."""
    return hash(value if isinstance(value, str) else to_json(value).decode())
