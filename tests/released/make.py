"""Have a release store the story, and keep what it wrote and what it answered.

    python -m tests.released.make CHECKOUT

The result goes to data/<commit>, where the tests find it. Never edit it, or make it again to get a
test to pass: users have such data. Its last timer is due 30 s after it is made.
"""

import asyncio
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.released import snapshots, story
from tests.released.opening import DATA, release_root
from tests.support.clients import http_client, sse
from tests.support.postgres import Postgres
from tests.support.receiver import receiving
from tests.support.servers import ServerProcess, environment, run_command
from tests.support.waiting import eventually


class Recording:
    """One store's data in the making. `env` selects the release and the store."""

    def __init__(self, env, scratch, receiver):
        self.env = env
        self.scratch = scratch
        self.receiver = receiver
        self.is_local = "RUNLENS_STORE" not in env
        self.answers = {"runs": {}, "all_runs": []}

    async def record(self):
        config = self.scratch / "runlens.toml"
        config.write_text(_toml(story.settings(self.receiver.url)))
        with ServerProcess("--config", config, env=self.env) as server:
            async with http_client(server.url) as self.api:
                await self._write(server.url)
                await self._ask(server.url)
        assert not self.receiver.at("held"), "too slow: the held alert has fired"
        return self.answers

    async def _write(self, url):
        async with sse(url, "*") as everything:
            await everything.until("stream.ready")
            self.answers["all_runs_start"] = everything.cursor
            await self._write_part(0, everything)
            await eventually(lambda: self._has_alerts("delivered", 2 if self.is_local else 1))
            delivered = len(self.receiver.at())
            if self.is_local:
                self._forward()
            self.receiver.script["hook"] = [503] * 1000
            await self._write_part(1, everything)
        await self.receiver.bodies(delivered + 1)
        attempt = self.receiver.at()[-1]
        self.answers["pending_alert"] = {"id": attempt.headers["webhook-id"], "body": attempt.body}
        await asyncio.to_thread(self._command, "archive", "archived")
        (await self.api.post("/v1/traces", json=story.TOOL_SPAN)).raise_for_status()

    async def _write_part(self, part, everything):
        for run_id, parts in story.OUR_RUNS.items():
            if parts[part]:
                response = await self.api.post(f"/api/runs/{run_id}/events", json=parts[part])
                response.raise_for_status()
                await self._note_cursors(everything, len(parts[part]))
        if not self.is_local:
            return
        if part == 0:
            (story.ROOT / "finished/artifacts").mkdir(exist_ok=True)
            (story.ROOT / "finished/artifacts/report.md").write_text(story.REPORT)
        for name, parts in story.OTHER_WRITERS_LOGS.items():
            (story.ROOT / name).parent.mkdir(parents=True, exist_ok=True)
            with (story.ROOT / name).open("a") as log:
                log.write(story.as_lines(parts[part]))
            await self._note_cursors(everything, len(parts[part]))

    async def _note_cursors(self, everything, count):
        for _ in range(count):
            (event,) = await everything.events(1)
            self.answers["all_runs"].append(
                {
                    "run_id": event["run_id"],
                    "sequence": event["sequence"],
                    "cursor": everything.cursor,
                }
            )

    def _forward(self):
        with ServerProcess(self.scratch / "destination", env=self.env) as destination:
            self._command("forward", "--once", "--to", destination.url)
        sent = {seen["run_id"]: seen["sequence"] for seen in self.answers["all_runs"]}
        self.answers["forwarded"] = {"url": destination.url, "through": sent}

    async def _ask(self, url):
        for run in (await self._get("/api/runs"))["runs"]:
            run_id = run["run_id"]
            async with sse(url, run_id, follow="true") as stream:
                frames = await stream.until("stream.ready")
            self.answers["runs"][run_id] = {
                "run": await self._get(f"/api/runs/{run_id}"),
                "events": (await self._get(f"/api/runs/{run_id}/events"))["events"],
                "metrics": await self._get(f"/api/runs/{run_id}/metrics"),
                "cursors": [frame.cursor for frame in frames if frame.kind == "event"],
            }
        self.answers["search"] = {}
        for words in story.SEARCHES:
            found = await self._get("/api/search", q=words)
            assert not found["indexing"]
            self.answers["search"][words] = [event["event_id"] for event in found["events"]]

    async def _has_alerts(self, status, count):
        return len((await self._get("/api/alerts", status=status))["alerts"]) == count

    async def _get(self, path, **query):
        return (await self.api.get(path, params=query)).raise_for_status().json()

    def _command(self, *arguments):
        result = run_command(*arguments, env=self.env)
        assert result.returncode == 0, result.stdout + result.stderr


def _toml(settings):
    lines = [f"{key} = {json.dumps(value)}" for key, value in settings.items() if key != "alerts"]
    for rule in settings["alerts"]:
        lines.append("[[alerts]]")
        lines += [f"{key} = {json.dumps(value)}" for key, value in rule.items() if key != "where"]
        lines += [f"where.{key} = {json.dumps(value)}" for key, value in rule["where"].items()]
    return "\n".join(lines)


async def _record(env):
    with tempfile.TemporaryDirectory() as scratch:
        async with receiving() as receiver:
            return await Recording(env, Path(scratch), receiver).record()


def _save_answers(answers, snapshot):
    text = json.dumps(answers, indent=1, ensure_ascii=False)
    (snapshot / "answers.json").write_text(text + "\n", "utf-8")


def _output(*command, **options):
    return subprocess.check_output(command, text=True, **options).strip()


def main(checkout):
    # Without PYTHONSAFEPATH, the code in the working directory would come first.
    env = {"PYTHONPATH": str(checkout), "PYTHONSAFEPATH": "1", "RUNLENS_ROOT": str(story.ROOT)}
    probe = "import runlens_stream; print(runlens_stream.__file__)"
    assert Path(_output(sys.executable, "-c", probe, env=environment(**env))).parents[1] == checkout
    assert not _output("git", "status", "--porcelain", cwd=checkout), "the checkout has changes"
    out = DATA / _output("git", "rev-parse", "--short=7", "HEAD", cwd=checkout)
    shutil.rmtree(out, ignore_errors=True)

    with release_root():
        answers = asyncio.run(_record(env))
        snapshots.save_folder(story.ROOT, out / "local")
        _save_answers(answers, out / "local")
    with release_root(), Postgres() as postgres:
        url = postgres.new_database()
        answers = asyncio.run(_record(env | {"RUNLENS_STORE": url}))
        snapshots.save_database(postgres, url, out / "postgres")
        _save_answers(answers, out / "postgres")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
