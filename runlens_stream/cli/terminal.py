"""Writing to a terminal, where users' text must not act as escape codes."""

import json
import logging
import re
from collections.abc import Iterable, Sequence
from datetime import datetime

import click

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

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


def cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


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
