import json

import pytest

from runlens_stream.events.messages import as_messages
from runlens_stream.integrations.digests import digested
from runlens_stream.integrations.recent_prompts import prompt_messages
from tests.events.test_messages import DIALECTS


@pytest.mark.parametrize(
    ("dialect", "key"),
    [("ours", None), ("chat completions", None), ("responses", "input"), ("anthropic", "messages")],
)
def test_a_growing_prompt_reads_as_a_whole_one_and_its_old_messages_are_not_read_again(
    dialect, key
):
    sample = DIALECTS[dialect]
    items = (sample[key] if key else sample) * 10
    readings = []
    for count in range(1, len(items) + 1):
        prompt = sample | {"model": "m", key: items[:count]} if key else items[:count]
        readings.append(prompt_messages(json.loads(json.dumps(prompt))))
        assert readings[-1] == as_messages(prompt)
        assert digested(readings[-1]).digests == digested(as_messages(prompt)).digests
    assert any(earlier[5] is readings[-1][5] for earlier in readings[-8:-1])


def test_a_message_that_is_changed_in_place_is_read_again():
    part = {"type": "text", "text": "before"}
    prompt = [{"role": "user", "content": [part]}, *[{"role": "user", "content": "yes"}] * 20]
    prompt_messages(prompt)
    part["text"] = "after"
    assert prompt_messages(prompt)[0]["parts"] == [{"type": "text", "content": "after"}]
    part["text"] = b"no JSON"
    assert prompt_messages(prompt) == as_messages(prompt)
