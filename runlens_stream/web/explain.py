"""What is derived from a run's events: metrics, trace, waterfall, plot, diagnosis and search."""

from typing import Any, Literal

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import Response

from runlens_stream.events.model import ObservabilityEvent
from runlens_stream.explain.diagnosis import Diagnosis
from runlens_stream.explain.legacy import read_legacy_trace
from runlens_stream.explain.metrics import Metrics
from runlens_stream.explain.plot import Plot
from runlens_stream.explain.waterfall import Selection, Waterfall, Window
from runlens_stream.queries.analysis import SpanPage
from runlens_stream.queries.pages import REPLY_BYTES
from runlens_stream.queries.runs import page_events
from runlens_stream.stores.reading import find_run
from runlens_stream.web.context import Context
from runlens_stream.web.endpoints import Count, Endpoint, NoQuery, TypesQuery, events_response
from runlens_stream.web.events import PageQuery

_SEARCH_CATCH_UP_SECONDS = 2


class TraceQuery(PageQuery):
    view: Literal["events", "tree"] = "events"
    offset: Count | None = Field(None, description="For the tree: start at the span of this index.")
    at_sequence: Count | None = Field(None, description="For the tree: start at this event's span.")


class Trace(BaseModel):
    run_id: str
    source: Literal["events_projection", "legacy_trace"]
    events: list[dict[str, Any]]
    next_sequence: int
    has_more: bool


class WaterfallQuery(TypesQuery):
    failures: bool = Field(False, description="Only what failed, was blocked or was refused.")
    text: str = Field("", max_length=1000, description="Part of a name, arguments, error or type.")
    collapsed: str = Field(
        "",
        pattern=r"^([0-9]{1,16}(,[0-9]{1,16})*)?$",
        description="Comma-separated `index` of the spans whose descendants are left out.",
    )
    offset: Count | None = Field(None, description="The first row. Without it, the last rows.")
    at_sequence: Count | None = Field(None, description="The rows around this event's call.")
    limit: int = Field(200, ge=1, le=1000)


class SearchQuery(TypesQuery):
    q: str = Field(
        "", max_length=1000, description='Words, "phrases" and prefixes*; all must occur.'
    )
    run_id: str | None = None
    since: str | None = Field(None, description="Events at or after this time.")
    until: str | None = Field(None, description="Events before this time.")
    limit: int = Field(100, ge=1, le=1000)
    cursor: str | None = None


class SearchResults(BaseModel):
    events: list[ObservabilityEvent]
    next_cursor: str | None
    indexing: bool = Field(description="Some events are not indexed yet, so hits may be missing.")


async def read_metrics(context: Context, request: Request, _: NoQuery) -> Metrics:
    """The run's counts, tokens and durations so far."""
    return await context.analyst.metrics(request.path_params["run_id"])


async def read_diagnosis(context: Context, request: Request, _: NoQuery) -> Diagnosis:
    """Why the run ended as it did, or what it is waiting on."""
    return await context.analyst.diagnosis(request.path_params["run_id"])


async def read_trace(context: Context, request: Request, query: TraceQuery) -> Response | BaseModel:
    """The run's events or, with `view=tree`, its calls. An old run gives its trace's lines."""
    run = await find_run(context.store, request.path_params["run_id"], whole=True)
    after, limit = query.after_sequence, query.limit
    if run.legacy_trace:
        folder = context.store.run_dir(run.run_id)
        lines, has_more = await context.workers.run(
            read_legacy_trace,
            folder,
            run.legacy_trace,
            after,
            limit,
            REPLY_BYTES,
            context.settings.max_line_bytes,
        )
        return events_response(
            lines,
            run_id=run.run_id,
            source="legacy_trace",
            next_sequence=after + len(lines),
            has_more=has_more,
        )
    if query.view == "tree":
        return await context.analyst.spans(
            run.run_id, limit, after, query.offset, query.at_sequence
        )
    page = await page_events(context.store, run, after, query.types, limit)
    return events_response(
        [record.encoded for record in page.records],
        run_id=run.run_id,
        source="events_projection",
        next_sequence=page.next_sequence,
        has_more=page.has_more,
    )


async def read_waterfall(context: Context, request: Request, query: WaterfallQuery) -> Waterfall:
    """A window on the run's calls, each under its parent, as the dashboard draws them."""
    collapsed = frozenset(int(index) for index in query.collapsed.split(",") if index)
    return await context.analyst.waterfall(
        request.path_params["run_id"],
        Selection(query.types, query.failures, query.text, collapsed),
        Window(query.limit, query.offset, query.at_sequence),
    )


async def read_plot(context: Context, request: Request, _: NoQuery) -> Plot:
    """Tokens and call times over the run, in a bounded number of points."""
    return await context.analyst.plot(request.path_params["run_id"])


async def search(context: Context, _: Request, query: SearchQuery) -> Response:
    """Events of one run or of all, by words, type and time, newest first."""
    found = await context.searcher.search(
        **query.model_dump(exclude={"event_type"}),
        types=query.types,
        catch_up_seconds=_SEARCH_CATCH_UP_SECONDS,
    )
    return events_response(found.events, next_cursor=found.next_cursor, indexing=found.indexing)


ENDPOINTS = (
    Endpoint("GET", "/api/runs/{run_id}/metrics", read_metrics, Metrics),
    Endpoint("GET", "/api/runs/{run_id}/trace", read_trace, Trace | SpanPage, TraceQuery),
    Endpoint("GET", "/api/runs/{run_id}/waterfall", read_waterfall, Waterfall, WaterfallQuery),
    Endpoint("GET", "/api/runs/{run_id}/plot", read_plot, Plot),
    Endpoint("GET", "/api/runs/{run_id}/diagnosis", read_diagnosis, Diagnosis),
    Endpoint("GET", "/api/search", search, SearchResults, SearchQuery),
)
