"""What was said and done may be longer than other texts, on every way into a log."""

import json

import pytest

from runlens_stream import Limits, sanitize_event_data
from runlens_stream.events.codec import draft_event, parse_json, read_event

LONGEST = 256 * 1024


def text_of(length, line="A line of a long document.\n"):
    return (line * (length // len(line) + 1))[:length]


def message(text):
    return {"role": "user", "parts": [{"type": "text", "content": text}]}


def stored(data, limits=None, event_type="note"):
    """The data once stored, which forwarding and reading must leave as it is."""
    line = draft_event({"event_type": event_type, "data": data}, "run", None, limits).line(9)
    assert len(line) <= 1024 * 1024
    assert read_event(parse_json(line), "run", None)[1] == line
    assert draft_event(parse_json(line), "run", None, None, may_shrink=False).line(9) == line
    return json.loads(line)["data"]


@pytest.mark.parametrize("limits", [Limits(), None])
@pytest.mark.parametrize("line", ["A line of a long document.\n", "很长的文件。"])
@pytest.mark.parametrize("key", ["prompt", "response", "arguments", "result"])
def test_content_is_whole_up_to_256_kib(key, line, limits):
    data = {key: [message(text_of(LONGEST, line))]}
    assert stored(data, limits) == data


def test_longer_content_keeps_its_ends_and_other_texts_stay_short():
    text = f"The start. {text_of(LONGEST)} password=hunter2 The end."
    data = stored({"result": text, "error_message": text, "nested": {"result": text}})
    assert LONGEST - 1024 < len(data["result"]) <= LONGEST
    assert data["result"].startswith("The start.")
    assert data["result"].endswith(" password=[REDACTED] The end.")
    assert f"[TRUNCATED from {len(text)} characters]" in data["result"]
    assert len(data["error_message"]) == len(data["nested"]["result"]) == 4096


def test_a_deltas_text_is_content():
    data = {"kind": "text", "text": text_of(100_000)}
    assert stored(data, Limits(), "llm.delta") == data


def test_a_long_list_of_messages_is_whole():
    data = {"prompt": [message(f"Turn {number}") for number in range(10_000)]}
    assert stored(data, Limits()) == data


@pytest.mark.parametrize("limits", [Limits(max_event_bytes=8 * 1024 * 1024), None])
@pytest.mark.parametrize("line", ["A line.\n", "🙂", "\x01"])
def test_an_event_with_too_much_content_keeps_its_shape_and_as_much_as_fits(line, limits):
    texts = ["A short one.", text_of(20_000, line), *[text_of(300_000, line)] * 4]
    data = stored({"prompt": [message(text) for text in texts]}, limits)
    kept = [item["parts"][0]["content"] for item in data["prompt"]]
    assert kept[:2] == texts[:2]
    assert all("[TRUNCATED from 300000 characters]" in text for text in kept[2:])
    assert len(json.dumps(data, ensure_ascii=False).encode()) > 1_000_000


def test_one_huge_result_leaves_the_messages_around_it():
    part = {"type": "tool_call_response", "id": "c1", "response": list(range(300_000))}
    layout = [{"call": "evt_1", "start": 0, "stop": 2}]
    prompt = [message("Before"), {"role": "tool", "parts": [part]}, message("After")]
    data = stored({"prompt": prompt, "prompt_layout": layout})
    before, tool, after = data["prompt"]
    assert (before, after, data["prompt_layout"]) == (prompt[0], prompt[2], layout)
    assert tool["parts"][0]["response"][:3] == [0, 1, 2]
    assert tool["parts"][0]["response"][-1] == "[TRUNCATED from 300000 items]"


def test_a_model_calls_figures_and_ids_are_no_secrets():
    ids = ["call_Zq8Lr3mX0vTb7KdW2nYf5HsA", "toolu_01A09q90qw90lq917835lq9", "fc_68a1f3c09b2c8190"]
    counts = ("input", "output", "cache_read", "cache_write", "reasoning")
    data = {
        "usage": {f"{name}_tokens": 1_234_567 for name in counts},
        "time_to_first_token_ms": 412.375,
        "session_id": "7d444840-9dc0-11d1-b245-5ffdce74fad2",
        "user_id": "Zq8Lr3mX0vTb7KdW2nYf5HsA",
        "prompt_layout": [{"call": "evt_9f86d081884c7d659a2feaa0", "start": 0, "stop": 3}],
        "response": [{"type": "tool_call", "id": each, "name": "get_token"} for each in ids],
    }
    assert sanitize_event_data(data) == data
