from tests.support.logs import FAILURE
from tests.support.waiting import eventually


async def fail(bus, event_id, run_id="run"):
    await bus.publish(run_id, "tool.failed", FAILURE, event_id=event_id)


async def listed(api, status, count=1):
    async def enough():
        alerts = (await api.get("/api/alerts", params={"status": status})).json()["alerts"]
        return len(alerts) >= count and alerts

    return await eventually(enough)


def event_ids(bodies):
    return [body["event"]["event_id"] for body in bodies]
