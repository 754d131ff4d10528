"""Deciding which run each span of a trace belongs to, and when. No I/O.

Spans come as they end, so children first, and a run's outermost span comes last of all.
- A span is placed once and remembered, which makes a repeat harmless.
- Spans with the same key (`Line.key`) are in the same run. A key changes as ancestors arrive,
  so a run keeps a span for each of its keys.
- A trace's first calls begin a run at once. Calls under another missing span may be those of a
  nested agent or of a second run, so they wait a little for that span before they are placed.
- A run ends when all that is above its calls has arrived, or when it has been quiet for long and
  only a web span or the like can be missing.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from runlens_stream.integrations.otlp.doubles import Answers, end_of, has_failed
from runlens_stream.integrations.otlp.nodes import Node
from runlens_stream.integrations.otlp.pauses import Pause, Pauses
from runlens_stream.integrations.otlp.state import REMEMBER_SECONDS, Run, Trace, own_run_id
from runlens_stream.integrations.otlp.telling import Teller
from runlens_stream.integrations.otlp.tree import Line
from runlens_stream.integrations.steps import SHOWN
from runlens_stream.integrations.timeline import Event

HOLD_SECONDS = 30.0  # for the spans above an agent, and the longest of all waits
_PARENT_SECONDS = 5.0  # the usual time between an exporter's batches
_PAUSE_SECONDS = 0.4  # spans that end together can be sent apart, and overtake each other
_LONGEST_FLOW_SECONDS = 2.0
_LONGEST_FLOW = 64
_ENDED_RUNS = 16
_RUN_ID = re.compile(r"otlp-[0-9a-f]{32}(-[0-9a-f]{16})?")


def came_by_otlp(run_id: str) -> bool:
    return _RUN_ID.fullmatch(run_id) is not None


@dataclass
class Recent:
    """What the leader remembers across traces."""

    answers: Answers = field(default_factory=Answers)
    pauses: Pauses = field(default_factory=Pauses)


class Assembly:
    """One step forward for one trace, which it changes."""

    def __init__(self, trace_id: str, trace: Trace, recent: Recent, now: float) -> None:
        self.events: dict[str, list[Event]] = {}  # by run
        self.settled: list[Node] = []  # for a new segment
        self.unread_scopes: set[str] = set()
        self._own_run = own_run_id(trace_id)
        self._trace = trace
        self._header = trace.header
        self._tree = trace.tree
        self._answers = recent.answers
        self._pauses = recent.pauses
        self._now = now
        self._is_new = not trace.tree.nodes
        self._runs_with_more: set[str] = set()

    def advance(self, arrived: Iterable[Node]) -> None:
        header = self._header
        self._take_in(arrived)
        header.due = header.last_arrival + REMEMBER_SECONDS
        placed = self._place()
        for run in header.runs:
            self._tell(run, placed.get(run.id, []))
        self._note_if_unread()
        self._put_away()

    def _has_passed(self, since: float, seconds: float) -> bool:
        """If not, the trace is looked at again then."""
        deadline = since + min(seconds, HOLD_SECONDS)
        if deadline > self._now:
            self._header.due = min(self._header.due, deadline)
        return deadline <= self._now

    def _take_in(self, arrived: Iterable[Node]) -> None:
        header = self._header
        for node in arrived:
            header.last_arrival = node.arrived = self._now
            if self._tree.add(node):
                header.held.append(node)
                header.is_accounted_for |= node.step.kind != "other"
                self._answers.note(node)
        for node in header.held:
            if node.run_id is None and node.step.kind == "llm" and self._answers.absorb(node):
                node.step.kind = "other"

    def _lines(self, run: Run) -> list[Line]:
        return [self._tree.line(self._tree.nodes[member]) for member in run.members]

    def _place(self) -> dict[str, list[Node]]:
        owners: dict[str, Run] = {}
        for run in self._header.runs:
            members = {line.key: m for line, m in zip(self._lines(run), run.members, strict=True)}
            run.members = list(members.values())
            owners = dict.fromkeys(members, run) | owners
        groups: dict[str, list[Node]] = {}
        for node in sorted(self._header.held, key=lambda node: node.step.started):
            if node.run_id is None and node.step.kind != "other":
                groups.setdefault(self._tree.line(node).key, []).append(node)
        placed: dict[str, list[Node]] = {}
        for key, group in groups.items():
            owner = owners.get(key)
            nodes = self._ready(group)
            if owner and len(nodes) < len(group):
                self._runs_with_more.add(owner.id)
            if nodes and owner is None:
                owner = self._ended_run(key) or self._choose_run(nodes)
            if nodes and owner:
                if key not in owners:
                    owner.members.append(nodes[0].step.id)
                placed.setdefault(owner.id, []).extend(nodes)
        return placed

    def _ready(self, group: list[Node]) -> list[Node]:
        # An agent by itself may have overtaken its calls, and an echo its twin.
        is_alone = len(group) == 1 and (group[0].step.kind == "agent" or group[0].is_echo)
        if self._is_new and self._tree.line(group[0]).is_complete and not is_alone:
            return group
        arrivals = [node.arrived for node in group]
        if not (
            len(group) >= _LONGEST_FLOW
            or self._has_passed(max(arrivals), _PAUSE_SECONDS)
            or self._has_passed(min(arrivals), _LONGEST_FLOW_SECONDS)
        ):
            return []
        last_tries = {node.parent: node for node in group if node.is_attempt}
        retrying = {parent for parent, node in last_tries.items() if self._may_be_retried(node)}
        return [n for n in group if not (n.is_attempt and has_failed(n) and n.parent in retrying)]

    def _may_be_retried(self, attempt: Node) -> bool:
        return (
            has_failed(attempt)
            and attempt.parent not in self._tree.nodes
            and not self._has_passed(attempt.arrived, HOLD_SECONDS)
        )

    def _ended_run(self, key: str) -> Run | None:
        """That of a span that comes after its run's end."""
        node = self._tree.nodes.get(key)
        if node is None or node.run_id is None:
            return None
        runs = self._header.runs
        if not any(run.id == node.run_id for run in runs):
            runs.append(Run(node.run_id, turn=key))
        return next(run for run in runs if run.id == node.run_id)

    def _choose_run(self, nodes: list[Node]) -> Run | None:
        """For spans that nothing joins to a run so far. None while they are to wait."""
        line = self._tree.line(nodes[0])
        calls = [node for node in nodes if node.step.kind in SHOWN]
        if not calls:
            return self._new_run(line, nodes) if line.is_complete else None
        open_runs = [run for run in self._header.runs if run.is_open or not run.turn]
        unfinished = [run for run in open_runs if not self._may_be_whole(run)]
        rivals = unfinished if line.is_complete else open_runs
        if rivals and not self._has_passed(min(n.arrived for n in calls), _PARENT_SECONDS):
            return None
        if unfinished and not line.is_complete:
            # What began during a run's first call was not started by that run.
            run = unfinished[-1]
            if calls[0].step.started >= run.first_ended or any(node.is_inner for node in calls):
                return run
        return self._new_run(line, nodes)

    def _new_run(self, line: Line, nodes: list[Node]) -> Run:
        run = Run(self._own_run, first_ended=min(map(end_of, nodes)))
        if pause := self._pauses.take(nodes):
            run.id = pause.run_id
            self._trace.timelines[run.id] = pause.timeline
            self._header.runs = [other for other in self._header.runs if other.id != run.id]
        elif top := _top_of([line]):
            run.id += f"-{top.step.id}"
        elif self._header.has_own_run:
            run.id += f"-{nodes[0].step.id}"
        else:
            self._header.has_own_run = True
        self._header.runs.append(run)
        return run

    def _may_be_whole(self, run: Run) -> bool:
        return self._tree.root is not None or all(
            line.has_likely_top or line.summit.parent_is_remote for line in self._lines(run)
        )

    def _tell(self, run: Run, nodes: list[Node]) -> None:
        if not (nodes or run.is_open):
            return
        teller = Teller(self._trace, run)
        lines = self._lines(run)
        top = _top_of(lines)
        events = []
        if not run.turn:
            run.turn = top.step.id if top else f"turn-{nodes[0].step.id}"
            run.is_open = True
            events = teller.start(top, nodes)
        elif not run.is_open and top and top.run_id is None:  # more was above it after all
            run.turn = top.step.id
            run.is_open = True
            events = [e for e in teller.start(top, nodes) if e["event_type"] != "run.created"]
        run.last_arrival = max([run.last_arrival, *(node.arrived for node in nodes)])
        calls = [node for node in nodes if node is not top]
        events += teller.calls(calls)
        for node in calls:
            node.run_id = run.id
        if run.is_open and self._has_ended(run, lines):
            events += self._finish(run, lines, teller)
        if events:
            self.events.setdefault(run.id, []).extend(events)

    def _has_ended(self, run: Run, lines: list[Line]) -> bool:
        if run.id in self._runs_with_more:
            return False
        if all(line.is_complete for line in lines):
            completed = max(line.summit.arrived for line in lines)
            return self._is_new or self._has_passed(completed, _PAUSE_SECONDS)
        return self._may_be_whole(run) and self._has_passed(run.last_arrival, HOLD_SECONDS)

    def _finish(self, run: Run, lines: list[Line], teller: Teller) -> list[Event]:
        """It ends as its last outermost agent does or, if it has none, as its topmost span."""
        tops = [line.top for line in lines if line.top]
        last = max(tops or [line.summit for line in lines], key=end_of)
        events = teller.finish(last)
        timeline = self._trace.timelines[run.id]
        if timeline.is_paused:
            pause = Pause(run.id, timeline, end_of(last), last.step.session_id)
            self._pauses.note(pause, last.step.conversation_id, events)
        run.is_open = False
        for line in lines:
            if node := self._tree.nodes.get(line.key):  # by which late spans find the run
                node.run_id = run.id
                self._header.held.append(node)
        return events

    def _note_if_unread(self) -> None:
        header = self._header
        if header.is_accounted_for:
            return
        if self._tree.root or self._has_passed(header.last_arrival, HOLD_SECONDS):
            header.is_accounted_for = True
            scopes = (node.scope for node in self._tree.nodes.values())
            self.unread_scopes = {scope for scope in scopes if scope is not None}

    def _put_away(self) -> None:
        header = self._header
        nodes = {node.step.id: node for node in header.held}.values()
        header.held = [node for node in nodes if _waits(node)]
        self.settled = [node for node in nodes if not _waits(node)]
        for node in self.settled:
            if node.run_id:
                node.forget_details()
        ended = [run for run in header.runs if not run.is_open and not self._is_complete(run)]
        header.runs = [run for run in header.runs if run.is_open] + ended[-_ENDED_RUNS:]
        timelines = self._trace.timelines
        self._trace.timelines = {r.id: timelines[r.id] for r in header.runs if r.id in timelines}
        self._tree.forget_lines()

    def _is_complete(self, run: Run) -> bool:
        return all(line.is_complete for line in self._lines(run))


def _top_of(lines: list[Line]) -> Node | None:
    """The span that stands for the whole run, and so is no call in it."""
    line = lines[0]
    return line.top if len(lines) == 1 and line.top and line.key == line.top.step.id else None


def _waits(node: Node) -> bool:
    """A chain has no events, so it waits only if it says that its run does."""
    return node.run_id is None and (node.step.kind in SHOWN or node.step.approval == "pending")
