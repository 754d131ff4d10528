"""The process in which a stack runs: `python -m tests.conformance.worker JOB`, with JOB in JSON.

It appends its reports, as JSON lines, to the file that the job names.
"""

import contextlib
import faulthandler
import gc
import importlib
import importlib.metadata
import json
import os
import re
import sys
import time
from pathlib import Path

import runlens_stream
from tests.conformance import content, judge
from tests.conformance.play import play
from tests.conformance.provider import Provider
from tests.conformance.scenarios import SCENARIOS
from tests.support.waiting import PATIENCE


class Worker:
    def __init__(self, job, provider, reports):
        self.job = job
        self.provider = provider
        self.reports = reports
        self.stack = importlib.import_module(f"tests.conformance.stacks.{job['stack']}")
        self.root = None
        self.watch = None
        self.captures_content = False
        self.seen = set()
        gc.freeze()  # or each collection walks all that the frameworks have imported

    def work(self):
        self.report(title=self.stack.TITLE, versions=_versions(self.stack.PACKAGES))
        scenarios = [SCENARIOS[name] for name in self.job["scenarios"]]
        if self.job["is_instrumented"]:
            self.play_unwatched([one for one in scenarios if one.has_baseline])
            self.play_instrumented([one for one in scenarios if one.is_instrumented])
        else:
            self.play_watched([one for one in scenarios if not one.is_instrumented])

    def play_unwatched(self, scenarios):
        if hasattr(self.stack, "connect"):
            return  # nothing of ours runs inside it
        for scenario, mode in self.playable(scenarios):
            (one,) = self.play(scenario, mode)
            self.report(scenario=scenario.name, mode=mode, baseline=_exchange(one))

    def play_watched(self, scenarios, exporter=None):
        with self.watching("runs", capture_content=False):
            for scenario, mode in self.playable(scenarios):
                self.play_and_judge(scenario, mode, exporter)
        with self.watching("runs-with-content", capture_content=True):
            for scenario, mode in self.playable([one for one in scenarios if one.has_content]):
                self.play_and_judge(scenario, mode, exporter)

    def play_instrumented(self, scenarios):
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

        exporter = None
        if hasattr(self.stack, "instrument"):
            exporter = InMemorySpanExporter()
            tracer_provider = TracerProvider()
            tracer_provider.add_span_processor(SimpleSpanProcessor(exporter))
            trace.set_tracer_provider(tracer_provider)
            self.stack.instrument(tracer_provider)
        self.play_watched(scenarios, exporter)

    @contextlib.contextmanager
    def watching(self, folder, capture_content):
        self.captures_content = capture_content
        self.root = Path(folder).absolute()
        self.root.mkdir()
        if hasattr(self.stack, "connect"):
            with self.stack.connect(self.root, capture_content):
                yield
        else:
            self.watch = runlens_stream.watch(self.root, capture_content=capture_content)
            yield

    def playable(self, scenarios):
        """Yields each (scenario, mode) that the stack has, and reports the others."""
        absent = getattr(self.stack, "ABSENT", {})
        for scenario in scenarios:
            modes = [mode for mode in scenario.modes if hasattr(self.stack, mode)]
            if not modes:
                kinds = " or ".join(f"`{mode}`" for mode in scenario.modes)
                reason = absent.get(scenario.name, f"It has no {kinds} mode.")
                self.report(scenario=scenario.name, mode=None, absent=reason)
            for mode in modes:
                if mode not in self.job["modes"]:
                    continue
                if reason := absent.get(f"{scenario.name}/{mode}", absent.get(scenario.name)):
                    self.report(scenario=scenario.name, mode=mode, absent=reason)
                    continue
                yield scenario, mode

    def play(self, scenario, mode):
        faulthandler.dump_traceback_later(2 * PATIENCE + scenario.timeout, exit=True)
        return play(
            self.stack,
            scenario,
            mode,
            self.provider,
            mcp_url=self.job["mcp_url"],
            read_statuses=lambda: [run.status for run in self.new_runs().values()],
        )

    def play_and_judge(self, scenario, mode, exporter):
        plays = self.play(scenario, mode)
        deadline = time.monotonic() + self.job["patience"]
        while True:  # a framework may end its run in a thread, after its caller has gone on
            runs = self.new_runs()
            differences, unknown = self.judge(plays, list(runs.values()))
            has_ended = runs and all(run.status != "running" for run in runs.values())
            is_settled = has_ended and plays[0].case.script.served
            if not differences or is_settled or time.monotonic() > deadline:
                break
            time.sleep(0.05)
        self.seen.update(runs)
        if exporter is not None:
            if not exporter.get_finished_spans():
                differences.append(("play", "spans in the user's own exporter", "none"))
            exporter.clear()
        self.report(
            scenario=scenario.name,
            mode=mode,
            has_content=self.captures_content,
            exchange=_exchange(plays[0]),
            differences=differences,
            unknown=unknown,
            story=_story(plays, runs),
        )

    def new_runs(self):
        if self.watch:
            self.watch.flush()
        names = {log.parts[-3] for log in self.root.glob("*/runtime/events.jsonl")} - self.seen
        return {name: runlens_stream.read_run(name, self.root) for name in sorted(names)}

    def judge(self, plays, runs):
        """The differences, and the reasons for those that the stack calls unknowable."""
        comparisons = [comparison for one in plays for comparison in judge.check_play(one)]
        comparisons.append(("runs", len(plays), len(runs)))
        own_tools = getattr(self.stack, "OWN_TOOLS", ())
        is_own_message = getattr(self.stack, "is_own_message", lambda role, parts: False)
        # A later user's tokens cost more, and a run that split off has fewer.
        runs = sorted(runs, key=lambda run: run.metrics["token_usage"]["input_tokens"] or 0)
        for one, run in zip(reversed(plays), reversed(runs), strict=False):
            comparisons += judge.compare(one, run, own_tools)
            if self.captures_content:
                comparisons += content.compare_content(one, run, is_own_message)
            else:
                comparisons += content.compare_without_content(one, run)

        claims = getattr(self.stack, "UNKNOWABLE", {})
        differences = []
        unknown = {}
        for aspect, expected, recorded in comparisons:
            if expected == recorded:
                continue
            reason = claims.get((plays[0].case.scenario.name, aspect), claims.get(("*", aspect)))
            if reason and aspect in judge.ASPECTS:
                unknown[aspect] = reason
            else:
                differences.append((aspect, expected, recorded))
        return differences, unknown

    def report(self, **fields):
        print(json.dumps(fields, default=repr), file=self.reports, flush=True)


def _versions(packages):
    modules = Path(os.environ["CONFORMANCE_ENVIRONMENT"], "node_modules")
    if modules.exists():
        manifests = {name: modules / name / "package.json" for name in packages}
        return {name: json.loads(path.read_text())["version"] for name, path in manifests.items()}
    return {name: importlib.metadata.version(name) for name in packages}


def _exchange(one):
    """All that the provider and the caller got, but for the provider's port."""
    requests = [
        [
            served.body,
            *(f"{name}: {text}" for name, text in served.headers.items() if name != "host"),
        ]
        for served in one.case.script.served
    ]
    error = one.error and re.sub(r"127\.0\.0\.1:\d+", "", f"{one.error}: {one.error_message}")
    return {"requests": requests, "answer": one.answer, "exception": error}


def _story(plays, runs):
    lines = []
    for one in plays:
        for served in one.case.script.served:
            reply = f"{served.turn.status} {served.outcome} {served.call_ids} {served.usage}"
            lines.append(f"provider: {served.api} {reply}")
        lines.append(f"caller: got {one.error or repr(one.answer)} in {one.seconds:.2f} s")
    for name, run in runs.items():
        lines.append(f"run {name}: {run.diagnosis['summary']}")
        sequences = {event.event_id: event.sequence for event in run.events}
        for event in run.events:
            parent = sequences.get(event.parent_event_id, "-")
            data = json.dumps(event.data, ensure_ascii=False)
            lines.append(f"  {event.sequence:>3} in {parent:<3} {event.event_type} {data}")
    return "\n".join(lines)


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    with Provider() as provider, open(job["reports"], "a") as reports:
        Worker(job, provider, reports).work()
