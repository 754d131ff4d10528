"""Runs that several processes record."""

import os
import signal

import pytest

from tests.integrations.processes import (
    GONE,
    agent,
    await_ready,
    finish,
    list_runs,
    noted,
    run_agent,
    spools,
)
from tests.integrations.support import of_type, types
from tests.support.logs import stored
from tests.support.waiting import PATIENCE, numbers


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_pools_calls_are_stored_before_the_run_completes(root, method):
    code = f"""
        def work(run, n):
            with run.tool("square", dict(same=1)):
                run.emit("note", dict(n=n, worker=os.getpid()))

        if __name__ == "__main__":
            with record("run") as run:
                with multiprocessing.get_context("{method}").Pool(2) as pool:
                    pool.starmap(work, [(run, n) for n in range(200)])
            print(run.flush(), run.observer_errors)
    """
    assert run_agent(root, code) == (0, "True []\n")
    events = stored(root)
    assert types(events[:2] + events[-1:]) == ["run.created", "run.started", "run.completed"]
    assert len(of_type(events, "tool.completed")) == 200
    assert sorted(noted(events)) == numbers(0, 199)
    notes = of_type(events, "note")
    for worker in {note["data"]["worker"] for note in notes}:
        own = noted([note for note in notes if note["data"]["worker"] == worker])
        assert own == sorted(own)
    assert len({e["data"]["arguments_digest"] for e in of_type(events, "tool.requested")}) == 1
    assert spools(root) == []


def test_flush_covers_a_worker_that_lives_on(root):
    code = """
        with record("run") as run:
            with multiprocessing.get_context("fork").Pool(1, hold_up_the_log) as pool:
                pool.apply(count, (run, 2000))
                print(run.flush(), open("runs/run/runtime/events.jsonl").read().count('"note"'))
    """
    assert run_agent(root, code) == (0, "True 2000\n")


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_childs_loss_makes_the_parents_flush_false(root, method):
    code = f"""
        if __name__ == "__main__":
            with record("run") as run:
                context = multiprocessing.get_context("{method}")
                child = context.Process(target=run.emit, args=["two words"])
                child.start()
                child.join()
                ready()
                signal.sigwait([signal.SIGUSR1])
                print(run.flush())
    """
    with agent(root, f"signal.pthread_sigmask(0, [signal.SIGUSR1])\nif True:{code}") as process:
        await_ready(process)
        list_runs(root)  # which must not clear the news away
        process.send_signal(signal.SIGUSR1)
        assert process.communicate(timeout=PATIENCE)[0] == "False\n"
    assert spools(root) == []


def test_a_dead_child_does_not_fail_its_parents_run(root):
    code = """
        with record("run") as run:
            if os.fork() == 0:
                with record("run") as again, record("own"):
                    count(again, 500)
                    die()
            os.wait()
            idle()
    """
    with agent(root, code) as process:
        await_ready(process)
        list_runs(root)
        assert noted(stored(root)) == numbers(1, 500)
        assert "run.failed" not in types(stored(root))
        assert stored(root, "own")[-1]["data"] == GONE


def test_a_living_child_does_not_hide_its_parents_death(root):
    with agent(root, "with record('run'):\n    os.fork() or idle()\n    die()") as process:
        await_ready(process)
        process.wait(PATIENCE)
        list_runs(root)
        assert stored(root)[-1]["data"] == GONE


def test_a_killed_group_fails_its_run_once_and_after_all_its_events(root):
    code = """
        with record("run") as run:
            run.flush()
            for first in (1, 501, 1001):
                if os.fork() == 0:
                    hold_up_the_log()
                    with record("run") as again:
                        count(again, first + 499, first)
                        idle()
            idle()
    """
    with agent(root, code) as process:
        for _ in range(4):
            await_ready(process)
        os.killpg(process.pid, signal.SIGKILL)
        finish(process)
    list_runs(root)
    *events, ending = stored(root)
    assert sorted(noted(events)) == numbers(1, 1500)
    assert (ending["data"], of_type(events, "run.failed")) == (GONE, [])


def test_a_child_that_is_terminated_at_birth_dies(root):
    code = """
        with record("run"):
            for _ in range(50):
                child = os.fork()
                if child == 0:
                    time.sleep(0.5)
                    os._exit(0)
                os.kill(child, signal.SIGTERM)
                assert os.waitstatus_to_exitcode(os.wait()[1]) == -signal.SIGTERM
    """
    assert run_agent(root, code) == (0, "")
    assert types(stored(root)) == ["run.created", "run.started", "run.completed"]
