"""The event, and the rules for its fields."""

import re
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from runlens_stream.errors import InvalidRequestError
from runlens_stream.events.timestamps import parse_timestamp

ALL_RUNS = "*"
MAX_SEQUENCE = 2**53 - 1  # the largest integer that a browser reads exactly

_CONTROL = r"\x00-\x1f\x7f-\x9f\ud800-\udfff"
_RUN_ID = re.compile(rf"(?!\.|\*\Z)[^/\\{_CONTROL}]{{1,128}}")
_EVENT_TYPE = re.compile(rf"[^\s,*{_CONTROL}]{{1,128}}")
_MAX_FILE_NAME_BYTES = 255


def is_run_id(text: str) -> bool:
    return _RUN_ID.fullmatch(text) is not None and len(text.encode()) <= _MAX_FILE_NAME_BYTES


def is_event_type(text: str) -> bool:
    return _EVENT_TYPE.fullmatch(text) is not None


@lru_cache(maxsize=4096)
def check_run_id(run_id: str) -> str:
    if not isinstance(run_id, str) or not is_run_id(run_id):
        raise InvalidRequestError(
            "run_id must be one path segment of 1 to 128 characters (255 bytes), "
            "with no leading dot or control character, and not '*'",
            field="run_id",
        )
    return run_id


@lru_cache(maxsize=4096)
def _check_event_type(event_type: str) -> str:
    if not is_event_type(event_type):
        raise ValueError("must be 1 to 128 characters with no space, control character, ',' or '*'")
    if event_type.startswith("stream."):
        raise ValueError("must not start with 'stream.', which is reserved for control frames")
    return event_type


_EventId = Annotated[str, Field(strict=True, min_length=1, max_length=1024)]


class ObservabilityEvent(BaseModel):
    """One fact about a run: a line of its log, and the same object on every output."""

    model_config = ConfigDict(extra="allow", hide_input_in_errors=True)

    event_id: _EventId
    run_id: Annotated[str, AfterValidator(check_run_id)]
    sequence: Annotated[int, Field(strict=True, ge=1, le=MAX_SEQUENCE)]
    timestamp: Annotated[datetime, BeforeValidator(parse_timestamp)] = Field(
        default_factory=partial(datetime.now, UTC)
    )
    event_type: Annotated[str, Field(strict=True), AfterValidator(_check_event_type)]
    source: Annotated[str, Field(strict=True)] = "api"
    data: dict[str, Any] = Field(default_factory=dict)
    duration_ms: Annotated[float, Field(strict=True, ge=0, allow_inf_nan=False)] | None = None
    parent_event_id: _EventId | None = None
