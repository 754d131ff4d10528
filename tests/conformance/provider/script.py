"""What the provider is to say, and its count of what it did say."""

import re
import threading
from dataclasses import dataclass, field


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: dict | str  # a text is sent as it is, where the API can carry one


@dataclass(frozen=True)
class Turn:
    """The reply to one HTTP request."""

    text: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    at_token_limit: bool = False
    status: int = 200
    cut: bool = False  # the connection drops after the text, before the answer's end
    hang: bool = False  # nothing is sent until the client leaves
    stall: bool = False  # a stream stops where `cut` would drop it, until the client leaves
    seconds_per_chunk: float = 0

    @classmethod
    def from_json(cls, fields):
        calls = tuple(ToolCall(**call) for call in fields.get("tool_calls", ()))
        return cls(**fields | {"tool_calls": calls})

    @property
    def finish_reason(self):
        if self.at_token_limit:
            return "length"
        return "tool_calls" if self.tool_calls else "stop"


@dataclass
class Served:
    """One HTTP request, and what went out in reply."""

    id: str
    number: int  # in the script, from 1
    api: str  # chat, responses, messages or embeddings
    body: str
    headers: dict
    model: str
    streamed: bool
    turn: Turn
    call_ids: list[str]  # of the turn's tool calls
    surcharge: int = 0
    is_over: bool = False  # all is sent, or the client has left
    usage: dict = field(default_factory=dict)  # only what was sent, in the names of our events

    @property
    def outcome(self):
        if self.turn.status != 200:
            return "refused"
        if self.turn.hang or self.turn.cut or (self.turn.stall and self.streamed):
            return "unfinished"
        return "answered"

    @property
    def price(self):
        """The usage of a whole answer. No two counts in a script are alike, so a mix-up shows."""
        return {
            "input_tokens": 1000 + 101 * self.number + self.surcharge,
            "output_tokens": 200 + 13 * self.number,
            "cache_read_tokens": 400 + 7 * self.number,
            "cache_write_tokens": 100 + 3 * self.number,
            "reasoning_tokens": 20 + self.number,
        }

    @property
    def tool_calls(self):
        return list(zip(self.call_ids, self.turn.tool_calls, strict=True))


class Script:
    """Each request takes the next turn, and the last turn repeats."""

    def __init__(self, name, url, turns, surcharge):
        self.name = name
        self.url = url  # anthropic's base URL; openai's is this with /v1
        self.turns = list(turns)
        self.surcharge = surcharge  # input tokens added to each answer, to tell scripts apart
        self.served = []
        self._lock = threading.Lock()

    def take(self, **request):
        with self._lock:
            number = len(self.served) + 1
            turn = self.turns[min(number, len(self.turns)) - 1]
            call_ids = [f"call_{self.name}_{number}_{n}" for n in range(len(turn.tool_calls))]
            served = Served(
                id=f"{self.name}_{number}",
                number=number,
                turn=turn,
                call_ids=call_ids,
                surcharge=self.surcharge,
                **request,
            )
            self.served.append(served)
        return served


def pieces(text):
    """The chunks that a text is streamed in."""
    return re.findall(r".{1,7}", text, flags=re.DOTALL)


UNFINISHED = object()
"""A stream yields this at the place where a cut or stalled one stops."""
