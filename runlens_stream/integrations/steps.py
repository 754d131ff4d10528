"""What an agent does, in terms that every framework and wire format is translated to."""

import asyncio
import concurrent.futures
import contextlib
import hashlib
import json
import operator
import os
import random
import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from runlens_stream.events.messages import Message, as_messages
from runlens_stream.events.parts import parse_if_json
from runlens_stream.integrations.recent_prompts import prompt_messages

Kind = Literal[
    "agent", "llm", "tool", "retrieval", "node", "guardrail", "handoff", "chain", "other"
]
"""A chain is a run if nothing contains it, and otherwise as invisible as an `other`."""

Calls = tuple[tuple[str, str], ...]
"""Tool calls, each as (tool name, call id)."""

SHOWN: tuple[Kind, ...] = ("agent", "llm", "tool", "retrieval", "node", "guardrail", "handoff")
CANCELLATIONS = (
    asyncio.CancelledError,
    concurrent.futures.CancelledError,
    KeyboardInterrupt,
    GeneratorExit,  # the reader of a stream has stopped
)

_CAUSES = 5
# Where pydantic and LangGraph repeat, in an error, the arguments or the answer that they refuse.
_QUOTED_CONTENT = re.compile(r"(?<=, )input_value=.{0,200}?, (?=input_type=)| with kwargs \{.*")
_FINISH_REASONS = {
    word: reason
    for reason, words in {
        "stop": "stop end_turn stop_sequence completed",
        "tool_calls": "tool_calls tool_call tool_use function_call",
        "length": "length max_tokens max_output_tokens model_context_window_exceeded",
        "content_filter": "content_filter refusal safety",
    }.items()
    for word in words.split()
}

_randomness = random.Random()  # noqa: S311 - ids, not secrets
os.register_at_fork(after_in_child=_randomness.seed)


@dataclass(slots=True)
class StepError:
    code: str
    message: str | None = None
    retryable: bool = False
    status: str = "failed"  # or "cancelled"; for a guardrail also "blocked"
    caused_by: list[str] | None = None  # what the exceptions behind it said

    @property
    def is_cancellation(self) -> bool:
        return self.status == "cancelled"

    def without_content(self) -> "StepError":
        message = self.message and _QUOTED_CONTENT.sub("", self.message)
        causes = [_QUOTED_CONTENT.sub("", cause) for cause in self.caused_by or ()]
        return replace(self, message=message, caused_by=causes or None)

    @staticmethod
    def of(error: BaseException | None) -> "StepError | None":
        """None for the exceptions by which code ends well."""
        if error is None:
            return None
        if isinstance(error, SystemExit) and not error.code:
            return None
        while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        return StepError(
            type(error).__name__,
            _message(error) or None,
            retryable=isinstance(error, TimeoutError | ConnectionError),
            status="cancelled" if isinstance(error, CANCELLATIONS) else "failed",
            caused_by=[_message(each) or type(each).__name__ for each in _behind(error)] or None,
        )


def _behind(error: BaseException) -> list[BaseException]:
    """The nearest of the exceptions that it holds, or that it was raised from or in handling."""
    found = [error]
    for each in found:  # which grows
        inner = list(each.exceptions) if isinstance(each, BaseExceptionGroup) else []
        if cause := each.__cause__ or (None if each.__suppress_context__ else each.__context__):
            inner.append(cause)
        found += [new for new in inner if not any(new is known for known in found)]
        if len(found) > _CAUSES:
            break
    return found[1 : _CAUSES + 1]


def _message(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(f"{type(each).__name__}: {_message(each)}" for each in error.exceptions)
    # Frameworks cancel with a marker, which would read `<object object at 0x…>`.
    if isinstance(error, CANCELLATIONS) and not all(isinstance(arg, str) for arg in error.args):
        return ""
    try:
        return str(error)
    except Exception:  # noqa: BLE001 - the agent's own __str__ failed
        return ""


def new_event_id() -> str:
    # Not os.urandom, which would hand the GIL to the writer, nor the generator that agents seed.
    return f"{_randomness.getrandbits(80):020x}"


@dataclass(slots=True)
class Step:
    """One call of an agent, a model, a tool or the like. Its `id` is that of its first event."""

    kind: Kind
    name: str | None = None
    id: str = field(default_factory=new_event_id)
    started: float = field(default_factory=time.time)
    ended: float | None = None
    provider: str | None = None
    call_id: str | None = None
    conversation_id: str | None = None  # by which a run that waited for approval goes on
    session_id: str | None = None
    user_id: str | None = None
    tags: list[str] | None = None
    metadata: dict[str, Any] | None = None
    digest: str | None = None
    input: Any = None  # a model's is a list of messages, and a handoff's the agent that it is from
    output: Any = None
    usage: dict[str, int] | None = None
    cost_usd: float | None = None  # as the provider reports it
    operation: Literal["embeddings"] | None = None
    finish_reason: str | None = None
    attempts: int | None = None
    retried: list[str] | None = None  # what the attempts before the last one got
    first_token_ms: float | None = None
    is_cached: bool = False  # the framework answered, and no model
    failure: StepError | None = None
    approval: Literal["pending", "denied"] | None = None
    is_workflow: bool = False  # it reports no outcome of its own: that of its last agent counts
    offers: Calls = ()  # that a model asked for
    output_tools: tuple[str, ...] = ()  # those by which a model gives its answer: they never run
    unanswered: Calls = ()  # left waiting for approval
    denials: Calls = ()  # refused, so they never ran

    @property
    def is_failure_unknown(self) -> bool:
        """It has no failure, one of no type, or a cancellation, which a failure may have caused."""
        return self.failure is None or self.failure.code == "error" or self.failure.is_cancellation

    def label(
        self,
        *,
        session_id: object = None,
        user_id: object = None,
        tags: Iterable[object] | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        """Say whose run this is, if it turns out to be one. Ids may be numbers or UUIDs."""
        self.session_id = None if session_id is None else str(session_id)
        self.user_id = None if user_id is None else str(user_id)
        self.tags = [tags] if isinstance(tags, str) else [str(tag) for tag in tags or ()] or None
        self.metadata = dict(metadata) if metadata else None


def is_repeat(inner: Step, outer: Step) -> bool:
    """Whether two instrumentations, such as a framework's and its client's, saw one call."""
    if inner.kind != outer.kind:
        return False
    if inner.kind == "llm":
        return inner.operation == outer.operation
    return inner.call_id is not None and inner.call_id == outer.call_id


@dataclass(frozen=True, slots=True)
class ContentPolicy:
    """Whether prompts, arguments and results are kept, and the key for digests of arguments."""

    capture: bool
    key: bytes

    def keep(self, content: object) -> Any:
        # Parsed, so that the sanitizer sees its keys.
        return parse_if_json(content) if self.capture else None

    def messages(self, content: object, role: str = "user") -> list[Message] | None:
        """A prompt or an answer of any dialect."""
        if not self.capture or content is None:
            return None
        return prompt_messages(content) if role == "user" else as_messages(content, role)

    def take_arguments(self, step: Step, arguments: object) -> None:
        if arguments is not None:
            step.digest, step.input = self.digest(arguments), self.keep(arguments)

    def digest(self, arguments: object) -> str:
        """Keyed, because a plain hash of a short secret could be guessed back."""
        try:
            text = _canonical_json(parse_if_json(arguments))
        except (TypeError, ValueError, RecursionError):  # keys that do not sort, or no end
            text = ascii(arguments)
        return hashlib.blake2b(text.encode(), key=self.key, digest_size=12).hexdigest()


_canonical_json = json.JSONEncoder(sort_keys=True, default=repr).encode


def usage_of(
    input_tokens: Any,
    output_tokens: Any,
    *,
    cache_read: Any = None,
    cache_write: Any = None,
    reasoning: Any = None,
) -> dict[str, int] | None:
    """Input includes the cached tokens, and output the reasoning. No count means unknown, not 0."""
    counts = {
        "input_tokens": input_tokens,
        "output_tokens": output_tokens,
        "cache_read_tokens": cache_read,
        "cache_write_tokens": cache_write,
        "reasoning_tokens": reasoning,
    }
    usage = {}
    for name, count in counts.items():
        if count is not None and not isinstance(count, bool):
            with contextlib.suppress(TypeError):
                usage[name] = operator.index(count)  # numpy's integers too
    return usage or None


def finish_reason_of(word: object) -> str | None:
    """Our word for why an answer ended, or else the provider's own."""
    if not isinstance(word, str) or not word:
        return None
    return _FINISH_REASONS.get(word.lower().replace("-", "_"), word)
