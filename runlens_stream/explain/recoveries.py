"""When a failure counts as recovered, for the diagnosis and for alerts alike.

It takes evidence that the work which failed was then done:
- A success of the same work, in a call that began after the failure. For a tool that means the
  same arguments; for a model, the same kind of call in the same agent, node or tool.
- If a tool refused its arguments as malformed, a later success of that tool.
- A completed recovery, if this was the latest failure when that recovery began.

A call that was already running beside it is no retry, and a hidden value equals nothing.
"""

import re
from bisect import bisect_left
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from runlens_stream.explain.calls import Call, text_of
from runlens_stream.explain.failures import (
    FAILED_CALL,
    FAILURE_TYPES,
    SUBJECT_KEYS,
    Stage,
    describe_failure,
    failure_type,
)
from runlens_stream.explain.metrics import Fields
from runlens_stream.explain.reasons import FILE_NAME, HIDDEN, reason_of

SUCCESS_TYPES = frozenset(
    {"llm.responded", "tool.completed", "hook.completed", "recovery.completed"}
    | {"retrieval.completed", "agent.completed", "node.completed"}
    | {"skill.activated", "skill.loaded", "artifact.created", "artifact.validated"}
)

_MALFORMED = re.compile(
    r"(?:invalid|malformed|bad)[ _]?(?:tool[ _])?(?:json input|arguments?|param)"
    r"|(?:input|argument)[ _]?validation[ _]?error|validation errors?: \["
    r"|missing \d+ required \S+ argument|unexpected keyword argument|ToolInvocationError"
    r"|error invoking tool .* with kwargs|error occurred while parsing tool arguments",
    re.IGNORECASE,
)
_ANY_ARGUMENTS = "any"
_CANCELLATIONS = ("CancelledError", "GeneratorExit", "KeyboardInterrupt")


class _Work(NamedTuple):
    """What a call sets out to do."""

    domain: str
    subject: str | None
    arguments: object = None


@dataclass(slots=True, eq=False)
class Failure:
    sequence: int
    event_id: str
    timestamp: str
    event_type: str
    stage: Stage
    subject: str | None
    reason: str | None
    code: str | None
    call: Call
    is_cancellation: bool  # which some writers report as a failure
    noun: str | None  # under which the diagnosis counts it
    passes_on: "Failure | None" = None  # the earlier failure of which this is only the result
    recovered_by: int | None = None
    corrected: bool = False  # by a call with better arguments
    is_surely_recovered: bool = False  # otherwise the run's own error may show that it was not

    @property
    def origin(self) -> "Failure":
        return self.passes_on or self

    @property
    def is_failed_call(self) -> bool:
        return self.noun == FAILED_CALL

    @property
    def is_guardrail(self) -> bool:
        return self.call.operation == "guardrail"

    def describe(self) -> str:
        if self.is_cancellation:
            return f"The call of {self.call.title} was cancelled"
        if self.event_type == "llm.failed" and self.call.operation == "embeddings":
            return describe_failure("An embedding call failed", None, self.reason)
        return describe_failure(
            self.event_type, self.subject, self.reason, is_guardrail=self.is_guardrail
        )


class Recoveries:
    """Fed each event of a run with the call that it went into."""

    def __init__(self) -> None:
        self.awaiting_retry = 0
        self._unrecovered: dict[_Work, list[Failure]] = {}
        self._latest: tuple[Failure, ...] = ()  # an original one, and a consequence since
        self._targets: dict[Call, tuple[Failure, ...]] = {}  # of the recoveries under way

    def add_failure(self, event: Fields, call: Call) -> Failure:
        """For an event of FAILURE_TYPES, or any other whose recovery the caller waits for."""
        failure = _failure_of(event, call)
        if work := _failed_work(failure, event):
            self._unrecovered.setdefault(work, []).append(failure)
            self.awaiting_retry += 1
        if _is_original(failure):
            self._latest = (failure,)
        else:
            self._latest = (*filter(_is_original, self._latest), failure)
        return failure

    def add(self, event: Fields, call: Call) -> list[Failure]:
        """Returns the failures that this event is the first to recover."""
        event_type = event["event_type"]
        if event_type == "recovery.started":
            self._targets[call] = self._latest
        if event_type not in SUCCESS_TYPES or not self._latest:
            return []
        failures = []
        if work := _work_of(event, call):
            for failure in self._take(work, call):
                failure.is_surely_recovered |= call.arguments is not None or call.kind == "event"
                failures.append(failure)
            for failure in self._take(work._replace(arguments=_ANY_ARGUMENTS), call):
                failure.corrected = call.arguments != failure.call.arguments
                failures.append(failure)
        if event_type == "recovery.completed":
            for failure in self._targets.pop(call, self._latest):
                failure.corrected |= event["data"].get("strategy") == "argument_correction"
                failure.is_surely_recovered = True
                failures.append(failure)
        recovered = []
        for failure in failures:
            if failure.recovered_by is None:
                failure.recovered_by = event["sequence"]
                recovered.append(failure)
        return recovered

    def _take(self, work: _Work, retry: Call) -> list[Failure]:
        failures = self._unrecovered.get(work, [])
        count = bisect_left(failures, retry.start_sequence, key=attrgetter("sequence"))
        retried = failures[:count]
        del failures[:count]
        self.awaiting_retry -= count
        if not failures:
            self._unrecovered.pop(work, None)
        return retried


def _failure_of(event: Fields, call: Call) -> Failure:
    data = event["data"]
    known = failure_type(event["event_type"])
    code = text_of(data, ("error_code",))
    return Failure(
        sequence=event["sequence"],
        event_id=event["event_id"],
        timestamp=event["timestamp"],
        event_type=event["event_type"],
        stage=known.stage if known else "unknown",
        subject=_subject_of(event, call),
        reason=reason_of(data),
        code=code,
        call=call,
        is_cancellation=data.get("status") == "cancelled" or code in _CANCELLATIONS,
        noun=known.noun if known else "failed step",
    )


def _is_original(failure: Failure) -> bool:
    follows_denial = failure.event_type == "tool.failed" and failure.call.status == "denied"
    return failure.event_type in FAILURE_TYPES and not follows_denial


def _subject_of(event: Fields, call: Call) -> str | None:
    if call.kind in ("llm", "recovery"):
        return None
    if call.kind == "event":
        return text_of(event["data"], SUBJECT_KEYS)
    return call.name or text_of(event["data"], SUBJECT_KEYS)


def _work_of(event: Fields, call: Call) -> _Work | None:
    """None if what names it is hidden."""
    domain = event["event_type"].partition(".")[0]
    subject = _subject_of(event, call)
    if subject and HIDDEN.search(subject):
        return None
    if domain == "llm":
        holder = _holder(call, ("agent", "node", "tool"))
        return _Work(domain, holder.title if holder else None, call.operation == "embeddings")
    if domain == "hook" and (tool := _holder(call, ("tool",))):
        return _Work(domain, subject, (tool.name, tool.arguments))  # the call that it checks
    return _Work("tool" if domain == "permission" else domain, subject, call.arguments)


def _failed_work(failure: Failure, event: Fields) -> _Work | None:
    work = _work_of(event, failure.call)
    if work is None or failure.event_type != "tool.failed":
        return work
    error = f"{failure.code} {failure.reason}"
    # pydantic names the model that refused them, and frameworks name that after the tool.
    is_refused = re.search(
        rf"validation errors? for {re.escape(work.subject or '')}(?:_args)?\b", error
    )
    if is_refused or _MALFORMED.search(error):
        return work._replace(arguments=_ANY_ARGUMENTS)
    is_about_a_file = HIDDEN.search(error) or FILE_NAME.search(failure.reason or "")
    if work.arguments is None and is_about_a_file and not event["data"].get("retryable"):
        return None  # without arguments, nothing can show that a later call was for that file
    return work


def _holder(call: Call, kinds: tuple[str, ...]) -> Call | None:
    """An ended call may be named as a parent too, but holds nothing."""
    return next((c for c in call.ancestors() if c.kind in kinds and c.status == "open"), None)
