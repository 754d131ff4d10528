"""The events of a run with content, as the contract describes them."""

from tests.support.events import step


def says(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def ask(call, *prompt, parent=None):
    return step("llm.requested", call, parent, model="small-model", prompt=list(prompt))


def delta(call, text, kind="text"):
    return step("llm.delta", None, call, kind=kind, text=text)


def answer(call, text, *parts, **data):
    message = says("assistant", text)
    message["parts"] += parts
    return step("llm.responded", None, call, response=[message], **data)


def tool_call(call_id, name, **arguments):
    return {"type": "tool_call", "id": call_id, "name": name, "arguments": arguments}


def tool_step(action, call_id, name, **data):
    event_id, parent = (call_id, None) if action == "requested" else (None, call_id)
    return step(f"tool.{action}", event_id, parent, tool_name=name, call_id=call_id, **data)


def turns(first, last):
    """Two messages each, of varying height."""
    events = []
    for number in range(first, last + 1):
        lines = "\nand a line" * (number % 5)
        events.append(ask(f"turn{number}", says("user", f"Question {number}.")))
        events.append(answer(f"turn{number}", f"Answer {number}.{lines}"))
    return events
