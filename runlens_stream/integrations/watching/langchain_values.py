"""Reading the messages, settings and results that LangChain gives a callback."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.outputs import LLMResult

from runlens_stream.integrations.offers import ToolResult
from runlens_stream.integrations.steps import Step, usage_of
from runlens_stream.integrations.wire.dialect import Request

_SESSION_KEYS = ("thread_id", "session_id", "conversation_id")
_OWN_METADATA = ("ls_", "lc_", "langgraph_", "checkpoint_", "_")
_OWN_TAGS = ("graph:step:", "seq:step:", "map:key:", "langsmith:")
_REFUSED_ANSWER = "Error: Failed to parse structured output for tool"


def latest_results(messages: object) -> list[ToolResult]:
    """Those since the model last spoke."""
    if not isinstance(messages, list):
        return []
    latest = takewhile(lambda message: not isinstance(message, AIMessage), reversed(messages))
    return [_result(each) for each in reversed(list(latest)) if isinstance(each, ToolMessage)]


def _result(message: ToolMessage) -> ToolResult:
    result = ToolResult(message.tool_call_id, message.content)
    if message.text.startswith(_REFUSED_ANSWER):  # the model's way to answer, and no tool
        return result._replace(outcome="skipped")
    return result._replace(outcome="failed") if message.status == "error" else result


def request_of(
    prompt: list[BaseMessage], results: list[ToolResult], options: dict[str, Any], model: Step
) -> Request:
    return Request(
        results=results,
        questions=[str(each.text) for each in prompt if isinstance(each, HumanMessage)],
        forces_tool=_forces_tool(options),
        session_id=model.session_id,
        user_id=model.user_id,
        tags=model.tags,
        metadata=model.metadata,
    )


def _forces_tool(options: dict[str, Any]) -> bool:
    choice = options.get("tool_choice")
    kind = choice.get("type") if isinstance(choice, dict) else choice
    if kind in ("required", "any"):
        return len(options.get("tools") or ()) == 1
    return kind in ("function", "tool")


def label(step: Step, details: dict[str, Any]) -> None:
    given = details.get("metadata") or {}
    if given.get("thread_id") is not None:
        step.conversation_id = str(given["thread_id"])
    step.label(
        session_id=next((given[key] for key in _SESSION_KEYS if key in given), None),
        user_id=given.get("user_id"),
        tags=[tag for tag in details.get("tags") or () if not tag.startswith(_OWN_TAGS)],
        metadata={
            key: value
            for key, value in given.items()
            if not str(key).startswith(_OWN_METADATA) and key not in (*_SESSION_KEYS, "user_id")
        },
    )


def chunks_of(token: Any, generation: object) -> Iterator[tuple[str, str]]:
    message = getattr(generation, "message", None)
    if message is None:
        yield "text", str(token)
        return
    for block in message.content_blocks:
        kind = block["type"]
        yield kind, block.get(kind) or ""


def usage_in(usage: dict[str, Any], response: LLMResult) -> dict[str, int] | None:
    if not usage:
        usage = (response.llm_output or {}).get("token_usage") or {}
        return usage_of(usage.get("prompt_tokens"), usage.get("completion_tokens"))
    input_details = usage.get("input_token_details") or {}
    return usage_of(
        usage.get("input_tokens"),
        usage.get("output_tokens"),
        cache_read=input_details.get("cache_read"),
        cache_write=input_details.get("cache_creation"),
        reasoning=(usage.get("output_token_details") or {}).get("reasoning"),
    )
