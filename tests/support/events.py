"""The events that an agent sends."""

from urllib.parse import quote

from tests.support.logs import FAILURE


def step(event_type, event_id=None, parent=None, **data):
    named = {"event_id": event_id} if event_id else {}
    return {"event_type": event_type, "parent_event_id": parent, "data": data} | named


PAUSE = step("run.state_changed", from_state="running", to_state="waiting_for_approval")
RESUME = step("run.state_changed", from_state="waiting_for_approval", to_state="running")


def failed_run():
    """Events 1 to 8, in four rows of the waterfall."""
    call = {"tool_name": "read", "call_id": "c1"}
    return [
        step("run.started", name="Quarterly report"),
        step("llm.requested", "ask", model="small-model"),
        step("llm.responded", None, "ask", usage={"input_tokens": 1200, "output_tokens": 34}),
        step("tool.requested", "call", **call, arguments={"file": "sales.csv"}),
        step("permission.allowed", None, "call", **call),
        step("tool.started", None, "call", **call),
        step("tool.failed", None, "call", **FAILURE, error_message="the disk is gone"),
        step("run.failed"),
    ]


async def send(api, events, run_id="run"):
    answer = await api.post(f"/api/runs/{quote(run_id, safe='')}/events", json=events)
    assert answer.status_code == 201, answer.text
