"""Where messages are in a log, and putting a call's whole prompt together from its layout.

A layout is a list of ranges, `{"start", "stop"}`. One with a `call` is of that call's exchange:
its whole prompt, then its answer. One without is of this call's own `prompt`. With
`"reasoning": false` the messages were sent without their reasoning.
`integrations/history.py` writes layouts, but anyone may publish one, so none is trusted.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from runlens_stream.events.messages import Message, as_messages
from runlens_stream.events.parts import tool_call, without_media_bytes
from runlens_stream.explain.metrics import Fields

Key = Literal["prompt", "response", "arguments", "result"]

_LONGEST_PROMPT = 10**9
_MOST_STEPS = 1_000_000  # for one page; layouts that refer to each other would never end


class Source(NamedTuple):
    """A message: number `place` of those under `key` in an event's data."""

    sequence: int
    key: Key
    place: int = 0
    has_reasoning: bool = True


def stored_messages(event: Fields, key: Key) -> list[Message]:
    data = event["data"]
    if key == "arguments":
        given = {name: data.get(name) for name in ("call_id", "tool_name", "arguments")}
        return [{"role": "assistant", "parts": [tool_call(given)]}]
    if key == "result" and event["event_type"].startswith("tool."):
        response = without_media_bytes(data.get(key))
        part = {"type": "tool_call_response", "id": data.get("call_id"), "response": response}
        return [{"role": "tool", "parts": [part]}]
    return as_messages(data.get(key), "user" if key == "prompt" else "assistant")


class _Range(NamedTuple):
    call: str | None
    start: int
    stop: int
    has_reasoning: bool = True


@dataclass(slots=True)
class Exchange:
    """Where one model call's prompt and answer are."""

    own: list[tuple[int, int]] = field(default_factory=list)  # (sequence, how many messages)
    layout: list[_Range] | None = None
    response: list[Source] = field(default_factory=list)

    def take_layout(self, layout: object) -> None:
        if isinstance(layout, list):
            self.layout = [found for entry in layout if (found := _parse_range(entry))]

    @property
    def ranges(self) -> list[_Range]:
        if self.layout is None:
            return [_Range(None, 0, sum(count for _, count in self.own))]
        return self.layout

    @property
    def prompt_length(self) -> int:
        return sum(part.stop - part.start for part in self.ranges)

    def own_message(self, place: int) -> Source | None:
        for sequence, count in self.own:
            if place < count:
                return Source(sequence, "prompt", place)
            place -= count
        return None


def _parse_range(entry: object) -> _Range | None:
    match entry:
        case {"start": int(start), "stop": int(stop), **rest} if (
            0 <= start < stop < _LONGEST_PROMPT
        ):
            call = str(rest["call"]) if "call" in rest else None
            return _Range(call, start, stop, rest.get("reasoning") is not False)
    return None


def prompt_sources(
    exchanges: Mapping[str, Exchange], call: str, start: int, stop: int
) -> list[Source | None]:
    """Messages `start` to `stop` of a call's prompt. None stands for one that the log lacks."""
    stop = min(stop, exchanges[call].prompt_length)
    found: list[Source | None] = [None] * (stop - start)
    # Each entry is a range that is yet to be looked up, and its place in `found`.
    pending = [(_Range(call, start, stop), 0)]
    steps = 0
    while pending and steps < _MOST_STEPS:
        wanted, target = pending.pop()
        exchange = exchanges.get(wanted.call or "")
        if exchange is None:
            continue
        shift = target - wanted.start  # from a place in this exchange to one in `found`
        offset = 0
        for part in exchange.ranges:
            steps += 1
            first = max(wanted.start, offset)
            end = min(wanted.stop, offset + part.stop - part.start)
            has_reasoning = wanted.has_reasoning and part.has_reasoning
            inner = part.start - offset  # from a place in this exchange to one in the part's source
            if part.call is None:
                for place in range(first, end):
                    source = exchange.own_message(place + inner)
                    found[place + shift] = source and source._replace(has_reasoning=has_reasoning)
            elif first < end:
                earlier = _Range(part.call, first + inner, end + inner, has_reasoning)
                pending.append((earlier, first + shift))
            offset += part.stop - part.start
        for place in range(
            max(wanted.start, offset), min(wanted.stop, offset + len(exchange.response))
        ):
            answer = exchange.response[place - offset]
            found[place + shift] = answer._replace(has_reasoning=wanted.has_reasoning)
    return found
