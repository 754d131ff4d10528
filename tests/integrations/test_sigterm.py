import asyncio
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
    started,
)
from tests.integrations.support import events_of, of_type, types
from tests.support.logs import stored
from tests.support.servers import PROJECT
from tests.support.waiting import numbers

STOPPED = ("run.failed", "the agent's process was stopped by SIGTERM")
GONE_AFTER = ("run.failed", "the agent's process is gone, after SIGTERM")
COMPLETED = ("run.completed", None)


def terminated(root, code):
    with agent(root, code) as process:
        await_ready(process)
        process.terminate()
        return finish(process)


def ending(events):
    return events[-1]["event_type"], events[-1]["data"].get("error_message")


def test_everything_is_in_the_log_before_the_process_dies_of_the_signal(root):
    code = "with record('run') as run, record('other'):\n    count(run, 3000)\n    idle()"
    assert terminated(root, code) == (-signal.SIGTERM, "")
    assert noted(stored(root)) == numbers(1, 3000)
    assert ending(stored(root)) == ending(stored(root, "other")) == STOPPED
    assert spools(root) == []


async def test_a_busy_agent_that_is_told_twice_forwards_its_ending(tmp_path, bus, url):
    def terminate():
        program = PROJECT / "tests/support/counting_agent.py"
        with started(program, "own", "run", "--url", url, cwd=tmp_path) as process:
            printed = [process.stdout.readline() for _ in range(500)]
            process.terminate()
            process.terminate()
            printed += process.stdout.readlines()
            assert finish(process)[0] == -signal.SIGTERM
            return len(printed)

    count = await asyncio.to_thread(terminate)
    events = await events_of(bus, "run")
    assert noted(events)[:count] == numbers(1, count)
    assert ending(events) == STOPPED


HANDLERS = {
    "exits": ("sys.exit(3)", 3, STOPPED),
    "exits cleanly": ("sys.exit(0)", 0, STOPPED),
    "carries on": ("stop.append(1)", 0, COMPLETED),
    "leaves at once": ("os._exit(4)", 4, GONE_AFTER),
    "dies of it": ("signal.signal(n, signal.SIG_DFL); signal.raise_signal(n)", -15, GONE_AFTER),
    "calls the one before": ("callable(before) and before(n, frame); stop.append(1)", 0, COMPLETED),
    "puts back the one before": ("signal.signal(n, before); signal.raise_signal(n)", -15, None),
}


@pytest.mark.parametrize(
    ("handler", "when"),
    [(handler, when) for handler in HANDLERS for when in ("before", "inside")]
    + [("exits cleanly", "after the last event")],
)
def test_the_programs_handler_and_exit_status_are_unchanged(root, handler, when):
    body, status, expected = HANDLERS[handler]
    code = f"""
        stop = []
        def handle(n, frame):
            os.write(1, b"handled")
            {body}
        def install(when):
            global before
            if when == "{when}":
                before = signal.signal(signal.SIGTERM, handle)
        install("before")
        with record("run") as run:
            install("inside")
            count(run, 300)
            install("after the last event")
            ready()
            while not stop:
                time.sleep(0.01)
        assert signal.getsignal(signal.SIGTERM) is handle
    """
    assert terminated(root, code) == (status, "handled")
    if spools(root):
        list_runs(root)
    assert noted(stored(root)) == numbers(1, 300)
    assert ending(stored(root)) in ([expected] if expected else [STOPPED, GONE_AFTER])


@pytest.mark.parametrize("is_inside", [False, True])
def test_asyncios_handler_cancels_the_run(root, is_inside):
    code = f"""
        async def main():
            def install():
                cancel = asyncio.current_task().cancel
                asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, cancel)
            {is_inside} or install()
            try:
                async with record("run") as run:
                    {is_inside} and install()
                    count(run, 300)
                    ready()
                    await asyncio.sleep(1000)
            except asyncio.CancelledError:
                return 5
        sys.exit(asyncio.run(main()))
    """
    assert terminated(root, code) == (5, "")
    assert (noted(stored(root)), ending(stored(root))) == (numbers(1, 300), STOPPED)


def test_an_ignored_signal_stays_ignored_and_no_handler_outlasts_its_run(root):
    code = """
        with record("other"):
            pass
        assert signal.signal(signal.SIGTERM, signal.SIG_IGN) is signal.SIG_DFL
        with record("run"):
            signal.raise_signal(signal.SIGTERM)
    """
    assert run_agent(root, code) == (0, "")
    assert ending(stored(root)) == COMPLETED


def test_another_signal_with_the_same_handler_is_not_called_sigterm(root):
    code = """
        def leave(*arguments):
            sys.exit(3)
        with record("run"):
            for number in (signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, leave)
            signal.raise_signal(signal.SIGHUP)
    """
    assert run_agent(root, code) == (3, "")
    assert stored(root)[-1]["data"]["error_code"] == "SystemExit"


@pytest.mark.parametrize("event", ["note", "run.completed"])
def test_a_signal_inside_our_locks_waits_for_the_call(root, event):
    code = f"""
        from runlens_stream.stores.local.spool import Spool
        place = Spool._place
        def interrupted(spool, entry):
            if b'"{event}"' in entry.body:
                signal.raise_signal(signal.SIGTERM)
            place(spool, entry)
        with record("run") as run:
            Spool._place = interrupted
            run.emit("note")
    """
    assert run_agent(root, code) == (-signal.SIGTERM, "")
    list_runs(root)
    expected = "run.failed" if event == "note" else event
    assert types(stored(root))[2:] == ["note", expected]


def test_other_threads_add_nothing_after_the_ending(root):
    code = """
        with record("run") as run:
            threading.Thread(target=count, args=(run, 10**9), daemon=True).start()
            idle()
    """
    assert terminated(root, code) == (-signal.SIGTERM, "")
    list_runs(root)
    events = stored(root)
    assert noted(events) == numbers(1, len(noted(events)))
    assert len(of_type(events, "run.failed")) == 1
    assert "run.failed" in types(events[-2:])  # one emit may have been under way


def test_a_run_in_another_thread_loses_nothing(root):
    code = """
        def work():
            with record("run") as run:
                count(run, 3000)
                idle()
        threading.Thread(target=work).start()
    """
    assert terminated(root, code) == (-signal.SIGTERM, "")
    list_runs(root)
    assert (noted(stored(root)), stored(root)[-1]["data"]) == (numbers(1, 3000), GONE)


def test_another_signals_handler_may_record_and_flush_inside_our_locks(root):
    code = """
        from runlens_stream.stores.local.spool import Spool
        place = Spool._place
        def interrupted(spool, entry):
            place(spool, entry)
            if b'"note"' in entry.body:
                signal.raise_signal(signal.SIGHUP)
        with record("run") as run:
            signal.signal(signal.SIGHUP, lambda *_: print(run.emit("hup") and run.flush()))
            Spool._place = interrupted
            run.emit("note")
    """
    assert run_agent(root, code) == (0, "True\n")
    assert sorted(types(stored(root))[2:]) == ["hup", "note", "run.completed"]
