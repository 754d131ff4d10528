"""Made-up runs, written one step a line."""

from runlens_stream.explain.facts import Facts
from tests.support.logs import FAILURE, event


def events(*steps):
    """Each step is a type, or (type, data, parent's sequence, duration). One second apart."""
    made = []
    for sequence, step in enumerate(steps, 1):
        event_type, data, parent, duration = (
            *((step,) if isinstance(step, str) else step),
            None,
            None,
            None,
        )[:4]
        time = f"2026-11-03T09:{sequence // 60:02}:{sequence % 60:02}Z"
        made.append(
            event(
                sequence,
                event_type,
                data,
                timestamp=time,
                parent_event_id=parent and f"e{parent}",
                duration_ms=duration,
            )
        )
    return made


def facts_of(*steps):
    facts = Facts()
    for fields in events(*steps):
        facts.add(fields)
    return facts


def tool(action, call_id, name="read", parent=None, **data):
    return (
        f"tool.{action}",
        (FAILURE if action == "failed" else {}) | {"tool_name": name, "call_id": call_id} | data,
        parent,
    )


def answer(**usage):
    return "llm.responded", {"usage": usage}
