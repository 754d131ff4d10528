"""Messages, and the events of an agent that stores each of them once."""

import itertools

from runlens_stream.events.messages import as_messages
from runlens_stream.integrations.history import History, spread
from tests.support.events import step


def said(role, *parts):
    parts = [{"type": "text", "content": p} if isinstance(p, str) else p for p in parts]
    return {"role": role, "parts": parts}


def thought(content):
    return {"type": "reasoning", "content": content}


def asks(call_id, name="read", **arguments):
    return {"type": "tool_call", "id": call_id, "name": name, "arguments": arguments}


def result(call_id, response):
    return said("tool", {"type": "tool_call_response", "id": call_id, "response": response})


def plain(messages):
    return [{"role": message["role"], "parts": message["parts"]} for message in messages]


def delta(call, text, kind="text"):
    return step("llm.delta", None, call, kind=kind, text=text)


def tool_events(call_id, name="read", parent=None, arguments=None, **ending):
    """A whole call, which has failed if `ending` has an `error_message`."""
    call = {"tool_name": name, "call_id": call_id}
    event_id = f"tool-{next(_numbers)}"
    asked = step("tool.requested", event_id, parent, **call, arguments=arguments or {})
    if "error_message" not in ending:
        return [asked, step("tool.completed", None, event_id, **call, **ending)]
    failure = {"status": "failed", "error_code": "Error", "retryable": False}
    return [asked, step("tool.failed", None, event_id, **call, **failure, **ending)]


def numbered(events):
    """As a fold gets them from a store."""
    defaults = {"timestamp": "2026-01-01T00:00:00Z", "duration_ms": None, "source": "test"}
    return [
        defaults | {"event_id": f"e{sequence}", "sequence": sequence} | event
        for sequence, event in enumerate(events, 1)
    ]


_numbers = itertools.count()


class Agent:
    def __init__(self):
        self.history = History()
        self.events = []

    def ask(self, prompt, parent=None):
        call = f"call-{next(_numbers)}"
        data = self.history.prompt(call, as_messages(prompt))
        self._emit(step("llm.requested", call, parent, model="m", **data))
        return call

    def answer(self, call, *messages):
        data = self.history.response(call, as_messages(messages, "assistant"))
        self._emit(step("llm.responded", f"{call}.responded", call, **data))

    def turn(self, prompt, answer, parent=None):
        call = self.ask(prompt, parent)
        self.answer(call, answer)
        return call

    def _emit(self, event):
        self.events += spread(event | {"timestamp": "2026-01-01T00:00:00Z", "source": "test"})
