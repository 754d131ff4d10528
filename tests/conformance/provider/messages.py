"""Anthropic's Messages. Its `input_tokens` leaves out what was read from or written to a cache."""

import json

from tests.conformance.provider.script import UNFINISHED, pieces

_STOP_REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}


def error(status):
    kind = "rate_limit_error" if status == 429 else "api_error"
    return {"type": "error", "error": {"type": kind, "message": f"The provider says {status}."}}


def whole(served, request):
    return _begun(served) | {
        "content": _blocks(served),
        "stop_reason": _STOP_REASONS[served.turn.finish_reason],
        "usage": _usage(served),
    }


def stream(served, request):
    yield {"type": "message_start", "message": _begun(served)}
    yield {"type": "ping"}
    for index, block in enumerate(_blocks(served)):
        empty, deltas = _split(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        if block["type"] == "text":
            yield UNFINISHED
        yield {"type": "content_block_stop", "index": index}
    yield UNFINISHED
    delta = {"stop_reason": _STOP_REASONS[served.turn.finish_reason], "stop_sequence": None}
    yield {"type": "message_delta", "delta": delta, "usage": _usage(served)}
    yield {"type": "message_stop"}


def _split(block):
    """The fields that a block starts with, and the deltas that fill them."""
    if block["type"] == "text":
        return {"text": ""}, _deltas("text_delta", "text", block["text"])
    if block["type"] == "tool_use":
        text = json.dumps(block["input"])
        return {"input": {}}, _deltas("input_json_delta", "partial_json", text)
    signature = {"type": "signature_delta", "signature": block["signature"]}
    deltas = _deltas("thinking_delta", "thinking", block["thinking"])
    return {"thinking": "", "signature": ""}, [*deltas, signature]


def _deltas(kind, key, text):
    return [{"type": kind, key: piece} for piece in pieces(text)]


def _begun(served):
    """A stream's first event already bills the input, and one token of output."""
    served.usage = served.price | {"output_tokens": 1}
    del served.usage["reasoning_tokens"]
    return {
        "id": f"msg_{served.id}",
        "type": "message",
        "role": "assistant",
        "model": served.model,
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": _counts(served.usage),
    }


def _usage(served):
    served.usage = served.price
    details = {"thinking_tokens": served.usage["reasoning_tokens"]}
    return _counts(served.usage) | {"output_tokens_details": details}


def _counts(usage):
    cached = usage["cache_read_tokens"] + usage["cache_write_tokens"]
    return {
        "input_tokens": usage["input_tokens"] - cached,
        "cache_read_input_tokens": usage["cache_read_tokens"],
        "cache_creation_input_tokens": usage["cache_write_tokens"],
        "output_tokens": usage["output_tokens"],
    }


def _blocks(served):
    turn = served.turn
    blocks = []
    if turn.reasoning:
        blocks.append({"type": "thinking", "thinking": turn.reasoning, "signature": "c2lnbmVk"})
    if turn.text:
        blocks.append({"type": "text", "text": turn.text})
    for call_id, call in served.tool_calls:
        blocks.append(
            {"type": "tool_use", "id": call_id, "name": call.name, "input": call.arguments}
        )
    return blocks
