"""MCP reports a failed tool by a flag on an ordinary result, which some frameworks pass over."""

from collections.abc import Callable
from typing import Any

from wrapt import wrap_function_wrapper

from runlens_stream.integrations.offers import ToolResult
from runlens_stream.integrations.recording.context import current_call, enclosing
from runlens_stream.integrations.watching.tracer import Tracer


def attach(tracer: Tracer) -> None:
    async def call_tool(call: Callable[..., Any], session: object, args: Any, kwargs: Any) -> Any:
        result = await call(*args, **kwargs)
        with tracer.guard():
            if getattr(result, "is_error", None) or getattr(result, "isError", None):
                _fail_tool(args[0] if args else kwargs["name"], result.content)
        return result

    wrap_function_wrapper("mcp.client.session", "ClientSession.call_tool", call_tool)


def _fail_tool(name: str, blocks: list[Any]) -> None:
    """Only a call of that name, perhaps with a prefix: another tool may have handled the error."""
    tools = (call for call in enclosing(current_call()) if call.step.kind == "tool")
    tool = next(tools, None)
    if tool and (tool.step.name or "").endswith(name):
        texts = [getattr(block, "text", "") for block in blocks]
        tool.unreported_failure = ToolResult("", texts, "failed").failure()
