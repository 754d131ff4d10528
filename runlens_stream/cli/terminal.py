"""Writing to a terminal, where users' text must not act as escape codes."""

import json
import logging
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import click

from runlens_stream.explain.failures import is_failure

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_DOMAIN_COLOURS = {"run": "blue", "llm": "magenta", "tool": "cyan", "recovery": "yellow"}
_VALUE_CHARACTERS = 120

STATUS_COLOURS = {
    "running": "blue",
    "waiting": "cyan",
    "stalled": "yellow",
    "completed": "green",
    "failed": "red",
    "cancelled": "white",
    "corrupt": "magenta",
}


def printable(text: object) -> str:
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def log_to_terminal() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(levelname)s: %(message)s")


def echo_json(value: object) -> None:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    click.echo(_UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text))


def local_time(timestamp: str, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
    moment = datetime.fromisoformat(timestamp)
    return (moment.astimezone() if 1970 < moment.year < 9999 else moment).strftime(pattern)


def event_line(event: dict[str, Any], *, with_run: bool, with_date: bool = False) -> str:
    from runlens_stream._support.durations import format_duration

    event_type = event["event_type"]
    is_bad = is_failure(event_type)
    colour = "red" if is_bad else _DOMAIN_COLOURS.get(event_type.partition(".")[0])
    parts = [
        click.style(local_time(event["timestamp"], "%Y-%m-%d " * with_date + "%H:%M:%S"), dim=True),
        *([click.style(printable(event["run_id"]), bold=True)] if with_run else []),
        click.style(f"{event['sequence']:>4}", dim=True),
        click.style(f"{printable(event_type):<21}", fg=colour, bold=is_bad),
        *(
            click.style(f"{printable(key)}=", dim=True) + _brief(value)
            for key, value in event["data"].items()
        ),
    ]
    if event["duration_ms"] is not None:
        parts.append(click.style(f"({format_duration(event['duration_ms'] / 1000)})", dim=True))
    return " ".join(parts).rstrip()


def _brief(value: object) -> str:
    is_word = isinstance(value, str) and value and " " not in value
    text = printable(
        value if is_word else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    )
    return text if len(text) <= _VALUE_CHARACTERS else text[: _VALUE_CHARACTERS - 1] + "…"


def echo_table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns. Numbers go right, a status gets its colour, and None is a dash."""
    from rich.cells import cell_len

    table = [titles, *rows]
    texts = [["-" if cell is None else printable(cell) for cell in row] for row in table]
    for column, title in enumerate(titles):
        width = max(cell_len(row[column]) for row in texts)
        numeric = any(isinstance(row[column], int) for row in table)
        for number, row in enumerate(texts):
            padding = " " * (width - cell_len(row[column]))
            colour = STATUS_COLOURS.get(row[column]) if title == "STATUS" else None
            text = click.style(row[column], fg=colour, bold=number == 0)
            row[column] = padding + text if numeric else text + padding
    click.echo("\n".join("  ".join(row).rstrip() for row in texts))
