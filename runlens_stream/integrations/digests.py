"""Hashes that tell messages apart within one process, and messages cut to fit an event."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from pydantic_core import to_json

from runlens_stream.events.limits import KIB
from runlens_stream.events.messages import Message
from runlens_stream.events.parts import Part

# Half of what an event holds, because sanitizing can make a text longer.
_EVENT_BYTES = 512 * KIB


class Digests(NamedTuple):
    """Of a list of messages. Agents often send an answer back without its reasoning."""

    roles: list[str]
    said: list[int]  # of the role and all parts but reasoning
    thought: list[int]  # of the reasoning and its places; 0 for none

    def plus(self, more: "Digests") -> "Digests":
        return Digests(self.roles + more.roles, self.said + more.said, self.thought + more.thought)


class DigestedMessages(list[Message]):
    """Messages that need no hashing again. Nobody changes them."""

    def __init__(self, messages: Iterable[Message], digests: Digests) -> None:
        super().__init__(messages)
        self.digests = digests

    def plus(self, more: "DigestedMessages") -> "DigestedMessages":
        return DigestedMessages([*self, *more], self.digests.plus(more.digests))


def digested(messages: Sequence[Message]) -> DigestedMessages:
    """The messages, with any that no event could hold split between its parts."""
    if isinstance(messages, DigestedMessages) and len(messages) == len(messages.digests.said):
        return messages
    fitting: list[Message] = []
    roles: list[str] = []
    said: list[int] = []
    thought: list[int] = []
    for message in messages:
        role = message["role"]
        parts = message["parts"]
        if len(parts) == 1 and parts[0]["type"] != "reasoning":  # most are, so this is spelled out
            fitting.append(message)
            roles.append(role)
            said.append(hash((role, _key(parts[0]))))
            thought.append(0)
            continue
        for group in fitting_groups(parts):
            fitting.append({"role": role, "parts": group})
            roles.append(role)
            said.append(hash((role, *(_key(part) for part in group if not _is_reasoning(part)))))
            thoughts = [
                (at, part["content"]) for at, part in enumerate(group) if _is_reasoning(part)
            ]
            thought.append(hash(tuple(thoughts)) if thoughts else 0)
    return DigestedMessages(fitting, Digests(roles, said, thought))


def _is_reasoning(part: Part) -> bool:
    return bool(part["type"] == "reasoning")


def _key(part: Part) -> object:
    if part["type"] == "text":
        return part["content"]
    if type(part.get("response")) is str:
        return (part["id"], part["response"])
    return (_encoded(part),)


def _encoded(value: object) -> bytes:
    try:
        return to_json(value, fallback=str)
    except ValueError:  # a lone surrogate, bytes or a cycle, which the sanitizer deals with
        return ascii(value).encode()


def fitting_groups(items: list[Any]) -> list[list[Any]]:
    """Consecutive items, as many as an event holds. One that is larger goes alone."""
    if len(items) < 2 or len(_encoded(items)) <= _EVENT_BYTES:
        return [items]
    groups: list[list[Any]] = []
    room = 0
    for item in items:
        size = len(_encoded(item))
        if size > room:
            groups.append([])
            room = _EVENT_BYTES
        groups[-1].append(item)
        room -= size
    return groups
