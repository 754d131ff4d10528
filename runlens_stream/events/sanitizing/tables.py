"""Secrets in a column with a telling name: Markdown, psql and CSV tables, and SQL's INSERT."""

import re
from collections.abc import Iterator

from runlens_stream.events.sanitizing.names import Name, Telling, read_name
from runlens_stream.events.sanitizing.values import Span, is_secret

_MOST_COLUMNS = 64
_LINE = re.compile(r"[^\r\n]+")
_HEADING = re.compile(r"""[\s*`"]*+(?:[A-Za-z][\w-]{0,40}+(?: \w{1,20}+){0,2})?[\s*`"]*+""")
_RULER = re.compile(r"[-+|:= ]+")
_PADDING = " \t*`\"'"
_INSERT = re.compile(r"\(([\w\s,`\"\[\]]{1,1024}+)\)\s*+values\s*+(?=\()", re.IGNORECASE)
_SQL_VALUE = re.compile(
    r"[(,]\s*+(?:\w{0,32}+\(?'((?:[^']|'')*+)'(?:[^(),']{0,64}+)|[^,()']*+(?:\(\))?)\s*+"
)
_NEXT_ROW = re.compile(r"\)\s*+,\s*+(?=\()")


def table_columns(text: str) -> Iterator[Span]:
    separator = ""
    headings: list[str] = []
    columns: list[Name] = []
    for line in _LINE.finditer(text):
        if columns and _RULER.fullmatch(line[0]):
            # Below a ruler there is no doubt that the first line was a heading.
            columns = [_read_heading(heading, Telling.SURE) for heading in headings]
        elif columns and line[0].count(separator) == len(columns) - 1:
            yield from _secret_cells(line, separator, columns)
        else:
            separator = next((mark for mark in "|,\t" if mark in line[0]), "|")
            headings = line[0].split(separator, _MOST_COLUMNS)
            is_heading = len(headings) > 1 and all(map(_HEADING.fullmatch, headings))
            is_code = separator != "|" and (line[0][0].isspace() or not headings[-1].strip())
            columns = []
            if is_heading and not is_code:
                columns = [_read_heading(heading, Telling.LIKELY) for heading in headings]


def _read_heading(heading: str, at_most: Telling) -> Name:
    name = read_name(heading.strip(_PADDING))
    return Name(min(name.telling, at_most), name.word)


def _secret_cells(line: re.Match[str], separator: str, columns: list[Name]) -> Iterator[Span]:
    start = line.start()
    for name, cell in zip(columns, line[0].split(separator), strict=True):
        value = cell.strip(_PADDING)
        if name.telling and any(map(str.isalnum, value)) and is_secret(name, value):
            first = start + cell.index(value)
            yield first, first + len(value)
        start += len(cell) + 1


def inserted_columns(text: str) -> Iterator[Span]:
    position = 0
    while insert := _INSERT.search(text, position):
        names = [read_name(column.strip()) for column in insert[1].split(",")]
        position = insert.end()
        column = 0
        while column < len(names) and (value := _SQL_VALUE.match(text, position)):
            if value[1] and is_secret(names[column], value[1]):
                yield value.span(1)
            position = value.end()
            column += 1
            if next_row := _NEXT_ROW.match(text, position):
                position = next_row.end()
                column = 0
