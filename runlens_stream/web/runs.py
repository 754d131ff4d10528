"""The run list."""

from pydantic import BaseModel, Field
from starlette.requests import Request

from runlens_stream.queries.runs import RunsPage, RunView, list_runs, view_run
from runlens_stream.stores.base import RunStatus
from runlens_stream.stores.reading import find_run
from runlens_stream.web.context import Context
from runlens_stream.web.endpoints import Endpoint, NoQuery


class RunsQuery(BaseModel):
    status: RunStatus | None = None
    limit: int = Field(100, ge=1, le=1000)
    cursor: str | None = None


async def read_runs(context: Context, _: Request, query: RunsQuery) -> RunsPage:
    """A page of runs, latest activity first."""
    return await list_runs(context.store, **dict(query), stall_after=context.settings.stall_after)


async def read_run(context: Context, request: Request, _: NoQuery) -> RunView:
    """One run's status, times and counts."""
    run = await find_run(context.store, request.path_params["run_id"])
    return view_run(run, context.settings.stall_after)


ENDPOINTS = (
    Endpoint("GET", "/api/runs", read_runs, RunsPage, RunsQuery),
    Endpoint("GET", "/api/runs/{run_id}", read_run, RunView),
)
