"""Writing AG-UI events in an order that the protocol allows, whatever is asked for.

- Every event is inside an AG-UI run, and a run is started when one is needed.
- A subagent is started, after its parent, before anything is attributed to it.
- A run ends only after all that is open in it. What goes on later is opened again.
- Steps of one name and agent that overlap are one step.
"""

from collections import Counter
from collections.abc import Mapping

from ag_ui import core

from runlens_stream.explain.calls import Call
from runlens_stream.explain.transcript import agent_of


class Writer:
    def __init__(self, thread_id: str, run_id: str, held: Mapping[str, int]) -> None:
        """`held` gives, by message id, how many characters the client has already."""
        self.thread_id = thread_id
        self.is_open = False
        self._first_run_id = run_id
        self._runs = 0
        self._held = dict(held)
        self._events: list[core.BaseEvent] = []
        self._messages: dict[str, tuple[str, str | None]] = {}  # the open ones' role and subagent
        self._steps = Counter[tuple[str, str | None]]()
        self._subagents: dict[Call, bool] = {}  # those of this run, and whether each is open

    @property
    def run_id(self) -> str:
        return self._first_run_id if self._runs == 1 else f"{self._first_run_id}:{self._runs}"

    def take(self) -> list[core.BaseEvent]:
        events = self._events
        self._events = []
        return events

    def write(self, event: core.BaseEvent) -> None:
        self.start_run()
        self._events.append(event)

    def start_run(self) -> None:
        if not self.is_open:
            self.is_open = True
            self._runs += 1
            self.write(core.RunStartedEvent(thread_id=self.thread_id, run_id=self.run_id))

    def end_run(self, ending: core.BaseEvent, *, is_paused: bool = False) -> None:
        for message_id in list(self._messages):
            self.end_message(message_id)
        for name, subagent in reversed(self._steps):
            self.write(core.StepFinishedEvent(step_name=name, subagent_run_id=subagent))
        for agent in reversed(self._subagents):
            error = None if is_paused else "the run ended before this agent did"
            self.end_subagent(agent, error, is_paused=is_paused)
        self.write(ending)
        self._steps.clear()
        self._subagents.clear()
        self.is_open = False

    def subagent(self, agent: Call | None, tool_call_id: str | None = None) -> str | None:
        """The id for the agent's events. `tool_call_id` is the call that started it."""
        unstarted = []
        outer = agent
        while outer and outer not in self._subagents:
            unstarted.append(outer)
            outer = agent_of(outer.parent)
        for inner in reversed(unstarted):
            self._subagents[inner] = True
            started = core.SubagentStartedEvent(
                subagent_run_id=inner.span_id,
                name=inner.name or "agent",
                parent_subagent_run_id=outer.span_id if outer else None,
                parent_tool_call_id=tool_call_id if inner is agent else None,
            )
            self.write(started)
            outer = inner
        return agent.span_id if agent else None

    def end_subagent(self, agent: Call, error: str | None, *, is_paused: bool = False) -> None:
        if not self._subagents.get(agent):
            return
        self._subagents[agent] = False
        if error:
            code = "interrupted" if agent.status == "open" else agent.status
            self.write(
                core.SubagentErrorEvent(subagent_run_id=agent.span_id, message=error, code=code)
            )
        else:
            outcome = core.SubagentFinishedSuspendedOutcome() if is_paused else None
            self.write(core.SubagentFinishedEvent(subagent_run_id=agent.span_id, outcome=outcome))

    def start_step(self, name: str, agent: Call | None) -> None:
        subagent = self.subagent(agent)
        self._steps[name, subagent] += 1
        if self._steps[name, subagent] == 1:
            self.write(core.StepStartedEvent(step_name=name, subagent_run_id=subagent))

    def end_step(self, name: str, agent: Call | None) -> None:
        subagent = agent.span_id if agent else None
        count = self._steps.pop((name, subagent), 0)
        if count == 1:
            self.write(core.StepFinishedEvent(step_name=name, subagent_run_id=subagent))
        elif count:
            self._steps[name, subagent] = count - 1

    def add_text(self, message_id: str, role: str, text: str, agent: Call | None) -> None:
        """`role` is `user`, `assistant` or `reasoning`."""
        if held := self._held.get(message_id):
            self._held[message_id] = max(0, held - len(text))
            text = text[held:]
        if not text:
            return
        if message_id not in self._messages:
            self._start_message(message_id, role, self.subagent(agent))
        kind = (
            core.ReasoningMessageContentEvent
            if role == "reasoning"
            else core.TextMessageContentEvent
        )
        subagent = self._messages[message_id][1]
        self.write(kind(message_id=message_id, delta=text, subagent_run_id=subagent))

    def end_message(self, message_id: str) -> None:
        if message_id not in self._messages:
            return
        role, subagent = self._messages.pop(message_id)
        if role == "reasoning":
            self.write(
                core.ReasoningMessageEndEvent(message_id=message_id, subagent_run_id=subagent)
            )
            self.write(core.ReasoningEndEvent(message_id=message_id, subagent_run_id=subagent))
        else:
            self.write(core.TextMessageEndEvent(message_id=message_id, subagent_run_id=subagent))

    def _start_message(self, message_id: str, role: str, subagent: str | None) -> None:
        self._messages[message_id] = (role, subagent)
        if role == "reasoning":
            self.write(core.ReasoningStartEvent(message_id=message_id, subagent_run_id=subagent))
            self.write(
                core.ReasoningMessageStartEvent(message_id=message_id, subagent_run_id=subagent)
            )
        else:
            self.write(
                core.TextMessageStartEvent(
                    message_id=message_id, role=role, subagent_run_id=subagent
                )
            )
