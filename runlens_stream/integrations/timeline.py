"""Turning the steps of one run into its events."""

from dataclasses import replace
from typing import Any

from runlens_stream.events.parts import without_media_bytes
from runlens_stream.explain.outcomes import WAITING
from runlens_stream.integrations.history import History, spread
from runlens_stream.integrations.offers import Offer, Offers, ToolResult
from runlens_stream.integrations.steps import ContentPolicy, Step, StepError

Event = dict[str, Any]


class Timeline:
    """Told of steps as they open and close. Event ids follow from the steps' ids."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.is_interrupted = self.is_paused = False
        self.output_tools: set[str] = set()
        self._history = History()
        self.offers = Offers()
        self._pending: dict[str, Step] = {}  # by call id
        self._resumable: dict[str, Step] = {}  # likewise, from before a pause

    @property
    def is_waiting(self) -> bool:
        return self.is_interrupted or bool(self._pending)

    def start(self, step: Step) -> list[Event]:
        data = {"name": step.name, "conversation_id": step.conversation_id}
        if self.is_paused:
            self.is_paused = False
            first = self.go_on(step.id, step.started)
        else:
            labels = {
                "session_id": step.session_id,
                "user_id": step.user_id,
                "tags": step.tags or None,
                "metadata": step.metadata or None,
            }
            first = self._event(f"{step.id}.created", "run.created", step.started, data | labels)
        return [first, self._event(f"{step.id}.run", "run.started", step.started, data)]

    def finish(self, step: Step) -> list[Event]:
        """A run that stopped to ask for approval has not succeeded, so it stays open."""
        events = [*self._denials(step), *self._approval_requests(step)]
        if (self.is_waiting or step.approval == "pending") and not step.failure:
            self._resumable, self._pending = self._resumable | self._pending, {}
            self.is_paused, self.is_interrupted = True, False
            for offer in self.offers:
                offer.has_waited = True
            return [*events, self.wait(step.id, step.ended)]
        if not step.failure:  # it went on without them, which is all that some frameworks show
            events += [
                self._ruling(replace(tool, approval="denied", ended=step.ended))
                for tool in self._resumable.values()
            ]
        events += self._abandon_offers(step)
        event_type = "run.completed"
        if step.failure:
            event_type = "run.cancelled" if step.failure.is_cancellation else "run.failed"
        data = {"name": step.name, **_error_data(step.failure)}
        if step.kind == "agent":
            data["result"] = step.output
        return [*events, self._ending(f"{step.id}.finished", event_type, step, data, None)]

    def wait(self, step_id: str, at: float | None) -> Event:
        return self._state_change(step_id, at, "running", WAITING)

    def go_on(self, step_id: str, at: float | None) -> Event:
        return self._state_change(step_id, at, WAITING, "running")

    def open(self, step: Step, parent: str | None) -> list[Event]:
        """The first events of a step. `step.id` then names the one that others point to."""
        if step.kind == "tool":
            return self._open_tool(step, parent)
        data = _naming(step)
        if step.kind == "llm":
            data |= self._history.prompt(step.id, step.input)
            return spread(self._event(step.id, "llm.requested", step.started, data, parent))
        event_type = "agent.handoff" if step.kind == "handoff" else f"{_family(step)}.started"
        return [self._event(step.id, event_type, step.started, data, parent)]

    def close(self, step: Step) -> list[Event]:
        if step.kind == "handoff":
            return []
        if step.kind == "tool" and step.approval:
            return [self._ruling(step)]
        data = _naming(step) | _error_data(step.failure)
        if step.kind == "llm":
            data |= self._answer(step)
        elif step.kind == "tool":
            data |= {"status": "succeeded", "result": without_media_bytes(step.output)}
            if step.failure:
                data |= {"status": step.failure.status, "retryable": step.failure.retryable}
        else:
            is_paused = step.approval == "pending" or (step.kind == "agent" and self.is_waiting)
            status = WAITING if is_paused and not step.failure else None
            data |= {"status": status, "result": step.output}
        action = _action(step)
        event_type = f"{_family(step)}.{action}"
        ending = self._ending(f"{step.id}.{action}", event_type, step, data, step.id)
        refused = self._abandon_offers(step, step.id) if step.kind == "agent" else []
        return [*refused, *self._denials(step), *spread(ending)]

    def _answer(self, step: Step) -> dict[str, Any]:
        for name, call_id in step.offers:
            self.offers.add(call_id, Offer(Step("tool", name, call_id=call_id), None))
        self.output_tools.update(step.output_tools)
        return {
            "usage": step.usage,
            "cost_usd": step.cost_usd,
            "cached": step.is_cached or None,
            "finish_reason": step.finish_reason,
            "attempts": step.attempts,
            "retried": step.retried or None,
            "time_to_first_token_ms": step.first_token_ms,
            **self._history.prompt(step.id, step.input),  # if it was not known at the start
            **self._history.response(step.id, step.output, is_whole=not step.failure),
        }

    def late_prompt(self, step: Step) -> list[Event]:
        """For a prompt that became known only after its call's first event."""
        data = self._history.prompt(step.id, step.input)
        if not data:
            return []
        return spread(self._event(f"{step.id}.prompt", "llm.content", step.started, data, step.id))

    def offer(self, call_id: str, offer: Offer) -> list[Event]:
        self.offers.add(call_id, offer)
        return [self._request(offer.tool, offer.parent)] if offer.is_announced else []

    def settle(self, offer: Offer) -> list[Event]:
        """End an offer that has been taken, and that no tool was seen to run."""
        tool = offer.tool
        events = []
        if asked := self._take_request(tool.call_id or ""):
            tool.id = asked
        elif not offer.is_announced:
            events.append(self._request(tool, offer.parent))
        return events + self.close(tool)

    def note_result(self, result: ToolResult, content: ContentPolicy, at: float) -> list[Event]:
        """End the call that a model is told the result of, unless its tool was seen to run."""
        offer = self.offers.take(result.call_id)
        waiting = self._pending.get(result.call_id) or self._resumable.get(result.call_id)
        if offer is None and waiting and result.outcome:
            offer = Offer(replace(waiting, approval=None), None, is_announced=True)
        if offer is None or (result.outcome == "skipped" and not offer.is_announced):
            return []
        tool = offer.tool
        failure = result.failure()
        if failure and not content.capture:
            failure = failure.without_content()
        # Frameworks tell a model of a person's refusal as they do of an error.
        if result.outcome == "refused" or (failure and offer.has_waited and not tool.failure):
            tool.approval = "denied"
        tool.failure = failure or tool.failure
        tool.output = content.keep(result.content)
        tool.ended = at
        # A tool that ran under another name may have been this one.
        is_doubtful = self.offers.has_strangers and not (offer.is_announced or tool.failure)
        return [] if is_doubtful else self.settle(offer)

    def _abandon_offers(self, agent: Step, anchor: str | None = None) -> list[Event]:
        """End what was asked for inside an agent that ends, or with no `anchor`, inside the run."""
        events = []
        for offer in self.offers:
            tool = offer.tool
            # A call that cannot run is a failure, unless all went well without an answer to it.
            is_told = offer.is_announced or (tool.failure and agent.failure)
            is_inside = anchor in (None, offer.parent)
            if is_told and is_inside and self.offers.take(tool.call_id or ""):
                unanswered = StepError("no_result", "no result was sent", status="cancelled")
                tool.failure = tool.failure or unanswered
                tool.ended = agent.ended
                events += self.settle(offer)
        return events

    def _open_tool(self, step: Step, parent: str | None) -> list[Event]:
        own_id = step.id
        offer = self.offers.take_for(step)
        step.call_id = step.call_id or (offer and offer.tool.call_id) or self._resumed_id(step)
        if offer and step.digest is None:
            step.digest, step.input = offer.tool.digest, offer.tool.input
        events = []
        if asked := self._take_request(step.call_id):
            step.id = asked  # the call that waited for approval goes on: it is not a second one
        elif offer and offer.is_announced:
            step.id = offer.tool.id
        else:
            events.append(self._request(step, parent))
        if not step.approval:
            data = _tool_data(step)
            started = self._event(f"{own_id}.started", "tool.started", step.started, data, step.id)
            events.append(started)
        return events

    def _resumed_id(self, tool: Step) -> str:
        """For a call that names no id: that of one which waited for approval, or else its own."""
        waited = (call_id for call_id, asked in self._resumable.items() if asked.name == tool.name)
        return next(waited, tool.id)

    def _request(self, tool: Step, parent: str | None) -> Event:
        data = _tool_data(tool) | {"arguments_digest": tool.digest, "arguments": tool.input}
        return self._event(tool.id, "tool.requested", tool.started, data, parent)

    def _take_request(self, call_id: str) -> str | None:
        self.offers.take(call_id)
        pending, resumable = self._pending.pop(call_id, None), self._resumable.pop(call_id, None)
        asked = pending or resumable
        return asked.id if asked else None

    def _ruling(self, step: Step) -> Event:
        data = _tool_data(step)
        if step.approval == "denied":
            data["reason"] = step.failure and step.failure.message
            return self._event(f"{step.id}.denied", "permission.denied", step.ended, data, step.id)
        self._pending[data["call_id"]] = step
        data["reason"] = WAITING
        # With the time, because one call can ask more than once.
        event_id = f"{step.id}.asked.{step.ended}"
        return self._event(event_id, "permission.evaluated", step.ended, data, step.id)

    def _approval_requests(self, agent: Step) -> list[Event]:
        if any(name in self.output_tools for name, _ in agent.unanswered):
            return []  # a streamed run stops at its answer
        events, at = [], agent.ended or agent.started
        for index, (name, call_id) in enumerate(agent.unanswered):
            if call_id not in self._pending:
                tool = Step("tool", name, f"{agent.id}.{index}", at, at)
                tool.call_id, tool.approval = call_id, "pending"
                events += [*self.open(tool, None), *self.close(tool)]
        return events

    def _denials(self, step: Step) -> list[Event]:
        return [
            self._event(
                f"{step.id}.denied.{index}",
                "permission.denied",
                step.ended,
                {"tool_name": tool_name, "call_id": call_id},
                self._take_request(call_id),
            )
            for index, (tool_name, call_id) in enumerate(step.denials)
        ]

    def _state_change(self, step_id: str, at: float | None, old: str, new: str) -> Event:
        data = {"from_state": old, "to_state": new}
        return self._event(f"{step_id}.{new}", "run.state_changed", at, data)

    def _ending(
        self, event_id: str, event_type: str, step: Step, data: dict[str, Any], parent: str | None
    ) -> Event:
        event = self._event(event_id, event_type, step.ended, data, parent)
        if step.ended is not None:
            event["duration_ms"] = round(max(0.0, step.ended - step.started) * 1000, 3)
        return event

    def _event(
        self,
        event_id: str,
        event_type: str,
        at: float | None,
        data: dict[str, Any],
        parent: str | None = None,
    ) -> Event:
        return {
            "event_id": event_id,
            "event_type": event_type,
            "timestamp": at,
            "source": self.source,
            "data": {key: value for key, value in data.items() if value is not None},
            "parent_event_id": parent,
        }


def _family(step: Step) -> str:
    return "hook" if step.kind == "guardrail" else step.kind


def _action(step: Step) -> str:
    """The second word of the event that ends a step."""
    if step.failure is None:
        return "responded" if step.kind == "llm" else "completed"
    return step.failure.status


def _naming(step: Step) -> dict[str, Any]:
    """What the first and the last event of a step both say."""
    match step.kind:
        case "agent":
            return {"agent_name": step.name}
        case "llm":
            return {"provider": step.provider, "model": step.name, "operation": step.operation}
        case "tool":
            return _tool_data(step)
        case "guardrail":
            return {"hook_name": step.name or "unknown", "kind": "guardrail"}
        case "handoff":
            return {"name": step.name, "from_agent": step.input, "to_agent": step.name}
    return {"name": step.name}


def _tool_data(step: Step) -> dict[str, Any]:
    return {"tool_name": step.name or "unknown", "call_id": step.call_id or step.id}


def _error_data(failure: StepError | None) -> dict[str, Any]:
    if failure is None:
        return {}
    return {
        "error_code": failure.code,
        "error_message": failure.message or failure.code,
        "caused_by": None if failure.is_cancellation else failure.caused_by,
    }
