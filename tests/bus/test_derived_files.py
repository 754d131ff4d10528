import json
import os
import subprocess
import sys

import pytest

from runlens_stream import EventBus, LocalEventStore, aggregate_metrics
from tests.support.logs import FAILURE, append, line, stored
from tests.support.servers import environment, run_command
from tests.support.waiting import eventually

VIEWS = (
    "llm_events",
    "tool_calls",
    "permission_events",
    "hook_events",
    "recovery_events",
    "agent_trace",
)
DERIVED = ("manifest.json", "runtime/metrics.json", *(f"runtime/{view}.jsonl" for view in VIEWS))


def derived(folder):
    return {name: (folder / name).read_bytes() for name in DERIVED}


def total(root):
    return json.loads((root / "run/runtime/metrics.json").read_bytes())["total_events"]


async def finish_a_run(bus, root):
    await bus.publish("run", "run.created", {"plugin": "report", "plugin_version": "1.0"})
    await bus.publish("run", "tool.failed", FAILURE)
    (root / "run/artifacts/more").mkdir(parents=True)
    for name in ("more/b.md", "a.md", ".env"):
        (root / "run/artifacts" / name).write_text("x")
    await bus.publish("run", "run.failed")
    await bus.drain()


async def test_a_finished_run_gets_its_files_with_the_library_alone(bus, root):
    await finish_a_run(bus, root)
    files = derived(root / "run")
    assert json.loads(files["runtime/metrics.json"]) == aggregate_metrics(stored(root))
    assert [len(files[f"runtime/{view}.jsonl"].splitlines()) for view in VIEWS] == [
        0,
        1,
        0,
        0,
        0,
        3,
    ]
    manifest = json.loads(files["manifest.json"])
    assert (manifest["status"], manifest["plugin"]) == (
        "failed",
        {"name": "report", "version": "1.0"},
    )
    assert [document["path"] for document in manifest["documents"]] == [
        "artifacts/a.md",
        "artifacts/more/b.md",
    ]
    (root / "run/manifest.json").unlink()
    assert run_command("finalize", "run", "--root", root).returncode == 0
    assert derived(root / "run") == files


async def test_late_events_are_finalized_too_but_a_file_we_did_not_write_stays(bus, root):
    await finish_a_run(bus, root)
    (root / "run/manifest.json").write_text("edited")
    await bus.publish("run", "note")
    await bus.drain()
    assert (total(root), (root / "run/manifest.json").read_text()) == (4, "edited")
    assert (
        "manifest.json was not written by" in run_command("finalize", "run", "--root", root).stdout
    )


CRASH = """
import asyncio, itertools, os, sys
from runlens_stream import EventBus, LocalEventStore
replace, calls = os.replace, itertools.count()
os.replace = lambda *paths: os._exit(9) if next(calls) == int(sys.argv[2]) else replace(*paths)
async def main():
    async with EventBus(LocalEventStore(sys.argv[1])) as bus:
        await bus.publish("run", "run.completed")
asyncio.run(main())
"""


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("crash_at", [0, 1, 8, 9])
async def test_a_crash_at_any_step_is_made_good_by_the_next_bus(root, crash_at, late):
    if late:
        async with EventBus(LocalEventStore(root)) as bus:
            await bus.publish("run", "run.completed")
    assert (
        subprocess.call([sys.executable, "-c", CRASH, root, str(crash_at)], env=environment()) == 9
    )
    async with EventBus(LocalEventStore(root)) as bus:
        await bus.drain()
        assert total(root) == 1 + late
        await bus.publish("run", "note")
    assert (
        total(root)
        == len(derived(root / "run")["runtime/agent_trace.jsonl"].splitlines())
        == 2 + late
    )


async def test_a_server_finalizes_for_an_agent_that_died_first(url, root):
    assert subprocess.call([sys.executable, "-c", CRASH, root, "0"], env=environment()) == 9
    await eventually((root / "run/manifest.json").exists)


async def test_another_writers_run_is_finalized_only_into_another_folder(bus, root, tmp_path):
    await bus.store.watch()
    path = append(
        root, line(1, "tool.failed", FAILURE | {"api_key": "hunter2"}) + line(2, "run.failed")
    )
    await bus.store.run("run")
    await bus.drain()
    for out in ((), ("--out", root / "run")):
        assert "--out" in run_command("finalize", "run", "--root", root, *out).stderr
    assert run_command("finalize", "run", "--root", root, "--out", tmp_path / "out").returncode == 0
    assert b'"api_key":"[REDACTED]"' in derived(tmp_path / "out")["runtime/tool_calls.jsonl"]
    assert os.listdir(path.parent) == ["events.jsonl"]


async def test_the_views_leave_out_deltas(bus, root):
    for event_type in ("llm.requested", "llm.delta", "llm.responded", "run.completed"):
        await bus.publish("run", event_type, {"kind": "text", "characters": 2})
    await bus.drain()
    files = derived(root / "run")
    assert len(files["runtime/llm_events.jsonl"].splitlines()) == 2
    assert len(files["runtime/agent_trace.jsonl"].splitlines()) == 3
    assert json.loads(files["runtime/metrics.json"]) == aggregate_metrics(stored(root))
