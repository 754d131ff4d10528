import asyncio
import errno
import textwrap
import threading
from pathlib import Path

import pytest

from runlens_stream import record
from runlens_stream.integrations.recording import outbox
from runlens_stream.stores.local import writer
from tests.integrations.support import counts, events_of, holds, of_type, run_python, runs_in, types
from tests.stores.test_contract import everything
from tests.support.logs import append, line, log_path, stored
from tests.support.waiting import PATIENCE, numbers

pytestmark = pytest.mark.usefixtures("recorder")


def test_a_run_has_its_calls_with_parents_and_durations(root):
    with record("run", root=root) as run:
        with run.llm(model="m") as call:
            call.usage(input_tokens=10, output_tokens=2)
        with run.tool("outer"), run.agent("helper"), run.tool("inner"):
            run.emit("artifact.created", {"path": root / "run/artifacts/a.md"})
    events = stored(root)
    ids = [event["event_id"] for event in events]
    parents = [e["parent_event_id"] and ids.index(e["parent_event_id"]) for e in events]
    assert list(zip(types(events), parents, strict=True)) == [
        *(("run.created", None), ("run.started", None)),
        *(("llm.requested", None), ("llm.responded", 2)),
        *(("tool.requested", None), ("tool.started", 4), ("agent.started", 4)),
        *(("tool.requested", 6), ("tool.started", 7), ("artifact.created", 7)),
        *(("tool.completed", 7), ("agent.completed", 6), ("tool.completed", 4)),
        ("run.completed", None),
    ]
    assert counts(events) == (1, 10, 2, 2, 2, 0)
    assert events[9]["data"] == {"path": "artifacts/a.md"}
    assert events[-1]["duration_ms"] >= events[-2]["duration_ms"] > 0


@pytest.mark.parametrize(
    ("error", "status", "retryable"),
    [(TimeoutError("slow"), "failed", True), (KeyboardInterrupt(), "cancelled", False)],
)
def test_the_agents_exception_is_recorded_and_passes_through(root, error, status, retryable):
    with pytest.raises(type(error)) as raised, record("run", root=root) as run, run.tool("read"):
        raise error
    assert raised.value is error
    *_, tool, ending = stored(root)
    assert (tool["data"]["status"], tool["data"]["retryable"]) == (status, retryable)
    assert (ending["event_type"], ending["data"]["error_code"]) == (
        f"run.{status}",
        type(error).__name__,
    )


async def test_tasks_and_threads_do_not_nest_in_each_other(root):
    together = asyncio.Barrier(4)

    def in_thread(run, name):
        with run.llm(model=name):
            pass

    async def call(run, name):
        async with run.tool(name):
            await together.wait()
            await asyncio.to_thread(in_thread, run, name)

    async with record("run", root=root) as run:
        await asyncio.gather(*(call(run, name) for name in "abcd"))
    tools = {e["event_id"]: e for e in of_type(stored(root), "tool.requested")}
    assert [tool["parent_event_id"] for tool in tools.values()] == [None] * 4
    models = of_type(stored(root), "llm.requested")
    pairs = {(m["data"]["model"], tools[m["parent_event_id"]]["data"]["tool_name"]) for m in models}
    assert pairs == {(name, name) for name in "abcd"}


def test_emit_copies_sanitizes_and_shortens(root):
    data = {"list": [1], "password": "hunter2", "long": "x" * 2_000_000}
    with record("run", root=root) as run:
        run.emit("note", data)
        data["list"].append(2)
    note = stored(root)[2]["data"]
    assert (note["list"], note["password"], len(note["long"])) == ([1], "[REDACTED]", 4096)


def test_digests_tell_apart_arguments_that_are_redacted_alike(root):
    with record("run", root=root) as run:
        for arguments in ({"token": "s3cr3t", "n": 1}, {"n": 1, "token": "s3cr3t"}, {"token": "b"}):
            with run.tool("login", arguments):
                pass
    one, same, other = (
        e["data"]["arguments_digest"] for e in of_type(stored(root), "tool.requested")
    )
    assert one == same != other
    assert not holds(root, "s3cr3t")


@pytest.mark.parametrize("is_named", [False, True])
def test_paths_in_the_workspace_become_relative_in_arguments_and_errors(
    root, tmp_path, monkeypatch, is_named
):
    project = tmp_path / "project"
    project.mkdir()
    monkeypatch.chdir(tmp_path if is_named else project)
    arguments = {"path": project / "src/a.py", "outside": str(tmp_path / "b.py")}
    with (
        pytest.raises(FileNotFoundError),
        record("run", root=root, workspace="project" if is_named else None) as run,
        run.tool("read", arguments),
    ):
        arguments["path"].read_text()
    (asked,), (failed,) = (of_type(stored(root), t) for t in ("tool.requested", "tool.failed"))
    assert asked["data"]["arguments"] == {"path": "src/a.py", "outside": "[EXTERNAL_PATH]"}
    assert failed["data"]["error_message"].endswith("No such file or directory: 'src/a.py'")


def test_a_bad_event_is_reported_and_takes_no_other_along(root):
    with record("run", root=root) as run:
        run.emit("two words")
        run.emit("note", 7)
        run.emit("note")
        assert not run.flush()
    assert types(stored(root)) == ["run.created", "run.started", "note", "run.completed"]
    assert len(run.observer_errors) == 2


@pytest.mark.parametrize("place", [0, 1, 2])
@pytest.mark.parametrize("bad", [b"oops\n", b"{}\n"])
async def test_a_bad_line_in_our_own_run_costs_no_later_event(bus, root, place, bad):
    with record("run", root=root) as run:
        assert run.flush()
        lines = log_path(root).read_bytes().splitlines(keepends=True)
        log_path(root).write_bytes(b"".join([*lines[:place], bad, *lines[place:]]))
        run.emit("note")
        assert run.flush()
    first, *rest = [entry for entry in await everything(bus.store) if not hasattr(entry, "reason")]
    assert [record.event_type for record in rest] == ["run.started", "note", "run.completed"]
    assert (await bus.store.run("run")).problem_count == 1
    repeats = [record.fields() for record in (first, *rest)]
    assert [e.sequence for e in await bus.publish_batch("run", repeats, lenient=True)] == [
        1,
        2,
        3,
        4,
    ]


@pytest.mark.parametrize(("run_id", "cause"), [("../up", "run_id"), ("run", "another writer")])
def test_a_run_that_cannot_be_written_does_not_raise(root, run_id, cause):
    append(root, line(1))
    with record(run_id, root=root) as run:
        assert not run.flush()
    assert cause in run.observer_errors[0].error
    assert len(stored(root)) == 1


def test_a_full_buffer_makes_the_agent_wait_and_loses_nothing(root, monkeypatch):
    monkeypatch.setattr(outbox, "RUN_BYTES", 4000)
    monkeypatch.setattr(outbox, "STALL_SECONDS", PATIENCE)
    batches, write = [], writer.LogWriter._write
    monkeypatch.setattr(
        writer.LogWriter,
        "_write",
        lambda log, new, *rest: batches.append(len(new)) or write(log, new, *rest),
    )
    with record("run", root=root) as run:
        for number in numbers(1, 200):
            run.emit("note", {"n": number})
    assert [e["data"]["n"] for e in of_type(stored(root), "note")] == numbers(1, 200)
    assert max(batches) < 10


@pytest.mark.parametrize("fault", ["hangs", "is full"])
def test_the_agent_goes_on_without_the_disk_and_the_loss_is_counted(root, monkeypatch, fault):
    is_back = threading.Event()

    def sync(_):
        if not is_back.wait(PATIENCE if fault == "hangs" else 0):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(writer, "_sync_data", sync)
    monkeypatch.setattr(outbox, "RUN_BYTES", 4000)
    monkeypatch.setattr(outbox, "STALL_SECONDS", 0.1)
    with record("run", root=root) as run:
        for number in numbers(1, 100):
            run.emit("note", {"n": number})
        assert any("dropped" in error.error for error in run.observer_errors)
        monkeypatch.setattr(outbox, "STALL_SECONDS", PATIENCE)
        is_back.set()
    *events, dropped, ending = stored(root)
    kept = [event["data"]["n"] for event in of_type(events, "note")]
    assert kept == numbers(1, 100 - dropped["data"]["count"])
    assert types([dropped, ending]) == ["recorder.dropped", "run.completed"]
    assert f"dropped {100 - len(kept)} events" in run.observer_errors[-1].error


def test_exit_flushes_even_what_a_later_exit_handler_emits(root):
    done = run_python(
        """
        import atexit
        atexit.register(lambda: run.emit("run.completed"))
        import runlens_stream
        run = runlens_stream.record("run").__enter__()
        for _ in range(3000):
            run.emit("note")
        """,
        root.parent,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert types(stored(root))[2:] == ["note"] * 3000 + ["run.completed"]
    assert Path(root, "run/runtime/metrics.json").exists()


NO_MORE_THREADS = """
import threading
def refuse(_):
    raise RuntimeError("can't create new thread at interpreter shutdown")
def main_has_returned():  # as Python 3.12.1 has it
    threading.Thread.start = refuse
"""
SHORT_PROGRAMS = {
    "ends at once": """
        run = record().__enter__()
        atexit.register(run.emit, "run.completed")
        main_has_returned()
    """,
    "records in an exit handler": """
        main_has_returned()
        @atexit.register
        def report():
            with record():
                pass
    """,
    "records from a loop of its own": """
        async def agent():
            with record():
                pass
        main_has_returned()
        atexit.register(lambda: asyncio.new_event_loop().run_until_complete(agent()))
    """,
}


@pytest.mark.parametrize("program", SHORT_PROGRAMS)
async def test_a_short_program_needs_no_thread_started_at_exit(bus, url, tmp_path, program):
    by_name = url.replace("127.0.0.1", "localhost")  # resolving a name takes a thread too
    code = (
        f"import asyncio, atexit, runlens_stream\n{NO_MORE_THREADS}\n"
        f"record = lambda: runlens_stream.record('run', root='own', url='{by_name}')\n"
        + textwrap.dedent(SHORT_PROGRAMS[program])
    )
    done = await asyncio.to_thread(run_python, code, tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    expected = ["run.created", "run.started", "run.completed"]
    assert types(stored(tmp_path / "own")) == types(await events_of(bus, "run")) == expected
    assert (tmp_path / "own/run/runtime/metrics.json").exists()


def test_forked_children_write_their_own_events_and_none_of_the_parents(root):
    done = run_python(
        """
        import multiprocessing, os, sys, runlens_stream
        with runlens_stream.record("run") as run:
            for _ in range(500):
                run.emit("parent")
            child = multiprocessing.get_context("fork").Process(target=run.emit, args=["child"])
            child.start()
            child.join()
            if os.fork() == 0:
                run.emit("child")
                sys.exit()
            os.wait()
        """,
        root.parent,
    )
    assert done.returncode == 0
    assert types(runs_in(root)[0])[2:] == ["parent"] * 500 + ["child"] * 2 + ["run.completed"]


def test_recording_loads_no_web_or_framework_code(root):
    heavy = ("starlette", "httpx2", "opentelemetry", "google", "langchain_core")
    code = "import runlens_stream\nwith runlens_stream.record('run'): pass"
    assert run_python(code, root.parent, without=heavy).stderr == ""
    assert types(stored(root))[-1] == "run.completed"
