import asyncio
import gzip
import tracemalloc

import pytest
from fastapi import FastAPI

from runlens_stream import EventConflictError, Settings, create_app
from tests.support.clients import http_client
from tests.support.logs import append, line, notes
from tests.support.servers import serving, serving_app

EVENTS = "/api/runs/run/events"
JSON = {"Content-Type": "application/json"}


def error(response):
    return response.status_code, response.json()["error"]["code"]


async def test_an_object_an_array_ndjson_and_gzip_are_all_published(any_api):
    ndjson = b'\xef\xbb\xbf{"event_type":"c"}\r\n\r\n{"event_type":"d"}\r\n'
    replies = [
        await any_api.post(EVENTS, json={"event_type": "a", "event_id": "first"}),
        await any_api.post(
            EVENTS, json=[{"event_type": "b"}, {"event_type": "a", "event_id": "first"}]
        ),
        await any_api.post(
            EVENTS, content=ndjson, headers={"Content-Type": "application/x-ndjson"}
        ),
        await any_api.post(
            EVENTS,
            content=gzip.compress(b'{"event_type":"e"}'),
            headers=JSON | {"Content-Encoding": "gzip"},
        ),
    ]
    assert {reply.status_code for reply in replies} == {201}
    assert replies[0].json() == {"run_id": "run", "events": [{"event_id": "first", "sequence": 1}]}
    assert [event["sequence"] for event in replies[1].json()["events"]] == [2, 1]
    assert [event["event_type"] for event in (await any_api.get(EVENTS)).json()["events"]] == list(
        "abcde"
    )


async def test_refusals_name_their_cause_and_store_nothing(api, root):
    invalid = await api.post(
        EVENTS, json=[{"event_type": "a"}, {"event_type": "a", "duration_ms": "hunter2"}]
    )
    assert error(invalid) == (422, "invalid_event")
    assert (invalid.json()["error"]["index"], invalid.json()["error"]["field"]) == (
        1,
        "duration_ms",
    )
    assert "hunter2" not in invalid.text
    bad_line = await api.post(EVENTS, content=b'{"event_type":"a"}\n{oops}', headers=JSON)
    assert bad_line.json()["error"]["index"] == 1
    assert error(await api.post(EVENTS, content=b"", headers=JSON)) == (422, "invalid_event")
    assert error(await api.post(EVENTS, data={"a": "b"})) == (415, "unsupported_media_type")
    assert error(await api.post("/api/runs/.runlens/events", json=notes(1))) == (
        422,
        "invalid_request",
    )
    assert error(await api.get(EVENTS)) == (404, "run_not_found")
    assert error(await api.get("/api/nothing")) == (404, "not_found")
    assert error(await api.put(EVENTS)) == (405, "method_not_allowed")
    assert not (root / "run").exists()


async def test_conflicts_and_other_writers_runs_get_409(api, root):
    await api.post(EVENTS, json={"event_type": "a", "event_id": "x"})
    assert error(await api.post(EVENTS, json={"event_type": "b", "event_id": "x"})) == (
        409,
        "event_conflict",
    )
    append(root, line(1, run_id="theirs"), "theirs")
    assert error(await api.post("/api/runs/theirs/events", json=notes(1))) == (409, "run_read_only")


async def test_lenient_applies_the_rules_for_reading(api):
    started = {"event_type": "tool.started", "data": {"text": "x" * 2_000_000}}
    assert (await api.post(EVENTS, json=started)).status_code == 413
    assert (await api.post(EVENTS, json=started, params={"lenient": "true"})).status_code == 201
    failed = await api.post(EVENTS, json={"event_type": "tool.failed"}, params={"lenient": "true"})
    assert failed.status_code == 422


async def test_a_request_past_the_limit_is_refused_however_it_comes(bus):
    async def chunked():
        for _ in range(100):
            yield b" " * 100

    async with serving(bus, max_request_bytes=5000) as url, http_client(url) as api:
        for content, encoding in (
            (b" " * 5001, "identity"),
            (chunked(), "identity"),
            (gzip.compress(b" " * 1_000_000), "gzip"),
        ):
            reply = await api.post(
                EVENTS, content=content, headers=JSON | {"Content-Encoding": encoding}
            )
            assert (reply.status_code, reply.json()["error"]["limit"]) == (413, "max_request_bytes")


async def test_pages_and_filters_cover_the_run_once(any_api):
    await any_api.post(EVENTS, json=[{"event_type": f"t{n % 3}.x"} for n in range(2500)])
    first = (await any_api.get(EVENTS)).json()
    assert (len(first["events"]), first["next_sequence"], first["has_more"]) == (1000, 1000, True)
    found, page = [], {"next_sequence": 0, "has_more": True}
    while page["has_more"]:
        query = {
            "after_sequence": page["next_sequence"],
            "event_type": ["t1.*", "t2.x,none"],
            "limit": 400,
        }
        page = (await any_api.get(EVENTS, params=query)).json()
        found += [event["sequence"] for event in page["events"]]
    assert found == [n + 1 for n in range(2500) if n % 3]
    assert page["next_sequence"] == 2500
    beyond = (await any_api.get(EVENTS, params={"after_sequence": 9999})).json()
    assert (beyond["events"], beyond["has_more"]) == ([], False)


@pytest.mark.parametrize("query", ["limit=0", "limit=10001", "after_sequence=-1", "event_type=a*b"])
async def test_a_bad_parameter_is_named(api, query):
    reply = await api.get(f"{EVENTS}?{query}")
    assert (reply.status_code, reply.json()["error"]["field"]) == (422, query.partition("=")[0])


async def test_a_damaged_run_is_never_passed_off_as_whole(api, root):
    append(root, line(1) + b"oops\n" + line(2))
    refused = (await api.get(EVENTS, params={"limit": 1})).json()["error"]
    assert (refused["code"], refused["line"], refused["last_good_sequence"]) == (
        "run_corrupt",
        2,
        1,
    )
    partial = (await api.get(EVENTS, params={"allow_partial": "true"})).json()
    assert [event["sequence"] for event in partial["events"]] == [1, 2]
    assert partial["problems"] == [
        {"line": 2, "reason": refused["reason"], "last_good_sequence": 1}
    ]
    assert (await api.get("/api/runs/run")).json()["status"] == "corrupt"


async def test_the_run_list_pages_and_filters_by_status(any_bus):
    async with serving(any_bus, stall_after=1) as url, http_client(url) as api:

        async def listed(**query):
            return (await api.get("/api/runs", params=query)).json()

        await any_bus.publish("silent", "run.started", {"name": "Quiet"})
        await asyncio.sleep(1.05)
        for run_id, event_type in (
            ("done", "run.completed"),
            ("broke", "run.failed"),
            ("live", "note"),
        ):
            await any_bus.publish(run_id, event_type)
        for status, run_id in (("running", "live"), ("stalled", "silent"), ("failed", "broke")):
            assert [(r["run_id"], r["status"]) for r in (await listed(status=status))["runs"]] == [
                (run_id, status)
            ]
        first = await listed(limit=3)
        rest = await listed(cursor=first["next_cursor"])
        assert ([r["name"] for r in rest["runs"]], rest["next_cursor"]) == (["Quiet"], None)
        assert (await listed(cursor="x"))["error"]["field"] == "cursor"
        await any_bus.publish("silent", "note")
        assert (await api.get("/api/runs/silent")).json()["status"] == "running"


async def test_health_and_observer_errors(api, bus):
    bus.add_observer(lambda event: 1 / 0, name="pager")
    await api.post(EVENTS, json=notes(1))
    await bus.drain()
    assert (await api.get("/healthz")).json() == {"status": "ok"}
    (failure,) = (await api.get("/api/observer-errors")).json()["observer_errors"]
    assert failure.keys() == {"observer", "run_id", "event_id", "error", "timestamp"}
    assert (failure["observer"], failure["error"]) == (
        "pager",
        "ZeroDivisionError: division by zero",
    )


async def test_the_app_works_mounted_under_a_prefix(bus, root, listen):
    host = FastAPI()
    host.mount("/lens", create_app(bus, Settings(token="t")))
    host.mount("/open", create_app(bus, Settings(token="t"), access="external"))
    headers = {"Authorization": "Bearer t"}
    async with serving_app(host, direct=False) as url, http_client(url) as api:
        statuses = {
            path: (await api.get(path)).status_code
            for path in ("/lens/", "/lens/healthz", "/lens/api/runs", "/open/api/runs")
        }
        assert list(statuses.values()) == [200, 200, 401, 200]
        async with listen(f"{url}/lens", headers=headers) as stream:
            await stream.until("stream.ready")
            append(root, line(1))
            assert await stream.sequences(1) == [1]


async def test_a_small_request_that_repeats_many_large_ids_loads_few_of_them(any_bus):
    def batch(**data):
        return [{"event_type": "note", "event_id": f"e{n}", "data": data} for n in range(60)]

    large = batch(rows=[[10**15] * 100] * 550)
    await any_bus.publish_batch("run", large)
    tracemalloc.start()
    try:
        with pytest.raises(EventConflictError):
            await any_bus.publish_batch("run", batch())
        assert tracemalloc.get_traced_memory()[1] < 40 * 2**20
    finally:
        tracemalloc.stop()
    assert (await any_bus.publish_batch("run", large[-20:]))[-1].sequence == 60


async def test_a_lenient_event_is_stored_whole_or_refused(api):
    for rows, status in ((170, 201), (300, 413)):
        event = {"event_type": "note", "data": {"rows": ["a b " * 1000] * rows}}
        reply = await api.post("/api/runs/run/events?lenient=true", json=event)
        assert reply.status_code == status
    (stored_event,) = (await api.get("/api/runs/run/events")).json()["events"]
    assert stored_event["data"] == {"rows": ["a b " * 1000] * 170}
