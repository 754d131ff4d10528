"""Choosing the calls that a waterfall shows, so that a page never holds all of a large run."""

from bisect import bisect_left
from typing import NamedTuple

from pydantic import BaseModel, Field

from runlens_stream.events.filters import EVERY_TYPE, TypeFilter
from runlens_stream.explain.call_tree import CallTree
from runlens_stream.explain.calls import Call, Span, by_path


class Selection(NamedTuple):
    types: TypeFilter = EVERY_TYPE  # of any event in the call
    failures: bool = False
    text: str = ""
    collapsed: frozenset[int] = frozenset()  # a filter also looks inside these


class Window(NamedTuple):
    """`limit` rows: around `at_sequence`, or from `offset`, or the last ones."""

    limit: int
    offset: int | None = None
    at_sequence: int | None = None


class Row(Span):
    detail: str | None = Field(description="The start of its arguments, or of an event's data.")
    children: int


class Waterfall(BaseModel):
    rows: list[Row]
    offset: int = Field(description="The place of the first of these rows.")
    total: int = Field(description="Rows that the filters leave.")
    found: int | None = Field(description="The place of `at_sequence`'s call, if it is shown.")


def waterfall(tree: CallTree, selection: Selection, window: Window) -> Waterfall:
    calls = _select(tree.nested, selection)
    found = _find(tree, calls, window.at_sequence or 0)
    wanted = window.offset if found is None else max(0, found - window.limit // 2)
    last_page = max(0, len(calls) - window.limit)
    offset = last_page if wanted is None else min(wanted, last_page)
    rows = [
        Row(**vars(call.span()), detail=call.detail, children=call.children)
        for call in calls[offset : offset + window.limit]
    ]
    return Waterfall(rows=rows, offset=offset, total=len(calls), found=found)


def _select(calls: list[Call], selection: Selection) -> list[Call]:
    types, failures, text, collapsed = selection
    if collapsed and selection == Selection(collapsed=collapsed):
        return [call for call in calls if collapsed.isdisjoint(call.path[:-1])]
    if failures:
        calls = [call for call in calls if call.went_wrong]
    if types != EVERY_TYPE:
        calls = [call for call in calls if any(types.matches(name) for _, name in call.steps)]
    if text := text.casefold():
        calls = [call for call in calls if text in _words(call)]
    return calls


def _words(call: Call) -> str:
    parts = (call.name, call.detail, call.error, call.call_id, *(name for _, name in call.steps))
    return "\n".join(filter(None, parts)).casefold()


def _find(tree: CallTree, calls: list[Call], sequence: int) -> int | None:
    index = tree.index_of(sequence)
    if index == len(tree.calls):
        return None
    place = bisect_left(calls, tree.calls[index].path, key=by_path)
    return place if calls[place : place + 1] == [tree.calls[index]] else None
