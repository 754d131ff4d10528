"""An alert that waits for a recovery goes out exactly when the diagnosis finds none."""

import pytest

from runlens_stream import Settings
from runlens_stream.alerts.rehearsal import replay
from tests.support.clients import http_client
from tests.support.logs import FAILURE
from tests.support.servers import serving
from tests.support.waiting import eventually


def step(event_type, event_id=None, parent=None, **data):
    return {"event_type": event_type, "event_id": event_id, "parent_event_id": parent, "data": data}


def tool(action, call_id):
    return step(f"tool.{action}", **FAILURE | {"call_id": call_id})


def hook(action, event_id=None, parent=None):
    return step(f"hook.{action}", event_id, parent, hook_name="lint")


ASK_A, ASK_B = step("llm.requested", "a"), step("llm.requested", "b")
A_FAILS, B_ANSWERS = step("llm.failed", parent="a"), step("llm.responded", parent="b")
RECOVERED = {
    "model-retry": [ASK_A, A_FAILS, ASK_B, B_ANSWERS],
    "tool-retry": [tool("started", "1"), tool("failed", "1"), tool("completed", "2")],
    "recovery": [tool("failed", "1"), step("recovery.started"), step("recovery.completed")],
    "bare-recovery": [tool("failed", "1"), step("recovery.completed")],
}
NOT_RECOVERED = {
    "parallel-models": [ASK_A, ASK_B, A_FAILS, B_ANSWERS],
    "parallel-models-with-no-parents": [ASK_A, ASK_B, step("llm.failed"), step("llm.responded")],
    "parallel-hooks": [
        *(hook("started", "1"), hook("started", "2")),
        *(hook("failed", parent="1"), hook("completed", parent="2")),
    ],
    "parallel-tools": [tool("started", "2"), tool("failed", "1"), tool("completed", "2")],
    "recovery-of-another": [
        *(tool("failed", "1"), step("artifact.rejected", path="a.md")),
        *(step("recovery.started"), step("recovery.completed")),
    ],
}


@pytest.mark.parametrize("is_restarted", [False, True])
async def test_alerts_and_the_diagnosis_agree_on_what_was_recovered(
    new_bus, receiver, is_restarted
):
    rule = {
        "name": "unrecovered",
        "on": ["llm.failed", "tool.failed", "hook.failed"],
        "unless_recovered_within": "1h",
        "webhook": f"{receiver.url}/hook",
    }
    runs = RECOVERED | NOT_RECOVERED  # in this order, so that a wrong alert is not the last
    bus = await new_bus()
    async with serving(bus, alerts=[rule]):
        await eventually(lambda: bus.store.state.items("consumers"))
        if is_restarted:
            for run_id, events in runs.items():
                await bus.publish_batch(run_id, events[:-1])

            async def holds_all():
                return len(await bus.store.state.items("alerts/memories")) == len(runs)

            await eventually(holds_all)

    bus = await new_bus()
    async with serving(bus, alerts=[rule]) as url, http_client(url) as api:
        unrecovered = []
        for run_id, events in runs.items():
            await bus.publish_batch(run_id, events[-1:] if is_restarted else events)
            await bus.publish(run_id, "run.completed")
            diagnosis = (await api.get(f"/api/runs/{run_id}/diagnosis")).json()
            unrecovered += [run_id] * ("1 failure not recovered" in diagnosis["summary"])
            await bus.publish(run_id, "run.failed")  # which sends what is held
        alerted = [body["run_id"] for body in await receiver.bodies(len(NOT_RECOVERED))]
    rehearsed = [f.event["run_id"] async for f in replay(bus.store, Settings(alerts=[rule]))]
    assert sorted(unrecovered) == sorted(alerted) == rehearsed == sorted(NOT_RECOVERED)
