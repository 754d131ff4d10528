"""When a failure counts as recovered, for the diagnosis and for alerts alike.

Either of these recovers it:
- A success in the same matter (tool, hook, skill or path, or any model) whose call began after
  the failure. A call that was already running beside it is no retry.
- A completed recovery, if this was the latest failure when that recovery began.
"""

from bisect import bisect_left
from dataclasses import dataclass
from operator import attrgetter

from runlens_stream.explain.calls import Call, text_of
from runlens_stream.explain.failures import FAILURE_TYPES, REASON_KEYS, SUBJECT_KEYS, Stage
from runlens_stream.explain.metrics import Fields

SUCCESS_TYPES = frozenset(
    {"llm.responded", "tool.completed", "hook.completed", "recovery.completed"}
    | {"skill.activated", "skill.loaded", "artifact.created", "artifact.validated"}
)

_Matter = tuple[str, str | None]


@dataclass(slots=True, eq=False)
class Failure:
    sequence: int
    event_id: str
    timestamp: str
    event_type: str
    stage: Stage
    subject: str | None
    reason: str | None
    call: Call
    is_counted: bool  # otherwise it is only followed, and the diagnosis does not speak of it
    recovered_by: int | None = None
    corrected: bool = False  # the call that recovered it had other arguments


class Recoveries:
    """Fed each event of a run with the call that it went into."""

    def __init__(self) -> None:
        self.awaiting_retry = 0
        self._unrecovered: dict[_Matter, list[Failure]] = {}
        self._latest: tuple[Failure, ...] = ()  # a counted one, and an uncounted one since
        self._targets: dict[Call, tuple[Failure, ...]] = {}  # of the recoveries under way

    def add_failure(self, event: Fields, call: Call) -> Failure:
        """For an event of FAILURE_TYPES, or any other whose recovery the caller waits for."""
        event_type = event["event_type"]
        known = FAILURE_TYPES.get(event_type)
        follows_denial = event_type == "tool.failed" and call.status == "denied"
        failure = Failure(
            event["sequence"],
            event["event_id"],
            event["timestamp"],
            event_type,
            known.stage if known else "unknown",
            text_of(event["data"], SUBJECT_KEYS),
            text_of(event["data"], REASON_KEYS),
            call,
            is_counted=known is not None and not follows_denial,  # the denial stands for it
        )
        self._unrecovered.setdefault(_matter_of(event), []).append(failure)
        self.awaiting_retry += 1
        if failure.is_counted:
            self._latest = (failure,)
        else:
            self._latest = (*(other for other in self._latest if other.is_counted), failure)
        return failure

    def add(self, event: Fields, call: Call) -> list[Failure]:
        """Returns the failures that this event is the first to recover."""
        event_type = event["event_type"]
        if event_type == "recovery.started":
            self._targets[call] = self._latest
        if event_type not in SUCCESS_TYPES:
            return []
        failures = self._take_retried(event, call)
        if event_type == "recovery.completed":
            failures += self._targets.pop(call, self._latest)
        recovered = []
        for failure in failures:
            failure.corrected |= _is_corrected(failure, event, call)
            if failure.recovered_by is None:
                failure.recovered_by = event["sequence"]
                recovered.append(failure)
        return recovered

    def _take_retried(self, success: Fields, call: Call) -> list[Failure]:
        if not self._unrecovered:
            return []
        matter = _matter_of(success)
        failures = self._unrecovered.get(matter, [])
        count = bisect_left(failures, call.start_sequence, key=attrgetter("sequence"))
        retried = failures[:count]
        del failures[:count]
        self.awaiting_retry -= count
        if not failures:
            self._unrecovered.pop(matter, None)
        return retried


def _matter_of(event: Fields) -> _Matter:
    domain = event["event_type"].partition(".")[0]
    if domain in ("llm", "recovery"):
        return domain, None
    return "tool" if domain == "permission" else domain, text_of(event["data"], SUBJECT_KEYS)


def _is_corrected(failure: Failure, success: Fields, call: Call) -> bool:
    if success["data"].get("strategy") == "argument_correction":
        return True
    arguments = {failure.call.arguments, call.arguments}
    return call.kind == "tool" and len(arguments - {None}) == 2
