"""OpenAI's Chat Completions, and embeddings."""

import base64
import json
import struct

from tests.conformance.provider.script import UNFINISHED, pieces

CREATED = 1_800_000_000


def error(status):
    kind = "rate_limit_exceeded" if status == 429 else "server_error"
    message = f"The provider says {status}."
    return {"error": {"message": message, "type": kind, "param": None, "code": kind}}


def arguments_of(call):
    return call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)


def whole(served, request):
    turn = served.turn
    message = {"role": "assistant", "content": turn.text or None, "refusal": None}
    if turn.reasoning:  # OpenAI sends none here; DeepSeek and vLLM do, under this name
        message["reasoning_content"] = turn.reasoning
    if turn.tool_calls:
        message["tool_calls"] = [
            _tool_call(call_id, call.name, arguments_of(call))
            for call_id, call in served.tool_calls
        ]
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": turn.finish_reason}
    return _head(served, "chat.completion") | {"choices": [choice], "usage": _usage(served)}


def stream(served, request):
    turn = served.turn
    head = _head(served, "chat.completion.chunk")
    wants_usage = (request.get("stream_options") or {}).get("include_usage")
    if wants_usage:
        head["usage"] = None

    def chunk(finish_reason=None, **delta):
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        return head | {"choices": [choice]}

    yield chunk(role="assistant", content=None if turn.tool_calls and not turn.text else "")
    for piece in pieces(turn.reasoning):
        yield chunk(reasoning_content=piece)
    for piece in pieces(turn.text):
        yield chunk(content=piece)
    yield UNFINISHED
    for index, (call_id, call) in enumerate(served.tool_calls):
        yield chunk(tool_calls=[{"index": index} | _tool_call(call_id, call.name, "")])
        for piece in pieces(arguments_of(call)):
            yield chunk(tool_calls=[{"index": index, "function": {"arguments": piece}}])
    yield chunk(turn.finish_reason)
    if wants_usage:
        yield head | {"choices": [], "usage": _usage(served)}
    yield "[DONE]"


def embeddings(served, request):
    texts = request["input"]
    if isinstance(texts, str) or isinstance(texts[0], int):
        texts = [texts]
    vector = [0.25, 0.5, 0.75]
    if request.get("encoding_format") == "base64":
        vector = base64.b64encode(struct.pack("<3f", *vector)).decode()
    tokens = served.price["input_tokens"]
    served.usage = {"input_tokens": tokens}
    return {
        "object": "list",
        "model": served.model,
        "data": [
            {"object": "embedding", "index": index, "embedding": vector}
            for index in range(len(texts))
        ],
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
    }


def _head(served, kind):
    return {
        "id": f"chatcmpl-{served.id}",
        "object": kind,
        "created": CREATED,
        "model": served.model,
    }


def _tool_call(call_id, name, arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _usage(served):
    price = served.usage = served.price
    return {
        "prompt_tokens": price["input_tokens"],
        "completion_tokens": price["output_tokens"],
        "total_tokens": price["input_tokens"] + price["output_tokens"],
        "prompt_tokens_details": {
            "cached_tokens": price["cache_read_tokens"],
            "cache_write_tokens": price["cache_write_tokens"],
        },
        "completion_tokens_details": {"reasoning_tokens": price["reasoning_tokens"]},
    }
