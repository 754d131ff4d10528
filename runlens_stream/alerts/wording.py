"""The one line that says why an alert fired."""

from runlens_stream.alerts.memory import Event
from runlens_stream.explain.calls import text_of
from runlens_stream.explain.facts import REASON_KEYS, SUBJECT_KEYS
from runlens_stream.explain.findings import because, describe_failure

_SUMMARY_CHARACTERS = 500


def describe_event(event: Event) -> str:
    subject, reason = (text_of(event["data"], keys) for keys in (SUBJECT_KEYS, REASON_KEYS))
    if event["event_type"] == "run.failed":
        return f"The run failed{because(reason)}"
    return describe_failure(event["event_type"], subject, reason)


def one_line(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())[
        :_SUMMARY_CHARACTERS
    ]
