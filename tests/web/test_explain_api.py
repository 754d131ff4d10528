import json
import shutil

import pytest
from prometheus_client.parser import text_string_to_metric_families

from runlens_stream.web.app import ENDPOINTS
from tests.support.logs import FAILURE, append, line, lines, log_path, notes
from tests.support.servers import ServerProcess, run_command
from tests.support.waiting import eventually


async def get(api, path, **query):
    return (await api.get(f"/api/{path}", params=query)).json()


async def test_metrics_and_diagnosis_keep_up_with_a_growing_run(any_bus, any_api):
    await any_bus.publish("run", "tool.started", FAILURE)
    assert (await get(any_api, "runs/run/diagnosis"))["waiting"]["on"] == "tool read"
    await any_bus.publish_batch(
        "run", [*notes(900), {"event_type": "tool.failed", "data": FAILURE}]
    )
    await any_bus.publish("run", "run.failed")
    metrics, diagnosis = [
        await get(any_api, f"runs/run/{part}") for part in ("metrics", "diagnosis")
    ]
    assert (metrics["total_events"], metrics["tool_calls"]["failed"]) == (903, 1)
    assert (diagnosis["status"], diagnosis["stage"]) == ("failed", "tool")


@pytest.mark.parametrize("count", [2, 5, 7])
async def test_a_replaced_log_is_folded_anew(api, root, count):
    append(root, lines(1, 5))
    await get(api, "runs/run/metrics")
    log_path(root).write_bytes(lines(1, count, event_type="llm.requested"))
    metrics = await get(api, "runs/run/metrics")
    assert (metrics["total_events"], metrics["llm_calls"]) == (count, count)


async def test_the_trace_is_paged_as_events_or_as_calls(any_bus, any_api):
    for number in range(5):
        for action in ("requested", "completed"):
            await any_bus.publish(
                "run", f"tool.{action}", {"tool_name": "t", "call_id": f"c{number}"}
            )
    trace = await get(any_api, "runs/run/trace", limit=3)
    assert (trace["source"], len(trace["events"]), trace["has_more"]) == (
        "events_projection",
        3,
        True,
    )
    calls, page = [], {"next_sequence": 0, "has_more": True}
    while page["has_more"]:
        page = await get(
            any_api, "runs/run/trace", view="tree", limit=2, after_sequence=page["next_sequence"]
        )
        calls += [span["call_id"] for span in page["spans"]]
    assert calls == [f"c{number}" for number in range(5)]
    for start in ({"offset": 3}, {"at_sequence": 8}):
        assert (await get(any_api, "runs/run/trace", view="tree", **start))["spans"][0][
            "call_id"
        ] == "c3"


@pytest.mark.parametrize("folder", ["old", "old/runtime"])
async def test_an_old_run_is_listed_and_gives_its_trace_sanitized(api, root, folder):
    (root / folder).mkdir(parents=True)
    trace = root / folder / "agent_trace.jsonl"
    trace.write_bytes(b'\xef\xbb\xbf{"step": 1}\r\n\r\n{"step": 2, "password": "x"}\r\n{"step": 3}')

    async def listed():
        return [(run["run_id"], run["legacy"]) for run in (await get(api, "runs"))["runs"]]

    assert await eventually(listed) == [("old", True)]
    page = await get(api, "runs/old/trace", after_sequence=1, limit=1)
    assert (page["source"], page["events"], page["has_more"]) == (
        "legacy_trace",
        [{"step": 2, "password": "[REDACTED]"}],
        True,
    )
    assert "old run" in (await get(api, "runs/old/metrics"))["error"]["message"]
    assert "old run" in run_command("explain", "old", "--root", root).stdout
    trace.write_bytes(b'{"step": 1}\noops\n')
    assert (await get(api, "runs/old/trace", limit=1))["error"]["line"] == 2


@pytest.mark.parametrize(
    "path",
    [
        "metrics",
        "trace",
        "trace?view=tree",
        "diagnosis",
        "documents",
        "documents/artifacts/a",
        "../../search?run_id=run",
    ],
)
async def test_a_corrupt_run_never_gives_figures_that_look_whole(api, root, path):
    append(root, line(1))
    await api.get(f"/api/runs/run/{path}")
    append(root, line(3))
    reply = await api.get(f"/api/runs/run/{path}")
    assert (reply.status_code, reply.json()["error"]["code"]) == (409, "run_corrupt")


TEXTS = {
    "a": "Export timed out\nretrying read_csv",
    "b": "用户反馈分析完成",
    "c": "Café résumé, out of time",
    "d": "ユーザーレポート ทดสอบระบบ",
}


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"q": "OUT"}, "ca"),
        ({"q": "retrying export"}, "a"),
        ({"q": '"timed out"'}, "a"),
        ({"q": '"out timed"'}, ""),
        ({"q": "read_csv"}, "a"),
        ({"q": "tim*"}, "ca"),
        ({"q": "cafe RÉSUMÉ"}, "c"),
        ({"q": "反馈"}, "b"),
        ({"q": "馈"}, "b"),
        ({"q": "馈反"}, ""),
        ({"q": "レポート ระบบ"}, "d"),
        ({"q": "hunter2"}, ""),
        ({"q": "out OR x) NEAR(\" ' : & ! §r1"}, ""),
        ({"q": "out", "run_id": "run-a"}, "a"),
        ({"event_type": "type.a,type.b"}, "ba"),
        ({"q": "out", "event_type": "type.*"}, "ca"),
        ({"event_type": "absent"}, ""),
        ({"since": "2026-01-02", "until": "2026-01-04T01:00:00+01:00"}, "cb"),
        ({}, "dcba"),
    ],
    ids=str,
)
async def test_search_finds_words_types_and_times_newest_first(any_bus, any_api, query, expected):
    for day, name in sorted(enumerate(TEXTS, 1), key=lambda item: item[0] % 2):
        data = {"text": TEXTS[name], "password": "hunter2"}
        await any_bus.publish(
            f"run-{name}", f"type.{name}", data, event_id=name, timestamp=f"2026-01-0{day}"
        )
    found = await get(any_api, "search", **query)
    assert ("".join(event["event_id"] for event in found["events"]), found["indexing"]) == (
        expected,
        False,
    )


async def test_search_pages_through_events_of_the_same_moment(any_bus, any_api):
    for _ in range(3):
        await any_bus.publish_batch(
            "run", [{"event_type": "note", "timestamp": "2026-01-01"}] * 100
        )
        await get(any_api, "search", q="note")
    found, cursor = [], ""
    while cursor is not None:
        page = await get(any_api, "search", q="note", limit=70, cursor=cursor)
        found, cursor = found + [event["sequence"] for event in page["events"]], page["next_cursor"]
    assert found == list(range(300, 0, -1))
    for bad in ({"q": "!!"}, {"since": "01/02/2026"}, {"cursor": "x"}):
        assert (await get(any_api, "search", **bad))["error"]["field"] in bad


@pytest.mark.parametrize(
    ("word", "expected"), [("old", [2, 1]), ("all", [9, 8, 7]), ("ends", [9, 1])]
)
async def test_search_looks_past_the_newest_events(any_bus, any_api, monkeypatch, word, expected):
    monkeypatch.setattr("runlens_stream.stores.postgres.search._NEWEST", 4)
    for day in range(1, 10):
        text = "all" + " old" * (day < 3) + " ends" * (day in (1, 9))
        await any_bus.publish("run", "note", {"text": text}, timestamp=f"2026-01-0{day}")
    found = await get(any_api, "search", q=word, limit=3)
    assert [event["sequence"] for event in found["events"]] == expected


async def test_search_forgets_a_log_that_is_replaced_or_removed(api, root):
    async def texts():
        return [event["data"]["text"] for event in (await get(api, "search", q="text"))["events"]]

    append(root, line(1, data={"text": "old"}))
    assert await texts() == ["old"]
    log_path(root).write_bytes(line(1, data={"text": "newer"}))
    await get(api, "runs/run")
    assert await texts() == ["newer"]
    shutil.rmtree(root / "run")
    assert await texts() == []


def test_explain_and_search_say_the_same_from_files_and_from_a_server(root):
    append(
        root,
        line(1, "tool.failed", FAILURE | {"error_message": "\x1b[2J 报告"}) + line(2, "run.failed"),
    )
    with ServerProcess(root) as server:
        for command in (
            ("explain", "run"),
            ("explain", "run", "--json"),
            ("search", "报告"),
            ("search", "报告", "--json"),
        ):
            local, remote = (
                run_command(*command, *source)
                for source in (("--root", root), ("--url", server.url))
            )
            assert local.stdout == remote.stdout
            assert "报告" in local.stdout and "\x1b" not in local.stdout
    assert (
        json.loads(run_command("explain", "run", "--json", "--root", root).stdout)["diagnosis"][
            "stage"
        ]
        == "tool"
    )


async def test_openapi_describes_every_route_and_its_references_resolve(api):
    text = (await api.get("/openapi.json")).text
    description = json.loads(text)
    assert sum(map(len, description["paths"].values())) == len(ENDPOINTS)
    references = {part.partition('"')[0] for part in text.split("#/components/schemas/")[1:]}
    assert (
        {"ObservabilityEvent", "Diagnosis"}
        <= references
        <= description["components"]["schemas"].keys()
    )


async def test_prometheus_counts_publishes_deliveries_errors_and_problems(
    bus, url, api, root, listen
):
    bus.add_observer(lambda event: 1 / 0)
    async with listen(url) as stream:
        await stream.until("stream.ready")
        await bus.publish_batch("run", notes(3))
        await stream.events(3)
        append(root, b"oops\n")
        await stream.until("stream.problem")
        await bus.drain()
        families = text_string_to_metric_families((await api.get("/metrics")).text)
    figures = {family.name.removeprefix("runlens_"): family.samples[0].value for family in families}
    expected = {
        "published_events": 3,
        "deliveries": 3,
        "observer_errors": 3,
        "problems": 1,
        "subscribers": 1,
    }
    assert expected.items() <= figures.items()
    assert figures["delivery_lag_seconds"] > 0


async def test_a_cancellation_ends_its_call_and_its_run_and_is_no_failure(any_bus, any_api):
    for event_type in ("tool.requested", "tool.cancelled"):
        await any_bus.publish("run", event_type, {"tool_name": "read", "call_id": "c1"})
    await any_bus.publish("run", "run.cancelled", {"reason": "the user left"})
    (run,) = (await get(any_api, "runs", status="cancelled"))["runs"]
    assert (run["status"], run["failures"]) == ("cancelled", 0)
    diagnosis = await get(any_api, "runs/run/diagnosis")
    assert diagnosis["summary"] == "The run was cancelled: the user left."
    rows = (await get(any_api, "runs/run/waterfall"))["rows"]
    assert [row["status"] for row in rows] == ["cancelled", "instant"]
    assert (await get(any_api, "runs/run/waterfall", failures=True))["rows"] == []
    assert len([event async for event in any_bus.subscribe("run")]) == 3
