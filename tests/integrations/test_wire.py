"""The readers of the wire, on what compatible servers send."""

import json

import pytest

from runlens_stream.events.messages import as_messages
from runlens_stream.integrations.wire.body import EventStream
from runlens_stream.integrations.wire.chat import ChatCompletions
from runlens_stream.integrations.wire.messages import Messages
from runlens_stream.integrations.wire.responses import Responses


def read(dialect, events, size=4096, newline="\n"):
    chunks = []
    stream = EventStream(dialect, lambda kind, chunk: chunks.append((kind, chunk)))
    frames = (f": ping\ndata: {json.dumps(event, ensure_ascii=False)}\n\n" for event in events)
    body = "".join(frames).replace("\n", newline).encode()
    for start in range(0, len(body), size):
        stream.feed(body[start : start + size])
    return chunks


def delta(**fields):
    return {"choices": [{"index": 0, "delta": fields}]}


def call(call_id=None, **function):
    return delta(tool_calls=[{"index": 0, "id": call_id, "function": function}])


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("size", [1, 2, 7, 4096])
def test_a_stream_reads_the_same_however_it_is_cut(size, newline):
    dialect = ChatCompletions()
    events = [delta(reasoning_content="想"), delta(content="雨\u2028"), delta(content="!")]
    chunks = read(dialect, events, size, newline)
    assert chunks == [("reasoning", "想"), ("text", "雨\u2028"), ("text", "!")]
    (message,) = as_messages(dialect.content(), "assistant")
    assert [part["content"] for part in message["parts"]] == ["想", "雨\u2028!"]


def test_calls_that_share_an_index_stay_apart():
    dialect = ChatCompletions()
    events = [call("a", name="x", arguments="{"), call(arguments="}"), call("b", name="y")]
    read(dialect, events)
    assert [asked[:3] for asked in dialect.read_answer().tool_calls] == [
        ("a", "x", "{}"),
        ("b", "y", ""),
    ]


@pytest.mark.parametrize(
    ("dialect", "event"),
    [
        (ChatCompletions, {"error": {"type": "overloaded", "message": "Busy"}}),
        (Messages, {"type": "error", "error": {"type": "overloaded", "message": "Busy"}}),
        (Responses, {"type": "error", "code": "overloaded", "message": "Busy"}),
    ],
)
def test_an_error_inside_a_stream_is_the_calls(dialect, event):
    reader = dialect()
    read(reader, [event])
    failure = reader.read_answer().failure
    assert (reader.has_ended, failure.code, failure.message) == (True, "overloaded", "Busy")


def test_the_parts_of_a_reasoning_summary_join_as_they_are_stored():
    summary = [{"type": "summary_text", "text": text} for text in ("One.", "Two.")]
    events = [
        {
            "type": "response.reasoning_summary_text.delta",
            "item_id": "r",
            "summary_index": index,
            "delta": part["text"],
        }
        for index, part in enumerate(summary)
    ]
    whole = {"status": "completed", "output": [{"type": "reasoning", "summary": summary}]}
    dialect = Responses()
    chunks = read(dialect, [*events, {"type": "response.completed", "response": whole}])
    (message,) = as_messages(dialect.content(), "assistant")
    assert "".join(chunk for _, chunk in chunks) == message["parts"][0]["content"] == "One.\n\nTwo."
