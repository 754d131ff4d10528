"""The results as Markdown, and their place in the docs."""

import re

from tests.conformance.environments import PROJECT
from tests.conformance.judge import ASPECTS
from tests.conformance.scenarios import SCENARIOS

PAGE = PROJECT / "docs" / "agents.md"
_RESULTS = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- end of results -->)", re.DOTALL)


def write_page(results):
    PAGE.write_text(_RESULTS.sub(lambda _: render(results), PAGE.read_text()))


def render(results):
    notes = {}  # the number of each
    rows = [["Scenario", *(result.title for result in results)]]
    for name, scenario in SCENARIOS.items():
        cells = [_cell_text(result.cells[name], notes) for result in results]
        rows.append([scenario.title, *cells])
    listing = "".join(f"{number}. {note}\n" for note, number in notes.items())
    return "\n".join([_summary(results), _markdown(rows), listing])


def _summary(results):
    rows = [
        ["Stack", "Versions", "Right", "Right, as far as it can be known", "Wrong", "Not played"]
    ]
    for result in results:
        versions = ", ".join(f"{name} {version}" for name, version in result.versions.items())
        marks = [_mark(cell) for cell in result.cells.values()]
        rows.append([result.title, versions, *(str(marks.count(mark)) for mark in "✓◐✗–")])
    return _markdown(rows)


def _mark(cell):
    if cell.faults:
        return "✗"
    if not cell.played:
        return "–"
    return "◐" if cell.unknown else "✓"


def _cell_text(cell, notes):
    texts = list(dict.fromkeys(cell.absent.values()))
    for reason in dict.fromkeys(cell.unknown.values()):
        aspects = [ASPECTS[name] for name in ASPECTS if cell.unknown.get(name) == reason]
        texts.append(f"{reason} Not known: {'; '.join(aspects)}.")
    numbers = [str(notes.setdefault(text, len(notes) + 1)) for text in texts]
    return f"{_mark(cell)} {', '.join(numbers)}".strip()


def _markdown(rows):
    head, *body = rows
    return "".join(f"| {' | '.join(row)} |\n" for row in [head, ["---"] * len(head), *body])
