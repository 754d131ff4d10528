"""Publishing events and reading them back."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from starlette.requests import Request
from starlette.responses import Response

from runlens_stream.errors import EventsMissingError, InvalidEventError, LimitExceededError
from runlens_stream.events.codec import Draft, TooDeepError, parse_json
from runlens_stream.events.limits import KIB
from runlens_stream.events.model import ObservabilityEvent
from runlens_stream.queries.runs import ProblemView, page_events
from runlens_stream.stores.reading import find_run
from runlens_stream.web.context import Context
from runlens_stream.web.endpoints import (
    JSON,
    Count,
    Endpoint,
    TypesQuery,
    events_response,
    json_response,
    media_type,
    read_body,
)

NDJSON = "application/x-ndjson"
_MEDIA_TYPES = (JSON, NDJSON, "application/ndjson", "application/jsonl", "application/x-jsonlines")
# Checking a larger body would hold up the streams, so it is done in a thread.
_INLINE_BYTES = 128 * KIB


class PublishQuery(BaseModel):
    lenient: bool = Field(False, description="Apply the rules for reading a log instead.")
    min_sequence: Count = Field(0, description="Refuse unless the run has this many events.")


class NewEvent(BaseModel):
    """An event to publish. Other fields are kept; a `sequence` is ignored."""

    model_config = ConfigDict(extra="allow")

    event_type: str
    data: dict[str, Any] | None = None
    event_id: str | None = None
    timestamp: str | float | None = None
    source: str | None = None
    duration_ms: float | None = None
    parent_event_id: str | None = None


class Receipt(BaseModel):
    event_id: str
    sequence: int


class Published(BaseModel):
    run_id: str
    events: list[Receipt]


class PageQuery(TypesQuery):
    after_sequence: Count = 0
    limit: int = Field(1000, ge=1, le=10_000)


class EventsQuery(PageQuery):
    allow_partial: bool = Field(False, description="Return a damaged run's valid events.")


class Events(BaseModel):
    run_id: str
    events: list[ObservabilityEvent]
    next_sequence: int = Field(description="The last one examined: pass it as `after_sequence`.")
    has_more: bool
    problems: list[ProblemView] = Field([], description="With `allow_partial`: those in this page.")


async def publish_events(context: Context, request: Request, query: PublishQuery) -> Response:
    """Store one event, an array or NDJSON, all or none. Makes the run if it is new."""
    run_id = request.path_params["run_id"]
    media_type(request, _MEDIA_TYPES)
    body = await read_body(context, request)

    def draft() -> list[Draft]:
        return context.bus.draft(
            run_id, _parse_body(body, context), None if query.lenient else context.limits
        )

    drafts = draft() if len(body) <= _INLINE_BYTES else await context.workers.run(draft)
    if query.min_sequence:
        await _require_events(context, run_id, query.min_sequence)
    events = await context.bus.publish_drafts(run_id, drafts)
    receipts = [{"event_id": event.event_id, "sequence": event.sequence} for event in events]
    return json_response({"run_id": run_id, "events": receipts}, 201)


async def _require_events(context: Context, run_id: str, count: int) -> None:
    run = await context.store.run(run_id)
    last_sequence = run.head.sequence if run else 0
    if last_sequence < count:
        raise EventsMissingError(
            "the run has fewer events than min_sequence", last_sequence=last_sequence
        )


def _parse_body(body: bytes, context: Context) -> Iterator[object]:
    try:
        events: list[Any]
        try:
            whole = parse_json(body)
            events, are_lines = whole if isinstance(whole, list) else [whole], False
        except InvalidEventError:
            lines = body.removeprefix(b"\xef\xbb\xbf").split(b"\n")
            events, are_lines = [line for line in lines if line.strip()], True
            if len(events) < 2 or not events[0].rstrip().endswith(b"}"):
                raise
        if len(events) > (most := context.settings.max_request_events):
            raise LimitExceededError(
                f"a request may hold at most {most} events (max_request_events)",
                limit="max_request_events",
            )
        yield from map(parse_json, events) if are_lines else events
    except TooDeepError:
        raise context.limits.too_deep() from None


async def read_events(context: Context, request: Request, query: EventsQuery) -> Response:
    """A page of a run's events, in order."""
    types = query.types
    run = await find_run(
        context.store, request.path_params["run_id"], whole=not query.allow_partial
    )
    page = await page_events(context.store, run, query.after_sequence, types, query.limit)
    problems = {"problems": [p.describe() for p in page.problems]} if query.allow_partial else {}
    return events_response(
        [record.encoded for record in page.records],
        run_id=run.run_id,
        next_sequence=page.next_sequence,
        has_more=page.has_more,
        **problems,
    )


ENDPOINTS = (
    Endpoint(
        "POST",
        "/api/runs/{run_id}/events",
        publish_events,
        Published,
        PublishQuery,
        body={JSON: NewEvent | list[NewEvent], NDJSON: str},
        status=201,
    ),
    Endpoint("GET", "/api/runs/{run_id}/events", read_events, Events, EventsQuery),
)
