"""The one line that says why an alert fired."""

from runlens_stream._support.durations import format_duration
from runlens_stream.alerts.memory import Event
from runlens_stream.events.catalog import DELTA
from runlens_stream.explain.calls import text_of
from runlens_stream.explain.failures import SUBJECT_KEYS, because, describe_failure
from runlens_stream.explain.reasons import reason_of

_SUMMARY_CHARACTERS = 500


def describe_event(event: Event) -> str:
    subject = text_of(event["data"], SUBJECT_KEYS)
    reason = reason_of(event["data"])
    if event["event_type"] == "run.failed":
        return f"The run failed{because(reason)}"
    if event["event_type"] == "run.cancelled":
        return f"The run was cancelled{because(reason)}"
    is_guardrail = event["data"].get("kind") == "guardrail"
    return describe_failure(event["event_type"], subject, reason, is_guardrail=is_guardrail)


def describe_silence(last_event: Event, seconds: float) -> str:
    silence = f"The run has been silent for {format_duration(seconds)}"
    if last_event["event_type"] == DELTA:
        return f"{silence} in the middle of a model's answer"
    subject = text_of(last_event["data"], (*SUBJECT_KEYS, "model"))
    last = last_event["event_type"] + (f" ({subject})" if subject else "")
    return f"{silence} since {last}"


def one_line(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())[
        :_SUMMARY_CHARACTERS
    ]
