"""`record()`: events from a hand-written agent."""

import asyncio
import os
import sys
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, Self, SupportsIndex

from runlens_stream.bus.observer_errors import ObserverError
from runlens_stream.events.catalog import DELTA
from runlens_stream.events.deltas import DeltaContexts
from runlens_stream.events.messages import as_messages
from runlens_stream.events.parts import parse_if_json
from runlens_stream.events.sanitizing.paths import own_folders
from runlens_stream.integrations.recording import context
from runlens_stream.integrations.recording.calls import RECORD_SOURCE as SOURCE
from runlens_stream.integrations.recording.calls import LiveCall
from runlens_stream.integrations.recording.live_run import LiveRun, new_run_id
from runlens_stream.integrations.recording.recorder import recorder_for
from runlens_stream.integrations.recording.roots import Root
from runlens_stream.integrations.steps import (
    ContentPolicy,
    Step,
    StepError,
    finish_reason_of,
    new_event_id,
    usage_of,
)

Count = SupportsIndex | None


def record(
    run_id: str | None = None,
    *,
    root: Root | None = None,
    url: str | None = None,
    name: str | None = None,
    workspace: Root | None = None,
    session_id: str | None = None,
    user_id: str | None = None,
    tags: Iterable[str] | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> "Run":
    """A run to enter with `with` or `async with`, written under `root`. No server is needed.

    Without a `run_id`, one is made. The default `root` is that of an active `watch()`, or else
    `RUNLENS_ROOT` or `./runs`. With `url`, the run is also forwarded to that server. Paths inside
    `workspace`, by default the working directory, are stored as relative ones. Nothing here raises
    into the agent: failures are logged and kept in `observer_errors`.
    """
    run_id = new_run_id(name) if run_id is None else str(run_id)
    recorder = recorder_for(root, url)
    step = Step("agent", name)
    try:
        step.label(session_id=session_id, user_id=user_id, tags=tags, metadata=metadata)
    except Exception as error:  # noqa: BLE001 - never into the agent
        recorder.report(error, run_id)
    return Run(LiveRun(recorder, run_id, SOURCE, workspace), step)


class Block:
    """A step that lasts as long as a `with` or `async with` block, and fails if that raises."""

    def __init__(self, run: LiveRun, step: Step) -> None:
        self._run = run
        self._plan = self._step = step
        self._call: LiveCall | None = None
        self._process = os.getpid()

    def __enter__(self) -> Self:
        self._process = os.getpid()
        # A copy, so that a block can be entered again, as in a retry loop.
        self._step = replace(self._plan, id=new_event_id(), started=time.time())
        self._call = self._make_call()
        context.make_current(self._call)
        self._call.generators = context.hold_in_generators(self._call, sys._getframe(1))
        self._call.open()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # A forked child that leaves the block does not end its parent's step.
        if self._call and self._process == os.getpid():
            self._step.failure = StepError.of(error) or self._step.failure
            self._call.close()
            context.release_generators(self._call.generators)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        Block.__exit__(self, kind, error, traceback)

    def fail(self, message: str, *, error_code: str = "error", retryable: bool = False) -> None:
        """End as a failure although nothing is raised."""
        self._step.failure = StepError(error_code, message, retryable)

    def _make_call(self) -> LiveCall:
        return LiveCall(self._step, SOURCE, _innermost(self._run), run=self._run)


class ModelCall(Block):
    def __init__(self, run: LiveRun, step: Step) -> None:
        super().__init__(run, step)
        self._chunks: dict[str, list[str]] = {}

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._join_chunks()
        super().__exit__(kind, error, traceback)

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)

    def _join_chunks(self) -> None:
        """Into the answer, unless `response` was given that kind of part whole."""
        chunks, self._chunks = self._chunks, {}
        first, *others = self._step.output or [{"role": "assistant", "parts": []}]
        given = {part["type"] for part in first["parts"]}
        parts = [
            {"type": kind, "content": "".join(texts)}
            for kind, texts in chunks.items()
            if kind not in given
        ]
        if parts:
            self._step.output = [first | {"parts": parts + first["parts"]}, *others]

    def text(self, chunk: str | None) -> None:
        """The next stretch of the answer, which is shown at once. None and "" are passed over."""
        self._write("text", chunk)

    def reasoning(self, chunk: str | None) -> None:
        """Like `text`, for what the model thinks."""
        self._write("reasoning", chunk)

    def response(self, answer: object, *, finish_reason: str | None = None) -> None:
        """The whole answer: a text, or a message in the form of any common SDK."""
        self._step.output = as_messages(answer, "assistant")
        self._step.finish_reason = finish_reason_of(finish_reason)

    def usage(
        self,
        *,
        input_tokens: Count = None,
        output_tokens: Count = None,
        cache_read_tokens: Count = None,
        cache_write_tokens: Count = None,
        reasoning_tokens: Count = None,
    ) -> None:
        """Report the call's tokens. A count that is not given stays unknown.

        Input includes the cached tokens, and output the reasoning.
        """
        self._step.usage = usage_of(
            input_tokens,
            output_tokens,
            cache_read=cache_read_tokens,
            cache_write=cache_write_tokens,
            reasoning=reasoning_tokens,
        )

    def _write(self, kind: Literal["text", "reasoning"], chunk: object) -> None:
        if not isinstance(chunk, str):
            if chunk is not None:
                cause = f"a chunk of {kind} must be a str, not {type(chunk).__name__}"
                self._run.recorder.report(cause, self._run.run_id)
            return
        if chunk and self._call:
            self._chunks.setdefault(kind, []).append(chunk)
            self._call.write(SOURCE, kind, chunk, capture=True)


class ToolCall(Block):
    def result(self, value: object) -> None:
        """What the tool gave. It is stored."""
        self._step.output = parse_if_json(value)


class Run(Block):
    """Any thread, task or child process may use it. Leaving its block waits for the disk."""

    def __init__(self, run: LiveRun, step: Step) -> None:
        super().__init__(run, step)
        self.run_id = run.run_id
        self._content = ContentPolicy(capture=True, key=run.recorder.digest_key)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        super().__exit__(kind, error, traceback)
        self.flush()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await super().__aexit__(kind, error, traceback)
        await asyncio.to_thread(self.flush)

    def __reduce__(self) -> tuple[object, ...]:
        """As an argument for another process, where it adds to the same run."""
        recorder = self._run.recorder
        recorder.flush_own(self.run_id)
        options = {
            "root": recorder.root,
            "url": recorder.url,
            "name": self._plan.name,
            "workspace": self._run.workspace,
        }
        return _join, (self.run_id, options, self._content)

    @property
    def observer_errors(self) -> list[ObserverError]:
        """The latest failures to record or forward this run."""
        errors = tuple(self._run.recorder.errors)
        return [error for error in errors if error.run_id in (None, self.run_id)]

    def llm(
        self, model: str | None = None, *, provider: str | None = None, prompt: object = None
    ) -> ModelCall:
        """A model call: `llm.requested`, then `llm.responded` or `llm.failed`.

        `prompt` is stored. It is a text, or messages in the form of any common SDK.
        """
        step = Step("llm", model, provider=provider, input=self._content.messages(prompt))
        return ModelCall(self._run, step)

    def tool(self, name: str, arguments: object = None, *, call_id: str | None = None) -> ToolCall:
        """A tool call: requested, started, then completed or failed. `arguments` are stored."""
        step = Step("tool", name, call_id=None if call_id is None else str(call_id))
        try:
            self._content.take_arguments(step, arguments)
        except Exception as error:  # noqa: BLE001 - never into the agent
            self._run.recorder.report(error, self.run_id)
        return ToolCall(self._run, step)

    def agent(self, name: str) -> Block:
        """A nested agent: `agent.started`, then `agent.completed` or `agent.failed`."""
        return Block(self._run, Step("agent", name))

    def emit(
        self,
        event_type: str,
        data: Mapping[str, Any] | None = None,
        *,
        source: str = SOURCE,
        duration_ms: float | None = None,
        parent_event_id: str | None = None,
    ) -> str:
        """Record an event and return its id. It now outlives the process; see `flush` for more.

        `data` is copied, and shortened if oversized. The parent defaults to the enclosing call.
        """
        event_id = new_event_id()
        try:
            if event_type == "tool.requested" and data and "arguments" in data:
                data = {"arguments_digest": self._content.digest(data["arguments"]), **data}
        except Exception as error:  # noqa: BLE001 - never into the agent
            self._run.recorder.report(error, self.run_id)
        if parent_event_id is None and (call := _innermost(self._run)):
            parent_event_id = call.anchor
        event = {
            "event_id": event_id,
            "event_type": event_type,
            "source": source,
            "data": {} if data is None else data,
            "duration_ms": duration_ms,
            "parent_event_id": parent_event_id,
        }
        try:
            self._run.send([self._deltas.sanitized(event) if event_type == DELTA else event])
        except Exception as error:  # noqa: BLE001 - never into the agent
            self._run.recorder.report(error, self.run_id)
        return event_id

    def flush(self) -> bool:
        """Wait until the run's events so far, from any process, are in its log and synced.

        False if any is lost or cannot be written.
        """
        return self._run.recorder.flush(self.run_id)

    @cached_property
    def _deltas(self) -> DeltaContexts:
        return DeltaContexts(own_folders(self._run.folder, self._run.workspace))

    def _make_call(self) -> LiveCall:
        return LiveCall(self._step, SOURCE, None, begin_run=lambda _: self._run)


def _join(run_id: str, options: dict[str, Any], content: ContentPolicy) -> Run:
    run = record(run_id, **options)
    run._content = content  # so that equal arguments get equal digests in every process
    return run


def _innermost(run: LiveRun) -> LiveCall | None:
    calls = context.enclosing(context.current_call())
    return next((call for call in calls if call.run is run), None)
