"""The spans of a trace that have arrived, and what they tell of each span's way to the top."""

from collections.abc import Iterator
from typing import NamedTuple

from runlens_stream.integrations.otlp.nodes import Node
from runlens_stream.integrations.steps import SHOWN

_NO_SUCH_SPAN = "0" * 16


class Line(NamedTuple):
    """What is known of the way from a span to the top of its trace."""

    depth: int
    summit: Node  # where the way ends: at the root, or at a span whose parent is missing
    outermost: Node | None  # of those that were understood, the span itself included
    holder: Node | None  # the nearest ancestor of a kind that has events

    @property
    def top(self) -> Node | None:
        """The agent or chain that is the run, unless another turns up above it."""
        outermost = self.outermost
        return outermost if outermost and outermost.step.kind in ("agent", "chain") else None

    @property
    def is_complete(self) -> bool:
        return self.summit.parent is None or (self.summit.parent_is_remote and self.top is not None)

    @property
    def has_likely_top(self) -> bool:
        """Whether only a web span or the like may be missing."""
        top = self.top
        if top is None:
            return False
        # An agent's parent that is here, and is no agent, cannot be the workflow that it is in.
        return not top.is_inner or (top.step.kind == "agent" and top is not self.summit)

    @property
    def key(self) -> str:
        """Spans with the same key are in the same run."""
        if self.top and (self.is_complete or self.has_likely_top):
            return self.top.step.id
        return self.summit.parent or self.summit.step.id


class Tree:
    """It has no cycle. Nothing here recurses, as a trace may be deep."""

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.root: Node | None = None
        self._children: dict[str | None, list[Node]] = {}
        self._lines: dict[str, Line] = {}

    def add(self, node: Node) -> bool:
        """False for a span that is here already."""
        if node.step.id in self.nodes:
            return False
        if self._is_own_ancestor(node):
            node.parent = _NO_SUCH_SPAN
        self.nodes[node.step.id] = node
        self._children.setdefault(node.parent, []).append(node)
        if node.parent is None:
            self.root = self.root or node
        self.forget_lines()
        return True

    def forget_lines(self) -> None:
        self._lines.clear()

    def line(self, node: Node) -> Line:
        if known := self._lines.get(node.step.id):
            return known
        climbed = []
        at: Node | None = node
        while at and at.step.id not in self._lines:
            climbed.append(at)
            at = self.parent(at)
        for each in reversed(climbed):
            own = None if each.step.kind == "other" else each
            line = Line(0, each, own, None)
            if parent := self.parent(each):
                above = self._lines[parent.step.id]
                holder = parent if parent.step.kind in SHOWN else above.holder
                line = Line(above.depth + 1, above.summit, above.outermost or own, holder)
            self._lines[each.step.id] = line
        return self._lines[node.step.id]

    def parent(self, node: Node) -> Node | None:
        """A root that is an agent holds all of its trace, whatever is missing in between."""
        if node.parent is None:
            return None
        if node.parent in self.nodes:
            return self.nodes[node.parent]
        return self.root if self.root and self.root.step.kind in ("agent", "chain") else None

    def children(self, node: Node) -> list[Node]:
        return self._children.get(node.step.id, [])

    def inside(self, node: Node, through: tuple[str, ...]) -> Iterator[Node]:
        """The nearest descendants that are not of the kinds to look `through`."""
        waiting = list(self.children(node))
        while waiting:
            inner = waiting.pop()
            if inner.step.kind in through:
                waiting += self.children(inner)
            else:
                yield inner

    def _is_own_ancestor(self, node: Node) -> bool:
        at = node.parent
        while at in self.nodes and node.step.id in self._children:
            at = self.nodes[at].parent
        return at == node.step.id
