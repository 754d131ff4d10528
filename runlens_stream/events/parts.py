"""One block of a message, in any provider's or framework's dialect, as parts of our one shape.

A block that is not known is kept, as a part of type `other`. Empty text gives no part.
"""

import json
from collections.abc import Callable, Mapping
from typing import Any

from runlens_stream.events.media import media_part

Part = dict[str, Any]
Block = Mapping[str, Any]

_ID_KEYS = ("call_id", "tool_call_id", "tool_use_id", "toolCallId", "toolUseId", "id")
_NAME_KEYS = ("name", "toolName", "tool_name")
_ARGUMENT_KEYS = ("arguments", "input", "args", "tool_kwargs")
_RESPONSE_KEYS = ("response", "result", "output", "content", "outputs", "results", "error")
# What a provider adds for its own use.
_OPAQUE = frozenset(("cache_control", "encrypted_content"))
_BOOKKEEPING = _OPAQUE.union(("type", "status", *_ID_KEYS))
_MEDIA_TYPES = frozenset(
    """image audio video file blob binary uri media document resource_link computer_screenshot
    image_url audio_url video_url input_image input_audio output_audio input_video input_file
    image-url audio-url video-url document-url image-data file-data file-url""".split()  # noqa: SIM905
)
_VERCEL_OUTPUTS = ("text", "json", "error-text", "error-json", "content")


def parse_if_json(value: object) -> Any:
    if isinstance(value, str) and value.startswith(("{", "[")):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            pass
    return value


def plain(value: Any) -> Any:
    """An SDK's pydantic object as a dict, and anything else as it is."""
    if type(value) is not dict and hasattr(value, "model_dump") and not isinstance(value, type):
        return value.model_dump(exclude_none=True, warnings=False)
    return value


def first_of(block: Block, keys: tuple[str, ...]) -> Any:
    for key in keys:
        if (value := block.get(key)) is not None:
            return value
    return None


def as_parts(content: Any) -> list[Part]:
    """A text, a block, or a list of them."""
    if isinstance(content, str):
        return [{"type": "text", "content": content}] if content else []
    if content is None:
        return []
    if isinstance(content, list | tuple):
        return [part for block in content for part in as_parts(block)]
    if isinstance(content, bytes | bytearray):
        return [media_part("file", {"data": content})]
    block = plain(content)
    if not isinstance(block, dict | Mapping):
        return as_parts(str(block))
    kind = block.get("type") or block.get("block_type")
    if not isinstance(kind, str):
        return _untyped(block)
    return reader_of(kind)(kind, block)


def reader_of(kind: str) -> Callable[[str, Block], list[Part]]:
    if reader := _READERS.get(kind):
        return reader
    if kind in _MEDIA_TYPES:
        return _media
    if kind.endswith(("_call_output", "_tool_result")):
        return _response
    if kind.endswith("_call"):
        return _built_in_call
    return _other


def reasoning(content: object) -> list[Part]:
    texts = [part["content"] for part in as_parts(content) if part["type"] == "text"]
    return [{"type": "reasoning", "content": "\n\n".join(texts)}] if texts else []


def tool_call(block: Block) -> Part:
    inner = block.get("function") or block.get("custom") or block
    name = first_of(inner, _NAME_KEYS)
    arguments = first_of(inner, _ARGUMENT_KEYS)
    return {
        "type": "tool_call",
        "id": _call_id(block, name),
        "name": str(name or "unknown"),
        "arguments": {} if arguments is None or arguments == "" else parse_if_json(arguments),
    }


def tool_response(block: Block) -> Part:
    return {
        "type": "tool_call_response",
        "id": _call_id(block, first_of(block, _NAME_KEYS)),
        "response": _result(first_of(block, _RESPONSE_KEYS)),
    }


def _call_id(block: Block, name: object) -> str | None:
    """Gemini, and OpenAI's old functions, pair a call with its result by name."""
    call_id = first_of(block, _ID_KEYS) or name
    return None if call_id is None else str(call_id)


def _result(value: Any) -> Any:
    """What a tool gave. Blocks of text become one text, and images lose their bytes."""
    if type(value) is str:
        return parse_if_json(value)
    value = plain(value)
    is_wrapped = isinstance(value, dict) and value.keys() == {"type", "value"}
    if is_wrapped and value["type"] in _VERCEL_OUTPUTS:
        value = value["value"]
    if isinstance(value, list) and value and all(_is_content(plain(item)) for item in value):
        parts = as_parts(value)
        if any(part["type"] != "text" for part in parts):
            return parts
        value = "\n".join(part["content"] for part in parts)
    elif isinstance(value, dict) and value.get("type") == "computer_screenshot":
        return as_parts(value)
    return parse_if_json(value)


def without_media_bytes(result: Any) -> Any:
    """A tool's result, with each image or file among its blocks only named. The rest stays."""
    if type(result) is list:
        return [_named_if_media(block) for block in result]
    if type(result) is dict and type(result.get("content")) is list:  # MCP's whole result
        return result | {"content": without_media_bytes(result["content"])}
    return _named_if_media(result)


def _named_if_media(block: Any) -> Any:
    """Only a MIME type tells a block from a tool's own record that has a `type` too."""
    kind = block.get("type") if type(block) is dict else None
    if type(kind) is not str or kind not in _MEDIA_TYPES:
        return block
    part = media_part(kind, block)
    is_binary = not part.get("mime_type", "text/").startswith("text/")
    has_bytes = is_binary and "size" in part and "size" not in block
    return part if has_bytes else block


def _is_content(item: object) -> bool:
    """Whether it is a block, and not a tool's own record that has a `type` too."""
    if not isinstance(item, dict) or not isinstance(item.get("type"), str):
        return False
    if reader_of(item["type"]) is _text:
        return "text" in item
    has_payload = item.keys() & {"source", "data", "base64", "image_url", "file_data"}
    return item["type"] in _MEDIA_TYPES and bool(has_payload)


def _text(kind: str, block: Block) -> list[Part]:
    text = first_of(block, ("content", "text", "refusal"))
    if text is None and "base64" in block:
        return _media(kind, block)
    return as_parts(text)


def _reasoning(_: str, block: Block) -> list[Part]:
    keys = ("content", "thinking", "reasoning", "text", "summary")
    return reasoning(next((block[key] for key in keys if block.get(key)), None))


def _call(_: str, block: Block) -> list[Part]:
    return [tool_call(block)]


def _response(_: str, block: Block) -> list[Part]:
    return [tool_response(block)]


def _media(kind: str, block: Block) -> list[Part]:
    source = block.get("source")
    if isinstance(source, dict) and source.get("type") in ("text", "content"):
        return as_parts(first_of(source, ("data", "content")))
    return [media_part(kind, block)]


def _built_in_call(kind: str, block: Block) -> list[Part]:
    """A tool that the provider runs itself: one item has the call and perhaps its result."""
    call_id = first_of(block, _ID_KEYS)
    arguments = block.get("arguments")
    if arguments is None:
        arguments = _without(block, _BOOKKEEPING.union(_RESPONSE_KEYS))
    name = block.get("name") or kind.removesuffix("_call")
    call = tool_call({"id": call_id, "name": name, "arguments": arguments})
    result = first_of(block, _RESPONSE_KEYS)
    if result is None:
        return [call]
    if kind == "image_generation_call":
        return [call, media_part(kind, {"data": result})]
    return [call, tool_response({"id": call["id"], "response": result})]


def _other(kind: str, block: Block) -> list[Part]:
    if kind == "other" and "content" in block:
        return [dict(block)]
    return [{"type": "other", "name": kind, "content": _without(block, _OPAQUE)}]


def _without(block: Block, keys: frozenset[str]) -> dict[str, Any]:
    return {key: value for key, value in block.items() if key not in keys and value is not None}


def _untyped(block: Block) -> list[Part]:
    """Gemini and Bedrock name a block by its key."""
    if isinstance(block.get("text"), str) and block.keys() <= _TEXT_KEYS:
        return reasoning(block["text"]) if block.get("thought") else as_parts(block["text"])
    for key, reader in _KEYED_READERS.items():
        if isinstance(block.get(key), dict):
            return reader(key, block[key])
    return [{"type": "other", "name": "data", "content": dict(block)}] if block else []


def _bedrock_reasoning(kind: str, block: Block) -> list[Part]:
    return _reasoning(kind, block.get("reasoningText") or block)


def _nothing(_: str, __: Block) -> list[Part]:
    return []


_TEXT_KEYS = {"text", "thought", "thought_signature", "thoughtSignature"}
_READERS = {
    kind: reader
    for kinds, reader in (
        ("text input_text output_text summary_text reasoning_text refusal text-plain", _text),
        ("reasoning thinking", _reasoning),
        ("redacted_thinking redacted-reasoning step-start", _nothing),  # only ciphertext or a mark
        ("tool_call tool_use tool-call function function_call custom custom_tool_call", _call),
        ("server_tool_use server_tool_call mcp_tool_use invalid_tool_call", _call),
        ("tool_call_response tool_result tool-result server_tool_call_response", _response),
    )
    for kind in kinds.split()
}
_KEYED_READERS = {
    key: reader
    for keys, reader in (
        ("function_call functionCall toolUse", _call),
        ("function_response functionResponse toolResult", _response),
        ("inline_data inlineData file_data fileData image document video", _media),
        ("reasoningContent", _bedrock_reasoning),
    )
    for key in keys.split()
}
