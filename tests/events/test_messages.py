"""Dialects as plain JSON. tests/conformance/test_message_objects.py has the SDKs' own objects."""

import base64
import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runlens_stream import sanitize_event_data
from runlens_stream.events.messages import as_messages, question_of
from tests.support.conversations import asks, result, said, thought

PICTURE = base64.b64encode(b"\x89PNG" * 250).decode()
PICTURE_URL = f"data:image/png;base64,{PICTURE}"
ARGUMENTS = {"path": "a.txt"}
STORY = [
    said("system", "Be brief."),
    said("user", "Read this", {"type": "image", "mime_type": "image/png", "size": 1000}),
    said("assistant", thought("Hm"), "Reading.", asks("c1", **ARGUMENTS)),
    result("c1", {"lines": 3}),
    said("user", "Thanks"),
]

DIALECTS = {
    "ours": STORY,
    "chat completions": [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": [
            {"type": "text", "text": "Read this"},
            {"type": "image_url", "image_url": {"url": PICTURE_URL}},
        ]},
        {"role": "assistant", "reasoning_content": "Hm", "content": "Reading.", "tool_calls": [
            {"id": "c1", "type": "function",
             "function": {"name": "read", "arguments": json.dumps(ARGUMENTS)}},
        ]},
        {"role": "tool", "tool_call_id": "c1", "content": '{"lines": 3}'},
        {"role": "user", "content": "Thanks"},
    ],
    "responses": {"model": "m", "instructions": "Be brief.", "input": [
        {"role": "user", "content": [
            {"type": "input_text", "text": "Read this"},
            {"type": "input_image", "image_url": PICTURE_URL, "detail": "auto"},
        ]},
        {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Hm"}]},
        {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed",
         "content": [{"type": "output_text", "text": "Reading.", "annotations": []}]},
        {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "read",
         "arguments": json.dumps(ARGUMENTS)},
        {"type": "function_call_output", "call_id": "c1", "output": '{"lines": 3}'},
        {"role": "user", "content": "Thanks"},
    ]},
    "anthropic": {"system": [{"type": "text", "text": "Be brief."}], "messages": [
        {"role": "user", "content": [
            {"type": "text", "text": "Read this", "cache_control": {"type": "ephemeral"}},
            {"type": "image",
             "source": {"type": "base64", "media_type": "image/png", "data": PICTURE}},
        ]},
        {"role": "assistant", "content": [
            {"type": "thinking", "thinking": "Hm", "signature": "c2ln"},
            {"type": "text", "text": "Reading."},
            {"type": "tool_use", "id": "c1", "name": "read", "input": ARGUMENTS},
        ]},
        {"role": "user", "content": [
            {"type": "tool_result", "tool_use_id": "c1",
             "content": [{"type": "text", "text": '{"lines": 3}'}]},
            {"type": "text", "text": "Thanks"},
        ]},
    ]},
    "pydantic-ai's spans": [
        STORY[0],
        said("user", "Read this",
             {"type": "blob", "modality": "image", "mime_type": "image/png", "content": PICTURE}),
        said("assistant", {"type": "thinking", "content": "Hm"}, "Reading.",
             asks("c1") | {"arguments": json.dumps(ARGUMENTS)}),
        said("user",
             {"type": "tool_call_response", "id": "c1", "name": "read", "result": {"lines": 3}},
             "Thanks"),
    ],
    "vercel": {"system": "Be brief.", "messages": [
        {"role": "user", "content": [
            {"type": "text", "text": "Read this"},
            {"type": "file", "mediaType": "image/png", "data": PICTURE},
        ]},
        {"role": "assistant", "content": [
            {"type": "reasoning", "text": "Hm"},
            {"type": "text", "text": "Reading."},
            {"type": "tool-call", "toolCallId": "c1", "toolName": "read", "input": ARGUMENTS},
        ]},
        {"role": "tool", "content": [
            {"type": "tool-result", "toolCallId": "c1", "toolName": "read",
             "output": {"type": "json", "value": {"lines": 3}}},
        ]},
        {"role": "user", "content": "Thanks"},
    ]},
    "gemini": {"systemInstruction": {"parts": [{"text": "Be brief."}]}, "contents": [
        {"role": "user", "parts": [
            {"text": "Read this"}, {"inlineData": {"mimeType": "image/png", "data": PICTURE}},
        ]},
        {"role": "model", "parts": [
            {"text": "Hm", "thought": True},
            {"text": "Reading."},
            {"functionCall": {"id": "c1", "name": "read", "args": ARGUMENTS}},
        ]},
        {"role": "user", "parts": [
            {"functionResponse": {"id": "c1", "name": "read", "response": {"lines": 3}}},
        ]},
        {"role": "user", "parts": [{"text": "Thanks"}]},
    ]},
}  # fmt: skip


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_tells_the_same_story(dialect):
    given = copy.deepcopy(DIALECTS[dialect])
    assert as_messages(given) == STORY
    assert given == DIALECTS[dialect]
    assert question_of(given) == "Thanks"


def test_a_tool_that_the_provider_runs_has_its_call_and_its_result():
    items = [
        {"type": "web_search_call", "id": "ws", "status": "completed", "action": {"query": "q"}},
        {"type": "mcp_call", "id": "m", "name": "roll", "arguments": '{"n": 6}', "output": "4"},
        {"type": "image_generation_call", "id": "g", "result": PICTURE},
    ]
    assert as_messages(items, "assistant") == [
        said("assistant", asks("ws", "web_search", action={"query": "q"}), asks("m", "roll", n=6)),
        result("m", "4"),
        said("assistant", asks("g", "image_generation"), {"type": "image", "size": 1000}),
    ]


def test_a_result_loses_its_picture_s_bytes_and_keeps_a_tool_s_own_records():
    picture = {"type": "image", "source": {"type": "base64", "data": PICTURE}}
    records = [{"type": "file", "name": "a.txt", "owner": "ann"}]
    for content, kept in [([picture], [{"type": "image", "size": 1000}]), (records, records)]:
        block = {"type": "tool_result", "tool_use_id": "c1", "content": content}
        assert as_messages({"role": "user", "content": [block]}) == [result("c1", kept)]


@pytest.mark.parametrize(
    "value",
    [
        {"city": "Paris", "degrees": 20},
        {"type": "invoice", "status": "paid", "id": 7},
        {"role": "admin", "name": "Ann"},
        {"output": ["a"], "score": 1},
        {"text": "Nice", "stars": 5},
    ],
)
def test_a_structured_answer_is_kept_whole(value):
    [message] = as_messages(value, "assistant")
    assert [part["content"] for part in message["parts"]] == [value]


def test_an_object_that_raises_costs_only_itself():
    class Broken:
        def model_dump(self, **_):
            raise RuntimeError

    circle = []
    circle += [circle, circle]
    assert as_messages([Broken(), STORY[4]])[1:] == [STORY[4]]
    assert as_messages([circle, STORY[4]])[-1] == STORY[4]


def test_the_sanitizer_sees_the_keys_of_arguments():
    arguments = json.dumps({"name": "DB_PASSWORD", "value": "hunter2"})
    call = {"type": "function_call", "call_id": "c", "name": "set", "arguments": arguments}
    assert "hunter2" not in str(sanitize_event_data({"response": as_messages(call)}))


KEYS = "role type parts content text id name arguments result data url messages tool_calls source"
VALUES = "user assistant tool system text reasoning tool_call tool_result image other x_call [1]"
JSON = st.recursive(
    st.none() | st.integers(0, 1) | st.sampled_from(["", *VALUES.split()]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4)
    ),
    max_leaves=12,
)


@given(JSON)
def test_stored_messages_read_back_in_the_same_places(value):
    messages = as_messages(value)
    again = as_messages(sanitize_event_data({"prompt": messages})["prompt"])
    assert [(m["role"], len(m["parts"])) for m in again] == [
        (m["role"], len(m["parts"])) for m in messages
    ]
