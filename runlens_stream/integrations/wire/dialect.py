"""What every provider's format is read into."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from runlens_stream.integrations.offers import ToolCall, ToolResult, text_in
from runlens_stream.integrations.steps import StepError

Json = dict[str, Any]

OnChunk = Callable[[str, str], None]
"""Takes the kind of a streamed chunk (`text`, `reasoning` or `arguments`) and its text."""


@dataclass(slots=True)
class Request:
    results: list[ToolResult] = field(default_factory=list)  # those since the model last spoke
    questions: list[str] = field(default_factory=list)  # all that the user said, in order
    follows: str | None = None  # the id of an answer that the provider keeps
    tools: set[str] | None = None  # None if the request does not name them all
    forces_tool: bool = False  # which is how many programs ask for a structured answer
    session_id: Any = None
    user_id: Any = None
    tags: list[str] | None = None
    metadata: Json | None = None


@dataclass(slots=True)
class Answer:
    id: str | None = None
    usage: dict[str, int] | None = None
    cost_usd: float | None = None
    finish_reason: str | None = None
    tool_calls: list[ToolCall] = field(default_factory=list)  # for the agent to run
    hosted: list[tuple[ToolCall, ToolResult]] = field(default_factory=list)  # the provider ran them
    approvals: list[ToolCall] = field(default_factory=list)  # it will, once a person agrees
    failure: StepError | None = None


class Dialect(ABC):
    """One call's reader. A streamed answer is put together as it would have come whole."""

    operation: ClassVar[Literal["embeddings"] | None] = None

    def __init__(self) -> None:
        self.body: Json = {}
        self.has_ended = False  # nothing more of the answer will come

    @abstractmethod
    def read_request(self, body: Json) -> Request: ...

    @abstractmethod
    def read_answer(self) -> Answer:
        """Of `body` as it is so far."""

    @abstractmethod
    def content(self) -> object:
        """What the model has said so far, in a form that `as_messages` reads."""

    @abstractmethod
    def add_event(self, event: Json, on_chunk: OnChunk) -> None: ...


class Pieces(list[str]):
    """A text that is still arriving. Adding to a str in a dict would copy it each time."""


def joined(value: Any) -> Any:
    """A copy in which all pieces are texts."""
    if isinstance(value, Pieces):
        return "".join(value)
    if isinstance(value, dict):
        return {key: joined(item) for key, item in value.items()}
    if isinstance(value, list):
        return [joined(item) for item in value]
    return value


def add_piece(fields: Json, key: str, piece: str) -> None:
    pieces = fields.get(key)
    if not isinstance(pieces, Pieces):
        pieces = fields[key] = Pieces([pieces] if isinstance(pieces, str) else ())
    pieces.append(piece)


def objects(value: object) -> list[Json]:
    """The objects in a list. Compatible servers send null for many things."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def inner(fields: Json, key: str) -> Json:
    value = fields.get(key)
    return value if isinstance(value, dict) else {}


def questions_in(messages: Iterable[Json]) -> list[str]:
    """Only their texts, since programs move cache marks from one request to the next."""
    texts = (text_in(each.get("content")) for each in messages if each.get("role") == "user")
    return [text for text in texts if text]


def tool_names(names: Iterable[object]) -> set[str] | None:
    """With a tool that has no name, or that finds others, we cannot tell what exists."""
    known = set()
    for name in names:
        if not isinstance(name, str) or name.startswith("tool_search"):
            return None
        known.add(name)
    return known or None


def reported_error(error: object) -> StepError | None:
    if not error:
        return None
    if not isinstance(error, dict):
        return StepError("APIError", str(error))
    return StepError(
        str(error.get("code") or error.get("type") or "APIError"), error.get("message")
    )


def reported_cost(usage: Json) -> float | None:
    """OpenRouter, and gateways like it, say what they charged."""
    cost = usage.get("cost")
    return float(cost) if type(cost) in (int, float) and cost is not None else None
