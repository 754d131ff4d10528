import os
import signal

import pytest

import runlens_stream
from runlens_stream import RunCorruptError, RunNotFoundError, read_run, record
from tests.integrations.support import run_python
from tests.support.events import failed_run, send
from tests.support.logs import append, line


async def test_it_gives_what_the_routes_give_also_inside_an_event_loop(api, root):
    await send(api, failed_run())
    run = read_run("run", root)
    assert run.status == "failed"
    events = (await api.get("/api/runs/run/events")).json()["events"]
    assert [event.event_id for event in run.events] == [event["event_id"] for event in events]
    assert run.metrics == (await api.get("/api/runs/run/metrics")).json()
    assert run.diagnosis == (await api.get("/api/runs/run/diagnosis")).json()


def test_it_sees_all_that_this_process_has_recorded(recorder, root):
    with record("run", root=root) as run:
        for count in range(1, 21):
            run.emit("note")
            assert read_run("run", root).events[-1].sequence == count + 2
        assert read_run("run", root).status == "running"
    assert read_run("run", root).status == "completed"


def test_it_gives_the_conversation(recorder, root):
    with record("run", root=root) as run, run.llm("m", prompt="Say hello") as call:
        call.text("Hel")
        call.text("lo")
    messages = read_run("run", root).conversation
    assert [(message["role"], message["parts"]) for message in messages] == [
        ("user", [{"type": "text", "content": "Say hello"}]),
        ("assistant", [{"type": "text", "content": "Hello"}]),
    ]


def test_its_root_is_the_one_that_recording_uses(recorder, root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    append(root, line(1, "run.completed"))
    append(tmp_path / "named", line(1, "run.failed"))
    assert read_run("run").status == "completed"
    monkeypatch.setenv("RUNLENS_ROOT", "named")
    assert read_run("run").status == "failed"
    append(tmp_path / "watched", line(1, "run.cancelled"))
    code = "import runlens_stream as r; r.watch('watched'); print(r.read_run('run').status)"
    assert run_python(code, tmp_path).stdout == "cancelled\n"


def test_a_killed_agents_run_has_failed(root, tmp_path):
    code = f"""
        import os, runlens_stream
        with runlens_stream.record("run", root={str(root)!r}) as run:
            run.emit("last.words")
            os.kill(os.getpid(), {int(signal.SIGKILL)})
    """
    run_python(code, tmp_path)
    run = read_run("run", root)
    assert [event.event_type for event in run.events][-2:] == ["last.words", "run.failed"]


def test_errors_name_their_cause_and_nothing_is_written(root):
    with pytest.raises(RunNotFoundError, match=f"there is no run 'typo' in {root}/missing"):
        read_run("typo", root / "missing")
    with pytest.raises(TypeError, match="run_id must be a str, not NoneType"):
        read_run(runlens_stream.current_run_id(), root)
    append(root, line(1) + line(3))
    with pytest.raises(RunCorruptError, match="sequence 2 is missing"):
        read_run("run", root)
    assert os.listdir(root) == ["run"]
