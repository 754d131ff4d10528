"""Keeping an OTLP request within its memory, both while it is read and when it is published."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterator

from runlens_stream.events.memory import Budget, embedded_size, footprint
from runlens_stream.integrations.otlp.decoding import Received
from runlens_stream.integrations.spans import read_span
from runlens_stream.integrations.steps import ContentPolicy, Step

Reader = Callable[[bytes, Budget | None], Iterator[Received]]

# How many times its size a body can take, if it is all tiny spans of an agent.
_WORST_GROWTH = 450
_WAITING_SPAN = 1200
# A trace is published in one piece. A span of an agent becomes two or three events.
_PUBLISHED_OTHER_SPAN = 3400
_PUBLISHED_AGENT_SPAN = 12_000
_TRACES_AT_A_TIME = 64  # as the intake takes them
# Of what a span keeps: its names, its error and any captured content.
_WAITING_COPIES = 2
_PUBLISHED_COPIES = 10


def read_within(
    read: Reader, body: bytes, content: ContentPolicy, memory: int
) -> Iterator[Received]:
    """The body's spans. Raises LimitExceededError before they take more than `memory` bytes."""
    if len(body) * _WORST_GROWTH < memory:
        yield from read(body, None)
        return
    budget = Budget(memory)
    budget.spend(len(body))
    traces = Counter[str]()
    for received in read(body, budget):
        span = received.span
        embedded = sum(map(embedded_size, span.attributes.values()))
        budget.require(2 * embedded)
        step = read_span(span, content)
        published = _PUBLISHED_OTHER_SPAN
        budget.spend(_WAITING_SPAN)
        if step.kind != "other":
            size = footprint(_kept(step))
            budget.require(embedded + size.copy + size.work)
            budget.spend(_WAITING_COPIES * size.copy)
            published = _PUBLISHED_AGENT_SPAN + _PUBLISHED_COPIES * size.copy
        del step
        traces[received.trace_id] += published
        yield received
    budget.anew().require(len(body) + sum(heapq.nlargest(_TRACES_AT_A_TIME, traces.values())))


def _kept(step: Step) -> list[object]:
    parts = [step.name, step.provider, step.call_id, step.conversation_id, step.input, step.output]
    parts += (step.offers, step.output_tools, step.unanswered, step.denials)
    if step.failure:
        parts += (step.failure.code, step.failure.message)
    return [part for part in parts if part]
