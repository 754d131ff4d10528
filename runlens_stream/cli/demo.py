"""The demo's agent: a process of its own that writes made-up runs at a watchable pace."""

import asyncio
import contextlib
import itertools
import json
import random
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

from runlens_stream.bus.event_bus import EventBus
from runlens_stream.stores.local.store import LocalEventStore

_MODEL = {"provider": "openai", "model": "gpt-4o-mini"}
_VALIDATOR = {"hook_name": "RequiredOutputValidationHook"}


class Agent:
    """The steps that the stories are told in."""

    def __init__(self, bus: EventBus, folder: Path, pace: float) -> None:
        self._bus = bus
        self._folder = folder
        self._pace = pace
        self._random = random.Random(folder.name)  # noqa: S311 - only for pacing
        self._calls = itertools.count(1)
        self._state = "created"
        self._context_tokens = 700
        self._within: str | None = None

    async def emit(
        self, event_type: str, data: dict[str, Any], parent: str | None = None, took: float = 0
    ) -> str:
        seconds = (took or 0.05) * self._random.uniform(0.7, 1.3) * self._pace
        await asyncio.sleep(seconds)
        event = await self._bus.publish(
            self._folder.name,
            event_type,
            data,
            source=event_type.partition(".")[0],
            parent_event_id=parent or self._within,
            duration_ms=round(seconds * 1000, 1) if took else None,
        )
        return event.event_id

    async def start(self, name: str, skill: str) -> None:
        await self.emit("run.created", {"name": name, "plugin": skill, "plugin_version": "1.2.0"})
        await self.emit("run.started", {})
        await self.emit("skill.selected", {"skill_name": skill})
        await self.emit("prompt.assembled", {"skill_name": skill})
        await self.enter("model_thinking")

    async def enter(self, state: str) -> None:
        await self.emit("run.state_changed", {"from_state": self._state, "to_state": state})
        self._state = state

    async def think(self, output_tokens: int, response_type: str = "tool_call") -> None:
        # The key shows that secrets never reach the log.
        asked = await self.emit("llm.requested", _MODEL | {"api_key": "made-up-key"})
        self._context_tokens += self._random.randrange(200, 900)
        usage = {"input_tokens": self._context_tokens, "output_tokens": output_tokens}
        answer = {**_MODEL, "response_type": response_type, "usage": usage}
        await self.emit("llm.responded", answer, asked, took=1.2 + output_tokens / 400)

    @contextlib.asynccontextmanager
    async def nested(self, kind: str, data: dict[str, Any]) -> AsyncIterator[None]:
        """The steps inside become children of one call."""
        outer, self._within = self._within, await self.emit(f"{kind}.started", data)
        yield
        await self.emit(f"{kind}.completed", data)
        self._within = outer

    async def _request(self, tool: str, arguments: object) -> tuple[dict[str, str], str]:
        call = {"tool_name": tool, "call_id": f"call_{next(self._calls)}"}
        return call, await self.emit("tool.requested", {**call, "arguments": arguments})

    async def be_refused(self, tool: str, reason: str, **arguments: object) -> None:
        call, asked = await self._request(tool, arguments)
        await self.emit("permission.denied", call | {"reason": reason}, asked)

    async def use(
        self, tool: str, took: float, error: str | None = None, **arguments: object
    ) -> str:
        call, asked = await self._request(tool, arguments)
        await self.emit("permission.allowed", call | {"reason": "within the run's folder"}, asked)
        await self.emit("tool.started", call, asked)
        if error:
            failure = {"status": "failed", "error_code": "file_not_found", "retryable": True}
            await self.emit("tool.failed", {**call, **failure, "error_message": error}, asked, took)
        else:
            await self.emit("tool.completed", call | {"status": "succeeded"}, asked, took)
        return asked

    async def write(self, name: str, content: str) -> None:
        asked = await self.use("write_file", 0.4, path=f"artifacts/{name}")
        (self._folder / "artifacts").mkdir(exist_ok=True)
        (self._folder / "artifacts" / name).write_text(content, encoding="utf-8")
        await self.emit("artifact.created", {"path": f"artifacts/{name}"}, asked)

    async def read_after_a_wrong_path(self, name: str) -> None:
        await self.think(40)
        wrong = f"/home/someone/exports/{name}"
        await self.use("read_csv", 0.3, f"no such file: {wrong}", path=wrong)
        recovery = {"strategy": "argument_correction", "reason": "file_not_found"}
        async with self.nested("recovery", recovery):
            await self.think(45)
            await self.use("read_csv", 0.8, path=f"input/{name}")

    async def finish(self, *required: str) -> None:
        await self.think(90, "content")
        await self.enter("validating")
        missing = [name for name in required if not (self._folder / "artifacts" / name).exists()]
        hook = await self.emit("hook.started", _VALIDATOR)
        if missing:
            await self.emit(
                "hook.blocked", _VALIDATOR | {"reason": f"missing {missing[0]}"}, hook, 0.5
            )
        else:
            await self.emit("hook.completed", _VALIDATOR, hook, 0.5)
        for name in required:
            if name in missing:
                await self.emit(
                    "artifact.rejected", {"path": f"artifacts/{name}", "reason": "missing"}
                )
            else:
                await self.emit("artifact.validated", {"path": f"artifacts/{name}"})
        await self.enter("failed" if missing else "completed")
        if missing:
            await self.emit(
                "run.failed", {"error_message": f"missing required files: artifacts/{missing[0]}"}
            )
        else:
            await self.emit("run.completed", {})


async def release_notes(agent: Agent) -> None:
    await agent.start("Draft the release notes", "release_notes")
    async with agent.nested("agent", {"agent_name": "researcher"}):
        await agent.think(60)
        await asyncio.gather(
            agent.use("git_log", 1.2, since="v2.3.0"),
            agent.use("list_issues", 2.2, milestone="2.4"),
        )
    await agent.think(620)
    await agent.write(
        "release_notes.md", "# 2.4\n\n- Exports resume after a break.\n- Search is faster.\n"
    )
    await agent.finish("release_notes.md")


async def sales_summary(agent: Agent) -> None:
    await agent.start("Summarize last quarter's sales", "sales_summary")
    await agent.read_after_a_wrong_path("sales.csv")
    await agent.think(180)
    await agent.use("run_sql", 2.5, query="SELECT region, sum(total) FROM sales GROUP BY region")
    await agent.think(480)
    await agent.write("summary.md", "# Sales\n\nNorth grew by 12%; the other regions were flat.\n")
    await agent.finish("summary.md")


async def feedback_report(agent: Agent) -> None:
    await agent.start("Analyze customer feedback", "feedback_analysis")
    await agent.read_after_a_wrong_path("feedback.csv")
    await agent.be_refused("http_get", "no network access", url="https://example.com/reviews")
    await agent.think(700)
    await agent.write("feedback_analysis.json", json.dumps({"themes": ["slow export", "sign-in"]}))
    await agent.write(
        "product_backlog.json", json.dumps([{"title": "Resume exports", "votes": 31}])
    )
    await agent.finish("feedback_analysis.json", "product_backlog.json", "insight_report.md")


_STORIES: tuple[Callable[[Agent], Awaitable[None]], ...] = (
    release_notes,
    sales_summary,
    feedback_report,
)


async def write_runs(root: Path, rounds: int, pace: float) -> None:
    """Each round has a run that succeeds, one that recovers, and one that fails validation."""
    store = LocalEventStore(root)

    async def tell(story: Callable[[Agent], Awaitable[None]], delay: float) -> None:
        await asyncio.sleep(delay * pace)
        folders = (
            store.run_dir(f"{story.__name__.replace('_', '-')}-{n}") for n in itertools.count(1)
        )
        await story(Agent(bus, next(folder for folder in folders if not folder.exists()), pace))

    async with EventBus(store) as bus:
        for _ in range(rounds):
            await asyncio.gather(
                *(tell(story, 2 + 7 * turn) for turn, story in enumerate(_STORIES))
            )


if __name__ == "__main__":
    asyncio.run(write_runs(Path(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])))
