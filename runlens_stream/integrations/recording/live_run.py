"""A run that this process adds events to."""

import os
import re
import time
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from runlens_stream.events.sanitize import sanitize_text
from runlens_stream.integrations.offers import ToolResult
from runlens_stream.integrations.recording.recorder import Recorder
from runlens_stream.integrations.recording.roots import Root
from runlens_stream.integrations.steps import (
    ContentPolicy,
    Step,
    new_event_id,
)
from runlens_stream.integrations.timeline import Event, Timeline


def new_run_id(name: str | None) -> str:
    words = re.findall(r"[a-z0-9]+", sanitize_text(name or "").lower())
    stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime())
    return f"{'-'.join(words)[:48] or 'run'}-{stamp}-{os.urandom(4).hex()}"


def _absolute(workspace: Root | None) -> str | None:
    """With none given, the working directory, unless that has been deleted."""
    try:
        return os.path.abspath(os.path.expanduser(workspace or "."))
    except OSError:
        return None


class LiveRun:
    def __init__(
        self, recorder: Recorder, run_id: str, source: str, workspace: Root | None
    ) -> None:
        self.recorder = recorder
        self.workspace = _absolute(workspace)
        self.run_id = run_id
        self.timeline = Timeline(source)

    @cached_property
    def folder(self) -> str:
        """As the store names it, since paths inside it are stored as relative ones."""
        return os.path.join(self.recorder.root.resolve(), self.run_id)

    def begin(self, step: Step) -> None:
        self.recorder.send(self.run_id, self.timeline.start(step), self.workspace, begins=True)

    def send(self, events: Sequence[Event]) -> None:
        if events:
            self.recorder.send(self.run_id, events, self.workspace)

    def wait(self) -> None:
        """Say that it waits for a person, while its outermost call stays open."""
        self.send([self.timeline.wait(new_event_id(), time.time())])

    def go_on(self) -> None:
        self.send([self.timeline.go_on(new_event_id(), time.time())])

    def note_results(self, results: Iterable[ToolResult], content: ContentPolicy) -> None:
        """Record the tool calls that a model is told of, and that nothing else has reported."""
        for result in results:
            self.send(self.timeline.note_result(result, content, time.time()))

    def send_delta(self, call_id: str, data: dict[str, Any]) -> None:
        delta = {"event_type": "llm.delta", "data": data, "parent_event_id": call_id}
        self.send([delta | {"source": self.timeline.source}])
