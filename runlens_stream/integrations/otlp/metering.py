"""Keeping an OTLP request within its memory, both while it is read and when it is published."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from runlens_stream.events.memory import Budget, embedded_size, footprint
from runlens_stream.integrations.otlp.decoding import Received
from runlens_stream.integrations.otlp.nodes import Node, read_node
from runlens_stream.integrations.steps import ContentPolicy

Reader = Callable[[bytes, Budget | None], Iterator[Received]]

# How many times its size a body can take, if it is all tiny spans of an agent.
_WORST_GROWTH = 450
_WAITING_SPAN = 1200
_WAITING_COPIES = 2
# A trace is published in one piece. A span of an agent becomes two or three events.
_PUBLISHED_OTHER_SPAN = 900
_PUBLISHED_AGENT_SPAN = 9500
_TRACES_AT_A_TIME = 64  # as the intake takes them
_SPAN_JSON = 250  # beside what it keeps: its names, its error and any captured content
_COPIES_AS_BYTES = 6
_COPIES_AS_TEXT = 4


@dataclass(slots=True)
class _Trace:
    objects: int = 0
    json: int = 0
    width: int = 1

    @property
    def published_size(self) -> int:
        return self.objects + self.json * (_COPIES_AS_BYTES + _COPIES_AS_TEXT * self.width)


def read_within(
    read: Reader, body: bytes, content: ContentPolicy, memory: int
) -> Iterator[Received]:
    """The body's spans. Raises LimitExceededError before they take more than `memory` bytes."""
    if len(body) * _WORST_GROWTH < memory:
        yield from read(body, None)
        return
    budget = Budget(memory)
    budget.spend(len(body))
    traces = defaultdict[str, _Trace](_Trace)
    for received in read(body, budget):
        span = received.span
        embedded = sum(map(embedded_size, span.attributes.values()))
        budget.require(2 * embedded)
        node = read_node(received, content)
        budget.spend(_WAITING_SPAN)
        trace = traces[received.trace_id]
        trace.json += _SPAN_JSON
        if node.step.kind == "other":
            trace.objects += _PUBLISHED_OTHER_SPAN
        else:
            size = footprint(_kept(node))
            budget.require(embedded + size.copy + size.work)
            budget.spend(_WAITING_COPIES * size.copy)
            trace.objects += _PUBLISHED_AGENT_SPAN
            trace.json += size.copy
            trace.width = max(trace.width, size.width)
        del node
        yield received
    budget.require(sum(trace.json * (trace.width - 1) for trace in traces.values()))
    sizes = (trace.published_size for trace in traces.values())
    budget.anew().require(len(body) + sum(heapq.nlargest(_TRACES_AT_A_TIME, sizes)))


def _kept(node: Node) -> list[object]:
    step = node.step
    parts = [step.name, step.provider, step.call_id, step.conversation_id, step.input, step.output]
    parts += (step.offers, step.output_tools, step.unanswered, step.denials, node.refusals)
    parts += (step.session_id, step.user_id, step.tags, step.metadata, step.finish_reason)
    parts += (node.agent_name, node.response_id)
    if step.failure:
        parts += (step.failure.code, step.failure.message)
    return [part for part in parts if part]
