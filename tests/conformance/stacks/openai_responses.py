"""A hand-written loop on Responses."""

import asyncio

from openai import AsyncOpenAI, OpenAI

from tests.conformance.stacks import _by_hand, _clients, openai_chat

TITLE = "openai, Responses"
PACKAGES = ("openai",)
ABSENT = _by_hand.ABSENT
UNKNOWABLE = _by_hand.UNKNOWABLE_ON_OPENAI
MODEL = "gpt-5"
instrument = openai_chat.instrument


def first_request(case, tools):
    return {
        "model": MODEL,
        "instructions": case.instructions,
        "input": [{"role": "user", "content": case.question}],
        "tools": [
            {"type": "function", "name": name, "description": text, "parameters": schema}
            for name, text, schema in tools
        ],
    }


def calls_in(response):
    return [item for item in response.output if item.type == "function_call"]


def outputs(response, results):
    return [
        {"type": "function_call_output", "call_id": call.call_id, "output": result.text}
        for call, result in zip(calls_in(response), results, strict=True)
    ]


def continue_by_history(case, request, response):
    results = [_by_hand.call_tool(case, call.name, call.arguments) for call in calls_in(response)]
    request["input"] += [*response.output, *outputs(response, results)]


async def continue_by_id(case, request, response):
    """The API's other way: the provider keeps the history."""
    calls = [_by_hand.acall_tool(case, call.name, call.arguments) for call in calls_in(response)]
    request["input"] = outputs(response, await asyncio.gather(*calls))
    request["previous_response_id"] = response.id


def run(case):
    request = first_request(case, _by_hand.describe_tools(case))
    with OpenAI(**_clients.for_openai(case)) as client:
        for _ in range(case.max_turns):
            response = client.responses.create(**request)
            if not calls_in(response):
                return response.output_text
            continue_by_history(case, request, response)
    raise _by_hand.TooManyTurnsError


async def arun(case):
    request = first_request(case, await _by_hand.adescribe_tools(case))
    async with AsyncOpenAI(**_clients.for_openai(case)) as client:
        for _ in range(case.max_turns):
            response = await client.responses.create(**request)
            if not calls_in(response):
                return response.output_text
            await continue_by_id(case, request, response)
    raise _by_hand.TooManyTurnsError


def stream(case):
    request = first_request(case, _by_hand.describe_tools(case))
    with OpenAI(**_clients.for_openai(case)) as client:
        for _ in range(case.max_turns):
            with client.responses.create(**request, stream=True) as events:
                for event in events:
                    if event.type == "response.output_text.delta":
                        yield event.delta
                        if case.stops_early:
                            return
            if not calls_in(event.response):
                return
            continue_by_history(case, request, event.response)
    raise _by_hand.TooManyTurnsError


async def astream(case):
    request = first_request(case, await _by_hand.adescribe_tools(case))
    async with AsyncOpenAI(**_clients.for_openai(case)) as client:
        for _ in range(case.max_turns):
            async with client.responses.stream(**request) as events:
                async for event in events:
                    if event.type == "response.output_text.delta":
                        yield event.delta
                        if case.stops_early:
                            return
            if not calls_in(event.response):
                return
            await continue_by_id(case, request, event.response)
    raise _by_hand.TooManyTurnsError


def ask(case, question):
    with OpenAI(**_clients.for_openai(case)) as client:
        return client.responses.create(model=MODEL, input=question).output_text
