"""Answers about runs, written once above the store for the HTTP API and the command line."""

import base64
import json
import time
from datetime import datetime
from typing import NamedTuple

from pydantic import BaseModel, Field

from runlens_stream.errors import InvalidRequestError
from runlens_stream.events.entries import Position, Problem, Record
from runlens_stream.events.filters import TypeFilter
from runlens_stream.events.model import is_run_id
from runlens_stream.events.timestamps import format_timestamp
from runlens_stream.queries.pages import REPLY_BYTES, fill_page
from runlens_stream.stores.base import EventStore, RunInfo, RunQuery, RunStatus
from runlens_stream.stores.reading import read_range

_EXAMINED_A_CALL = 200_000
_PROBLEMS_A_CALL = 1000


class ProblemView(BaseModel):
    line: int
    reason: str
    last_good_sequence: int


class RunView(BaseModel):
    """A run in the run list."""

    run_id: str
    status: RunStatus
    name: str | None
    plugin: str | None
    plugin_version: str | None
    session_id: str | None
    user_id: str | None
    tags: list[str] = Field(description="At most 50.")
    question: str | None = Field(description="What the user asked, in at most 200 characters.")
    has_content: bool = Field(description="Whether any prompt or answer is stored.")
    last_sequence: int
    started_at: datetime | None
    finished_at: datetime | None
    last_event_at: datetime | None
    last_activity_at: str = Field(description="When the log last grew, by the server's clock.")
    stalls_at: str | None = Field(description="When a running run counts as stalled.")
    last_event_type: str | None = Field(description="Never that of a piece of a model's text.")
    last_event_subject: str | None = Field(description="Its tool, model, agent, state or the like.")
    is_writing: bool = Field(description="Whether the very last event is an `llm.delta`.")
    event_count: int
    delta_count: int = Field(description="How many of the events are `llm.delta`.")
    llm_calls: int
    tool_calls: int
    failures: int = Field(description="Failed tool calls, model calls, retrievals and hooks.")
    input_tokens: int | None
    output_tokens: int | None
    total_tokens: int | None
    problem_count: int
    first_problem: ProblemView | None
    legacy: bool = Field(description="An old run that has a trace and no events.")


class RunsPage(BaseModel):
    runs: list[RunView]
    next_cursor: str | None
    unindexed: int = Field(description="Runs found at start-up that are not listed yet.")


class EventsPage(NamedTuple):
    records: list[Record]
    problems: list[Problem]
    next_sequence: int
    has_more: bool


def run_status(run: RunInfo, stall_after: float) -> RunStatus:
    silent = time.time() - run.activity > stall_after
    return "stalled" if run.stored_status == "running" and silent else run.stored_status


def view_run(run: RunInfo, stall_after: float) -> RunView:
    can_stall = run.summary.outcome == "running"
    return RunView(
        run_id=run.run_id,
        status=run_status(run, stall_after),
        last_sequence=run.head.sequence,
        last_activity_at=format_timestamp(run.activity),
        stalls_at=format_timestamp(run.activity + stall_after) if can_stall else None,
        problem_count=run.problem_count,
        first_problem=ProblemView(**run.problems[0].describe()) if run.problems else None,
        legacy=run.legacy_trace is not None,
        **{
            name: value for name, value in vars(run.summary).items() if name in RunView.model_fields
        },
    )


async def list_runs(
    store: EventStore,
    *,
    status: RunStatus | None,
    limit: int,
    cursor: str | None,
    stall_after: float,
) -> RunsPage:
    query = RunQuery(limit + 1, "running" if status == "stalled" else status)
    if cursor:
        query = query._replace(below=_parse_list_cursor(cursor))
    stalled_before = time.time() - stall_after
    if status == "running":
        query = query._replace(active_since=stalled_before)
    elif status == "stalled":
        query = query._replace(below=min(query.below, (stalled_before, "")))
    runs, unindexed = await store.runs(query)
    views = fill_page(view_run(run, stall_after) for run in runs[:limit])
    next_cursor = None
    if len(runs) > len(views):
        last = runs[len(views) - 1]
        place = json.dumps([last.activity, last.run_id])
        next_cursor = base64.urlsafe_b64encode(place.encode()).decode().rstrip("=")
    return RunsPage(runs=views, next_cursor=next_cursor, unindexed=unindexed)


def _parse_list_cursor(cursor: str) -> tuple[float, str]:
    try:
        activity, run_id = json.loads(base64.urlsafe_b64decode(cursor + "=="))
        if is_run_id(run_id):
            return float(activity), run_id
    except (ValueError, TypeError, OverflowError, RecursionError):
        pass
    raise InvalidRequestError("cursor is not one that the run list gave out", field="cursor")


async def page_events(
    store: EventStore, run: RunInfo, after_sequence: int, types: TypeFilter, limit: int
) -> EventsPage:
    """Up to `limit` matching events. One call's work is bounded, so a page may be short."""
    records: list[Record] = []
    problems: list[Problem] = []
    examined, size = after_sequence, 0
    if after_sequence > run.head.sequence:
        return EventsPage(records, problems, examined, has_more=False)
    async for entries in read_range(store, run.run_id, Position(after_sequence), run.head):
        for entry in entries:
            if isinstance(entry, Problem):
                problems += [entry] if len(problems) < _PROBLEMS_A_CALL else []
                continue
            examined = entry.sequence
            if types.matches(entry.event_type):
                records.append(entry)
                size += len(entry.encoded)
            spent = size > REPLY_BYTES or examined - after_sequence >= _EXAMINED_A_CALL
            if (len(records) == limit or spent) and examined < run.head.sequence:
                return EventsPage(records, problems, examined, has_more=True)
    return EventsPage(records, problems, examined, has_more=False)
