"""Listing alerts, and sending one again."""

from pydantic import BaseModel, Field
from starlette.requests import Request

from runlens_stream.alerts.outbox import Alert, AlertsPage, Outbox, Status
from runlens_stream.queries.pages import fill_page
from runlens_stream.web.context import Context
from runlens_stream.web.endpoints import Endpoint, NoQuery


class AlertsQuery(BaseModel):
    status: Status | None = None
    run_id: str | None = None
    limit: int = Field(100, ge=1, le=1000)
    cursor: str | None = None


async def read_alerts(context: Context, _: Request, query: AlertsQuery) -> AlertsPage:
    """Alerts and how their delivery stands, newest first."""
    page = await Outbox(context.store.state).page(**dict(query))
    alerts = fill_page(page.alerts)
    if len(alerts) < len(page.alerts):
        return AlertsPage(alerts=alerts, next_cursor=alerts[-1].key)
    return page


async def retry_alert(context: Context, request: Request, _: NoQuery) -> Alert:
    """Send an alert again, under the same id."""
    outbox = Outbox(context.store.state)
    return await outbox.ask_to_resend(request.path_params["id"], context.settings.alert_retry_for)


ENDPOINTS = (
    Endpoint("GET", "/api/alerts", read_alerts, AlertsPage, AlertsQuery),
    Endpoint("POST", "/api/alerts/{id}/retry", retry_alert, Alert, status=202),
)
