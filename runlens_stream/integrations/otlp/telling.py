"""Turning the spans that were placed in a run into its events."""

from collections.abc import Iterator
from dataclasses import replace

from runlens_stream.integrations.otlp.doubles import choose_shown, end_of, shown_holder
from runlens_stream.integrations.otlp.nodes import Node
from runlens_stream.integrations.otlp.state import Run, Trace
from runlens_stream.integrations.steps import Step, StepError
from runlens_stream.integrations.timeline import Event, Timeline

SOURCE = "otlp"

_INSTANT = 1e-6
_LABELS = ("session_id", "user_id", "tags", "metadata")
_TRIPWIRE = "Guardrail tripwire triggered"  # OpenAI Agents says so only on the span above


class Teller:
    def __init__(self, trace: Trace, run: Run) -> None:
        self._tree = trace.tree
        self._run = run
        if run.id not in trace.timelines:
            timeline = trace.timelines[run.id] = Timeline(SOURCE)
            timeline.is_interrupted = run.is_waiting
            timeline.output_tools.update(run.output_tools)
        self._timeline = trace.timelines[run.id]

    def start(self, top: Node | None, nodes: list[Node]) -> list[Event]:
        """Before the outermost span is here, the calls tell what they can of it."""
        nodes = sorted(nodes, key=lambda node: node.step.started)
        step = Step("agent", id=self._run.turn, started=nodes[0].step.started)
        step.name = next(filter(None, (node.agent_name for node in nodes)), None)
        if top:
            step.name = top.step.name
            step.started = top.step.started
            nodes.insert(0, top)
        for label in ("conversation_id", *_LABELS):
            setattr(step, label, next(filter(None, (getattr(n.step, label) for n in nodes)), None))
        return self._timeline.start(step)

    def calls(self, nodes: list[Node]) -> list[Event]:
        timeline = self._timeline
        for node in nodes:
            self._complete(node)
            timeline.is_interrupted |= node.step.kind != "tool" and node.step.approval == "pending"
        events = []
        moments = self._moments(choose_shown(self._tree, nodes))
        for _, is_closing, _, node in sorted(moments, key=lambda moment: moment[:3]):
            if is_closing:
                events += timeline.close(node.step)
            else:
                anchor = self._anchor(node)
                events += self._refused_calls(node, anchor)
                events += timeline.open(node.step, anchor)
        self._run.is_waiting = timeline.is_waiting
        self._run.output_tools = sorted(timeline.output_tools)
        return events

    def finish(self, last: Node) -> list[Event]:
        step = replace(last.step, id=self._run.turn, failure=self._failure(last))
        events = self._timeline.finish(step)
        if self._run.turn != last.step.id:  # so its start could not have them
            labels = {label: getattr(step, label) for label in ("name", *_LABELS)}
            events[-1]["data"] |= {label: value for label, value in labels.items() if value}
        return events

    def _complete(self, node: Node) -> None:
        """Add what only the spans around it tell."""
        step = node.step
        if step.kind == "agent":
            step.failure = self._failure(node)
        elif step.kind == "tool" and step.call_id:
            for child in self._tree.children(node):
                if child.step.kind == "other" and child.step.call_id == step.call_id:
                    step.failure = step.failure or child.step.failure
                    step.approval = step.approval or child.step.approval
        elif step.kind == "guardrail" and (parent := self._tree.parent(node)):
            said = (parent.step.failure and parent.step.failure.message) or ""
            if said.startswith(_TRIPWIRE) and repr(step.name) in said:
                step.failure = StepError("tripwire", said, status="blocked")

    def _failure(self, node: Node) -> StepError | None:
        """A workflow reports no outcome of its own: that of the last thing in it counts."""
        while node.step.is_workflow and not node.step.failure:
            inside = self._tree.inside(node, through=("other",))
            parts = [inner for inner in inside if inner.step.kind in ("agent", "chain")]
            if not parts:
                break
            node = max(parts, key=end_of)
        if node.step.failure or node.step.kind != "agent":
            return node.step.failure
        # The AI SDK goes no further after a failed model call, but a stream's span may not say so.
        inside = self._tree.inside(node, through=("other",))
        tries = [inner for inner in inside if inner.is_attempt and not inner.step.operation]
        return max(tries, key=end_of).step.failure if tries else None

    def _refused_calls(self, model_call: Node, anchor: str | None) -> list[Event]:
        events = []
        for index, (call_id, reason) in enumerate(model_call.refusals):
            if offer := self._timeline.offers.take(call_id):
                tool = offer.tool
                tool.id = f"{model_call.step.id}.refused.{index}"
                tool.started = tool.ended = model_call.step.started
                tool.failure = StepError("tool_error", reason)
                events += self._timeline.settle(replace(offer, parent=anchor))
        return events

    def _moments(self, shown: list[Node]) -> Iterator[tuple[float, bool, int, Node]]:
        starts: dict[str | None, float] = {}
        tools = {node.step.call_id: node.step for node in shown if node.step.kind == "tool"}
        for node in shown:
            # A child never opens before its parent, whatever the clocks say.
            start = max(node.step.started, starts.get(self._anchor(node), 0))
            starts[node.step.id] = start
            depth = self._tree.line(node).depth
            yield start, False, depth, node
            end = end_of(node)
            # A tool can start while the answer that asks for it still streams. That comes first.
            for _, call_id in node.step.offers:
                if call_id in tools and tools[call_id].started > start:
                    end = min(end, tools[call_id].started - _INSTANT)
            yield max(start, end), True, -depth, node

    def _anchor(self, node: Node) -> str | None:
        holder = shown_holder(self._tree, node)
        return holder.step.id if holder else None
