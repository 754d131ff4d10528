"""The SDKs' own objects as messages."""

import anthropic.types
import openai.types.chat
import openai.types.responses
import pytest
from langchain_core.load import dumpd
from langchain_core.messages import (
    AIMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    convert_to_openai_messages,
    message_to_dict,
)

from runlens_stream.events.messages import as_messages
from tests.support.conversations import asks, result, said

ANSWER = said("assistant", "Reading.", asks("c1", path="a.txt"))
FUNCTION = {"name": "read", "arguments": '{"path": "a.txt"}'}
TOOL_USE = {"type": "tool_use", "id": "c1", "name": "read", "input": {"path": "a.txt"}}
TOOL_CALL = {"id": "c1", "name": "read", "args": {"path": "a.txt"}}


@pytest.mark.parametrize("form", [lambda m: m, dumpd, message_to_dict, convert_to_openai_messages])
@pytest.mark.parametrize("content", ["Reading.", [{"type": "text", "text": "Reading."}, TOOL_USE]])
def test_langchain_s_messages_in_each_of_their_forms(form, content):
    messages = [
        SystemMessage("Be brief."),
        HumanMessage("Read it", id="m1"),
        AIMessage(content, tool_calls=[TOOL_CALL], id="m2"),
        ToolMessage("Hi", tool_call_id="c1", name="read", id="m3"),
    ]
    story = [said("system", "Be brief."), said("user", "Read it"), ANSWER, result("c1", "Hi")]
    assert as_messages([form(message) for message in messages]) == story


def test_the_answers_of_openai_and_anthropic():
    calls = [{"id": "c1", "type": "function", "function": FUNCTION}]
    message = {"role": "assistant", "content": "Reading.", "tool_calls": calls}
    completion = openai.types.chat.ChatCompletion(
        id="x",
        object="chat.completion",
        created=0,
        model="m",
        choices=[{"index": 0, "finish_reason": "tool_calls", "message": message}],
    )
    text = {"type": "output_text", "text": "Reading.", "annotations": []}
    response = openai.types.responses.Response(
        id="x",
        object="response",
        created_at=0,
        model="m",
        instructions="Be brief.",
        parallel_tool_calls=True,
        tool_choice="auto",
        tools=[],
        output=[
            {"type": "message", "id": "m", "role": "assistant", "status": "completed"}
            | {"content": [text]},
            {"type": "function_call", "call_id": "c1", **FUNCTION},
        ],
    )
    claude = anthropic.types.Message(
        id="x",
        type="message",
        role="assistant",
        model="m",
        content=[{"type": "text", "text": "Reading."}, TOOL_USE],
        usage={"input_tokens": 1, "output_tokens": 1},
    )
    for answer in (completion, completion.choices[0].message, response, claude, claude.content):
        assert as_messages(answer, "assistant") == [ANSWER]
