"""Agents in processes of their own, to be killed."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap

from tests.integrations.support import of_type
from tests.support.servers import environment, run_command
from tests.support.waiting import PATIENCE

PRELUDE = """
import asyncio, multiprocessing, os, signal, sys, threading, time, warnings
from runlens_stream import record

# Python 3.12 says this of every os.fork() beside a thread, such as the one that records.
warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)

def count(run, last, first=1):
    for n in range(first, last + 1):
        run.emit("note", {"n": n})

def ready():
    os.write(1, b"ready\\n")

def idle():
    ready()
    while True:
        time.sleep(0.01)

def die():
    os.kill(os.getpid(), signal.SIGKILL)

def hold_up_the_log():
    from runlens_stream.integrations.recording.writer import Writer
    Writer._write = lambda *_: asyncio.sleep(0)
"""
GONE = {"error_code": "process_gone", "error_message": "the agent's process is gone"}


@contextlib.contextmanager
def started(*arguments, cwd):
    """Python in a process group of its own, none of which outlives the block."""
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def agent(root, code):
    """From a file, which spawned children import."""
    script = root.parent / f"agent_{os.urandom(4).hex()}.py"
    script.write_text(PRELUDE + textwrap.dedent(code))
    return started(script, cwd=root.parent)


def finish(process):
    """Its exit status and its output. It must have had nothing to complain of."""
    output, complaints = process.communicate(timeout=2 * PATIENCE)
    assert complaints == ""
    return process.returncode, output


def run_agent(root, code):
    with agent(root, code) as process:
        return finish(process)


def await_ready(process):
    assert process.stdout.readline() == "ready\n", process.stderr.read()


def list_runs(root):
    done = run_command("runs", "--root", root)
    assert done.returncode == 0
    assert done.stderr in ("", "No runs yet.\n")


def noted(events):
    return [event["data"]["n"] for event in of_type(events, "note")]


def spools(root):
    return list(root.glob(".runlens-spools/*"))
