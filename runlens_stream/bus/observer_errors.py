"""Where observers' failures go, so that they never disturb a run."""

import logging
from datetime import UTC, datetime

from pydantic import BaseModel

from runlens_stream.events.sanitize import sanitize_event_data

logger = logging.getLogger("runlens_stream")

_KEPT_ERRORS = 1000


class ObserverError(BaseModel):
    """A failure of an observer. Its text is sanitized like an event's."""

    observer: str
    run_id: str | None
    event_id: str | None
    error: str
    timestamp: datetime


class ObserverErrors(list[ObserverError]):
    """The latest failures, oldest first."""

    total = 0

    def record(
        self,
        observer: str,
        error: BaseException | str,
        run_id: str | None = None,
        event_id: str | None = None,
    ) -> None:
        text = sanitize_event_data({"observer": observer, "error": error})
        if isinstance(error, BaseException):
            text = sanitize_event_data(text | {"error": f"{type(error).__name__}: {text['error']}"})
        if not self or (self[-1].observer, self[-1].error) != (text["observer"], text["error"]):
            logger.warning("observer %r failed: %r", text["observer"], text["error"])
        now = datetime.now(UTC)
        self.append(ObserverError(**text, run_id=run_id, event_id=event_id, timestamp=now))
        self.total += 1
        del self[:-_KEPT_ERRORS]
