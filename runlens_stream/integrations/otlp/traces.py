"""Deciding which run each span of a trace belongs to. No I/O.

Spans come children first, so an agent span is known to be the outermost only once all of its
ancestors are here. A span is placed once and remembered, which makes a repeat harmless.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from runlens_stream.integrations.steps import SHOWN, Step, is_repeat
from runlens_stream.integrations.timeline import Event, Timeline

SOURCE = "otlp"
HOLD_SECONDS = 30.0
REMEMBER_SECONDS = 24 * 3600
_RUN_ID = re.compile(r"otlp-[0-9a-f]{32}(-[0-9a-f]{16})?")


def came_by_otlp(run_id: str) -> bool:
    return _RUN_ID.fullmatch(run_id) is not None


@dataclass(slots=True)
class Node:
    step: Step
    parent: str | None = None
    parent_is_remote: bool = False
    run_id: str | None = None  # None while it is held
    is_shown: bool = False


@dataclass(slots=True)
class Trace:
    """What is stored about a trace."""

    format: Literal[1]
    nodes: dict[str, Node] = field(default_factory=dict)
    held_since: float | None = None
    due: float = 0  # when to look at it again, though nothing arrives
    turns: int = 0  # how often the trace's own run, `otlp-<trace id>`, has started
    is_running: bool = False  # that run


class _Line(NamedTuple):
    """What is known of the way from a span to the top of its trace."""

    depth: int
    top: Node | None  # the outermost agent or chain, the span itself included
    holder: Node | None  # the nearest ancestor that is an agent, a model call or a tool call
    is_complete: bool


class Assembly:
    """One step forward for one trace: changes `trace`, and collects each run's new `events`."""

    def __init__(self, trace_id: str, trace: Trace, arrived: Iterable[Node], now: float) -> None:
        self.events: dict[str, list[Event]] = {}
        self._own_run = f"otlp-{trace_id}"
        self._trace = trace
        for node in arrived:
            trace.nodes.setdefault(node.step.id, node)
        self._lines = _trace_lines(trace.nodes)
        self._root = next((node for node in trace.nodes.values() if node.parent is None), None)
        self._children: dict[str, list[Node]] = {}
        for span_id, line in self._lines.items():
            if line.holder:
                self._children.setdefault(line.holder.step.id, []).append(trace.nodes[span_id])
        is_overdue = trace.held_since is not None and now >= trace.held_since + HOLD_SECONDS
        self._place(is_overdue)
        self._set_deadline(now, is_overdue)

    def _set_deadline(self, now: float, was_overdue: bool) -> None:
        trace = self._trace
        if trace.is_running and self.events:
            trace.held_since = now  # its ending may be what is missing
        elif any(n.run_id is None and n.step.kind in SHOWN for n in trace.nodes.values()):
            trace.held_since = trace.held_since or now
        elif was_overdue or not trace.is_running:
            trace.held_since = None
        trace.due = trace.held_since + HOLD_SECONDS if trace.held_since else now + REMEMBER_SECONDS

    def _line(self, node: Node) -> _Line:
        return self._lines[node.step.id]

    def _place(self, is_overdue: bool) -> None:
        trace, placed = self._trace, dict[str, list[Node]]()
        loose = [node for node in trace.nodes.values() if node.run_id is None]
        # If only a web span or the like is missing, every call has its agent.
        is_whole = all(self._has_agent(n) for n in trace.nodes.values() if n.step.kind in SHOWN)
        for node in loose:
            if node.step.kind != "other" and (run_id := self._run_of(node, is_whole, is_overdue)):
                placed.setdefault(run_id, []).append(node)
        for run_id, nodes in placed.items():
            for node in nodes:
                node.run_id = run_id
            if events := self._tell(run_id, nodes):
                self.events[run_id] = events
        if trace.is_running:
            self._finish_own_run(is_overdue and is_whole)
        for nodes in placed.values():
            for node in nodes:  # published, so only what later spans need is kept
                step = node.step
                step.input = step.output = step.usage = step.digest = None
                step.offers = step.denials = ()

    def _has_agent(self, node: Node) -> bool:
        line = self._line(node)
        return line.top is not None and (line.is_complete or line.top.step.kind == "agent")

    def _run_of(self, node: Node, is_whole: bool, is_overdue: bool) -> str | None:
        line = self._line(node)
        if line.top and line.top.run_id:
            return line.top.run_id
        if self._trace.turns:
            return self._own_run
        if line.top and (line.is_complete or (is_overdue and is_whole and self._has_agent(node))):
            return f"{self._own_run}-{line.top.step.id}"
        return self._own_run if is_overdue or (line.is_complete and self._root) else None

    def _tell(self, run_id: str, nodes: list[Node]) -> list[Event]:
        timeline = _timeline(nodes)
        top = next((node for node in nodes if run_id == f"{self._own_run}-{node.step.id}"), None)
        shown = self._choose_shown([node for node in nodes if node is not top])
        events = timeline.start(top.step) if top else []
        if run_id == self._own_run and shown and not self._trace.is_running:
            events = self._start_own_run(timeline, min(node.step.started for node in shown))
        for _, is_closing, _, node in sorted(self._moments(shown), key=lambda moment: moment[:3]):
            if is_closing:
                events += timeline.close(node.step)
            else:
                events += timeline.open(node.step, self._anchor(node))
        return [*events, *timeline.finish(self._outcome(top))] if top else events

    def _choose_shown(self, nodes: list[Node]) -> list[Node]:
        """All calls but those that another instrumentation's span already stands for."""
        for node in sorted(nodes, key=lambda node: -self._line(node).depth):
            step, holder = node.step, self._line(node).holder
            if holder and is_repeat(step, holder.step):
                holder.step.usage = holder.step.usage or step.usage
            elif step.kind in SHOWN:
                node.is_shown = not any(
                    inner.is_shown and is_repeat(inner.step, step) for inner in self._inside(node)
                )
        return sorted((node for node in nodes if node.is_shown), key=lambda n: self._line(n).depth)

    def _inside(self, node: Node) -> list[Node]:
        return self._children.get(node.step.id, [])

    def _moments(self, shown: list[Node]) -> Iterable[tuple[float, bool, int, Node]]:
        starts: dict[str | None, float] = {}
        for node in shown:
            # A child never opens before its parent, whatever the clocks say.
            start = max(node.step.started, starts.get(self._anchor(node), 0))
            starts[node.step.id], depth = start, self._line(node).depth
            yield start, False, depth, node
            yield max(start, node.step.ended or 0), True, -depth, node

    def _anchor(self, node: Node) -> str | None:
        holder = self._line(node).holder
        while holder and not holder.is_shown:
            holder = self._line(holder).holder
        return holder.step.id if holder else None

    def _outcome(self, top: Node) -> Step:
        step = top.step
        agents = [node.step for node in self._inside(top) if node.step.kind == "agent"]
        if step.is_workflow and agents and not step.failure:
            step = replace(step, failure=max(agents, key=_end).failure)
        return step

    def _start_own_run(self, timeline: Timeline, at: float) -> list[Event]:
        self._trace.turns += 1
        self._trace.is_running = True
        events = timeline.start(Step("agent", id=f"turn-{self._trace.turns}", started=at))
        return events if self._trace.turns == 1 else events[1:]

    def _finish_own_run(self, is_quiet_and_whole: bool) -> None:
        """It ends with its last outermost agent or, in a trace that has none, with the root."""
        mine = [node for node in self._trace.nodes.values() if node.run_id == self._own_run]
        lines = [self._line(node) for node in mine]
        tops = [line.top for line in lines if line.top]
        last = max(tops, key=lambda top: _end(top.step)) if tops else self._root
        if last and (is_quiet_and_whole or all(line.is_complete for line in lines)):
            ending = replace(self._outcome(last), id=f"turn-{self._trace.turns}")
            self.events.setdefault(self._own_run, []).extend(_timeline(mine).finish(ending))
            self._trace.is_running = False


def _timeline(nodes: list[Node]) -> Timeline:
    """One that knows what decides whether a run of these spans is waiting."""
    timeline = Timeline(SOURCE)
    for node in nodes:
        timeline.is_interrupted |= node.step.kind == "chain" and node.step.approval == "pending"
        timeline.output_tools.update(node.step.output_tools)
    return timeline


def _end(step: Step) -> float:
    return step.ended or 0


def _trace_lines(nodes: dict[str, Node]) -> dict[str, _Line]:
    """Without recursion, as a trace may be deep; a cycle counts as a missing parent."""
    lines: dict[str, _Line] = {}
    for span_id in nodes:
        climbed: dict[str, Node] = {}
        at: str | None = span_id
        while at is not None and at in nodes and at not in lines and at not in climbed:
            climbed[at] = nodes[at]
            at = nodes[at].parent
        for node in reversed(climbed.values()):
            own = node if node.step.kind in ("agent", "chain") else None
            if node.parent is not None and (above := lines.get(node.parent)):
                parent = nodes[node.parent]
                holder = parent if parent.step.kind in SHOWN else above.holder
                line = _Line(above.depth + 1, above.top or own, holder, above.is_complete)
            else:
                line = _Line(0, own, None, node.parent is None or node.parent_is_remote)
            lines[node.step.id] = line
    return lines
