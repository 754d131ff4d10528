"""Turning a run's events into AG-UI events, one at a time. The same log gives the same events.

Nothing may follow the end of an AG-UI run, and a pause is such an end. One of our runs is
therefore a series of them: another begins when it is resumed or reopened. An event that comes
late gets one for itself, which ends as the run did.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from datetime import datetime
from typing import NamedTuple

from ag_ui import core

from runlens_stream.events.catalog import DELTA
from runlens_stream.events.messages import text_of_message
from runlens_stream.events.model import MAX_SEQUENCE
from runlens_stream.explain.calls import Call, text_of
from runlens_stream.explain.conversation import Conversation, delta_kind
from runlens_stream.explain.conversation_views import StoredMessages
from runlens_stream.explain.metrics import Fields
from runlens_stream.explain.outcomes import WAITING, Outcome, outcome_after
from runlens_stream.explain.prompts import stored_messages
from runlens_stream.explain.reasons import reason_of
from runlens_stream.explain.transcript import Line, ToolUse, agent_of
from runlens_stream.explain.usage import MODEL_ENDINGS, NO_USAGE, Usage, read_usage
from runlens_stream.integrations.ag_ui.tools import ToolCalls
from runlens_stream.integrations.ag_ui.writer import Writer

_ROLES = {"reasoning": "reasoning", "text": "assistant"}  # by the kind of a part or delta


class Client(NamedTuple):
    """What a request says of the front end that sent it."""

    thread_id: str | None
    run_id: str | None
    held: Mapping[str, int]  # by message id, the characters that it has
    said: Collection[tuple[str, str]]  # its messages' roles and texts
    answered: Collection[str]  # ids of interrupts


class Translator:
    def __init__(self, run_id: str, client: Client) -> None:
        self.is_paused = False
        self._run_id = run_id
        self._client = client
        self._writer = Writer(client.thread_id or run_id, client.run_id or run_id, client.held)
        self._tools = ToolCalls(self._writer)
        self._conversation = Conversation()
        self._said = Counter(client.said)
        self._outcome: Outcome = "running"
        self._ending: Fields = {}  # the event that last changed the outcome
        self._asking: dict[Call, None] = {}  # tool calls that have asked for approval
        self._interrupts: list[core.Interrupt] = []
        self._usage: dict[tuple[str | None, str | None], Usage] = {}  # of this AG-UI run
        # By message id, until the model call ends: its deltas, and its answer's texts.
        self._streamed: defaultdict[str, list[str]] = defaultdict(list)
        self._whole: defaultdict[str, list[str]] = defaultdict(list)

    def translate(self, event: Fields) -> list[core.BaseEvent]:
        if event["sequence"] == 1 and not self._client.thread_id:
            session = text_of(event["data"], ("session_id", "conversation_id"))
            self._writer.thread_id = session or self._writer.thread_id
        known_lines = len(self._conversation.lines)
        call = self._conversation.add(event)
        self._add_call_event(event, call, self._conversation.lines[known_lines:])
        self._follow_outcome(event)
        events = self._writer.take()
        timestamp = round(datetime.fromisoformat(event["timestamp"]).timestamp() * 1000)
        for translated in events:
            translated.timestamp = timestamp
        return events

    def report_problem(self, problem: Fields) -> list[core.BaseEvent]:
        self._writer.write(core.CustomEvent(name="stream.problem", value=problem))
        self._end_unless_running()
        return self._writer.take()

    def give_up(self, code: str, message: str) -> list[core.BaseEvent]:
        self._writer.end_run(core.RunErrorEvent(code=code, message=message))
        return self._writer.take()

    def _add_call_event(self, event: Fields, call: Call, lines: list[Line]) -> None:
        if event["event_type"] == DELTA:
            self._add_delta(event["data"], call)
            return
        is_first = event["sequence"] == call.start_sequence
        is_last = event["sequence"] == call.end_sequence
        is_step = call.kind not in ("event", "tool", "agent")
        if call.kind == "agent" and is_first:
            self._writer.subagent(call, self._tools.id_of(self._tool_of(call.parent)))
        elif is_step and is_first:
            self._writer.start_step(call.name or call.kind, agent_of(call))
        if call in self._conversation.uses:
            self._tools.rename(call, self._conversation.uses[call])
        self._add_lines(event, [line for line in lines if not _is_answer(line)])
        if call.kind == "llm":
            self._add_model_event(event, call)
        self._add_lines(event, [line for line in lines if _is_answer(line)])
        if call.kind == "tool":
            self._add_tool_event(event, call)
        elif call.kind == "agent" and is_last:
            error = None if call.status == "succeeded" else call.error or call.status
            self._writer.end_subagent(call, error, is_paused=event["data"].get("status") == WAITING)
        elif _is_custom(event, call):
            self._add_custom(event, call)
        if is_step and is_last:
            self._writer.end_step(call.name or call.kind, agent_of(call))

    def _add_delta(self, data: Fields, call: Call) -> None:
        text = data.get("text")
        if call.status != "open" or not isinstance(text, str) or not text:
            return
        kind = delta_kind(data)
        if kind == "text":
            self._writer.end_message(self._message_id(call, "reasoning"))
        self._streamed[self._message_id(call, kind)].append(text)
        self._writer.add_text(self._message_id(call, kind), _ROLES[kind], text, agent_of(call))

    def _add_model_event(self, event: Fields, call: Call) -> None:
        for message in stored_messages(event, "response"):
            for part in message["parts"]:
                if part["type"] in _ROLES:
                    self._whole[self._message_id(call, part["type"])].append(part["content"])
        if event["event_type"] not in MODEL_ENDINGS:
            return
        for kind, role in _ROLES.items():
            message_id = self._message_id(call, kind)
            streamed = "".join(self._streamed.pop(message_id, ()))
            whole = "".join(self._whole.pop(message_id, ()))
            if whole.startswith(streamed):  # otherwise: what was sent cannot be taken back
                self._writer.add_text(message_id, role, whole[len(streamed) :], agent_of(call))
            self._writer.end_message(message_id)
        if (usage := read_usage(event["data"])) != NO_USAGE:
            model = (text_of(event["data"], ("provider",)), call.name)
            self._usage[model] = self._usage.get(model, NO_USAGE).plus(usage)

    def _add_lines(self, event: Fields, lines: list[Line]) -> None:
        stored = StoredMessages()
        stored.events[event["sequence"]] = event
        for line in lines:
            if line.source is None or line.role == "system":
                continue
            parts = stored.parts_of(line)
            if line.is_result:
                self._tools.answer(line.tools[0], parts[0]["response"])
                continue
            agent = line.origin.agent
            if line.origin.call and _is_answer(line):
                message_id = self._message_id(line.origin.call, "text")  # which has its text by now
            else:
                message_id = f"{self._run_id}:{line.index}"
                self._add_message(message_id, line, text_of_message({"parts": parts}))
            calls = [part for part in parts if part["type"] == "tool_call"]
            for use, part in zip(line.tools, calls, strict=True):
                self._tools.announce(use, part, message_id, agent)

    def _add_message(self, message_id: str, line: Line, text: str) -> None:
        if not line.is_answer and self._said[line.role, text] > 0:
            self._said[line.role, text] -= 1  # the front end has this history, under its own ids
            return
        role = "assistant" if line.role == "assistant" else "user"
        self._writer.add_text(message_id, role, text, line.origin.agent)
        self._writer.end_message(message_id)

    def _message_id(self, call: Call, kind: str) -> str:
        """A client may hold several runs, and an event's id is unique only in its own."""
        return f"{self._run_id}:{call.span_id}:{kind}"

    def _tool_of(self, call: Call | None) -> ToolUse | Call | None:
        return self._conversation.uses.get(call, call) if call else None

    def _add_tool_event(self, event: Fields, call: Call) -> None:
        tool = self._conversation.uses.get(call, call)
        part = stored_messages(event, "arguments")[0]["parts"][0]
        self._tools.announce(tool, part, self._message_id(call, "call"), agent_of(call))
        if event["event_type"] == "permission.evaluated" and event["data"].get("reason") == WAITING:
            self._asking[call] = None
        elif event["sequence"] == call.end_sequence:
            self._tools.close(tool, call)

    def _add_custom(self, event: Fields, call: Call) -> None:
        data = {k: v for k, v in event["data"].items() if k not in ("prompt", "response")}
        subagent = self._writer.subagent(agent_of(call))
        self._writer.write(
            core.CustomEvent(name=event["event_type"], value=data, subagent_run_id=subagent)
        )

    def _follow_outcome(self, event: Fields) -> None:
        outcome = outcome_after(self._outcome, event["event_type"], event["data"])
        if outcome != self._outcome or outcome == "running":
            self._writer.start_run()
        if outcome != self._outcome:
            self._outcome = outcome
            self._ending = event
            self._interrupts = self._new_interrupts(event) if outcome == "waiting" else []
            # One that the client has answered is waited out, since the agent is about to go on.
            self.is_paused = any(i.id not in self._client.answered for i in self._interrupts)
        self._end_unless_running()

    def _new_interrupts(self, event: Fields) -> list[core.Interrupt]:
        calls = [call for call in self._asking if call.status == "open"]
        self._asking.clear()
        interrupts = [
            core.Interrupt(
                id=f"{event['event_id']}:{number}",
                reason="tool_call",
                message=f"{call.name} is waiting for approval",
                tool_call_id=self._tools.id_of(self._tool_of(call)),
            )
            for number, call in enumerate(calls)
        ]
        return interrupts or [core.Interrupt(id=event["event_id"], reason="input_required")]

    def _end_unless_running(self) -> None:
        goes_on = self._outcome == "running" or (self._outcome == "waiting" and not self.is_paused)
        if self._writer.is_open and not goes_on:
            self._writer.end_run(self._run_ending(), is_paused=self.is_paused)
            self._usage.clear()

    def _run_ending(self) -> core.BaseEvent:
        data = self._ending["data"]
        usage = [_token_usage(*model, counts) for model, counts in self._usage.items()] or None
        if self._outcome == "failed":
            message = reason_of(data) or "The run failed."
            return core.RunErrorEvent(
                message=message, code=text_of(data, ("error_code",)), usage=usage
            )
        outcome: core.RunFinishedOutcome = core.RunFinishedSuccessOutcome()
        if self._outcome == "cancelled":
            outcome = core.RunFinishedCancelledOutcome()
        elif self._outcome == "waiting":
            outcome = core.RunFinishedInterruptOutcome(interrupts=self._interrupts)
        return core.RunFinishedEvent(
            thread_id=self._writer.thread_id,
            run_id=self._writer.run_id,
            result=data.get("result"),
            outcome=outcome,
            usage=usage,
        )


def _is_answer(line: Line) -> bool:
    return line.source is not None and line.source.key == "response"


def _is_custom(event: Fields, call: Call) -> bool:
    """Whether AG-UI has no word for it: an event of no call, or the failure of a step."""
    if call.kind == "event":
        return not event["event_type"].startswith(("run.", "prompt.assembled", "llm.content"))
    return call.kind != "agent" and call.status not in ("open", "succeeded")


def _token_usage(provider: str | None, model: str | None, usage: Usage) -> core.TokenUsage:
    counts = Usage(*(count and min(count, MAX_SEQUENCE) for count in usage))
    return core.TokenUsage(
        provider=provider,
        model=model,
        input_tokens=counts.input_tokens,
        output_tokens=counts.output_tokens,
        total_tokens=counts.total_tokens,
        reasoning_tokens=counts.reasoning_tokens,
        cached_input_tokens=counts.cache_read_tokens,
        cache_write_input_tokens=counts.cache_write_tokens,
    )
