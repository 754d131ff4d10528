"""Runs that wait for approval. Their agents go on in a new trace."""

from collections.abc import Iterator
from typing import NamedTuple

from runlens_stream._support.cache import LruCache
from runlens_stream.integrations.otlp.doubles import end_of
from runlens_stream.integrations.otlp.nodes import Node
from runlens_stream.integrations.timeline import Event, Timeline

_REMEMBERED_KEYS = 4096


class Pause(NamedTuple):
    run_id: str
    timeline: Timeline
    since: float
    session_id: str | None


class Pauses:
    """In memory, so a run that is resumed after a restart is a new one."""

    def __init__(self) -> None:
        self._pauses = LruCache[tuple[str, str], Pause](_REMEMBERED_KEYS)

    def note(self, pause: Pause, conversation_id: str | None, events: list[Event]) -> None:
        if conversation_id:
            self._pauses["conversation", conversation_id] = pause
        for event in events:
            if event["event_type"] == "permission.evaluated":
                self._pauses["call", event["data"]["call_id"]] = pause

    def take(self, nodes: list[Node]) -> Pause | None:
        """The one that a new run's first spans go on from."""
        for node in nodes:
            for key in _keys(node):
                pause = self._pauses.get(key)
                if pause and _resumes(node, pause):
                    for other, each in self._pauses.items():
                        if each is pause:
                            self._pauses.pop(other)
                    return pause
        return None


def _keys(node: Node) -> Iterator[tuple[str, str]]:
    step = node.step
    if step.conversation_id:
        yield "conversation", step.conversation_id
    if step.call_id:
        yield "call", step.call_id


def _resumes(node: Node, pause: Pause) -> bool:
    is_same_session = node.step.session_id in (pause.session_id, None)
    return is_same_session and end_of(node) >= pause.since
