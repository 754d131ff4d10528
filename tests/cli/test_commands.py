import json
import os
import re
import subprocess

import pytest

from runlens_stream import EventBus, LocalEventStore
from tests.support.clients import http_client
from tests.support.logs import append, line, lines, log_path, notes, stored
from tests.support.servers import COMMAND, ServerProcess, environment, free_port, run_command
from tests.support.waiting import eventually


@pytest.fixture(params=["files", "server"])
def source(request, root):
    """The options that make a reading command use the files, or a server."""
    if request.param == "files":
        yield ("--root", root)
    else:
        with ServerProcess(root) as server:
            yield ("--url", server.url)


def test_tail_prints_a_run_and_keeps_escape_codes_out_of_the_terminal(root, source):
    append(
        root, line(1, "note", {"text": "\x1b[2J\x9b报 告", "token": "x"}) + line(2, "run.completed")
    )
    readable = run_command("tail", "run", *source)
    assert readable.stdout.splitlines()[0].endswith('text="\\u001b[2J\\x9b报 告" token=[REDACTED]')
    piped = run_command("tail", "run", "--json", "--event-type", "note", *source)
    assert json.loads(piped.stdout)["data"]["text"] == "\x1b[2J\x9b报 告"
    assert (readable.returncode, piped.returncode, "\x9b" in piped.stdout) == (0, 0, False)


def test_last_is_the_latest_run_and_check_fails_unless_it_completed(root, source):
    def ended(run_id, event_type, at):
        log = append(root, line(1, event_type, run_id=run_id), run_id)
        os.utime(log, (at, at))

    def outcome(*arguments):
        result = run_command(*arguments, "--json", *source)
        (run_id,) = set(re.findall(r'"run_id":"(\w+)"', result.stdout))
        return run_id, result.returncode, result.stderr

    assert run_command("explain", "last", *source).stderr == "Error: there are no runs yet\n"
    ended("good", "run.completed", 1000)
    assert outcome("tail", "last", "--check") == ("good", 0, "")
    ended("stopped", "run.cancelled", 2000)
    complaint = "Error: stopped has not completed: its status is cancelled\n"
    for command in ("tail", "explain"):
        assert outcome(command, "last", "--check") == ("stopped", 1, complaint)
    assert outcome("explain", "last") == ("stopped", 0, "")
    ended("last", "run.completed", 500)
    remark = "Showing the run whose id is 'last'. The latest run is stopped.\n"
    assert outcome("explain", "last", "--check") == ("last", 0, remark)


def test_check_needs_a_tail_that_ends(root):
    for arguments in ([], ["run", "--follow"]):
        assert run_command("tail", "--check", *arguments, "--root", root).returncode == 2


def test_tail_reports_damage_and_fails(root, source):
    append(root, line(1) + line(3, "run.failed"))
    result = run_command("tail", "run", *source)
    assert (result.returncode, len(result.stdout.splitlines())) == (1, 2)
    assert result.stderr == "run, line 2: a gap: sequence 2 is missing\n"


def test_tail_of_all_runs_resumes_over_a_server_restart(root):
    with ServerProcess(root) as server:
        command = [*COMMAND, "tail", "--json", "--url", server.url]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment()
        ) as tail:
            try:
                assert b"Waiting" in tail.stderr.readline()
                append(root, line(1))
                first = tail.stdout.readline()
                server.stop()
                append(root, line(2))
                server.start()
                assert [
                    json.loads(text)["sequence"] for text in (first, tail.stdout.readline())
                ] == [1, 2]
            finally:
                tail.terminate()


def test_runs_lists_and_filters(root, source):
    append(root, line(1, "run.failed", run_id="报告"), "报告")
    append(root, lines(1, 3))
    assert run_command("runs", "--status", "failed", *source).stdout.split()[7:10] == [
        "报告",
        "failed",
        "1",
    ]
    assert len(json.loads(run_command("runs", "--json", *source).stdout)["runs"]) == 2


def test_mistakes_get_one_clear_line(tmp_path):
    for arguments, cause in (
        (("runs", "--root", tmp_path / "absent"), "there is no runs folder"),
        (("runs", "--url", f"http://127.0.0.1:{free_port()}"), "cannot reach the server"),
        (("tail", "a/b", "--root", tmp_path), "run_id must be"),
    ):
        result = run_command(*arguments)
        assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
        assert cause in result.stderr


async def test_repair_keeps_the_original_and_renumbers_the_valid_events(root):
    async with EventBus(LocalEventStore(root)) as bus:
        await bus.publish_batch("run", notes(2))
        damaged = append(root, b"oops\n" + line(7) + line(3) + line(8, event_id="e7")).read_bytes()
        found = run_command("verify", "--root", root)
        assert (found.returncode, "line 3: not valid JSON" in found.stdout) == (1, True)
        assert run_command("verify", "run", "--repair", "--root", root).returncode == 0
        assert (await bus.publish("run", "note")).sequence == 6
    events = stored(root)
    assert [event["event_id"] for event in events[2:4]] == ["e7", "e3"]
    assert (events[4]["event_type"], events[4]["data"]["dropped_lines"]) == ("log.repaired", 2)
    assert log_path(root).with_name(events[4]["data"]["original"]).read_bytes() == damaged


async def test_only_a_whole_runlens_log_is_adopted_and_only_ours_is_repaired(root):
    append(root, lines(1, 2))
    append(root, line(2, run_id="gap"), "gap")
    append(root, b'{"type": "a", "ts": 1}\n', "plain")
    for run_id, flag, cause in (
        ("gap", "--adopt", "damaged"),
        ("gap", "--repair", "another writer"),
        ("plain", "--adopt", "not one"),
    ):
        refused = run_command("verify", run_id, flag, "--root", root)
        assert (refused.returncode, cause in refused.stdout) == (1, True)
    assert run_command("verify", "run", "--adopt", "--root", root).returncode == 0
    async with EventBus(LocalEventStore(root)) as bus:
        assert (await bus.publish("run", "note")).sequence == 3


async def test_the_demo_shows_a_run_of_each_ending_with_its_question():
    with ServerProcess("--speed", 50, "--rounds", 1, command="demo") as demo:
        async with http_client(demo.url) as api:

            async def finished():
                runs = (await api.get("/api/runs")).json()["runs"]
                return sum(run["status"] != "running" for run in runs) == 5 and runs

            runs = await eventually(finished)
        assert (demo.stop(), demo.log) == (0, "")
    assert sorted((run["status"], run["failures"]) for run in runs) == [
        ("cancelled", 0),
        ("completed", 0),
        ("completed", 1),
        ("failed", 1),
        ("waiting", 0),
    ]
    assert all(run["question"] and run["delta_count"] for run in runs)
