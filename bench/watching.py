"""What `watch()` adds to a model call. The SDK is real, and its server answers at once."""

import statistics
import time

import httpx2
import openai

import runlens_stream
from bench.report import figure, number
from bench.servers import scratch

CALLS = 60
ROUNDS = 5
THINKING_SECONDS = 0.02  # between calls, so that the recorder's thread works while a model would
TEXT = "The forecast for the coast says rain until the evening, with wind from the west. " * 25


def _reply(call_id):
    function = {"name": "weather", "arguments": '{"city": "Oslo"}'}
    calls = call_id and [{"id": call_id, "type": "function", "function": function}]
    return {"role": "assistant", "content": "I will look.", "tool_calls": calls}


def _turn(call_id):
    return [_reply(call_id), {"role": "tool", "tool_call_id": call_id, "content": call_id + TEXT}]


def _median_call(turns_before, is_loop):
    """In ms. A loop's call carries a tool's result and asks for the next tool."""
    reply = {}

    def answer(_):
        usage = {"prompt_tokens": 100, "completion_tokens": 10}
        choice = {"message": reply, "finish_reason": "tool_calls" if is_loop else "stop"}
        return httpx2.Response(200, json={"choices": [choice], "usage": usage})

    http_client = httpx2.Client(transport=httpx2.MockTransport(answer))
    messages = [{"role": "user", "content": "Will it rain?"}]
    messages += [message for turn in range(turns_before) for message in _turn(f"old_{turn}")]
    took = []
    with openai.OpenAI(api_key="made-up", http_client=http_client) as client:
        for call in range(CALLS):
            call_id = f"call_{call}" if is_loop else None
            reply = _reply(call_id)
            # `post` is what `create` calls. Its checking of a long history would drown our share.
            body = {"model": "m", "messages": messages}
            began = time.perf_counter()
            client.post("/chat/completions", body=body, cast_to=object)
            took.append((time.perf_counter() - began) * 1000)
            messages += _turn(call_id) if is_loop else ()
            time.sleep(THINKING_SECONDS)
    return statistics.median(took)


def watching():
    """The time that `watch()` adds to a call of the bare openai SDK."""
    shapes = (
        ("a run of one call", 0, False),
        ("a loop", 0, True),
        ("a loop of 200 turns", 170, True),
    )
    for capture_content in (False, True):
        for name, *shape in shapes:
            added = []
            for _ in range(ROUNDS):
                unwatched = _median_call(*shape)
                with scratch() as root:
                    watch = runlens_stream.watch(root, capture_content=capture_content)
                    added.append(_median_call(*shape) - unwatched)
                    watch.stop()
                    assert not watch.observer_errors
            label = f"watch() adds to {name}{', with content' if capture_content else ''}"
            figure(
                label, statistics.median(added), "ms", ("<", 1), f"{number(unwatched)} ms without"
            )


WORKLOADS = (watching,)
