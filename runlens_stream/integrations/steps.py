"""What an agent does, in terms that every framework and wire format is translated to."""

import asyncio
import hashlib
import json
import os
import random
import time
from dataclasses import dataclass, field
from typing import Any, Literal

Kind = Literal["agent", "llm", "tool", "chain", "other"]
"""A chain is a run if nothing contains it, and otherwise as invisible as an `other`."""

Calls = tuple[tuple[str, str], ...]
"""Tool calls, each as (tool name, call id)."""

SHOWN: tuple[Kind, ...] = ("agent", "llm", "tool")
CANCELLATIONS = (asyncio.CancelledError, KeyboardInterrupt)

_randomness = random.Random()  # noqa: S311 - ids, not secrets
os.register_at_fork(after_in_child=_randomness.seed)


@dataclass(slots=True)
class StepError:
    code: str
    message: str | None = None
    retryable: bool = False
    status: str = "failed"

    @staticmethod
    def of(error: BaseException | None) -> "StepError | None":
        """None for the exceptions by which code ends well."""
        if error is None or isinstance(error, GeneratorExit):
            return None
        if isinstance(error, SystemExit) and not error.code:
            return None
        try:
            message = str(error)
        except Exception:  # noqa: BLE001 - the agent's own __str__ failed
            message = ""
        return StepError(
            type(error).__name__,
            message or None,
            retryable=isinstance(error, TimeoutError | ConnectionError),
            status="cancelled" if isinstance(error, CANCELLATIONS) else "failed",
        )


def new_event_id() -> str:
    # Not os.urandom, which would hand the GIL to the writer, nor the generator that agents seed.
    return f"{_randomness.getrandbits(80):020x}"


@dataclass(slots=True)
class Step:
    """One call of an agent, a model or a tool. Its `id` is that of its first event."""

    kind: Kind
    name: str | None = None
    id: str = field(default_factory=new_event_id)
    started: float = field(default_factory=time.time)
    ended: float | None = None
    provider: str | None = None
    call_id: str | None = None
    conversation_id: str | None = None
    digest: str | None = None
    input: Any = None
    output: Any = None
    usage: dict[str, int] | None = None
    failure: StepError | None = None
    approval: Literal["pending", "denied"] | None = None
    is_workflow: bool = False  # it reports no outcome of its own: that of its last agent counts
    offers: Calls = ()  # that a model asked for
    output_tools: tuple[str, ...] = ()  # those by which a model gives its answer: they never run
    unanswered: Calls = ()  # left waiting for approval
    denials: Calls = ()  # refused, so they never ran


def is_repeat(inner: Step, outer: Step) -> bool:
    """Whether two instrumentations, such as a framework's and its client's, saw one call."""
    if inner.kind != outer.kind:
        return False
    return inner.kind == "llm" or (inner.call_id is not None and inner.call_id == outer.call_id)


@dataclass(frozen=True, slots=True)
class ContentPolicy:
    """Whether prompts, arguments and results are kept, and the key for digests of arguments."""

    capture: bool
    key: bytes

    def keep(self, content: object) -> Any:
        # Parsed, so that the sanitizer sees its keys.
        return parse_if_json(content) if self.capture else None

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


def parse_if_json(value: object) -> Any:
    if isinstance(value, str) and value.startswith(("{", "[")):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            pass
    return value


def usage_of(input_tokens: object, output_tokens: object) -> dict[str, int] | None:
    """A count that was not reported is left out, never zero."""
    counts = {"input_tokens": input_tokens, "output_tokens": output_tokens}
    return {name: count for name, count in counts.items() if type(count) is int} or None
