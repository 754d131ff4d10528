"""Turning the steps of one run into its events."""

from collections import deque
from dataclasses import replace
from typing import Any

from runlens_stream.explain.summary import WAITING
from runlens_stream.integrations.steps import Step, StepError

Event = dict[str, Any]

_REMEMBERED_OFFERS = 256


class Timeline:
    """Told of steps as they open and close. Event ids follow from the steps' ids."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.is_interrupted = self.is_paused = False
        self.output_tools: set[str] = set()
        self._offers: deque[tuple[str, str]] = deque(maxlen=_REMEMBERED_OFFERS)
        self._pending: dict[str, Step] = {}  # by call id
        self._resumable: dict[str, Step] = {}  # likewise, from before a pause

    @property
    def is_waiting(self) -> bool:
        return self.is_interrupted or bool(self._pending)

    def start(self, step: Step) -> list[Event]:
        data = {"name": step.name, "conversation_id": step.conversation_id}
        if self.is_paused:
            self.is_paused = False
            first = self._state_change(step, step.started, WAITING, "running")
        else:
            first = self._event(f"{step.id}.created", "run.created", step.started, data)
        return [first, self._event(f"{step.id}.run", "run.started", step.started, data)]

    def finish(self, step: Step) -> list[Event]:
        """A run that stopped to ask for approval has not succeeded, so it stays open."""
        events = [*self._denials(step), *self._approval_requests(step)]
        if (self.is_waiting or step.approval == "pending") and not step.failure:
            self._resumable, self._pending = self._resumable | self._pending, {}
            self.is_paused, self.is_interrupted = True, False
            return [*events, self._state_change(step, step.ended, "running", WAITING)]
        if not step.failure:  # it went on without them, which is all that some frameworks show
            events += [
                self._ruling(replace(tool, approval="denied", ended=step.ended))
                for tool in self._resumable.values()
            ]
        event_type = "run.failed" if step.failure else "run.completed"
        data = {"name": step.name, **_error_data(step.failure)}
        if step.kind == "agent":
            data["result"] = step.output
        return [*events, self._ending(f"{step.id}.finished", event_type, step, data, None)]

    def open(self, step: Step, parent: str | None) -> list[Event]:
        """The first events of a step. `step.id` then names the one that others point to."""
        if step.kind == "tool":
            return self._open_tool(step, parent)
        data: dict[str, Any]
        if step.kind == "agent":
            event_type, data = "agent.started", {"agent_name": step.name}
        else:
            event_type = "llm.requested"
            data = {"provider": step.provider, "model": step.name, "prompt": step.input}
        return [self._event(step.id, event_type, step.started, data, parent)]

    def close(self, step: Step) -> list[Event]:
        data: dict[str, Any] = _error_data(step.failure)
        action = "failed" if step.failure else "completed"
        if step.kind == "agent":
            status = WAITING if self.is_waiting and not step.failure else None
            data |= {"agent_name": step.name, "status": status, "result": step.output}
        elif step.kind == "llm":
            self._offers.extend(step.offers)
            self.output_tools.update(step.output_tools)
            action = "failed" if step.failure else "responded"
            data |= {"provider": step.provider, "model": step.name, "usage": step.usage}
            data["response"] = step.output
        elif step.approval:
            return [self._ruling(step)]
        else:
            data |= _tool_data(step) | {"status": "succeeded", "result": step.output}
            if step.failure:
                data |= {"status": step.failure.status, "retryable": step.failure.retryable}
        ending = self._ending(f"{step.id}.{action}", f"{step.kind}.{action}", step, data, step.id)
        return [*self._denials(step), ending]

    def _open_tool(self, step: Step, parent: str | None) -> list[Event]:
        step.call_id = call_id = step.call_id or self._take_offer(step.name) or step.id
        own_id, data, events = step.id, _tool_data(step), []
        if asked := self._take_request(call_id):
            step.id = asked  # the call that waited for approval goes on: it is not a second one
        else:
            details = {"arguments_digest": step.digest, "arguments": step.input}
            events = [self._event(step.id, "tool.requested", step.started, data | details, parent)]
        if not step.approval:
            started = self._event(f"{own_id}.started", "tool.started", step.started, data, step.id)
            events.append(started)
        return events

    def _take_offer(self, tool_name: str | None) -> str | None:
        """Some frameworks put a call's id only on the model's answer."""
        for offer in tuple(self._offers):
            if offer[0] == tool_name:
                self._offers.remove(offer)
                return offer[1]
        return None

    def _take_request(self, call_id: str) -> str | None:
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

    def _state_change(self, step: Step, at: float | None, old: str, new: str) -> Event:
        data = {"from_state": old, "to_state": new}
        return self._event(f"{step.id}.{new}", "run.state_changed", at, data)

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


def _tool_data(step: Step) -> dict[str, Any]:
    return {"tool_name": step.name or "unknown", "call_id": step.call_id or step.id}


def _error_data(failure: StepError | None) -> dict[str, Any]:
    if failure is None:
        return {}
    return {"error_code": failure.code, "error_message": failure.message or failure.code}
