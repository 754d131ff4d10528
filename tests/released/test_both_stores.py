"""What a release stored still opens, in folders and in PostgreSQL."""

from tests.released import story
from tests.released.opening import assert_same
from tests.support import clients
from tests.support.waiting import eventually, numbers

LATE = {"event_id": "late", "event_type": "note.added"}


def by_run(events):
    """Each run's sequences. The held spans become a run too, which the release never saw."""
    sequences = {}
    for event in events:
        if not event["run_id"].startswith("otlp-"):
            sequences.setdefault(event["run_id"], []).append(event["sequence"])
    return sequences


async def test_released_runs_read_as_the_release_gave_them(opened):
    runs = opened.answers["runs"]
    assert story.OUR_RUNS.keys() <= runs.keys()

    async def listed():
        page = await opened.get("/api/runs")
        return not page["unindexed"] and [run for run in page["runs"] if run["run_id"] in runs]

    assert_same(await eventually(listed), [released["run"] for released in runs.values()])
    for run_id, released in runs.items():
        assert_same(await opened.events(run_id), released["events"])
        assert_same(await opened.get(f"/api/runs/{run_id}"), released["run"])
        assert_same(await opened.get(f"/api/runs/{run_id}/metrics"), released["metrics"])


async def test_released_runs_and_archives_know_their_ids_and_take_late_events(opened):
    for run_id, (first_part, _) in story.OUR_RUNS.items():
        stored = opened.answers["runs"][run_id]["events"]
        assert await opened.publish(run_id, first_part[1]) == 2
        assert await opened.publish(run_id, LATE) == len(stored) + 1
        *old, late = await opened.events(run_id)
        assert_same(old, stored)
        assert late["event_id"] == "late"


async def test_a_released_run_cursor_resumes_with_exactly_the_rest(opened):
    for run_id, released in opened.answers["runs"].items():
        last = len(released["events"])
        for handled in (2, last):
            cursor = released["cursors"][handled - 1]
            async with clients.sse(opened.url, run_id, cursor=cursor, follow="true") as stream:
                frames = await stream.until("stream.ready")
            assert clients.story(frames) == [*numbers(handled + 1, last), "ready"], run_id
            assert_same([frame.data for frame in frames[:-1]], released["events"][handled:])


async def test_a_released_all_runs_cursor_resumes_with_exactly_the_rest(opened):
    seen = opened.answers["all_runs"]
    cursors = [opened.answers["all_runs_start"], *(event["cursor"] for event in seen)]
    # From the start, from inside the archived run's batch, from between batches, from the head.
    for handled in (0, 7, 10, len(seen)):
        async with clients.sse(opened.url, "*", cursor=cursors[handled]) as stream:
            *frames, _ = await stream.until("stream.ready")
        assert [frame for frame in frames if frame.kind != "event"] == []
        assert by_run(frame.data for frame in frames) == by_run(seen[handled:])

    sequence = await opened.publish("unfinished", LATE)
    async with clients.sse(opened.url, "*", cursor=cursors[-1], event_type="note.*") as stream:
        assert by_run(await stream.events(1)) == {"unfinished": [sequence]}


async def test_search_finds_released_events(opened):
    async def is_indexed():
        return not (await opened.get("/api/search", q="walrus"))["indexing"]

    await eventually(is_indexed)
    for words, event_ids in opened.answers["search"].items():
        found = await opened.get("/api/search", q=words)
        assert [event["event_id"] for event in found["events"]] == event_ids, words


async def test_a_released_pending_alert_is_delivered_and_no_other_is_repeated(opened, receiver):
    pending = opened.answers["pending_alert"]
    assert await receiver.bodies(1) == [pending["body"]]
    assert receiver.at()[0].headers["webhook-id"] == pending["id"]

    # A run's alerts go in order, so a repeat would come before these new ones.
    data = story.failure("retry", "it failed again", retryable=False)
    for run_id in ("archived", "failed"):
        await opened.publish(run_id, {"event_id": "new", "event_type": "tool.failed", "data": data})
    bodies = await receiver.bodies(3)
    assert [body["event"]["event_id"] for body in bodies] == ["failed-3", "new", "new"]


async def test_an_alert_that_the_release_held_for_a_recovery_fires(opened, receiver):
    (body,) = await receiver.bodies(1, "held")
    assert body["rule"] == "unrecovered"
    assert_same(body["event"], opened.answers["runs"]["unfinished"]["events"][-1])


async def test_spans_that_the_release_held_become_a_run_that_their_root_finishes(opened):
    run_id = f"otlp-{story.TRACE_ID}"  # their 30 s of waiting for the root are over

    async def has_status(status):
        return (await opened.api.get(f"/api/runs/{run_id}")).json().get("status") == status

    await eventually(lambda: has_status("running"))
    assert (await opened.api.post("/v1/traces", json=story.ROOT_SPAN)).status_code == 200
    await eventually(lambda: has_status("completed"))
    calls = [e["data"] for e in await opened.events(run_id) if e["event_type"] == "tool.completed"]
    assert [(call["tool_name"], call["call_id"]) for call in calls] == [("lookup", "c7")]
