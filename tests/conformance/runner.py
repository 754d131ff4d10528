"""Running a stack's workers, and gathering their reports into a cell for each scenario."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from tests.conformance.environments import PROJECT, prepare
from tests.conformance.scenarios import MODES, SCENARIOS
from tests.support.waiting import PATIENCE

_INHERITED = ("PATH", "LANG", "LD_LIBRARY_PATH", "RUNLENS_TEST_PATIENCE")
_NO_TELEMETRY = {
    "ANONYMIZED_TELEMETRY": "false",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_TRACKING": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
}


@dataclass
class Cell:
    """One scenario on one stack, over all its modes."""

    played: int = 0
    faults: list[str] = field(default_factory=list)
    unknown: dict[str, str] = field(default_factory=dict)  # the reason, by aspect
    absent: dict[str | None, str] = field(default_factory=dict)  # the reason, by mode
    stories: dict[str, str] = field(default_factory=dict)  # by mode
    faulty_stories: dict[str, str] = field(default_factory=dict)
    baselines: dict[str, dict] = field(default_factory=dict)  # by mode

    def add(self, report):
        mode = report["mode"]
        if "baseline" in report:
            self.baselines[mode] = report["baseline"]
            return
        if "absent" in report:
            self.absent[mode] = report["absent"]
            return
        self.played += 1
        self.unknown |= report["unknown"]
        for name, unwatched in self.baselines.get(mode, {}).items():
            report["differences"] += _differing(
                f"unchanged {name}", unwatched, report["exchange"][name]
            )
        if report["has_content"]:
            mode += ", with content"
        self.stories[mode] = report["story"]
        for aspect, expected, recorded in report["differences"]:
            self.faults.append(f"[{mode}] {aspect}: expected {expected}, got {recorded}")
            self.faulty_stories[mode] = report["story"]


def _differing(aspect, expected, got):
    if isinstance(expected, list) and len(expected) == len(got):
        pairs = zip(expected, got, strict=True)
        return [difference for pair in pairs for difference in _differing(aspect, *pair)]
    return [] if expected == got else [(aspect, expected, got)]


@dataclass
class Result:
    title: str
    versions: dict[str, str]
    cells: dict[str, Cell]
    output: str = ""  # what the workers printed


def run_stack(stack, mcp_url, scenarios=tuple(SCENARIOS), modes=MODES, patience=PATIENCE):
    folder, python = prepare(stack)
    job = {"stack": stack, "mcp_url": mcp_url, "modes": modes, "patience": patience}
    job["scenarios"] = scenarios
    chosen = [SCENARIOS[name] for name in scenarios]
    # Neither `watch()` nor an instrumentor can be taken out of a process again. So one worker
    # plays the baselines and is then instrumented, and another plays the rest.
    jobs = []
    if any(one.is_instrumented or one.has_baseline for one in chosen):
        jobs.append(job | {"is_instrumented": True})
    if not all(one.is_instrumented for one in chosen):
        jobs.append(job | {"is_instrumented": False})
    result = Result(stack, {}, {name: Cell() for name in scenarios})
    with ThreadPoolExecutor() as workers:
        outcomes = list(workers.map(lambda job: _run_worker(job, folder, python), jobs))
    for reports, process in outcomes:
        result.output += process.stdout
        for report in reports:
            if "title" in report:
                result.title = report["title"]
                result.versions = report["versions"]
            else:
                result.cells[report["scenario"]].add(report)
        if process.returncode:
            death = f"its worker exited with {process.returncode}:\n{process.stdout[-6000:]}"
            unplayed = [cell for cell in result.cells.values() if not (cell.played or cell.absent)]
            for cell in unplayed or result.cells.values():
                cell.faults.append(death)
    return result


def run_features(stack):
    """Runs the tests of what only that framework has. Returns their output if they fail."""
    tests = Path(__file__).with_name("features") / f"{stack}.py"
    if not tests.exists():
        return None
    options = ["-q", "-c", os.devnull, "-p", "no:cacheprovider", "--confcutdir", tests.parent]
    process = _run_module(["pytest", *options, tests], *prepare(stack))
    return process.stdout if process.returncode else None


def _run_worker(job, folder, python):
    with tempfile.NamedTemporaryFile("r") as reports:
        arguments = ["tests.conformance.worker", json.dumps(job | {"reports": reports.name})]
        process = _run_module(arguments, folder, python)
        return [json.loads(line) for line in reports], process


def _run_module(arguments, folder, python):
    with tempfile.TemporaryDirectory() as home:
        environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        environment |= _NO_TELEMETRY
        environment |= {"HOME": home, "PYTHONPATH": PROJECT, "CONFORMANCE_ENVIRONMENT": folder}
        environment["SSL_CERT_DIR"] = home  # trusting nobody saves each new client 30 ms
        return subprocess.run(
            [python, "-m", *arguments],
            cwd=home,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )


@contextlib.contextmanager
def serving_mcp():
    """Yields its URL at once: clients wait in the socket's queue until the server is up."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        descriptor = listener.fileno()
        command = [sys.executable, "-m", "tests.conformance.mcp_server", str(descriptor)]
        with subprocess.Popen(command, cwd=PROJECT, pass_fds=[descriptor]) as server:
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
            finally:
                server.kill()
