"""What the intake stores about a trace, and reading what earlier releases stored.

A trace is a header, which is written anew at each step, and segments, which are only added.
So a step costs as much as the spans that arrive or wait, however long the trace is.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter

from runlens_stream.events.messages import as_messages
from runlens_stream.integrations.otlp.nodes import Node
from runlens_stream.integrations.otlp.tree import Tree
from runlens_stream.integrations.steps import SHOWN
from runlens_stream.integrations.timeline import Timeline

FORMAT: Literal[2] = 2
REMEMBER_SECONDS = 24 * 3600


@dataclass(slots=True)
class Run:
    id: str
    turn: str = ""  # what the ids of its starting and ending events are made from
    members: list[str] = field(default_factory=list)  # a span for each key that belongs to it
    is_open: bool = False
    first_ended: float = 0  # when the first of its calls did
    last_arrival: float = 0
    is_waiting: bool = False
    output_tools: list[str] = field(default_factory=list)


@dataclass(slots=True)
class Header:
    format: Literal[2]
    held: list[Node] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)  # those that later spans can change
    segments: int = 0
    due: float = 0  # when to look at it again, though nothing arrives
    last_arrival: float = 0
    has_own_run: bool = False  # `otlp-<trace id>`
    is_accounted_for: bool = False  # a span was understood, or it was reported that none is


class Trace:
    def __init__(self, header: Header | None = None, segments: Iterable[str] = ()) -> None:
        self.header = header or Header(FORMAT)
        self.tree = Tree()
        # Not stored. After a restart, a run's messages are stored once more.
        self.timelines: dict[str, Timeline] = {}
        stored = [node for segment in segments for node in load_nodes(segment)]
        for node in reversed([*stored, *self.header.held]):  # so the latest copy stands
            self.tree.add(node)


@dataclass(slots=True)
class _FirstHeader:
    """Format 1, which had no segments and at most one open run."""

    format: Literal[1]
    nodes: dict[str, Node]
    held_since: float | None = None
    due: float = 0
    turns: int = 0
    is_running: bool = False


_NODES = TypeAdapter(tuple[Literal[1, 2], list[Node]])
_HEADER = TypeAdapter(Header)
_ANY_HEADER: TypeAdapter[Header | _FirstHeader] = TypeAdapter(
    Annotated[Header | _FirstHeader, Field(discriminator="format")]
)


def dump_nodes(nodes: list[Node]) -> str:
    return _dump(_NODES, (FORMAT, nodes))


def load_nodes(text: str) -> list[Node]:
    version, nodes = _NODES.validate_json(text)
    return [_upgraded(node) for node in nodes] if version == 1 else nodes


def dump_header(header: Header) -> str:
    return _dump(_HEADER, header)


def load_header(trace_id: str, text: str) -> Header:
    old = _ANY_HEADER.validate_json(text)
    if isinstance(old, Header):
        return old
    since = old.held_since or old.due - REMEMBER_SECONDS
    # All count as held, so that the next step puts those that are not into a segment.
    nodes = [_upgraded(node, since) for node in old.nodes.values()]
    header = Header(FORMAT, nodes, due=old.due, last_arrival=since)
    header.is_accounted_for = True
    if old.turns:
        run_id = own_run_id(trace_id)
        members = [node.step.id for node in nodes if node.run_id == run_id]
        run = Run(run_id, f"turn-{old.turns}", members, old.is_running, last_arrival=since)
        run.output_tools = [name for node in nodes for name in node.step.output_tools]
        run.is_waiting = any(n.run_id == run_id and n.step.approval == "pending" for n in nodes)
        header.runs.append(run)
        header.has_own_run = True
    return header


def own_run_id(trace_id: str) -> str:
    return f"otlp-{trace_id}"


def _upgraded(node: Node, arrived: float = 0) -> Node:
    step = node.step
    step.session_id = step.conversation_id
    node.arrived = arrived
    node.is_inner = step.kind not in SHOWN
    if step.kind == "llm":
        step.input = as_messages(step.input) or None
        step.output = as_messages(step.output, "assistant") or None
    return node


def _dump(adapter: TypeAdapter[Any], value: object) -> str:
    return adapter.dump_json(value, exclude_none=True).decode()
