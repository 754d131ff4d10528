"""Printing a stream of events: a line for each, and what models write as running text.

Invariants:
- A passage is the text of one kind from one call. One passage at a time grows on the screen. The
  others are held, so that parallel calls do not cut into each other's sentences.
- All held text is printed before the next event's line, which keeps the order of the log.
- Text is indented, so it cannot pass for an event's line.
"""

from typing import NamedTuple

import click

from runlens_stream._support.cache import LruCache
from runlens_stream.cli.event_lines import Event, event_line, line_start
from runlens_stream.cli.terminal import printable
from runlens_stream.events.catalog import DELTA
from runlens_stream.explain.calls import seconds_between, text_of

_INDENT = " " * 4
_IDLE_SECONDS = 1  # a passage that is silent for this long gives way to the others
_REMEMBERED_CALLS = 10_000


class _Passage(NamedTuple):
    run_id: str
    call: str | None  # the id of its `llm.requested`
    is_reasoning: bool

    @staticmethod
    def of(delta: Event) -> "_Passage":
        is_reasoning = delta["data"].get("kind") == "reasoning"
        return _Passage(delta["run_id"], delta["parent_event_id"], is_reasoning)

    def is_same_call(self, other: "_Passage") -> bool:
        return (self.run_id, self.call) == (other.run_id, other.call)


class EventPrinter:
    def __init__(self, *, with_run: bool) -> None:
        self._with_run = with_run
        self._call_names = LruCache[tuple[str, str | None], str](_REMEMBERED_CALLS)
        self._growing: _Passage | None = None
        self._grew_at = ""
        self._is_line_open = False
        self._held: dict[tuple[str, str | None], list[Event]] = {}  # by run and call

    def add(self, event: Event) -> None:
        if event["event_type"] != DELTA:
            self._print_event(event)
        elif isinstance(text := event["data"].get("text"), str) and text:
            self._add_text(event)

    def flush(self) -> None:
        """Print what is held, and end the line."""
        self._print_held()
        self._end_line()
        self._growing = None

    def _print_event(self, event: Event) -> None:
        self.flush()
        click.echo(event_line(event, with_run=self._with_run))
        if event["event_type"] == "llm.requested":
            model = text_of(event["data"], ("model",)) or "the model"
            name = f"{model}, call #{event['sequence']}"
            self._call_names.put((event["run_id"], event["event_id"]), name)

    def _add_text(self, delta: Event) -> None:
        passage = _Passage.of(delta)
        if self._growing is None or passage.is_same_call(self._growing):
            self._print_text(delta)
            return
        # Put last, so that this call is the one that grows next.
        held = self._held.pop((passage.run_id, passage.call), [])
        held.append(delta)
        self._held[passage.run_id, passage.call] = held
        if abs(seconds_between(self._grew_at, delta["timestamp"])) > _IDLE_SECONDS:
            self._print_held()

    def _print_held(self) -> None:
        for deltas in self._held.values():
            for delta in deltas:
                self._print_text(delta)
        self._held.clear()

    def _print_text(self, delta: Event) -> None:
        passage = _Passage.of(delta)
        if passage != self._growing:
            self._end_line()
            click.echo(self._heading(passage, delta))
        self._growing = passage
        self._grew_at = delta["timestamp"]
        pieces = []
        for number, line in enumerate(delta["data"]["text"].replace("\r", "").split("\n")):
            if number:
                pieces.append("\n")
                self._is_line_open = False
            if line:
                indent = "" if self._is_line_open else _INDENT
                pieces.append(indent + "\t".join(map(printable, line.split("\t"))))
                self._is_line_open = True
        text = "".join(pieces)
        click.echo(click.style(text, dim=True) if passage.is_reasoning else text, nl=False)

    def _heading(self, passage: _Passage, delta: Event) -> str:
        title = "reasoning" if passage.is_reasoning else "answer"
        name = self._call_names.get((passage.run_id, passage.call)) or passage.call
        if name:
            title += f" ({printable(name)})"
        start = line_start(delta, with_run=self._with_run)
        return f"{start} {click.style(title + ':', fg='magenta')}"

    def _end_line(self) -> None:
        if self._is_line_open:
            click.echo()
        self._is_line_open = False
