import asyncio

import pytest

from runlens_stream.settings.opening import open_search_index
from tests.support.conversations import delta, said
from tests.support.events import send, step
from tests.support.servers import run_command, serving
from tests.support.waiting import eventually


@pytest.fixture
async def index(any_bus):
    """Read directly, since a search would do the indexing itself."""
    index = open_search_index(any_bus.store)
    yield index
    await index.close()


@pytest.mark.parametrize("pause", [0.05, 0], ids=["steady", "saturated"])
async def test_indexing_goes_on_while_events_keep_coming(any_bus, index, pause):
    async def publish():
        while True:
            await any_bus.publish("run", "note")
            await asyncio.sleep(pause)

    async def has_indexed_40():
        position = (await index.positions()).get("run")
        return position and position.sequence >= 40

    async with serving(any_bus), asyncio.TaskGroup() as group:
        publishing = group.create_task(publish())
        await eventually(has_indexed_40)
        publishing.cancel()


async def test_an_index_of_another_version_is_made_anew(bus, root, monkeypatch):
    await bus.publish("run", "note", {"text": "needle"})
    assert "needle" in run_command("search", "needle", "--root", root).stdout
    monkeypatch.setattr("runlens_stream.stores.local.search.SEARCH_FORMAT", 1000)
    index = open_search_index(bus.store)
    assert await index.positions() == {}
    async with serving(bus):
        assert (await eventually(index.positions))["run"].sequence == 1
    await index.close()


async def test_an_answer_is_found_once_however_long_and_its_deltas_never(any_api):
    texts = [" ".join(f"w{part}x{n}" for n in range(27_000)) for part in range(4)]  # 0.9 MB
    events = [
        step("llm.requested", "ask"),
        delta("ask", "w3x26999"),
        step("llm.responded", "answer", "ask", response=[said("assistant", *texts)]),
    ]
    await send(any_api, events)

    async def found(**query):
        async def complete():
            page = (await any_api.get("/api/search", params=query)).json()
            return not page["indexing"] and page

        return [event["event_id"] for event in (await eventually(complete))["events"]]

    assert await found(q="w3x26999") == await found(q='"w0x1 w0x2"') == ["answer"]
    assert await found(event_type="llm.*") == ["answer", "ask"]
    assert await found(event_type="!llm.responded") == ["ask"]
