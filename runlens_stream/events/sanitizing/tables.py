"""Secrets in a column with a telling name: Markdown, psql and CSV tables, and SQL's INSERT."""

import re
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from runlens_stream.events.sanitizing.names import STEM, Name, Telling, read_name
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


class Table(NamedTuple):
    start: int
    separator: str
    headings: list[str]
    columns: list[Name]


def table_columns(text: str) -> Iterator[Span]:
    for line, table, is_row in _lines(text):
        if table and is_row:
            yield from _secret_cells(line, table.separator, table.columns)


def open_table(text: str) -> Table | None:
    """The table to which one more line could belong."""
    last = deque(_lines(text), maxlen=1)
    return last[0][1] if last else None


def _lines(text: str) -> Iterator[tuple[re.Match[str], Table | None, bool]]:
    """Each line, the table that it is in, and whether it is one of its rows."""
    table = None
    for line in _LINE.finditer(text):
        is_row = False
        if table and _RULER.fullmatch(line[0]):
            # Below a ruler there is no doubt that the first line was a heading.
            table.columns[:] = [_read_heading(each, Telling.SURE) for each in table.headings]
        elif table and line[0].count(table.separator) == len(table.columns) - 1:
            is_row = True
        else:
            table = _table_under(line)
        yield line, table, is_row


def _table_under(line: re.Match[str]) -> Table | None:
    for separator in "|,\t":
        if separator in line[0]:
            break
    else:
        return None
    headings = line[0].split(separator, _MOST_COLUMNS)
    is_heading = all(map(_HEADING.fullmatch, headings))
    is_code = separator != "|" and (line[0][0].isspace() or not headings[-1].strip())
    if is_code or not is_heading:
        return None
    columns = [_read_heading(heading, Telling.LIKELY) for heading in headings]
    return Table(line.start(), separator, headings, columns)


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
    for _, name, value in _inserted_values(text):
        if value[1] and is_secret(name, value[1]):
            yield value.span(1)


_OPEN_ROW = re.compile(r"(?:'(?:[^']|'')*+|\(|\)\s*+,?\s*+)?\Z")


def open_insert(text: str) -> Span | None:
    """Where an INSERT with a telling column begins, and its last value, if more may follow."""
    for insert, _, value in deque(_inserted_values(text), maxlen=1):
        if STEM.search(insert[1].lower()) and _OPEN_ROW.match(text, value.end()):
            return insert.start(), value.start()
    return None


def _inserted_values(text: str) -> Iterator[tuple[re.Match[str], Name, re.Match[str]]]:
    position = 0
    while insert := _INSERT.search(text, position):
        names = [read_name(column.strip()) for column in insert[1].split(",")]
        position = insert.end()
        column = 0
        while column < len(names) and (value := _SQL_VALUE.match(text, position)):
            yield insert, names[column], value
            position = value.end()
            column += 1
            if next_row := _NEXT_ROW.match(text, position):
                position = next_row.end()
                column = 0
