"""An event on one line of a terminal."""

import json
import re
from collections.abc import Sequence
from typing import Any

import click

from runlens_stream._support.durations import format_duration
from runlens_stream.cli.terminal import cut, local_time, printable
from runlens_stream.events.messages import Message, as_messages
from runlens_stream.explain.failures import is_failure
from runlens_stream.explain.reasons import error_line

Event = dict[str, Any]

_DOMAIN_COLOURS = {
    "run": "blue",
    "agent": "blue",
    "node": "blue",
    "llm": "magenta",
    "tool": "cyan",
    "retrieval": "cyan",
    "recovery": "yellow",
}
_TYPE_CHARACTERS = 21
_VALUE_CHARACTERS = 120
_BEFORE_A_HIT = 30


def line_start(event: Event, *, with_run: bool, with_date: bool = False) -> str:
    pattern = "%Y-%m-%d %H:%M:%S" if with_date else "%H:%M:%S"
    parts = [click.style(local_time(event["timestamp"], pattern), dim=True)]
    if with_run:
        parts.append(click.style(printable(event["run_id"]), bold=True))
    parts.append(click.style(f"{event['sequence']:>4}", dim=True))
    return " ".join(parts)


def event_line(
    event: Event, *, with_run: bool, with_date: bool = False, sought: Sequence[str] = ()
) -> str:
    """A long value is shown from its start, or else around the first `sought` word in it."""
    event_type = event["event_type"]
    is_bad = is_failure(event_type)
    colour = "red" if is_bad else _DOMAIN_COLOURS.get(event_type.partition(".")[0])
    name = printable(event_type)
    parts = [
        line_start(event, with_run=with_run, with_date=with_date),
        click.style(name, fg=colour, bold=is_bad) + " " * (_TYPE_CHARACTERS - len(name)),
    ]
    for key, value in event["data"].items():
        if key == "prompt_layout":
            continue
        text = _excerpt(_as_text(_essence(event_type, key, value)), _as_text(value), sought)
        parts.append(click.style(f"{printable(key)}=", dim=True) + text)
    if event["duration_ms"] is not None:
        parts.append(click.style(f"({format_duration(event['duration_ms'] / 1000)})", dim=True))
    return " ".join(parts).rstrip()


def _essence(event_type: str, key: str, value: object) -> object:
    """What says most of a value whose start says little."""
    if key == "error_message" and isinstance(value, str) and value.strip():
        return error_line(value)
    if key in ("prompt", "response") and event_type.startswith("llm.") and isinstance(value, list):
        messages = as_messages(value)
        return _said(messages[-1]) if messages else value
    return value


def _said(message: Message) -> str:
    pieces = []
    for part in message["parts"]:
        if part["type"] == "text":
            pieces.append(part["content"])
        elif part["type"] == "tool_call":
            pieces.append(f"[calls {part['name']}]")
        elif part["type"] == "tool_call_response":
            pieces.append(f"[result] {_as_text(part['response'])}")
        else:
            pieces.append(f"[{part['type']}]")
    return " ".join(pieces)


def _as_text(value: object) -> str:
    if isinstance(value, str) and value and " " not in value:
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _excerpt(essence: str, whole: str, sought: Sequence[str]) -> str:
    shown = essence[: _VALUE_CHARACTERS + 1]
    if words := re.findall(r"\w+", " ".join(sought)):
        pattern = re.compile("|".join(words), re.IGNORECASE)
        if not pattern.search(shown) and (hit := pattern.search(whole)):
            start = max(0, hit.start() - _BEFORE_A_HIT)
            shown = "…" + whole[start : start + _VALUE_CHARACTERS]
    return cut(printable(shown), _VALUE_CHARACTERS)
