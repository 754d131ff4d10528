"""Publishing events and reading them back."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from starlette.requests import Request
from starlette.responses import Response

from runlens_stream.errors import EventsMissingError
from runlens_stream.events.memory import SMALL_BODY_BYTES
from runlens_stream.events.model import ObservabilityEvent
from runlens_stream.queries.runs import ProblemView, page_events
from runlens_stream.stores.reading import find_run
from runlens_stream.web.bodies import JSON, media_type, read_body
from runlens_stream.web.context import Context
from runlens_stream.web.drafting import draft_large, draft_small
from runlens_stream.web.endpoints import Count, Endpoint, TypesQuery, events_response, json_response

NDJSON = "application/x-ndjson"
_MEDIA_TYPES = (JSON, NDJSON, "application/ndjson", "application/jsonl", "application/x-jsonlines")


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
    limits = None if query.lenient else context.limits
    if len(body) <= SMALL_BODY_BYTES:
        drafts = draft_small(context, run_id, body, limits)
    else:  # checking it here would hold up the streams
        drafts = await context.workers.run(draft_large, context, run_id, body, limits)
    del body  # each of these may be tens of megabytes
    if query.min_sequence:
        await _require_events(context, run_id, query.min_sequence)
    events = await context.bus.publish_drafts(run_id, drafts)
    del drafts
    receipts = [{"event_id": event.event_id, "sequence": event.sequence} for event in events]
    return json_response({"run_id": run_id, "events": receipts}, 201)


async def _require_events(context: Context, run_id: str, count: int) -> None:
    run = await context.store.run(run_id)
    last_sequence = run.head.sequence if run else 0
    if last_sequence < count:
        raise EventsMissingError(
            "the run has fewer events than min_sequence", last_sequence=last_sequence
        )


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
