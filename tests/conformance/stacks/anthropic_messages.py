"""A hand-written loop on `messages.create()`, which streams by `messages.stream()`."""

import asyncio

from anthropic import Anthropic, AsyncAnthropic

from tests.conformance.stacks import _by_hand, _clients

TITLE = "anthropic"
PACKAGES = ("anthropic",)
ABSENT = _by_hand.ABSENT
UNKNOWABLE = _by_hand.UNKNOWABLE
MODEL = {"model": "claude-test", "max_tokens": 1024}


def first_request(case, tools):
    return MODEL | {
        "system": case.instructions,
        "messages": [{"role": "user", "content": case.question}],
        "tools": [
            {"name": name, "description": text, "input_schema": schema}
            for name, text, schema in tools
        ],
    }


def calls_in(message):
    return [block for block in message.content if block.type == "tool_use"]


def text_of(message):
    return "".join(block.text for block in message.content if block.type == "text")


def add_results(request, message, results):
    blocks = [
        {"type": "tool_result", "tool_use_id": call.id, "content": text, "is_error": is_error}
        for call, (text, is_error) in zip(calls_in(message), results, strict=True)
    ]
    request["messages"].append({"role": "assistant", "content": message.content})
    request["messages"].append({"role": "user", "content": blocks})


def call_tools(case, message, call_tool=_by_hand.call_tool):
    return [call_tool(case, call.name, call.input) for call in calls_in(message)]


async def acall_tools(case, message):
    return await asyncio.gather(*call_tools(case, message, _by_hand.acall_tool))


def run(case):
    request = first_request(case, _by_hand.describe_tools(case))
    with Anthropic(**_clients.for_anthropic(case)) as client:
        for _ in range(case.max_turns):
            message = client.messages.create(**request)
            if not calls_in(message):
                return text_of(message)
            add_results(request, message, call_tools(case, message))
    raise _by_hand.TooManyTurnsError


async def arun(case):
    request = first_request(case, await _by_hand.adescribe_tools(case))
    async with AsyncAnthropic(**_clients.for_anthropic(case)) as client:
        for _ in range(case.max_turns):
            message = await client.messages.create(**request)
            if not calls_in(message):
                return text_of(message)
            add_results(request, message, await acall_tools(case, message))
    raise _by_hand.TooManyTurnsError


def stream(case):
    request = first_request(case, _by_hand.describe_tools(case))
    with Anthropic(**_clients.for_anthropic(case)) as client:
        for _ in range(case.max_turns):
            with client.messages.stream(**request) as answer:
                for text in answer.text_stream:
                    yield text
                    if case.stops_early:
                        return
                message = answer.get_final_message()
            if not calls_in(message):
                return
            add_results(request, message, call_tools(case, message))
    raise _by_hand.TooManyTurnsError


async def astream(case):
    request = first_request(case, await _by_hand.adescribe_tools(case))
    async with AsyncAnthropic(**_clients.for_anthropic(case)) as client:
        for _ in range(case.max_turns):
            async with client.messages.stream(**request) as answer:
                async for text in answer.text_stream:
                    yield text
                    if case.stops_early:
                        return
                message = await answer.get_final_message()
            if not calls_in(message):
                return
            add_results(request, message, await acall_tools(case, message))
    raise _by_hand.TooManyTurnsError


def ask(case, question):
    messages = [{"role": "user", "content": question}]
    with Anthropic(**_clients.for_anthropic(case)) as client:
        return text_of(client.messages.create(**MODEL, messages=messages))


def instrument(tracer_provider):
    from openinference.instrumentation.anthropic import AnthropicInstrumentor

    AnthropicInstrumentor().instrument(tracer_provider=tracer_provider)
