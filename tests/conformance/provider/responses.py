"""OpenAI's Responses."""

import itertools

from tests.conformance.provider.chat import CREATED, arguments_of, error
from tests.conformance.provider.script import UNFINISHED, pieces

__all__ = ["error", "stream", "whole"]


def whole(served, request):
    price = served.usage = served.price
    usage = {
        "input_tokens": price["input_tokens"],
        "input_tokens_details": {
            "cached_tokens": price["cache_read_tokens"],
            "cache_write_tokens": price["cache_write_tokens"],
        },
        "output_tokens": price["output_tokens"],
        "output_tokens_details": {"reasoning_tokens": price["reasoning_tokens"]},
        "total_tokens": price["input_tokens"] + price["output_tokens"],
    }
    response = _begun(served, request)
    response |= {"status": _status(served), "output": _items(served), "usage": usage}
    if served.turn.at_token_limit:
        response["incomplete_details"] = {"reason": "max_output_tokens"}
    return response


def stream(served, request):
    numbers = itertools.count()
    for event in _events(served, request):
        yield event if event is UNFINISHED else event | {"sequence_number": next(numbers)}


def _events(served, request):
    yield _event("created", response=_begun(served, request))
    yield _event("in_progress", response=_begun(served, request))
    for index, item in enumerate(_items(served)):
        empty, fill = _STREAMS[item["type"]]
        yield _event("output_item.added", output_index=index, item=item | empty)
        yield from fill(item, {"item_id": item["id"], "output_index": index})
        yield _event("output_item.done", output_index=index, item=item)
    yield UNFINISHED
    yield _event(_status(served), response=whole(served, request))


def _reasoning_events(item, place):
    (part,) = item["summary"]
    place = place | {"summary_index": 0}
    yield _event("reasoning_summary_part.added", part=part | {"text": ""}, **place)
    for piece in pieces(part["text"]):
        yield _event("reasoning_summary_text.delta", delta=piece, **place)
    yield _event("reasoning_summary_text.done", text=part["text"], **place)
    yield _event("reasoning_summary_part.done", part=part, **place)


def _message_events(item, place):
    (part,) = item["content"]
    place = place | {"content_index": 0}
    yield _event("content_part.added", part=part | {"text": ""}, **place)
    for piece in pieces(part["text"]):
        yield _event("output_text.delta", delta=piece, logprobs=[], **place)
    yield UNFINISHED
    yield _event("output_text.done", text=part["text"], logprobs=[], **place)
    yield _event("content_part.done", part=part, **place)


def _call_events(item, place):
    for piece in pieces(item["arguments"]):
        yield _event("function_call_arguments.delta", delta=piece, **place)
    yield _event("function_call_arguments.done", arguments=item["arguments"], **place)


_STREAMS = {
    "reasoning": ({"summary": []}, _reasoning_events),
    "message": ({"content": [], "status": "in_progress"}, _message_events),
    "function_call": ({"arguments": "", "status": "in_progress"}, _call_events),
}


def _event(name, **fields):
    return {"type": f"response.{name}"} | fields


def _status(served):
    return "incomplete" if served.turn.at_token_limit else "completed"


def _begun(served, request):
    return {
        "id": f"resp_{served.id}",
        "object": "response",
        "created_at": CREATED,
        "model": served.model,
        "status": "in_progress",
        "error": None,
        "incomplete_details": None,
        "instructions": request.get("instructions"),
        "previous_response_id": request.get("previous_response_id"),
        "output": [],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": request.get("tools") or [],
        "usage": None,
    }


def _items(served):
    turn = served.turn
    items = []
    if turn.reasoning:
        summary = [{"type": "summary_text", "text": turn.reasoning}]
        items.append({"type": "reasoning", "id": f"rs_{served.id}", "summary": summary})
    if turn.text:
        items.append(
            {
                "type": "message",
                "id": f"msg_{served.id}",
                "role": "assistant",
                "status": _status(served),
                "content": [{"type": "output_text", "text": turn.text, "annotations": []}],
            }
        )
    for call_id, call in served.tool_calls:
        items.append(
            {
                "type": "function_call",
                "id": f"fc_{call_id}",
                "call_id": call_id,
                "name": call.name,
                "arguments": arguments_of(call),
                "status": "completed",
            }
        )
    return items
