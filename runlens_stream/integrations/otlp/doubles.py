"""Making one call of the several spans that can stand for it."""

from collections.abc import Iterator

from runlens_stream._support.cache import LruCache
from runlens_stream.integrations.otlp.nodes import Node
from runlens_stream.integrations.otlp.tree import Tree
from runlens_stream.integrations.steps import SHOWN, is_repeat

_REMEMBERED_ANSWERS = 4096
_DETAILS = (
    *("name", "provider", "input", "output", "cost_usd", "finish_reason", "first_token_ms"),
    *("attempts", "offers"),
)


class Answers:
    """The latest model calls of all traces, by the provider's id for the answer.

    Anthropic's SDK has a span of its own, beside an instrumentor's and not inside it. With nothing
    around them, the two are even in different traces.
    """

    def __init__(self) -> None:
        self._calls = LruCache[tuple[str, bool], Node](_REMEMBERED_ANSWERS)

    def note(self, node: Node) -> None:
        if node.response_id:
            self._calls[node.response_id, node.is_echo] = node

    def absorb(self, node: Node) -> bool:
        """Whether another span stands for this one: the instrumentor's, or the one published."""
        twin = self._calls.get((node.response_id or "", not node.is_echo))
        if twin is None or twin.step.started > end_of(node) or node.step.started > end_of(twin):
            return False
        if twin.run_id is None and node.is_echo:
            _absorb(twin, node)
            return True
        return twin.run_id is not None


def end_of(node: Node) -> float:
    return node.step.ended or 0


def has_failed(node: Node) -> bool:
    return node.step.failure is not None and not node.step.failure.is_cancellation


def choose_shown(tree: Tree, nodes: list[Node]) -> list[Node]:
    """Of nodes that are about to be published, those that get events. Outer ones come first."""
    nodes = sorted(nodes, key=lambda node: tree.line(node).depth)
    new = {node.step.id for node in nodes}
    for node in nodes:
        anchor = shown_holder(tree, node)
        is_late = anchor is not None and anchor.step.id not in new and _repeats(node, anchor)
        node.is_shown = node.step.kind in SHOWN and not is_late
    _join_attempts(nodes)
    for node in reversed(nodes):
        if node.is_shown and node.step.kind in ("llm", "tool") and tree.children(node):
            _join_inner_spans(tree, node, new)
    return [node for node in nodes if node.is_shown]


def shown_holder(tree: Tree, node: Node) -> Node | None:
    holder = tree.line(node).holder
    while holder and not holder.is_shown:
        holder = tree.line(holder).holder
    return holder


def _repeats(inner: Node, outer: Node) -> bool:
    is_mcp_call = inner.is_echo and inner.step.kind == outer.step.kind == "tool"
    return is_mcp_call or is_repeat(inner.step, outer.step)


def _join_attempts(nodes: list[Node]) -> None:
    failed: dict[str | None, Node] = {}  # by parent
    for node in sorted((n for n in nodes if n.is_attempt), key=lambda node: node.step.started):
        earlier = failed.pop(node.parent, None)
        if earlier and earlier.step.failure and _is_before(earlier, node):
            step = node.step
            step.retried = [*(earlier.step.retried or ()), earlier.step.failure.code]
            step.attempts = max(step.attempts or 0, len(step.retried) + 1)
            step.started = earlier.step.started
            earlier.is_shown = False
        if has_failed(node):
            failed[node.parent] = node


def _is_before(earlier: Node, later: Node) -> bool:
    # JavaScript starts a span at a whole millisecond.
    return end_of(earlier) <= later.step.started + 0.002


def _join_inner_spans(tree: Tree, outer: Node, new: set[str]) -> None:
    """The outer span is the call, unless an inner one is published or it holds several calls."""
    inner = list(_shown_repeats(tree, outer))
    is_published = any(node.step.id not in new for node in inner)
    answered = sum(node.step.kind == "llm" and not node.step.failure for node in inner)
    if is_published or answered > 1:
        outer.is_shown = False
        return
    for node in sorted(inner, key=end_of, reverse=True):
        _absorb(outer, node)
        node.is_shown = False
    if len(inner) > 1 and outer.step.kind == "llm":
        outer.step.attempts = len(inner)


def _shown_repeats(tree: Tree, outer: Node) -> Iterator[Node]:
    waiting = [outer]
    while waiting:
        for node in tree.inside(waiting.pop(), through=("other", "chain")):
            if not _repeats(node, outer):
                continue
            if node.is_shown:
                yield node
            else:
                waiting.append(node)


def _absorb(call: Node, double: Node) -> None:
    step, other = call.step, double.step
    for name in _DETAILS:
        if getattr(step, name) in (None, ()):
            setattr(step, name, getattr(other, name))
    call.refusals = call.refusals or double.refusals
    # A client's own counts are the provider's. An instrumentor's may be pieced together.
    counts = (step.usage, other.usage) if double.is_echo else (other.usage, step.usage)
    step.usage = {name: n for usage in counts for name, n in (usage or {}).items()} or None
    if step.kind == "tool":
        step.failure = step.failure or other.failure
