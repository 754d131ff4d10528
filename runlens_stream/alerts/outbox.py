"""Alerts as they are stored: a record in the space of its status, and a body beside it.

The leader tells an alert's sender of it through that sender's inbox.
"""

import re
import time
from datetime import UTC, datetime
from typing import Literal, get_args

from pydantic import BaseModel, Field
from pydantic_core import to_json

from runlens_stream.alerts.memory import Event
from runlens_stream.errors import InvalidRequestError, NotFoundError
from runlens_stream.stores.base import StateChange, StateStore

Status = Literal["pending", "delivered", "failed"]

_BODIES = "alerts/bodies"
_KEYS = "alerts/keys"
_RESENDS = "alerts/resends"
_INBOXES = "alerts/inbox-1"
_ID = re.compile(r"msg_[0-9a-f]{32}")
_CURSOR = re.compile(rf"[0-9]{{20}}-{_ID.pattern}")
_DELIVERED_KEPT_SECONDS = 7 * 86_400
_SCANNED_A_CALL = 1000


class Alert(BaseModel):
    id: str = Field(description="The `webhook-id`, the same on every attempt.")
    rule: str
    run_id: str
    event_id: str
    sequence: int
    summary: str
    url: str
    suppressed: int
    destination: str = Field(description="Without the parts that may be secret.")
    status: Status = "pending"
    attempts: int = 0
    created_at: datetime
    next_attempt_at: datetime | None
    gives_up_at: datetime
    last_error: str | None = None

    @property
    def key(self) -> str:
        return f"{self.created_at:%Y%m%d%H%M%S%f}-{self.id}"


class StoredAlert(Alert):
    """With what the API leaves out."""

    route: str | None = None
    sender: str | None = None  # a rule set's id
    is_resent: bool = False  # until its sender has taken note

    @property
    def route_key(self) -> str:
        return self.route or self.rule

    def give_up(self, reason: str) -> None:
        self.status = "failed"
        self.next_attempt_at = None
        self.last_error = reason


class AlertsPage(BaseModel):
    alerts: list[Alert]
    next_cursor: str | None


def at(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def saving(alert: StoredAlert) -> list[StateChange]:
    record = alert.model_dump_json()
    return [
        (f"alerts/{s}", alert.key, record if s == alert.status else None) for s in get_args(Status)
    ]


def handing_over(alert: StoredAlert) -> list[StateChange]:
    return [*saving(alert), (f"{_INBOXES}/{alert.sender}", alert.key, alert.model_dump_json())]


def removing(alert: Alert) -> list[StateChange]:
    record = (f"alerts/{alert.status}", alert.key, None)
    return [record, (_KEYS, alert.id, None), (_BODIES, alert.id, None)]


class Outbox:
    def __init__(self, state: StateStore) -> None:
        self._state = state

    def prepare(
        self, alert_id: str, body: Event, retry_for: float
    ) -> tuple[StoredAlert, list[StateChange]]:
        """A new alert, which has yet to be handed over, and the changes that store its body."""
        now = time.time()
        alert = StoredAlert(
            id=alert_id,
            **{key: body[key] for key in ("rule", "run_id", "summary", "url", "suppressed")},
            event_id=body["event"]["event_id"],
            sequence=body["event"]["sequence"],
            destination="",
            created_at=at(now),
            next_attempt_at=at(now),
            gives_up_at=at(now + retry_for),
        )
        return alert, [(_KEYS, alert_id, alert.key), (_BODIES, alert_id, to_json(body).decode())]

    async def body(self, alert: Alert) -> bytes:
        return (await self._state.get(_BODIES, alert.id) or "").encode()

    async def pending(self) -> list[StoredAlert]:
        alerts: list[StoredAlert] = []
        after = None
        # In pages, so that a long backlog does not hold up the event loop.
        while items := await self._state.items(
            "alerts/pending", after=after, limit=_SCANNED_A_CALL
        ):
            alerts += (StoredAlert.model_validate_json(record) for _, record in items)
            after = items[-1][0]
        return alerts

    async def page(
        self, status: Status | None, run_id: str | None, limit: int, cursor: str | None
    ) -> AlertsPage:
        """Newest first. With `run_id` a page may be short and still have a `next_cursor`."""
        if cursor and not _CURSOR.fullmatch(cursor):
            raise InvalidRequestError(
                "cursor is not one that the alert list gave out", field="cursor"
            )
        scanned = _SCANNED_A_CALL if run_id else limit
        records: dict[str, str] = {}
        for space in [status] if status else get_args(Status):
            records.update(
                await self._state.items(
                    f"alerts/{space}", after=cursor, limit=scanned + 1, reverse=True
                )
            )
        keys = sorted(records, reverse=True)
        alerts = []
        for key in keys[:scanned]:
            alert, cursor = Alert.model_validate_json(records[key]), key
            alerts += [alert] if run_id in (None, alert.run_id) else []
            if len(alerts) == limit:
                break
        return AlertsPage(
            alerts=alerts, next_cursor=cursor if keys and cursor != keys[-1] else None
        )

    async def ask_to_resend(self, alert_id: str, retry_for: float) -> Alert:
        """Any server may ask; the one that leads the alerts takes it up."""
        alert = await self.find(alert_id) if _ID.fullmatch(alert_id) else None
        if alert is None:
            raise NotFoundError("no alert has this id")
        now = time.time()
        alert.status, alert.next_attempt_at = "pending", at(now)
        alert.gives_up_at = at(now + retry_for)
        await self._state.commit([*saving(alert), (_RESENDS, alert.id, alert.model_dump_json())])
        return Alert.model_validate(alert.model_dump())

    async def find(self, alert_id: str) -> StoredAlert | None:
        key = await self._state.get(_KEYS, alert_id)
        for status in get_args(Status) if key else ():
            if record := await self._state.get(f"alerts/{status}", str(key)):
                return StoredAlert.model_validate_json(record)
        return None

    async def resends(self) -> list[StoredAlert]:
        records = await self._state.items(_RESENDS)
        return [StoredAlert.model_validate_json(record) for _, record in records]

    async def settle_resend(self, alert: Alert, changes: list[StateChange]) -> None:
        await self._state.commit([*changes, (_RESENDS, alert.id, None)])

    async def take_inbox(self, sender: str) -> list[StoredAlert]:
        """They stay among the pending, where the sender's next term would find them."""
        inbox = f"{_INBOXES}/{sender}"
        records = await self._state.items(inbox)
        await self._state.commit((inbox, key, None) for key, _ in records)
        return [StoredAlert.model_validate_json(record) for _, record in records]

    async def emptying_inbox(self, sender: str | None) -> list[StateChange]:
        inbox = f"{_INBOXES}/{sender}"
        return [(inbox, key, None) for key, _ in await self._state.items(inbox)]

    async def forget_old(self) -> None:
        """Failed alerts stay, since someone may still want to send them."""
        newest = f"{at(time.time() - _DELIVERED_KEPT_SECONDS):%Y%m%d%H%M%S%f}"
        while old := await self._state.items(
            "alerts/delivered", after=newest, limit=_SCANNED_A_CALL, reverse=True
        ):
            await self._state.commit(
                [("alerts/delivered", key, None) for key, _ in old]
                + [
                    (space, key.partition("-")[2], None)
                    for key, _ in old
                    for space in (_KEYS, _BODIES)
                ]
            )
