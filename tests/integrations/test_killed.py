"""What is left of a run when its process ends without a word."""

import asyncio
import errno
import json
import os
import signal
import threading

import pytest

from runlens_stream import EventBus, LocalEventStore, record
from runlens_stream.stores.local import spool
from runlens_stream.stores.local.writer import write_lock
from tests.integrations.processes import (
    GONE,
    agent,
    await_ready,
    list_runs,
    noted,
    run_agent,
    spools,
    started,
)
from tests.integrations.support import events_of, holds, of_type, runs_in, types
from tests.support.logs import stored
from tests.support.servers import PROJECT, ServerProcess, run_command
from tests.support.waiting import PATIENCE, eventually, numbers

KILLED_IN_A_TOOL = """
    with record("run") as run:
        run.flush()
        hold_up_the_log()
        with run.tool("deploy", {"password": "hunter2"}):
            count(run, 3000)
            die()
"""


def assert_whole_and_failed(events):
    assert noted(events) == numbers(1, 3000)
    assert [event["data"] for event in of_type(events, "run.failed")] == [GONE]
    assert events[-1]["event_type"] == "run.failed"


@pytest.mark.parametrize(
    "ending",
    ["die()", "os._exit(0)", "import ctypes; ctypes.string_at(0)", "os.killpg(0, signal.SIGHUP)"],
)
def test_an_emit_that_has_returned_outlives_the_process(root, ending):
    run_agent(root, f"with record('run') as run:\n    count(run, 3000)\n    {ending}")
    list_runs(root)
    assert_whole_and_failed(stored(root))
    assert spools(root) == []


@pytest.mark.parametrize("after", [1, 700, 5000])
def test_a_kill_in_full_flight_keeps_all_that_was_acknowledged(root, after):
    with started(PROJECT / "tests/support/counting_agent.py", root, "run", cwd=root) as process:
        printed = [process.stdout.readline() for _ in range(after)]
        process.kill()
        printed += process.stdout.readlines()
    list_runs(root)
    assert noted(stored(root)) in (numbers(1, len(printed)), numbers(1, len(printed) + 1))


def test_explain_says_so_with_no_server_and_no_file_held_the_secret(root):
    run_agent(root, KILLED_IN_A_TOOL)
    assert holds(root / spool.SPOOL_FOLDER, "deploy")
    assert not holds(root, "hunter2")
    diagnosis = json.loads(run_command("explain", "run", "--root", root, "--json").stdout)
    diagnosis = diagnosis["diagnosis"]
    assert diagnosis["status"] == "failed"
    assert diagnosis["summary"] == "The run failed: the agent's process is gone."
    assert "It was waiting on tool deploy." in json.dumps(diagnosis["findings"][0])
    assert_whole_and_failed(stored(root))


def test_tail_ends_when_the_agent_dies(root):
    with agent(root, "with record('run') as run:\n    run.flush()\n    idle()") as process:
        await_ready(process)
        with started("-m", "runlens_stream", "tail", "run", cwd=root.parent) as tail:
            assert "run.created" in tail.stdout.readline()
            process.kill()
            assert "run.failed" in tail.communicate(timeout=PATIENCE)[0]


async def test_forward_sends_what_a_dead_agent_left(tmp_path, bus, url):
    own = tmp_path / "own/runs"
    own.mkdir(parents=True)
    await asyncio.to_thread(run_agent, own, KILLED_IN_A_TOOL)
    await asyncio.to_thread(run_command, "forward", "--root", own, "--to", url, "--once")
    assert_whole_and_failed(await events_of(bus, "run"))


def test_a_rerun_comes_after_the_failure_of_the_first_try(root):
    run_agent(root, KILLED_IN_A_TOOL)
    run_agent(root, "with record('run'): pass")
    assert_whole_and_failed(stored(root)[:-3])
    assert types(stored(root)[-3:]) == ["run.created", "run.started", "run.completed"]
    assert spools(root) == []


@pytest.mark.parametrize("is_down", [False, True])
async def test_a_server_alerts_on_a_death_and_not_before(root, receiver, tmp_path, is_down):
    config = tmp_path / "alerts.toml"
    config.write_text(f'[[alerts]]\nname = "a"\non = "run.failed"\nwebhook = "{receiver.url}/hook"')
    options = ("--config", config, "--state-dir", tmp_path / "state")
    code = "with record('run') as run:\n    count(run, 3000)\n    run.flush()\n    idle()"
    with ServerProcess(root, *options) as server, agent(root, code) as process:
        await_ready(process)
        list_runs(root)
        assert types(stored(root))[-1] == "note"
        if is_down:
            server.stop()
        process.kill()
        if is_down:
            server.start()
        (alert,) = await receiver.bodies(1)
    assert GONE["error_message"] in json.dumps(alert)
    assert_whole_and_failed(stored(root))


async def test_several_finders_store_each_event_once(root):
    await asyncio.to_thread(run_agent, root, KILLED_IN_A_TOOL)

    async def find():
        async with EventBus(LocalEventStore(root)) as bus:
            assert bus.observer_errors == []

    await asyncio.gather(find(), find(), find())
    assert_whole_and_failed(stored(root))


@pytest.mark.parametrize("is_resumed", [False, True])
def test_a_run_that_waits_for_a_person_is_not_dead(root, is_resumed):
    run_agent(
        root,
        f"""
        with record("run") as run:
            states = ["running", "waiting_for_approval"] + ["running"] * {is_resumed}
            for old, new in zip(states, states[1:]):
                run.emit("run.state_changed", dict(from_state=old, to_state=new))
            die()
        """,
    )
    list_runs(root)
    assert types(stored(root))[-1] == ("run.failed" if is_resumed else "run.state_changed")


def test_a_run_does_not_end_with_a_process_that_only_adds_to_it(root):
    run_agent(root, "record('run').emit('run.started')\ndie()")
    list_runs(root)
    assert types(stored(root)) == ["run.started"]


WATCHED = """
    import runlens_stream
    from tests.integrations.watching import frameworks
    runlens_stream.watch()
    async def weather(text: str):
        ready()
        await asyncio.sleep(1000)
    asyncio.run(frameworks.{}([[("weather", "")], "done"], weather, ask={}).run())
"""


@pytest.mark.parametrize(
    ("framework", "number", "code"),
    [
        ("PydanticAI", signal.SIGTERM, "SIGTERM"),
        ("LangGraph", signal.SIGKILL, "process_gone"),
        ("OpenAIAgents", signal.SIGKILL, "process_gone"),
    ],
)
def test_a_watched_run_fails_with_its_process(root, framework, number, code):
    with agent(root, WATCHED.format(framework, False)) as process:
        await_ready(process)
        process.send_signal(number)
        assert process.wait(PATIENCE) == -number
    list_runs(root)
    (events,) = runs_in(root)
    assert "llm.responded" in types(events)
    assert (events[-1]["event_type"], events[-1]["data"]["error_code"]) == ("run.failed", code)


def test_a_watched_run_still_waits_for_approval_after_its_process_has_left(root):
    with agent(root, WATCHED.format("LangGraph", True)) as process:
        assert process.wait(2 * PATIENCE) == 0
    assert spools(root) == []
    list_runs(root)
    assert runs_in(root)[0][-1]["data"]["to_state"] == "waiting_for_approval"


async def test_a_stuck_run_keeps_its_spool_and_holds_up_no_other(root):
    code = """
        with record("run") as run, record("other") as other:
            run.flush(), other.flush()
            hold_up_the_log()
            count(run, 3000)
            die()
    """
    await asyncio.to_thread(run_agent, root, code)
    bus = EventBus(LocalEventStore(root))
    try:
        with write_lock(str(root / "run")):
            bus.start()
            await eventually(lambda: types(stored(root, "other"))[-1] == "run.failed")
            assert len(spools(root)) == 1
        await eventually(lambda: not spools(root))
    finally:
        await bus.close()
    assert_whole_and_failed(stored(root))


def test_events_that_were_dropped_before_a_kill_are_counted(root):
    code = """
        from runlens_stream.integrations.recording import outbox
        with record("run") as run:
            run.flush()
            hold_up_the_log()
            outbox.RUN_BYTES, outbox.STALL_SECONDS = 4000, 0.1
            count(run, 100)
            die()
    """
    with agent(root, code) as process:
        process.wait(PATIENCE)
    list_runs(root)
    *events, dropped, _ = stored(root)
    assert noted(events) == numbers(1, 100 - dropped["data"]["count"])


def test_a_spool_of_another_format_is_left_and_an_emptied_one_removed(root):
    folder = root / spool.SPOOL_FOLDER
    folder.mkdir()
    (folder / "later.spool").write_bytes(b"runlens spool 2\n" + bytes(100))
    (folder / "zeros.spool").write_bytes(bytes(100))
    (folder / "old.new").touch()
    os.utime(folder / "old.new", (0, 0))
    list_runs(root)
    assert spools(root) == [folder / "later.spool"]


def test_the_spool_stays_small_and_forgets_what_is_stored(root, recorder):
    with record("run", root=root) as run:
        for _ in range(20):
            for _ in range(100):
                run.emit("note", {"text": "a few words " * 100})
            assert run.flush()
        (file,) = spools(root)
        assert file.stat().st_size < 1_000_000
        assert not holds(file.parent, "a few words")
    recorder.close()
    assert spools(root) == []


@pytest.mark.parametrize("fault", ["hangs", "is full"])
async def test_the_agent_goes_on_without_a_spool_and_gets_one_later(
    root, recorder, monkeypatch, fault
):
    is_back = threading.Event()
    lock_file = spool.lock_file

    def create(*arguments):
        if not is_back.wait(2 * PATIENCE if fault == "hangs" else 0):
            raise OSError(errno.ENOSPC, "No space left on device")
        return lock_file(*arguments)

    monkeypatch.setattr(spool, "lock_file", create)
    with record("run", root=root) as run:
        for number in numbers(1, 100):
            run.emit("note", {"n": number})
        assert run.flush()
        assert noted(stored(root)) == numbers(1, 100)
        assert spools(root) == []
        is_back.set()
        await eventually(lambda: run.emit("more") and spools(root))
    assert len(run.observer_errors) == (fault == "is full")
