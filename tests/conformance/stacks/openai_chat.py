"""A hand-written loop on Chat Completions."""

import asyncio

from openai import AsyncOpenAI, OpenAI
from openai.lib.streaming.chat import ChatCompletionStreamState

from tests.conformance.stacks import _by_hand, _clients

TITLE = "openai, Chat"
PACKAGES = ("openai",)
ABSENT = _by_hand.ABSENT
UNKNOWABLE = _by_hand.UNKNOWABLE_ON_OPENAI
MODEL = "gpt-4.1"
STREAMING = {"stream": True, "stream_options": {"include_usage": True}}


def first_request(case, tools):
    return {
        "model": MODEL,
        "messages": [
            {"role": "system", "content": case.instructions},
            {"role": "user", "content": case.question},
        ],
        "tools": [
            {
                "type": "function",
                "function": {"name": name, "description": text, "parameters": schema},
            }
            for name, text, schema in tools
        ],
    }


def add_results(request, message, results):
    calls = [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": call.function.name, "arguments": call.function.arguments},
        }
        for call in message.tool_calls
    ]
    messages = request["messages"]
    messages.append({"role": "assistant", "content": message.content, "tool_calls": calls})
    for call, result in zip(calls, results, strict=True):
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result.text})


def call_tools(case, message, call_tool=_by_hand.call_tool):
    return [
        call_tool(case, one.function.name, one.function.arguments) for one in message.tool_calls
    ]


async def acall_tools(case, message):
    return await asyncio.gather(*call_tools(case, message, _by_hand.acall_tool))


def run(case):
    request = first_request(case, _by_hand.describe_tools(case))
    with OpenAI(**_clients.for_openai(case)) as client:
        for _ in range(case.max_turns):
            message = client.chat.completions.create(**request).choices[0].message
            if not message.tool_calls:
                return message.content
            add_results(request, message, call_tools(case, message))
    raise _by_hand.TooManyTurnsError


async def arun(case):
    request = first_request(case, await _by_hand.adescribe_tools(case))
    async with AsyncOpenAI(**_clients.for_openai(case)) as client:
        for _ in range(case.max_turns):
            message = (await client.chat.completions.create(**request)).choices[0].message
            if not message.tool_calls:
                return message.content
            add_results(request, message, await acall_tools(case, message))
    raise _by_hand.TooManyTurnsError


def stream(case):
    request = first_request(case, _by_hand.describe_tools(case))
    with OpenAI(**_clients.for_openai(case)) as client:
        for _ in range(case.max_turns):
            state = ChatCompletionStreamState()
            with client.chat.completions.create(**request, **STREAMING) as chunks:
                for chunk in chunks:
                    state.handle_chunk(chunk)
                    if chunk.choices and chunk.choices[0].delta.content:
                        yield chunk.choices[0].delta.content
                        if case.stops_early:
                            return
            message = state.current_completion_snapshot.choices[0].message
            if not message.tool_calls:
                return
            add_results(request, message, call_tools(case, message))
    raise _by_hand.TooManyTurnsError


async def astream(case):
    request = first_request(case, await _by_hand.adescribe_tools(case))
    async with AsyncOpenAI(**_clients.for_openai(case)) as client:
        for _ in range(case.max_turns):
            state = ChatCompletionStreamState()
            async with await client.chat.completions.create(**request, **STREAMING) as chunks:
                async for chunk in chunks:
                    state.handle_chunk(chunk)
                    if chunk.choices and chunk.choices[0].delta.content:
                        yield chunk.choices[0].delta.content
                        if case.stops_early:
                            return
            message = state.current_completion_snapshot.choices[0].message
            if not message.tool_calls:
                return
            add_results(request, message, await acall_tools(case, message))
    raise _by_hand.TooManyTurnsError


def ask(case, question):
    messages = [{"role": "user", "content": question}]
    with OpenAI(**_clients.for_openai(case)) as client:
        return (
            client.chat.completions.create(model=MODEL, messages=messages)
            .choices[0]
            .message.content
        )


def instrument(tracer_provider):
    from openinference.instrumentation.openai import OpenAIInstrumentor

    OpenAIInstrumentor().instrument(tracer_provider=tracer_provider)
