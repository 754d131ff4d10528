"""From what a publisher or another writer gave us to a checked, sanitized, encoded event."""

import json
import os
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from pydantic import ValidationError
from pydantic_core import from_json

from runlens_stream.errors import InvalidEventError
from runlens_stream.events.catalog import CATALOG, CONTENT_KEYS, DELTA, REQUIRED_WHEN_READING
from runlens_stream.events.deltas import Chunk, chunk_of
from runlens_stream.events.limits import MAX_STORED_BYTES, Limits, too_large_to_store
from runlens_stream.events.model import MAX_SEQUENCE, ObservabilityEvent
from runlens_stream.events.sanitize import Sanitizer, sanitize_text
from runlens_stream.events.shrink import shorten_texts, shrink

_FIELDS = frozenset(ObservabilityEvent.model_fields)
_STORED_FIELDS = dict.fromkeys(("event_id", "run_id", "sequence", "timestamp", "event_type"))
_DELTA_CONTENT_KEYS = ("text",)
_SAFE_BYTES = MAX_STORED_BYTES - len(str(MAX_SEQUENCE))
_validate = ObservabilityEvent.__pydantic_validator__.validate_python
_encode = ObservabilityEvent.__pydantic_serializer__.to_json


class TooDeepError(InvalidEventError):
    """Past what any parser takes, and so past every limit."""


class Draft(NamedTuple):
    """An event that is ready to store and lacks only its sequence."""

    event: ObservabilityEvent
    encoded: bytes
    has_new_id: bool  # made just now, so no store can know it
    is_lenient: bool  # checked by the rules for reading
    chunk: Chunk | None = None  # a delta's text, which has yet to be read with that before it

    def line(self, sequence: int) -> bytes:
        # Quotes inside JSON strings are escaped, so the first match is the field itself.
        return self.encoded.replace(b',"sequence":1,', b',"sequence":%d,' % sequence, 1)


def parse_json(text: bytes | str) -> Any:
    """Parse JSON. Raises InvalidEventError with the place of the fault, never the text."""
    try:
        return from_json(text, cache_strings="keys")
    except ValueError:
        pass
    # The fast parser refuses escaped lone surrogates, which Python's json module writes.
    try:
        return json.loads(text if isinstance(text, str) else text.decode("utf-8-sig"))
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at character {error.pos + 1}"
    except UnicodeDecodeError:
        cause = "the text is not UTF-8"
    except RecursionError:
        raise TooDeepError("the JSON is nested too deeply to read") from None
    except ValueError:
        cause = "a number has too many digits"
    raise InvalidEventError(f"not valid JSON: {cause}")


def draft_event(
    fields: object,
    run_id: str,
    run_dir: str | None,
    limits: Limits | None,
    workspace: str | None = None,
    *,
    may_shrink: bool = True,
) -> Draft:
    """Check and clean a published event.

    With no `limits`, the rules for reading apply: only `tool.failed` has required keys, and what
    is too large to store is shrunk, unless `may_shrink` is false.
    """
    given = dict(fields if type(fields) is dict else _as_object(fields), sequence=1)
    if has_new_id := given.get("event_id") is None:
        given["event_id"] = "evt_" + os.urandom(12).hex()
    if given.get("run_id") is None:
        given["run_id"] = run_id
    if given.get("timestamp") is None:
        given["timestamp"] = datetime.now(UTC)
    chunk = chunk_of(given)
    event, encoded = _finish(given, run_id, run_dir, limits, workspace, may_shrink)
    return Draft(event, encoded, has_new_id, limits is None, chunk)


def read_event(
    fields: object, run_id: str, run_dir: str | None
) -> tuple[ObservabilityEvent, bytes]:
    """Check and clean an event found in a log, using up `fields`. Returns it with its encoding."""
    given = fields if type(fields) is dict else dict(_as_object(fields))
    if not given.keys() >= _STORED_FIELDS.keys():
        name = next(name for name in _STORED_FIELDS if name not in given)
        raise InvalidEventError(f"{name} is required", field=name)
    return _finish(given, run_id, run_dir, None, None, True)


def with_text(encoded: bytes, text: str, run_dir: str) -> tuple[ObservabilityEvent, bytes]:
    """A delta that is checked already, with another text."""
    fields = from_json(encoded)
    fields["data"]["text"] = text
    return read_event(fields, fields["run_id"], run_dir)


def _as_object(fields: object) -> Mapping[str, Any]:
    if not isinstance(fields, Mapping):
        raise InvalidEventError("an event must be a JSON object", field=None)
    return fields


def _finish(
    given: dict[str, Any],
    run_id: str,
    run_dir: str | None,
    limits: Limits | None,
    workspace: str | None,
    may_shrink: bool,
) -> tuple[ObservabilityEvent, bytes]:
    if given["run_id"] != run_id:
        raise InvalidEventError("run_id is not the id of this run", field="run_id")
    sanitizer = Sanitizer(run_dir, limits, workspace)
    data, source = given.get("data"), given.get("source")
    if type(data) is dict or isinstance(data, Mapping):
        is_delta = given.get("event_type") == DELTA
        given["data"] = sanitizer.data(data, _DELTA_CONTENT_KEYS if is_delta else CONTENT_KEYS)
    elif data is None:
        given["data"] = {}
    if source is None or isinstance(source, str):
        given["source"] = "api" if source is None else sanitizer.text(source)
    if not _FIELDS.issuperset(given):
        extra = {key: given.pop(key) for key in list(given) if key not in _FIELDS}
        given = sanitizer.mapping(extra) | given
    try:
        event: ObservabilityEvent = _validate(given)
    except ValidationError as error:
        field, message = describe_validation_error(error)
        raise InvalidEventError(message, field=field) from None
    event_type = given["event_type"]
    for key in (CATALOG if limits else REQUIRED_WHEN_READING).get(event_type, ()):
        if key not in event.data:
            raise InvalidEventError(f"data.{key} is required for {event_type}", field=f"data.{key}")
    encoded = _encode(event)
    if limits:
        limits.check_size(len(encoded) + sanitizer.cut_bytes)
    if len(encoded) > _SAFE_BYTES:
        # Measured as if the sequence were at its longest, so a stored event is never cut again.
        excess = len(encoded) - len(str(event.sequence)) - _SAFE_BYTES
        excess = shorten_texts(event.data, excess)
        if excess > 0 and (limits or not may_shrink):
            raise too_large_to_store()
        shrink(event.data, shrink(event.model_extra, excess) if event.model_extra else excess)
        encoded = _encode(event)
    return event, encoded


def describe_validation_error(error: ValidationError) -> tuple[str, str]:
    """The first faulty field and a sentence about it, without the value."""
    fault = error.errors(include_input=False, include_url=False)[0]
    field = sanitize_text(".".join(str(part) for part in fault["loc"]))
    if fault["type"] == "missing":
        return field, f"{field} is required"
    if fault["type"] == "extra_forbidden":
        return field, f"{field} is not a known key"
    cause = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if cause.startswith(field):
        return field, cause
    return field, f"{field} {cause}" if cause[0].islower() else f"{field}: {cause}"


def is_in_stored_form(line: bytes) -> bool:
    """Whether the line is an event just as this package encodes one, sanitized or not."""
    try:
        return _encode(_validate(from_json(line))) == line
    except ValueError:
        return False
