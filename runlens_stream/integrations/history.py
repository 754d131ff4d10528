"""Storing each message of a run once, however often it is sent to a model.

A call's **exchange** is its whole prompt followed by its answer. A prompt is stored as its new
messages and a layout: ranges of those, and of earlier calls' exchanges. A turn that adds to the
last one is then two ranges, however long the conversation is. `explain/prompts.py` reads it back.

- A layout gives back exactly what was sent. What is forgotten here is only stored again.
- What is said again is new: an equal message is not the same one if it follows the last answer.
- Only hashes are kept, and they never leave the process.
"""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

from runlens_stream._support.cache import LruCache
from runlens_stream._support.sequences import shared_start
from runlens_stream.events.messages import Message
from runlens_stream.integrations.digests import Digests, digested, fitting_groups

Event = dict[str, Any]

_KEPT_MESSAGES = 200_000
_KEPT_EXCHANGES = 128


@dataclass(slots=True)
class _Exchange:
    call: str
    digests: Digests
    members: set[int]
    system: int  # a digest of its system messages, which tells one agent from another
    is_answered: bool = False


class _Match(NamedTuple):
    exchange: _Exchange
    start: int
    length: int


class History:
    """The messages that one run has stored. It takes messages as `as_messages` gives them."""

    def __init__(self) -> None:
        self._exchanges = LruCache[str, _Exchange](_KEPT_MESSAGES)
        self._lock = threading.RLock()

    def prompt(self, call: str, messages: Sequence[Message] | None) -> dict[str, Any]:
        """The data that stores a prompt. `call` is the id of its `llm.requested`.

        A call's first prompt stands, since later calls may already refer to it.
        """
        if not messages or call in self._exchanges:
            return {}
        messages = digested(messages)
        digests = messages.digests
        system = hash(tuple(compress(digests.said, map("system".__eq__, digests.roles))))
        exchange = _Exchange(call, digests, set(digests.said), system)
        with self._lock:
            if call in self._exchanges:
                return {}
            data = self._lay_out(messages, exchange)
            self._keep(exchange)
        return data

    def response(
        self, call: str, messages: Sequence[Message] | None, *, is_whole: bool = True
    ) -> dict[str, Any]:
        """The data that stores an answer, or the part of one that a failed call got."""
        if not messages:
            return {}
        messages = digested(messages)
        digests = messages.digests
        with self._lock:
            exchange = self._exchanges.get(call)
            if exchange and is_whole and not exchange.is_answered:
                exchange.is_answered = True
                exchange.members.update(digests.said)
                exchange.digests = exchange.digests.plus(digests)
                self._keep(exchange)
        return {"response": list(messages)}

    def _keep(self, exchange: _Exchange) -> None:
        weight = max(len(exchange.digests.said), _KEPT_MESSAGES // _KEPT_EXCHANGES)
        self._exchanges.put(exchange.call, exchange, weight)

    def _lay_out(self, messages: Sequence[Message], prompt: _Exchange) -> dict[str, Any]:
        roles = prompt.digests.roles
        after_answer = len(roles)
        if "assistant" in roles:
            after_answer -= roles[::-1].index("assistant")
        earlier = [exchange for _, exchange in reversed(self._exchanges.items())]
        new: list[Message] = []
        layout: list[dict[str, Any]] = []
        index = 0
        while index < len(messages):
            match = None
            if index < after_answer or roles[index] == "system":
                match = _longest_match(earlier, prompt.digests, index)
            ranges = list(_ranges(match, prompt, index)) if match else []
            if match and ranges:
                layout += ranges
                index += ranges[-1]["stop"] - match.start
                self._forget_if_continued(match)
                continue
            if not layout or "call" in layout[-1]:
                layout.append({"start": len(new)})
            new.append(messages[index])
            layout[-1]["stop"] = len(new)
            index += 1
        if len(new) == len(messages):
            return {"prompt": new}
        return {"prompt": new, "prompt_layout": layout}

    def _forget_if_continued(self, match: _Match) -> None:
        """The new exchange holds all of it, but for a system message perhaps."""
        roles = match.exchange.digests.roles
        is_all = match.start + match.length == len(roles) and set(roles[: match.start]) <= {
            "system"
        }
        if is_all and match.exchange.is_answered:
            self._exchanges.pop(match.exchange.call)


def _longest_match(earlier: list[_Exchange], prompt: Digests, index: int) -> _Match | None:
    """Of matches equally long, that in the latest exchange."""
    digest = prompt.said[index]
    wanted = prompt.said[index:]
    best = None
    longest = 0
    for exchange in earlier:
        if digest not in exchange.members:
            continue
        said = exchange.digests.said
        start = said.index(digest)
        while min(len(said) - start, len(wanted)) > longest:
            # One message says whether it can be longer, and spares most comparisons.
            if said[start + longest] == wanted[longest]:
                length = shared_start(said[start:], wanted)
                if length > longest:
                    best = _Match(exchange, start, length)
                    longest = length
            try:
                start = said.index(digest, start + 1)
            except ValueError:
                break
    return best


def _ranges(match: _Match, prompt: _Exchange, index: int) -> Iterator[dict[str, Any]]:
    """As much of the match as can be referred to, with or without its reasoning."""
    length = match.length - _is_asked_again(match, prompt, index)
    stored = match.exchange.digests.thought[match.start : match.start + length]
    sent = prompt.digests.thought[index : index + length]
    done = 0
    while done < length:
        same = shared_start(stored[done:], sent[done:])
        bare = shared_start([0] * (length - done), sent[done:])
        if not (same or bare):
            return
        start = match.start + done
        done += max(same, bare)
        span = {"call": match.exchange.call, "start": start, "stop": match.start + done}
        yield span if same >= bare else span | {"reasoning": False}


def _is_asked_again(match: _Match, prompt: _Exchange, index: int) -> bool:
    """Whether the prompt ends in a message that the same agent has answered. A retry's has not."""
    roles = prompt.digests.roles
    return (
        index + match.length == len(roles)
        and roles[-1] in ("user", "tool")
        and match.exchange.system == prompt.system
        and "assistant" in match.exchange.digests.roles[match.start + match.length :]
    )


def spread(event: Event) -> list[Event]:
    """A model call's event, with `llm.content` events for the messages that it cannot hold.

    They follow an `llm.requested` and come before an ending, so the messages stay in order.
    """
    data = event["data"]
    items = [(key, message) for key in ("prompt", "response") for message in data.get(key, ())]
    groups = fitting_groups(items)
    if len(groups) == 1:
        return [event]
    is_request = event["event_type"] == "llm.requested"
    rest = {key: value for key, value in data.items() if key not in ("prompt", "response")}
    own = event | {"data": rest | _as_data(groups.pop(0 if is_request else -1))}
    others = [
        {
            "event_id": f"{event['event_id']}.content.{number}",
            "event_type": "llm.content",
            "timestamp": event["timestamp"],
            "source": event["source"],
            "data": _as_data(group),
            "parent_event_id": event["event_id" if is_request else "parent_event_id"],
        }
        for number, group in enumerate(groups, 1)
    ]
    return [own, *others] if is_request else [*others, own]


def _as_data(items: list[tuple[str, Message]]) -> dict[str, list[Message]]:
    data: dict[str, list[Message]] = {}
    for key, message in items:
        data.setdefault(key, []).append(message)
    return data
