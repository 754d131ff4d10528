"""Reading a long prompt at the cost of its new messages, when it goes on from a recent one.

- The result equals that of `as_messages`, but for a message too large for an event being split.
- What is kept is a copy, because agents change their messages in place.
- It is bounded, and threads share it with no lock: a race only costs a reading.
"""

from typing import Any, NamedTuple

from runlens_stream._support.cache import LruCache
from runlens_stream.events.limits import MIB
from runlens_stream.events.messages import Message, as_messages, unwrapped
from runlens_stream.integrations.digests import DigestedMessages, digested

_FEWEST_ITEMS = 16  # a shorter prompt is read as quickly as it is copied
_KEPT_BYTES = 16 * MIB
_KEPT_PROMPTS = 32
_VALUE_BYTES = 100  # about what a copied value and its message take beside their text
_LEADING_ROLES = ("system", "developer")
_CLOSING_KINDS = ("user", "tool", "human", "function_call_output")


class _Prompt(NamedTuple):
    """Without its leading system messages, which often change from call to call."""

    items: list[Any]
    messages: DigestedMessages
    size: int


_NO_PROMPT = _Prompt([], digested([]), 0)
_recent: LruCache[int, _Prompt] = LruCache(_KEPT_BYTES)


def prompt_messages(prompt: object) -> list[Message]:
    """Takes what `as_messages` does, and never raises."""
    try:
        messages = _read_long(prompt)
    except Exception:  # noqa: BLE001 - an object that cannot be copied or compared
        messages = None
    return as_messages(prompt) if messages is None else messages


def _read_long(prompt: object) -> DigestedMessages | None:
    body: dict[str, Any] = {}
    key = "messages"
    items = prompt
    if type(prompt) is dict and "model" in prompt:  # a provider's request
        body = prompt
        key = "messages" if "messages" in body else "input"
        items = body.get(key)
    if type(items) is not list or len(items) < _FEWEST_ITEMS:
        return None
    items = [item if type(item) is dict else unwrapped(item) for item in items]
    if _kind(items[-1]) not in _CLOSING_KINDS:  # the next item might join its message
        return None
    first = next(n for n, item in enumerate(items) if _kind(item) not in _LEADING_ROLES)
    leading = as_messages(body | {key: items[:first]})
    return digested(leading).plus(_read_rest(items[first:]))


def _kind(item: dict[str, Any]) -> object:
    return item.get("role") or item.get("type")


def _read_rest(items: list[Any]) -> DigestedMessages:
    known = _take_beginning(items)
    copier = _Copier()
    new = copier.copy(items[len(known.items) :])
    messages = known.messages.plus(digested(as_messages(new)))
    prompt = _Prompt(known.items + new, messages, known.size + copier.size)
    if prompt.size <= _KEPT_BYTES:
        _recent.put(id(prompt), prompt, max(prompt.size, _KEPT_BYTES // _KEPT_PROMPTS))
    return messages


def _take_beginning(items: list[Any]) -> _Prompt:
    for key, prompt in _recent.items()[::-1]:
        count = len(prompt.items)
        if items[count - 1 : count] == prompt.items[-1:] and items[:count] == prompt.items:
            _recent.pop(key)
            return prompt
    return _NO_PROMPT


class _Copier:
    def __init__(self) -> None:
        self.size = 0

    def copy(self, value: Any) -> Any:
        """Raises TypeError for what is not JSON, since that could change unseen."""
        self.size += _VALUE_BYTES
        kind = type(value)
        if kind is str:
            self.size += len(value)
        elif kind is dict:
            return {key: self.copy(item) for key, item in value.items()}
        elif kind is list:
            return [self.copy(item) for item in value]
        elif not (value is None or isinstance(value, int | float)):
            raise TypeError
        return value
