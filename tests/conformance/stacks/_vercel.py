"""What the Vercel AI SDK's stacks share: node runs the agent, and sends OTLP to a real server."""

import asyncio
import contextlib
import json
import os
import shutil
from pathlib import Path

from runlens_stream import read_run
from tests.support.servers import ServerProcess
from tests.support.waiting import eventually

_ENDED_SPANS = "OTLP carries a span only once it has ended."
_TOLD = "A tool's error always goes to the model."

ABSENT = {
    "fatal_tool": _TOLD,
    "cancelled_sibling": _TOLD,
    "shared_pool": "`record()` is for Python.",
    "starlette": "Starlette is for Python.",
    "instrumentor": "Its own spans are all that is used.",
}
UNKNOWABLE = {("*", "live_text"): _ENDED_SPANS}


def claims(reason, scenarios, aspects):
    return {(one, aspect): reason for one in scenarios.split() for aspect in aspects.split()}


UNENDED = "It never ends the span of a stream that breaks off."
UNKNOWABLE_BEFORE_7 = UNKNOWABLE | claims(UNENDED, "cut_stream", "runs")
UNKNOWABLE_BEFORE_7 |= claims(UNENDED, "stops_early reader_leaves", "model_calls attempts")


class NodeError(Exception):
    pass


class Agent:
    def __init__(self, version):
        self._version = version
        self._program = Path(os.environ["CONFORMANCE_ENVIRONMENT"], "agent.mjs")
        shutil.copy(Path(__file__).with_suffix(".mjs"), self._program)

    @contextlib.contextmanager
    def connect(self, root, capture_content):
        self._root = root
        with ServerProcess(root, *["--capture-content"] * capture_content) as server:
            self._environment = os.environ | {
                "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{server.url}/v1/traces"
            }
            yield

    async def arun(self, case):
        return "".join([text async for text in self._texts(case, streams=False)])

    def astream(self, case):
        return self._texts(case, streams=True)

    async def _texts(self, case, streams):
        job = {
            "version": self._version,
            "streams": streams,
            "url": case.url,
            "apiKey": case.api_key,
            "instructions": case.instructions,
            "question": case.question,
            "maxTurns": case.max_turns,
            "maxRetries": case.max_retries,
            # It covers the whole call, so the request must have time to leave.
            "timeout": max(case.timeout, 3),
            "needsApproval": case.needs_approval,
            "sessionId": case.session_id,
            "mcpUrl": case.mcp_url,
        }
        pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
        node = await asyncio.create_subprocess_exec(
            "node", self._program, json.dumps(job), env=self._environment, **pipes
        )
        traces = []
        try:
            async for line in node.stdout:
                match json.loads(line):
                    case {"text": text}:
                        yield text
                        if case.stops_early:
                            return
                    case {"ran": tool}:
                        case.tools_run.append(tool)
                    case {"trace": trace_id}:
                        traces.append(trace_id)
                    case {"paused": True}:
                        await self._taken_in(traces.pop())
                        await asyncio.to_thread(case.pause)
                        node.stdin.write(b"approve\n")
                    case {"error": error}:
                        raise NodeError(error)
        finally:
            await node.communicate(b"abort\n")
        assert node.returncode == 0
        if case.needs_approval and self._version == 6:  # or its second run is the next scenario's
            await self._taken_in(traces.pop())

    async def _taken_in(self, trace_id):
        def statuses():
            logs = self._root.glob(f"otlp-{trace_id}*/runtime/events.jsonl")
            return {read_run(log.parts[-3], self._root).status for log in logs}

        await eventually(lambda: statuses() - {"running"})
