"""The few facts about a run that a store keeps current, for the run list and for `stream.end`.

Both stores save them. A change in what the same events give therefore needs a new INDEX_FORMAT
and a PostgreSQL migration, which have the summaries made again.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from runlens_stream.events.catalog import DELTA, PIECES, RUN_ENDINGS
from runlens_stream.events.messages import question_of
from runlens_stream.events.model import ObservabilityEvent
from runlens_stream.explain.outcomes import UNFINISHED, Outcome, outcome_after
from runlens_stream.explain.totals import Totals
from runlens_stream.explain.usage import is_embedding

_SUBJECT_KEYS = (
    *("tool_name", "model", "hook_name", "to_state", "path", "skill_name", "strategy"),
    "agent_name",
)
_NAMED_KINDS = ("node.", "retrieval.", "agent.")
_LABEL_CHARACTERS = 200
_TAGS = 50


@dataclass
class RunSummary(Totals):
    outcome: Outcome = "running"
    name: str | None = None
    plugin: str | None = None
    plugin_version: str | None = None
    session_id: str | None = None
    user_id: str | None = None
    tags: tuple[str, ...] = ()
    question: str | None = None
    question_call: str | None = None  # the id of the event that gave it
    has_content: bool = False
    started_at: datetime | None = None
    finished_at: datetime | None = None
    last_event_at: datetime | None = None
    last_event_type: str | None = None
    last_event_subject: str | None = None
    is_writing: bool = False
    event_count: int = 0
    delta_count: int = 0

    @property
    def is_finished(self) -> bool:
        return self.outcome not in UNFINISHED

    def after(self, events: Iterable[ObservabilityEvent]) -> "RunSummary":
        """A new summary that also covers `events`."""
        summary = RunSummary(**vars(self))
        last_step = None
        for event in events:
            summary._add(event)
            if event.event_type not in PIECES:
                last_step = event
        if last_step is not None:
            summary.last_event_type = last_step.event_type
            summary.last_event_subject = _subject(last_step)
        return summary

    def _add(self, event: ObservabilityEvent) -> None:
        event_type = event.event_type
        if not self.event_count:
            self.started_at = event.timestamp
        self.event_count += 1
        self.last_event_at = event.timestamp
        self.is_writing = False
        if event_type == DELTA:
            self.delta_count += 1
            self.is_writing = not self.is_finished
            self.has_content |= bool(event.data.get("text"))
            return
        self.count(event_type, event.data)
        self.outcome = outcome_after(self.outcome, event_type, event.data)
        if event_type.startswith("run."):
            self._note_run(event)
        elif event_type.startswith("llm.") or event_type == "prompt.assembled":
            self._note_content(event)

    def _note_run(self, event: ObservabilityEvent) -> None:
        self.name = self.name or _label(event, ("name", "plugin"))
        self.plugin = self.plugin or _label(event, ("plugin",))
        self.plugin_version = self.plugin_version or _label(event, ("plugin_version",))
        self.session_id = self.session_id or _id(event, "session_id")
        self.session_id = self.session_id or _id(event, "conversation_id")
        self.user_id = self.user_id or _id(event, "user_id")
        if isinstance(tags := event.data.get("tags"), list):
            texts = [tag[:_LABEL_CHARACTERS] for tag in tags if isinstance(tag, str) and tag]
            self.tags = tuple(dict.fromkeys([*self.tags, *texts]))[:_TAGS]
        if event.event_type in RUN_ENDINGS:
            self.finished_at = event.timestamp
        elif not self.is_finished:
            self.finished_at = None

    def _note_content(self, event: ObservabilityEvent) -> None:
        if is_embedding(event.data):
            return
        prompt = event.data.get("prompt")
        self.has_content |= bool(prompt or event.data.get("response"))
        call = event.event_id
        if event.event_type not in ("llm.requested", "prompt.assembled"):
            call = event.parent_event_id or call
        call = call[-_LABEL_CHARACTERS:]
        # A long history comes in several events, and the question is at its end.
        may_have_it = self.question is None or call == self.question_call
        if prompt and may_have_it and (question := _shortened(question_of(prompt) or "")):
            self.question = question
            self.question_call = call


def _subject(event: ObservabilityEvent) -> str | None:
    if event.event_type.startswith(_NAMED_KINDS):
        return _label(event, (*_SUBJECT_KEYS, "name"))
    return _label(event, _SUBJECT_KEYS)


def _label(event: ObservabilityEvent, keys: tuple[str, ...]) -> str | None:
    for key in keys:
        if isinstance(value := event.data.get(key), str):
            return value[:_LABEL_CHARACTERS]
    return None


def _id(event: ObservabilityEvent, key: str) -> str | None:
    value = event.data.get(key)
    return str(value)[:_LABEL_CHARACTERS] if type(value) in (str, int) else None


def _shortened(text: str) -> str:
    line = " ".join(text.split(maxsplit=_LABEL_CHARACTERS))
    if len(line) <= _LABEL_CHARACTERS:
        return line
    return line[: _LABEL_CHARACTERS - 1].rstrip() + "…"
