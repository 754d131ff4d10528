"""Tool calls that a model has asked for, until the agent is seen to run or to answer them.

Some frameworks put a call's id only on the model's answer. Most report nothing when they refuse
a call, and a hand-written loop reports nothing at all: the next prompt then shows what happened.
"""

import json
import re
from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from runlens_stream._support.cache import LruCache
from runlens_stream.events.parts import parse_if_json
from runlens_stream.integrations.steps import ContentPolicy, Step, StepError

_REMEMBERED = 1024
_READ_CHARACTERS = 4096
_ERROR_TEXT = re.compile(
    r"(?i:(?:tool )?(?:error|exception):|error (?:executing|invoking|calling|running) )"
    r"|(?P<code>[A-Z]\w*(?:Error|Exception))[:(]"
    r"|An error occurred while running the tool"  # OpenAI Agents, with its tracing disabled
    r"|Traceback \(most recent call last\)"
)


Outcome = Literal["succeeded", "failed", "refused", "skipped"]


class ToolCall(NamedTuple):
    """What a model asks for."""

    id: str
    name: str
    arguments: Any
    takes_json: bool = True

    def as_step(self, content: ContentPolicy, tools: Container[str] | None = None) -> Step:
        """It has a failure if it cannot run as written, with only `tools` to choose from."""
        step = Step("tool", self.name, call_id=self.id)
        content.take_arguments(step, self.arguments)
        if tools is not None and self.name not in tools:
            cause = f"the model was offered no tool named {self.name}"
            step.failure = StepError("unknown_tool", cause)
        elif self.takes_json and self.arguments and isinstance(self.arguments, str):
            try:
                json.loads(self.arguments)
            except ValueError as error:
                step.failure = StepError(
                    "invalid_arguments", f"the arguments are not JSON: {error}"
                )
        return step


class ToolResult(NamedTuple):
    """What an agent tells a model about a tool call."""

    call_id: str
    content: Any
    outcome: Outcome | None = None  # where the format says

    def failure(self) -> StepError | None:
        """By its outcome or, as most formats give none, an `error` field or an error's wording."""
        if self.outcome not in (None, "failed"):
            return None
        text = text_in(self.content)
        if text.startswith("{") and "rror" in text[:_READ_CHARACTERS]:
            fields = parse_if_json(text)
        else:
            fields = self.content
        worded = _ERROR_TEXT.match(text)
        if worded or self.outcome == "failed":
            return StepError((worded and worded["code"]) or "tool_error", text or None)
        if not isinstance(fields, dict):
            return None
        if fields.get("isError") is True or fields.get("is_error") is True:
            return StepError("tool_error", text_in(fields.get("content")) or None)
        error = fields.get("error")
        if error and isinstance(error, str | dict):
            return StepError("tool_error", text_in(error) or None)
        return None


def text_in(content: object) -> str:
    match content:
        case str():
            return content
        case list():
            return "\n".join(filter(None, map(text_in, content)))
        case {"text": str(text)} | {"message": str(text)}:
            return text
    return ""


@dataclass(slots=True)
class Offer:
    """`tool.failure` is set if the call cannot have run, whatever its result says."""

    tool: Step
    parent: str | None
    is_announced: bool = False  # its `tool.requested` is written
    has_waited: bool = False  # its run has asked a person since


class Offers:
    def __init__(self) -> None:
        self.has_strangers = False  # a tool has run that matches no offer
        self._offers = LruCache[str, Offer](_REMEMBERED)

    def __iter__(self) -> Iterator[Offer]:
        return (offer for _, offer in self._offers.items())

    def add(self, call_id: str, offer: Offer) -> None:
        self._offers[call_id] = offer

    def take(self, call_id: str) -> Offer | None:
        return self._offers.pop(call_id)

    def take_for(self, tool: Step) -> Offer | None:
        """The offer that a tool which is starting stands for."""
        if tool.call_id:
            return self.take(tool.call_id)
        named = [(key, each) for key, each in self._offers.items() if each.tool.name == tool.name]
        named.sort(key=lambda item: item[1].tool.digest != tool.digest)
        for call_id, _ in named:
            if offer := self.take(call_id):  # unless another thread was quicker
                return offer
        self.has_strangers |= bool(self._offers)
        return None
