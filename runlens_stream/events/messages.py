"""Prompts and answers of any dialect as messages of one shape, OpenTelemetry's for GenAI.

A message is `{"role": "system" | "user" | "assistant" | "tool", "parts": [...]}`. It has at least
one part, and each result of a tool is a `tool` message of its own. Messages of this shape pass
through unchanged, so their places in a stored list mean the same to its writer and its reader.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from runlens_stream.events.media import media_part
from runlens_stream.events.parts import (
    Block,
    Part,
    as_parts,
    first_of,
    plain,
    reasoning,
    tool_call,
    tool_response,
)

Message = dict[str, Any]

_ROLES = {
    word: role
    for role, words in (
        ("system", "system developer"),
        ("user", "user human HumanMessageChunk"),
        ("assistant", "assistant ai AIMessageChunk model chatbot tool-call"),
        ("tool", "tool function tool-response"),
    )
    for word in words.split()
}
_SPEAKERS = ("user", "assistant", "system")
_SCALARS = (str, int, float)
_SYSTEM_KEYS = ("system", "instructions", "system_instruction", "systemInstruction")
_LIST_KEYS = ("messages", "contents", "input", "output", "choices", "candidates", "generations")


def as_messages(value: object, role: str = "user") -> list[Message]:
    """A text, a message, a list of messages or blocks, or a whole request or answer.

    What names no role gets `role`. It never raises, and changes nothing that it is given.
    """
    reader = _Reader(role)
    reader.read(value)
    return reader.messages


def text_of_message(message: Message) -> str:
    return "\n".join(part["content"] for part in message["parts"] if part["type"] == "text")


def question_of(prompt: object) -> str | None:
    """The text of the prompt's last user message that has any."""
    for message in reversed(as_messages(prompt)):
        if message["role"] == "user" and (text := text_of_message(message)):
            return text
    return None


class _Reader:
    def __init__(self, role: str) -> None:
        self.messages: list[Message] = []
        self._role = role
        self._entered: set[int] = set()  # lists that are being read: one may hold itself
        # The last message, while it is one that blocks are joined into. The Responses API lists
        # an answer's reasoning, text and calls one by one, and they are one message elsewhere.
        self._open: Message | None = None

    def read(self, value: Any) -> None:
        try:
            self._read(value)
        except Exception:  # noqa: BLE001 - the agent's own objects may do anything
            self._add_unreadable(value)

    def _read(self, value: Any) -> None:
        if type(value) is not dict:
            value = unwrapped(value)
        if isinstance(value, dict):
            self._read_object(value)
        elif not isinstance(value, list | tuple):
            self._add(self._role, as_parts(value), joins=True)
        elif id(value) not in self._entered:
            self._entered.add(id(value))
            self._read_list(value)
            self._entered.remove(id(value))

    def _read_list(self, items: Sequence[Any]) -> None:
        for item in items:
            if text := _only_text(item):
                parts = [{"type": "text", "content": text}]
                self.messages.append({"role": item["role"], "parts": parts})
                self._open = None
            else:
                self.read(item)

    def _read_object(self, fields: dict[str, Any]) -> None:
        role = fields.get("role")
        kind = fields.get("type")
        if role in _ROLES or (role is not None and fields.keys() & {"content", "parts"}):
            self._read_message(_ROLES.get(role or "", self._role), fields)
        elif kind == "constructor" and "kwargs" in fields:  # LangChain's dumpd
            self._read(fields["kwargs"])
        elif kind in _ROLES and isinstance(fields.get("data"), dict):  # its message_to_dict
            self._read(fields["data"])
        elif kind in _ROLES and "content" in fields:
            self._read_message(_ROLES[kind], fields)
        elif kind is None and "parts" in fields:
            self._read_message(self._role, fields)
        elif not self._read_envelope(fields):
            self._read_block(fields)

    def _read_envelope(self, fields: dict[str, Any]) -> bool:
        """A whole request or answer, or one choice of an answer."""
        if "tool_calls" in fields:
            self._read_message("assistant", fields)
            return True
        inner = fields.get("message") or fields.get("content")
        if isinstance(inner, dict) and inner.keys() & {"role", "parts", "kwargs", "tool_calls"}:
            self._read(inner)
            return True
        if "type" in fields:
            return False
        inner = first_of(fields, _LIST_KEYS)
        is_list = isinstance(inner, list) and not any(isinstance(i, _SCALARS) for i in inner[:1])
        if not (is_list or (inner and "model" in fields)):
            inner = fields.get("prompt") if fields.keys() <= {"system", "prompt"} else None
        if inner is None:
            return False
        if self._role != "assistant":  # a Responses answer repeats its request's instructions
            for message in as_messages(first_of(fields, _SYSTEM_KEYS)):
                self._add("system", message["parts"])
        self._read(inner)
        return True

    def _read_block(self, block: Block) -> None:
        parts = as_parts(block)
        is_models = parts and parts[0]["type"] in ("reasoning", "tool_call")
        self._add("assistant" if is_models else self._role, parts, joins=True)

    def _read_message(self, role: str, fields: Block) -> None:
        content = fields.get("parts") or fields.get("content") or fields.get("blocks")
        if role == "assistant":
            self._add(role, _answer_parts(content, fields), joins=_is_item(fields))
        elif role != "tool" or "parts" in fields or _holds_responses(content):
            self._add(role, as_parts(content))
        else:
            # A message's own `id` is not its call's.
            call_id = first_of(fields, ("tool_call_id", "toolCallId", "call_id", "name"))
            response = fields.get("content", content)
            self._add(role, [tool_response({"id": call_id, "response": response})])

    def _add(self, role: str, parts: list[Part], *, joins: bool = False) -> None:
        message = self._open if joins else None
        for part in parts:
            if part["type"] == "tool_call_response":
                self.messages.append({"role": "tool", "parts": [part]})
                message = None
            elif message and message["role"] == role:
                message["parts"].append(part)
            else:
                message = {"role": role, "parts": [part]}
                self.messages.append(message)
        self._open = message if joins else None

    def _add_unreadable(self, value: object) -> None:
        """JSON of an unforeseen shape is kept as it is, and of anything else its type."""
        content = value if type(value) is dict else None
        self._add(self._role, [{"type": "other", "name": type(value).__name__, "content": content}])


def _only_text(item: object) -> str | None:
    """A short cut for the usual message, since a long history is read again for each call."""
    if type(item) is not dict or len(item) != 2 or item.get("role") not in _SPEAKERS:
        return None
    text = item.get("content")
    parts = item.get("parts")
    if type(parts) is list and len(parts) == 1 and type(parts[0]) is dict:
        text = parts[0].get("content") if parts[0].get("type") == "text" else None
    return text if type(text) is str else None


def unwrapped(value: Any) -> Any:
    """An SDK's or a framework's message as a dict, and anything else as it is."""
    if isinstance(value, tuple) and len(value) == 2 and str(value[0]) in _ROLES:
        return {"role": value[0], "content": value[1]}  # LangChain's short form
    if hasattr(value, "additional_kwargs"):  # LangChain's and LlamaIndex's; quicker than a dump
        return vars(value)
    if hasattr(value, "to_messages"):
        return value.to_messages()
    value = plain(value)
    return dict(value) if isinstance(value, Mapping) else value


def _is_item(fields: Block) -> bool:
    """Whether an assistant's message may be one of several items of a Responses answer."""
    return "parts" not in fields and fields.get("type") == "message" and "model" not in fields


def _holds_responses(content: Any) -> bool:
    return isinstance(content, list) and any(
        part["type"] == "tool_call_response" for part in as_parts(content)
    )


def _answer_parts(content: Any, fields: Block) -> list[Part]:
    """Chat Completions and LangChain keep reasoning and calls beside the content."""
    parts = as_parts(content)
    if len(fields) == 2 and content:
        return parts
    extras = fields.get("additional_kwargs") or fields
    thoughts = extras.get("reasoning_content") or extras.get("reasoning")
    if thoughts and not any(part["type"] == "reasoning" for part in parts):
        parts[:0] = reasoning(thoughts)
    parts += as_parts(extras.get("refusal"))
    if extras.get("audio"):
        audio = plain(extras["audio"])
        parts += [media_part("audio", audio), *as_parts(audio.get("transcript"))]
    calls = [*(fields.get("tool_calls") or ()), *(fields.get("invalid_tool_calls") or ())]
    if not calls and extras.get("function_call"):
        calls = [extras["function_call"]]
    in_content = {part["id"] for part in parts if part["type"] == "tool_call"}
    for call in calls or extras.get("tool_calls") or ():
        part = tool_call(plain(call))
        if part["id"] not in in_content:
            parts.append(part)
    return parts
