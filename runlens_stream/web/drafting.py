"""From a request's body to drafts, in bounded memory.

A large body is weighed before it is parsed, and each event before it is sanitized. Events are
let go as they are drafted, and a draft keeps little more than its encoding.
"""

import io
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from runlens_stream.errors import InvalidEventError, LimitExceededError
from runlens_stream.events.codec import Draft, TooDeepError, parse_json
from runlens_stream.events.limits import Limits
from runlens_stream.events.memory import (
    MEMORY_LIMIT,
    Budget,
    blank_strings,
    footprint,
    parse_within,
    parsed_size,
)
from runlens_stream.events.packed import pack
from runlens_stream.web.context import Context

_PACKED_DRAFT_BYTES = 400
# A store copies an event's bytes on their way out, and keeps a record and a receipt for it.
_APPEND_COPIES = 3
_APPEND_BYTES = 750
# How many times its size a body can take, if it is all tiny events of a run with a long id.
_WORST_GROWTH = 250

_BOM = b"\xef\xbb\xbf"
_BRACKET = re.compile(rb"[\[\]{}]")
_EXAMINED_BRACKETS = 1_200_000  # enough to pass a default limit, in under a second
_UNREADABLE_DEPTH = 1000


def draft_small(context: Context, run_id: str, body: bytes, limits: Limits | None) -> list[Draft]:
    return context.bus.draft(
        run_id, _parse_events(context, body, parse_json), limits, may_shrink=False
    )


def draft_large(context: Context, run_id: str, body: bytes, limits: Limits | None) -> list[Draft]:
    """This blocks."""
    if len(body) * _WORST_GROWTH < context.settings.request_memory:
        return draft_small(context, run_id, body, limits)
    try:
        return _draft_packed(context, run_id, body, limits)
    except LimitExceededError as error:
        if error.details["limit"] != MEMORY_LIMIT:
            raise
        refusal = error.with_traceback(None)  # whose frames hold all that was parsed
    _check_plainer_limits(context, body, limits)
    raise refusal


def _draft_packed(context: Context, run_id: str, body: bytes, limits: Limits | None) -> list[Draft]:
    budget = Budget(context.settings.request_memory)
    budget.spend(len(body) + parsed_size(body))
    append_budget = budget.anew()
    drafts: list[Draft] = []
    try:
        for fields in _parse_events(context, body, lambda text: parse_within(text, budget)):
            size = footprint(fields)
            budget.require(size.copy + size.work)
            (draft,) = context.bus.draft(run_id, (fields,), limits, may_shrink=False)
            budget.refund(size.containers)
            budget.spend(len(draft.encoded) + _PACKED_DRAFT_BYTES)
            append_budget.spend(_APPEND_COPIES * len(draft.encoded) + _APPEND_BYTES)
            drafts.append(draft._replace(event=pack(draft.event, draft.encoded)))
    except (InvalidEventError, LimitExceededError) as error:
        error.details["index"] = len(drafts)
        raise
    return drafts


def _check_plainer_limits(context: Context, body: bytes, limits: Limits | None) -> None:
    """A body that is too costly to parse is often past a limit that tells its sender more."""
    outline = blank_strings(body).translate(None, b" \t\r\n").removeprefix(_BOM)
    event_depth = 1 if outline.startswith(b"[") else 0
    depth = 0
    count = 0
    start = 0
    try:
        for bracket in islice(_BRACKET.finditer(outline), _EXAMINED_BRACKETS):
            opens = bracket[0] in b"[{"
            if opens and depth == event_depth:
                count += 1
                start = bracket.start()
                _check_count(context, count)
            depth += 1 if opens else -1
            if depth > _UNREADABLE_DEPTH:
                raise context.limits.too_deep()
            if limits and count:
                limits.check_size(bracket.end() - start)
    except LimitExceededError as error:
        error.details["index"] = max(count - 1, 0)
        raise


def _check_count(context: Context, count: int) -> None:
    most = context.settings.max_request_events
    if count > most:
        raise LimitExceededError(
            f"a request may hold at most {most} events (max_request_events)",
            limit="max_request_events",
        )


def _parse_events(context: Context, body: bytes, parse: Callable[[bytes], Any]) -> Iterator[object]:
    most = context.settings.max_request_events
    try:
        events: list[Any]
        are_lines = False
        try:
            events = _as_list(parse(body))
        except InvalidEventError:
            lines = io.BytesIO(body.removeprefix(_BOM))
            events = list(islice(filter(bytes.strip, lines), most + 1))
            are_lines = True
            if len(events) < 2 or not events[0].rstrip().endswith(b"}"):
                raise
        _check_count(context, len(events))
        events.reverse()
        while events:
            yield parse(events.pop()) if are_lines else events.pop()
    except TooDeepError:
        raise context.limits.too_deep() from None


def _as_list(parsed: object) -> list[Any]:
    return parsed if isinstance(parsed, list) else [parsed]
