"""What `tail`, `runs` and `search` print of models' text."""

import json
import re

import pytest

from runlens_stream.cli.running_text import EventPrinter
from runlens_stream.events.timestamps import format_timestamp
from tests.support.conversations import asks, delta, numbered, said
from tests.support.events import step
from tests.support.servers import run_command


def without_times(text):
    return re.sub(r"(?m)^\d\d:\d\d:\d\d +", "", text).splitlines()


@pytest.fixture
def printed(capsys):
    def lines(*events):
        printer = EventPrinter(with_run=False)
        for event in numbered(events):
            printer.add(event | {"run_id": "run"})
        printer.flush()
        return without_times(capsys.readouterr().out)

    return lines


def test_reasoning_is_set_apart_and_progress_is_quiet(printed):
    assert printed(
        step("llm.requested", "a", model="m"),
        step("llm.delta", None, "a", kind="text", characters=3),
        delta("a", "Let me th", "reasoning"),
        delta("a", "ink.", "reasoning"),
        delta("a", "One\r\n\n\ttw"),
        delta("a", "o\n"),
        step("run.completed"),
    )[1:] == [
        *("3 reasoning (m, call #1):", "    Let me think."),
        *("5 answer (m, call #1):", "    One", "", "    \ttwo"),
        "7 run.completed",
    ]


def test_parallel_calls_are_not_mixed_up(printed):
    pieces = [delta(call, f"{call}{number} ") for number in range(3) for call in "ab"]
    assert printed(*pieces, step("run.completed")) == [
        *("1 answer (a):", "    a0 a1 a2 ", "2 answer (b):", "    b0 b1 b2 "),
        "7 run.completed",
    ]


def test_a_call_that_falls_silent_does_not_hold_the_others_back(capsys):
    printer = EventPrinter(with_run=False)
    for second, event in enumerate(numbered([delta("a", "Hm"), *[delta("b", "go ")] * 3])):
        printer.add(event | {"run_id": "run", "timestamp": format_timestamp(second)})
    assert capsys.readouterr().out.endswith("    go go go ")


def test_text_cannot_command_the_terminal(printed):
    pieces = [delta("a", "\x1b"), delta("a", "]0;x\x07\x9b2J\b\u202e")]
    assert printed(*pieces)[1] == "    \\x1b]0;x\\x07\\x9b2J\\x08\\u202e"


async def test_long_content_makes_short_lines_and_json_has_every_delta(bus, root):
    question = "Where is it? " + "hay " * 50_000 + "needle"
    prompt = [said("system", "Be brief."), said("user", question)]
    events = [
        step("run.created", session_id="conv-42", tags=["beta", "eu"]),
        step("llm.requested", "a", prompt=prompt, prompt_layout=[2]),
        delta("a", "I will look."),
        step("llm.responded", None, "a", response=[said("assistant", asks("c1", "dig"))]),
        step("run.completed"),
    ]
    await bus.publish_batch("run", events)
    lines = without_times(run_command("tail", "run", "--root", root).stdout)
    assert re.fullmatch(r'2 llm.requested +prompt="Where is it\? [hay ]{105}…', lines[1])
    assert lines[3] == "    I will look."
    assert lines[4].endswith('response="[calls dig]"')
    piped = run_command("tail", "run", "--json", "--root", root).stdout.splitlines()
    assert [json.loads(line)["event_type"] for line in piped] == [e["event_type"] for e in events]

    hit = run_command("search", "needle", "--root", root).stdout
    assert "hay needle" in hit and len(hit) < 200
    titles, row = run_command("runs", "--root", root).stdout.splitlines()
    assert titles.split()[-3:] == ["SESSION", "TAGS", "QUESTION"]
    assert re.search(r"conv-42 +beta,eu +Where is it\? [hay ]{46}…$", row)
