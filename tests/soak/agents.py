"""Agents that record and forward while they are killed, and while their server loses its store."""

import json
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.soak import checker
from tests.support.logs import append, line, log_path
from tests.support.servers import PROJECT, ServerProcess, environment

_PROGRAM = PROJECT / "tests/support/counting_agent.py"


class Agents:
    """One at a time, each with a run of its own. Each stores what the one before left."""

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="runlens-soak-agents-"))
        self._root, self._copies = self._folder / "runs", self._folder / "copies"
        append(self._root, line(1, run_id="unrelated"), "unrelated")
        self._server = ServerProcess(self._copies).__enter__()
        self._run_ids = []
        self._start()
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        self._server.__exit__()
        shutil.rmtree(self._folder)

    def replace(self, number=signal.SIGKILL):
        assert self._process.poll() is None, "an agent failed by itself"
        self._process.send_signal(number)
        assert self._process.wait() == -number
        self._start()

    def empty_the_destination(self):
        self._server.kill()
        shutil.rmtree(self._copies)
        self._server.start()

    def check(self):
        """All runs but the one that is still being recorded."""
        wrong = ["an unrelated run was forwarded"] * (self._copies / "unrelated").exists()
        for run_id in self._run_ids[:-1]:
            returned = len((self._folder / run_id).read_bytes().split())
            logs = [_read(root, run_id) for root in (self._root, self._copies)]
            wrong += [f"{run_id}: {fault}" for fault in checker.check_recording(returned, *logs)]
        return wrong

    def _start(self):
        self._run_ids.append(run_id := f"agent-{len(self._run_ids)}")
        options = ("--pause", "0.01", "--url", self._server.url)
        with (self._folder / run_id).open("wb") as receipts:
            self._process = subprocess.Popen(
                [sys.executable, _PROGRAM, self._root, run_id, *options],
                stdout=receipts,
                stderr=subprocess.DEVNULL,
                env=environment(),
            )


def _read(root, run_id):
    log = log_path(root, run_id)
    whole_lines = log.read_bytes().split(b"\n")[:-1] if log.exists() else []
    return [json.loads(text) for text in whole_lines]
