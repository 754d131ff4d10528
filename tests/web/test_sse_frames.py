"""A reader that splits lines as Python does gets every frame whole."""

import json
import sys

import pytest

from runlens_stream import InvalidEventError
from tests.support.logs import log_path

LINE_BREAKS = [c for c in map(chr, range(sys.maxunicode)) if len(f"a{c}b".splitlines()) == 2]
TEXT = "é\\".join(LINE_BREAKS)
RUN = "a\u2028b\u2029c"


@pytest.mark.parametrize("named", [False, True])
async def test_no_event_or_notice_holds_a_line_break(bus, api, root, named):
    await bus.publish(RUN, "stored", {"text": TEXT})
    lines = []
    async with api.stream("GET", f"/api/runs/{RUN}/stream", params={"named": named}) as stream:
        async for line in stream.aiter_lines():
            lines += line.splitlines()
            if line == "event: stream.ready":
                await bus.publish(RUN, "run.completed", {"text": TEXT})
    frames = [json.loads(line[6:]) for line in lines if line.startswith("data: ")]
    assert [frame["run_id"] for frame in frames] == [RUN] * 4
    assert [frame["data"]["text"] for frame in frames if "data" in frame] == [TEXT] * 2
    assert "\u2028".encode() in log_path(root, RUN).read_bytes()


@pytest.mark.parametrize("line_break", LINE_BREAKS)
async def test_no_frame_can_be_named_with_one(bus, line_break):
    with pytest.raises(InvalidEventError):
        await bus.publish("run", f"a{line_break}b")
