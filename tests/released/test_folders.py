"""What a release stored in folders alone: derived files, other writers' runs, forwarding."""

import asyncio
import hashlib
import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from runlens_stream import LocalEventStore
from tests.released import story
from tests.released.opening import opening, read_answers
from tests.support import clients
from tests.support.servers import run_command
from tests.support.waiting import eventually


@pytest.fixture(params=["in-place", "from-backup"])
def upgrade(request):
    return request.param


async def test_released_derived_files_are_still_ours_to_replace(opened, local_root):
    assert (await opened.api.get("/api/runs/finished/documents/artifacts/report.md")).text == (
        story.REPORT
    )
    for run_id in ("finished", "failed", "archived"):
        sequence = await opened.publish(run_id, {"event_type": "note.added"})
        metrics = local_root / run_id / "runtime/metrics.json"
        await eventually(lambda: json.loads(metrics.read_text())["total_events"] == sequence)  # noqa: B023


async def test_other_writers_runs_stay_theirs_and_go_on_from_a_released_cursor(opened, local_root):
    for name, (_, last_part) in story.OTHER_WRITERS_LOGS.items():
        run_id = name.partition("/")[0]
        response = await opened.api.post(f"/api/runs/{run_id}/events", json={"event_type": "note"})
        assert response.json()["error"]["code"] == "run_read_only"

        line = {**last_part[-1], "event_id": "late", "sequence": 5}
        with (local_root / name).open("a") as log:
            log.write(story.as_lines([line]))
        head = opened.answers["runs"][run_id]["cursors"][-1]
        async with clients.sse(opened.url, run_id, cursor=head, follow="true") as stream:
            assert await stream.sequences(1) == [5]


def move_forward_cursor(root, old_url, new_url):
    """The release names a cursor by its destination, whose port cannot be had again for sure."""
    old, new = (hashlib.sha256(url.encode()).hexdigest()[:16] for url in (old_url, new_url))
    with closing(sqlite3.connect(root / ".runlens/state.sqlite")) as db, db:
        db.execute(
            "UPDATE state SET space = replace(space, :old, :new), key = replace(key, :old, :new)",
            {"old": old, "new": new},
        )


async def test_forward_sends_only_what_the_release_had_not(release, local_root, url, api):
    answers = read_answers(release / "local")
    move_forward_cursor(local_root, answers["forwarded"]["url"], url)

    unsent = 0
    for run_id, run in answers["runs"].items():
        sent = answers["forwarded"]["through"].get(run_id, 0)
        await api.post(f"/api/runs/{run_id}/events?lenient=true", json=run["events"][:sent])
        unsent += len(run["events"]) - sent

    command = ("forward", "--once", "--root", local_root, "--to", url)
    result = await asyncio.to_thread(run_command, *command)
    assert (result.returncode, result.stdout) == (0, f"Forwarded {unsent} events.\n"), result.stderr
    for run_id, run in answers["runs"].items():
        arrived = (await api.get(f"/api/runs/{run_id}/events")).json()["events"]
        assert [e["event_id"] for e in arrived] == [e["event_id"] for e in run["events"]], run_id


async def test_a_released_run_that_names_its_own_folder_opens_under_another_root(
    release, local_root, receiver
):
    moved = shutil.move(local_root, local_root.with_name("moved"))
    async with opening(LocalEventStore(moved), release / "local", receiver) as opened:
        released = opened.answers["runs"]["foreign"]["events"]
        events = await opened.events("foreign")
        assert [e["event_id"] for e in events] == [e["event_id"] for e in released]
        assert story.SECRET not in json.dumps(events)
        async with clients.sse(opened.url, "foreign", follow="true") as stream:
            assert clients.story(await stream.until("stream.ready")) == [1, 2, 3, 4, "ready"]
