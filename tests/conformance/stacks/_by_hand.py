"""What the hand-written loops share: describing tools, running them, and what cannot be seen."""

import asyncio
import inspect
import json
from typing import NamedTuple

_LEFT = "The program leaves its loop without telling the SDK: wrap it in `record()`."
ABSENT = {
    "approval": "A bare SDK has no approvals.",
    "session": "A bare SDK has no sessions: give `record()` the id.",
    "fatal_tool": _LEFT,
    "cancelled_sibling": _LEFT,
    "thread_pool": "Nothing ties a tool's own model calls to the loop: wrap it in `record()`.",
}
UNKNOWABLE = {("loop", aspect): _LEFT for aspect in ("status", "cause", "tools")}

_NO_FLAG = "OpenAI's APIs have no error flag on a tool's result."
UNKNOWABLE_ON_OPENAI = UNKNOWABLE | {
    (scenario, aspect): _NO_FLAG
    for scenario in ("failing_tool", "bad_arguments", "mcp")
    for aspect in ("tools", "tool_error")
}


class TooManyTurnsError(Exception):
    pass


class Result(NamedTuple):
    text: str
    is_error: bool


def describe_tools(case):
    """Each as (name, description, JSON schema)."""
    if case.mcp_url:
        return asyncio.run(adescribe_tools(case))
    return [(tool.__name__, tool.__doc__.split("\n")[0], _schema(tool)) for tool in case.tools]


async def adescribe_tools(case):
    if not case.mcp_url:
        return describe_tools(case)
    async with _mcp_client(case) as client:
        listed = await client.list_tools()
    return [(tool.name, tool.description, tool.input_schema) for tool in listed.tools]


def call_tool(case, name, arguments):
    if case.mcp_url:
        return asyncio.run(acall_tool(case, name, arguments))
    try:
        return Result(_find(case.tools, name)(**_parse(arguments)), False)
    except Exception as error:  # noqa: BLE001 - the model is told
        return Result(f"Error: {error}", True)


async def acall_tool(case, name, arguments):
    if case.mcp_url:
        async with _mcp_client(case) as client:
            result = await client.call_tool(name, _parse(arguments))
        return Result(result.content[0].text, result.is_error)
    try:
        return Result(await _find(case.async_tools, name)(**_parse(arguments)), False)
    except Exception as error:  # noqa: BLE001 - the model is told
        return Result(f"Error: {error}", True)


def _mcp_client(case):
    import mcp  # slow, and few cases need it

    return mcp.Client(case.mcp_url)


def _find(tools, name):
    return {tool.__name__: tool for tool in tools}[name]


def _parse(arguments):
    return json.loads(arguments) if isinstance(arguments, str) else arguments


def _schema(tool):
    kinds = {str: "string", int: "integer"}
    parameters = inspect.signature(tool).parameters
    properties = {name: {"type": kinds[one.annotation]} for name, one in parameters.items()}
    return {"type": "object", "properties": properties, "required": list(properties)}
