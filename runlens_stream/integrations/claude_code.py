"""Claude Code's HTTP hooks as events: one run for each prompt."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, Field

from runlens_stream.bus.event_bus import EventBus
from runlens_stream.errors import RunLensError
from runlens_stream.events.entries import START
from runlens_stream.events.model import check_run_id
from runlens_stream.events.timestamps import format_timestamp
from runlens_stream.explain.call_tree import CallTree
from runlens_stream.explain.calls import Call
from runlens_stream.explain.outcomes import WAITING
from runlens_stream.integrations.hook_queue import HookQueue, may_pass
from runlens_stream.integrations.steps import ContentPolicy, Step, StepError, new_event_id
from runlens_stream.integrations.timeline import Event, Timeline
from runlens_stream.stores.base import RunInfo
from runlens_stream.stores.reading import read_records

SOURCE = "claude-code"
_SESSIONS = "claude-code/sessions-1"  # a session's id to its unfinished run
_NAME = "Claude Code"
_ASKING = "permission.evaluated"
_TURN_HOOKS = ("UserPromptSubmit", "Stop", "StopFailure")

_Id = Annotated[str, Field(min_length=1, max_length=256, pattern=r"^[^\x00-\x1f]*$")]


class Hook(BaseModel):
    """What Claude Code posts. Other fields are ignored."""

    hook_event_name: str
    session_id: _Id
    cwd: str | None = None
    prompt_id: _Id | None = None
    agent_id: _Id | None = None
    agent_type: str | None = None
    prompt: Any = None
    tool_name: str | None = None
    tool_use_id: _Id | None = None
    tool_input: Any = None
    tool_response: Any = None
    duration_ms: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    reason: str | None = None
    error: str | None = None
    error_details: Any = None
    is_interrupt: bool | None = None
    last_assistant_message: Any = None

    @property
    def run_id(self) -> str:
        turn = f"-{self.prompt_id}" if self.prompt_id else ""
        return check_run_id(f"claude-{self.session_id}{turn}")


@dataclass(slots=True)
class _Arrival:
    hook: Hook
    at: float
    events: list[Event] | None = None  # kept, so that another attempt repeats their ids


class ClaudeCode:
    def __init__(self, bus: EventBus) -> None:
        self._bus = bus
        self._store = bus.store
        self._state = bus.store.state
        self._queue = HookQueue(bus, SOURCE)

    async def accept(self, hook: Hook, content: Callable[[], Awaitable[ContentPolicy]]) -> None:
        """Returns once the hook is stored. Claude Code waits, so otherwise this soon raises."""
        arrival = _Arrival(hook, time.time())
        size = len(repr(hook))
        await self._queue.put(
            hook.session_id, hook.run_id, lambda: self._publish(arrival, content), size
        )

    async def _publish(
        self, arrival: _Arrival, content: Callable[[], Awaitable[ContentPolicy]]
    ) -> None:
        hook = arrival.hook
        run_id = hook.run_id
        if arrival.events is None:
            if hook.hook_event_name in ("UserPromptSubmit", "SessionEnd"):
                await self._change_turn(hook, run_id, arrival.at)
            events = await self._events(hook, run_id, await content(), arrival.at)
            arrival.events = _stamped(events, arrival.at)
        if arrival.events:
            drafts = self._bus.draft(run_id, arrival.events, None, workspace=hook.cwd)
            await self._bus.publish_drafts(run_id, drafts)
        if hook.hook_event_name in ("Stop", "StopFailure"):
            await self._state.commit([(_SESSIONS, hook.session_id, None)])

    async def _change_turn(self, hook: Hook, run_id: str, at: float) -> None:
        """An interrupt fires no Stop: it shows only in what comes next."""
        is_over = hook.hook_event_name == "SessionEnd"
        previous = await self._state.get(_SESSIONS, hook.session_id)
        cause = "the session ended" if is_over else "another prompt followed"
        for unfinished in {previous, run_id} if is_over else {previous} - {run_id}:
            try:
                if unfinished:
                    await self._end_turn(unfinished, cause, at)
            except RunLensError as error:
                if may_pass(error):
                    raise
                self._bus.observer_errors.record(SOURCE, error, unfinished)  # the next turn goes on
        await self._state.commit([(_SESSIONS, hook.session_id, None if is_over else run_id)])

    async def _end_turn(self, run_id: str, cause: str, at: float) -> None:
        run = await self._store.run(run_id)
        if run is None or run.finished:
            return
        events = [_abandon(call) for call in reversed(await self._open_calls(run_id))]
        # It was interrupted, or it ended while we could not hear.
        data = {"name": _NAME, "reason": f"{cause}, and no hook had reported the turn's end"}
        events.append(_event("run.cancelled", data, None))
        await self._bus.publish_batch(run_id, _stamped(events, at), lenient=True)

    async def _events(
        self, hook: Hook, run_id: str, content: ContentPolicy, at: float
    ) -> list[Event]:
        timeline = Timeline(SOURCE)
        session = hook.session_id
        turn = Step("agent", _NAME, "turn", conversation_id=session, session_id=session)
        created, started = timeline.start(turn)
        match hook.hook_event_name:
            case "UserPromptSubmit":
                events = [] if hook.prompt_id else [started | {"event_id": None}]
                if content.capture:
                    events.append(_event("prompt.assembled", {"prompt": hook.prompt}, None))
            case "PreToolUse":
                parent = hook.agent_id and f"agent-{hook.agent_id}"
                # Only the request: Claude Code asks for permission after this hook.
                events = timeline.open(_tool(hook, content), parent)[:1]
            case "PostToolUse" | "PostToolUseFailure" | "PermissionDenied":
                events = [
                    e | {"duration_ms": hook.duration_ms}
                    for e in timeline.close(_tool(hook, content))
                ]
            case "PermissionRequest":
                events = [_permission_request(hook, content, await self._open_calls(run_id))]
            case "SubagentStart":
                events = timeline.open(_subagent(hook, content), None)
            case "SubagentStop":
                events = timeline.close(_subagent(hook, content))
            case "Stop" | "StopFailure":
                # A subagent's calls may go on in the background.
                calls = [
                    c for c in await self._open_calls(run_id) if c.kind == "tool" and not c.parent
                ]
                events = [*map(_abandon, calls), *timeline.finish(_turn(hook, content))]
            case _:
                return []
        run = await self._store.run(run_id)
        if hook.hook_event_name not in _TURN_HOOKS:
            events = await self._with_state_change(run, events, at)
        if run:
            return events
        # Any hook may be the first that we hear of. Their fixed ids settle a race of two servers.
        return [created, started, *events] if hook.prompt_id else [created, *events]

    async def _with_state_change(
        self, run: RunInfo | None, events: list[Event], at: float
    ) -> list[Event]:
        """No hook reports a person's answer, so the wait is over when what follows shows it."""
        outcome = run.summary.outcome if run else "running"
        timeline = Timeline(SOURCE)
        if events[-1]["event_type"] == _ASKING:
            return [*events, timeline.wait(new_event_id(), at)] if outcome == "running" else events
        if run is None or outcome != "waiting":
            return events
        tree = await self._calls(run.run_id)
        for sequence, event in enumerate(_stamped(events, at), run.head.sequence + 1):
            stored = {"sequence": sequence, "timestamp": format_timestamp(at), "duration_ms": None}
            tree.add(event | stored)
        if any(_awaits_answer(call, tree) for call in tree.open):
            return events
        return [timeline.go_on(new_event_id(), at), *events]

    async def _calls(self, run_id: str) -> CallTree:
        tree = CallTree()
        if run := await self._store.run(run_id):
            async for record in read_records(self._store, run_id, START, run.head):
                tree.add(record.fields())
        return tree

    async def _open_calls(self, run_id: str) -> list[Call]:
        tree = await self._calls(run_id)
        return [call for call in tree.open if call.kind in ("tool", "agent")]


def _awaits_answer(call: Call, tree: CallTree) -> bool:
    """A refused call gets no hook at all: its agent just goes on to another, or ends."""
    asked_at, last_type = call.steps[-1]
    if last_type != _ASKING or (call.parent and call.parent not in tree.open):
        return False
    later = tree.calls[tree.index_after(asked_at) :]
    return not any(other.kind == "tool" and other.parent is call.parent for other in later)


def _tool(hook: Hook, content: ContentPolicy) -> Step:
    step = Step("tool", hook.tool_name, hook.tool_use_id or new_event_id())
    content.take_arguments(step, hook.tool_input)
    step.output = content.keep(hook.tool_response)
    if hook.hook_event_name == "PermissionDenied":
        step.approval, step.failure = "denied", StepError("denied", hook.reason)
    elif hook.hook_event_name == "PostToolUseFailure" and hook.is_interrupt:
        step.failure = StepError("interrupted", "the user interrupted it", status="cancelled")
    elif hook.hook_event_name == "PostToolUseFailure":
        # After its first line comes the command's output, which is content.
        message = hook.error if content.capture else (hook.error or "").partition("\n")[0]
        step.failure = StepError("tool_error", message)
    return step


def _answer(hook: Hook, content: ContentPolicy) -> object:
    """As it was said, even if that is JSON."""
    return hook.last_assistant_message if content.capture else None


def _subagent(hook: Hook, content: ContentPolicy) -> Step:
    step = Step("agent", hook.agent_type, f"agent-{hook.agent_id}")
    step.output = _answer(hook, content)
    return step


def _turn(hook: Hook, content: ContentPolicy) -> Step:
    step = Step("agent", _NAME, output=_answer(hook, content))
    if hook.hook_event_name == "StopFailure":
        details = hook.error_details and str(hook.error_details)
        step.failure = StepError(hook.error or "error", details or None)
    return step


def _permission_request(hook: Hook, content: ContentPolicy, calls: list[Call]) -> Event:
    """It has no tool_use_id, so its call is the latest open one with the same tool and input."""
    arguments = hash(repr(content.digest(hook.tool_input)))
    alike = [call for call in reversed(calls) if call.name == hook.tool_name]
    call = next(
        (call for call in alike if call.arguments == arguments), alike[0] if alike else None
    )
    data = {"tool_name": hook.tool_name, "call_id": call and call.call_id, "reason": WAITING}
    return _event(_ASKING, data, call.span_id if call else None)


def _abandon(call: Call) -> Event:
    """A call with no end was denied or cancelled, or its hook was lost. None shows a failure."""
    data = {
        f"{call.kind}_name": call.name,
        "call_id": call.call_id,
        "reason": "no hook had reported its end when the turn ended",
    }
    event = _event(f"{call.kind}.cancelled", data, call.span_id)
    return event | {"event_id": f"{call.span_id}.cancelled"}


def _stamped(events: list[Event], at: float) -> list[Event]:
    """With ids, and with the time at which the hook came, however late it is stored."""
    return [
        event | {"event_id": event.get("event_id") or new_event_id(), "timestamp": at}
        for event in events
    ]


def _event(event_type: str, data: dict[str, Any], parent: str | None) -> Event:
    return {"event_type": event_type, "source": SOURCE, "data": data, "parent_event_id": parent}
