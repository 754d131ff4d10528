"""From a request's body to drafts, in bounded memory.

A large body is weighed before it is parsed, and each event before it is sanitized. Events are
let go as they are drafted, and a draft keeps little more than its encoding.
"""

import io
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any, cast

from runlens_stream.errors import InvalidEventError, LimitExceededError
from runlens_stream.events.codec import Draft, TooDeepError, parse_json
from runlens_stream.events.limits import Limits
from runlens_stream.events.memory import Budget, footprint, parse_within, parsed_size
from runlens_stream.events.model import ObservabilityEvent
from runlens_stream.web.context import Context

_PACKED_DRAFT_BYTES = 400
# A store copies an event's bytes on their way out, and keeps a record and a receipt for it.
_APPEND_COPIES = 3
_APPEND_BYTES = 750
# How many times its size a body can take, if it is all tiny events of a run with a long id.
_WORST_GROWTH = 250


def draft_small(context: Context, run_id: str, body: bytes, limits: Limits | None) -> list[Draft]:
    return context.bus.draft(run_id, _parse_events(context, body, parse_json), limits)


def draft_large(context: Context, run_id: str, body: bytes, limits: Limits | None) -> list[Draft]:
    """This blocks."""
    budget = Budget(context.settings.request_memory)
    if len(body) * _WORST_GROWTH < context.settings.request_memory:
        return draft_small(context, run_id, body, limits)
    budget.spend(len(body) + parsed_size(body))
    append_budget = budget.anew()
    drafts: list[Draft] = []
    try:
        for fields in _parse_events(context, body, lambda text: parse_within(text, budget)):
            size = footprint(fields)
            budget.require(size.copy + size.work)
            (draft,) = context.bus.draft(run_id, (fields,), limits)
            budget.refund(size.containers)
            budget.spend(len(draft.encoded) + _PACKED_DRAFT_BYTES)
            append_budget.spend(_APPEND_COPIES * len(draft.encoded) + _APPEND_BYTES)
            drafts.append(draft._replace(event=cast("ObservabilityEvent", _PackedEvent(draft))))
    except (InvalidEventError, LimitExceededError) as error:
        error.details["index"] = len(drafts)
        raise
    return drafts


class _PackedEvent:
    """Stands in for a draft's event, which takes ten times the room of its encoding.

    It has what a store reads of every event. Anything else is parsed again when it is asked for.
    """

    def __init__(self, draft: Draft) -> None:
        self.event_id = draft.event.event_id
        self.event_type = sys.intern(draft.event.event_type)
        self.sequence = draft.event.sequence
        self._encoded = draft.encoded

    def __getattr__(self, name: str) -> Any:
        return getattr(_unpack(self._encoded), name)


_unpack = lru_cache(maxsize=1)(ObservabilityEvent.model_validate_json)


def _parse_events(context: Context, body: bytes, parse: Callable[[bytes], Any]) -> Iterator[object]:
    most = context.settings.max_request_events
    try:
        events: list[Any]
        are_lines = False
        try:
            events = _as_list(parse(body))
        except InvalidEventError:
            lines = io.BytesIO(body.removeprefix(b"\xef\xbb\xbf"))
            events = list(islice(filter(bytes.strip, lines), most + 1))
            are_lines = True
            if len(events) < 2 or not events[0].rstrip().endswith(b"}"):
                raise
        if len(events) > most:
            raise LimitExceededError(
                f"a request may hold at most {most} events (max_request_events)",
                limit="max_request_events",
            )
        events.reverse()
        while events:
            yield parse(events.pop()) if are_lines else events.pop()
    except TooDeepError:
        raise context.limits.too_deep() from None


def _as_list(parsed: object) -> list[Any]:
    return parsed if isinstance(parsed, list) else [parsed]
