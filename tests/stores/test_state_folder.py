"""The server stays up when its own files are damaged, or their disk is full."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from runlens_stream import EventBus, LocalEventStore
from tests.support.clients import http_client, sse
from tests.support.logs import notes
from tests.support.programs import find_program
from tests.support.servers import ServerProcess, environment, run_command, serving
from tests.support.waiting import eventually

PAGE = 4096


def zero(first_page, pages):
    def damage(path):
        with path.open("r+b") as file:
            file.seek(first_page * PAGE)
            file.write(bytes(min(pages * PAGE, path.stat().st_size - first_page * PAGE)))

    return damage


def zero_table(name_in_index, name_in_search):
    def damage(path):
        name = name_in_index if path.stem == "index" else name_in_search
        with closing(sqlite3.connect(path)) as db:
            query = "SELECT rootpage FROM sqlite_master WHERE name = ?"
            (page,) = db.execute(query, (name,)).fetchone()
        zero(page - 1, 1)(path)

    return damage


def garble_values(path):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(f"UPDATE runs SET {'info' if path.stem == 'index' else 'position'} = '?'")


DAMAGE = {
    "header": zero(0, 1),
    "all but the header": zero(1, 1000),
    "met by a read": zero_table("scans", "events"),
    "met by a write": zero_table("journal", "words_data"),
    "values": garble_values,
}


@pytest.mark.parametrize("kind", DAMAGE)
@pytest.mark.parametrize("name", ["index.sqlite", "search.sqlite"])
async def test_a_damaged_index_is_rebuilt(root, name, kind):
    async def found(api):
        reply = await api.get("/api/search", params={"q": "note"})
        return sorted(event["run_id"] for event in reply.json()["events"])

    async with EventBus(LocalEventStore(root)) as bus, serving(bus) as url, http_client(url) as api:
        for run_id in "ab":
            await bus.publish_batch(run_id, notes(1))
        assert await found(api) == ["a", "b"]
    DAMAGE[kind](root / ".runlens" / name)

    async with EventBus(LocalEventStore(root)) as bus, serving(bus) as url, http_client(url) as api:
        await bus.publish("a", "note")
        listed = (await api.get("/api/runs")).json()["runs"]
        assert [(run["run_id"], run["last_sequence"]) for run in listed] == [("a", 2), ("b", 1)]
        assert await found(api) == ["a", "a", "b"]
        async with sse(url, "*") as stream:
            await stream.until("stream.ready")
            await bus.publish("b", "note")
            assert await stream.sequences(1) == [2]
        await eventually(bus.store.heads)


ON_A_FULL_DISK = """
import contextlib, json, os, subprocess, sys, time, urllib.error, urllib.request
from tests.support.servers import ServerProcess, run_command
root, state = sys.argv[1:]
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", root], check=True)

def ask(server, path, body=None):
    request = urllib.request.Request(server.url + path, body, {"Content-Type": "application/json"})
    try:
        with urllib.request.urlopen(request) as reply:
            return reply.status, json.load(reply)
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)

def finish(server, run_id):
    events = [{"event_type": "note", "data": {"text": "w " * 2000}}] * (1 if run_id > "b" else 600)
    body = json.dumps([*events, {"event_type": "run.completed"}]).encode()
    return ask(server, f"/api/runs/{run_id}/events", body)[0]

def view(server):
    page = {"unindexed": 1}
    while page["unindexed"]:
        page = ask(server, "/api/runs")[1]
    runs = [run["run_id"] for run in page["runs"]]
    return [ask(server, "/healthz")[0], sorted(runs)]

def fill():
    with contextlib.suppress(OSError), open(f"{root}/.filler", "ab", 0) as filler:
        while filler.write(bytes(4096)):
            pass

told = {}
with ServerProcess(root) as server:
    finish(server, "a"), finish(server, "b")
    # A derived file that the filler cuts short would give its room back.
    deadline = time.monotonic() + 120
    while not all(os.path.exists(f"{root}/{run_id}/manifest.json") for run_id in "ab"):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    fill()
    told["full"] = view(server)
    server.kill() if state == "killed" else server.stop()
if state == "absent":
    subprocess.run(["rm", "-r", f"{root}/.runlens"], check=True)
fill()
with ServerProcess(root) as server:
    told["restarted"] = [*view(server), finish(server, "c")]
    fill()
    done = run_command("archive", "--root", root, "--delete-after", "1ms")
    told["deleted"] = [done.returncode, done.stdout]
    told["afterwards"] = [finish(server, "d"), *view(server)]
print(json.dumps(told))
"""


@pytest.mark.parametrize("state", ["closed", "killed", "absent"])
def test_a_full_disk_is_told_and_can_be_freed(root, state):
    own_mounts = [find_program("unshare"), "--map-root-user", "--mount"]
    if subprocess.call([*own_mounts, shutil.which("true")]):
        pytest.skip("this machine allows no private mount")
    command = [*own_mounts, sys.executable, "-c", ON_A_FULL_DISK, root, state]
    assert json.loads(subprocess.check_output(command, env=environment())) == {
        "full": [503, ["a", "b"]],
        "restarted": [503, ["a", "b"], 507],
        "deleted": [0, "a: deleted\nb: deleted\n"],
        "afterwards": [201, 200, ["d"]],
    }


async def test_a_search_index_that_another_process_has_emptied_is_filled_again(root):
    bus = EventBus(LocalEventStore(root))
    await bus.publish("run", "note", {"text": "walrus"})
    await bus.close()
    with ServerProcess(root) as server:
        async with http_client(server.url) as api:
            assert len((await api.get("/api/search?q=walrus")).json()["events"]) == 1
            file = root / ".runlens/search.sqlite"
            with closing(sqlite3.connect(file)) as db:
                db.execute("UPDATE runs SET position = 'not a position'")
                db.commit()
            assert "is damaged" in run_command("search", "walrus", "--root", root).stderr
            with closing(sqlite3.connect(file)) as db:  # as if that process had stopped at once
                db.executescript("DELETE FROM runs; DELETE FROM events")
                db.execute("INSERT INTO words (words) VALUES ('delete-all')")
                db.commit()
            assert len((await api.get("/api/search?q=walrus")).json()["events"]) == 1
