import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runlens_stream import InvalidEventError, InvalidRequestError, LimitExceededError, Limits
from runlens_stream.events.catalog import CATALOG
from runlens_stream.events.codec import draft_event, parse_json, read_event
from runlens_stream.events.entries import Record
from runlens_stream.events.filters import TypeFilter
from runlens_stream.events.model import check_run_id
from tests.events.test_sanitize import WORKSPACE, anything, tricky_text


def publish(**fields):
    return json.loads(draft_event({"event_type": "note"} | fields, "run", None, Limits()).line(7))


def test_the_docs_name_every_type_of_the_catalog():
    docs = (Path(__file__).parents[2] / "docs" / "events.md").read_text()
    assert [name for name in CATALOG if f"`{name}`" not in docs] == []


def test_absent_fields_get_their_defaults_and_the_store_gives_the_sequence():
    event = publish(sequence="mine")
    assert event.pop("event_id")
    assert event.pop("timestamp").endswith("Z")
    assert event == {
        "run_id": "run",
        "sequence": 7,
        "event_type": "note",
        "source": "api",
        "data": {},
        "duration_ms": None,
        "parent_event_id": None,
    }


@pytest.mark.parametrize(
    "spelling",
    [
        *(
            "2026-11-03T09:15:00Z",
            "2026-11-03T01:15:00-08:00",
            "2026-11-03 09:15:00",
            "20261103T091500Z",
        ),
        *(
            "2026-11-03t09:15:00z",
            "2026-11-03 09:15:00 UTC",
            "2026-11-03 10:15:00 +0100",
            "2026/11/3 09:15",
        ),
        *("2026-11-03T09:15:00,000000000Z", "Tue, 03 Nov 2026 09:15:00 GMT", "1793697300"),
        *(1793697300, 1793697300000, 1793697300.0),
    ],
)
def test_any_spelling_of_a_time_is_written_as_utc(spelling):
    assert publish(timestamp=spelling)["timestamp"] == "2026-11-03T09:15:00Z"


@pytest.mark.parametrize(
    ("fields", "field", "cause"),
    [
        ({"timestamp": "01/02/2026 09:15"}, "timestamp", "ambiguous"),
        ({"timestamp": "0001-01-01T00:00:00+05:00"}, "timestamp", "years"),
        ({"timestamp": float("nan")}, "timestamp", "years"),
        ({"timestamp": "hunter2"}, "timestamp", "ISO 8601"),
        ({"event_type": "hunter2 x"}, "event_type", "no space"),
        ({"event_type": "a,b"}, "event_type", "no space"),
        ({"event_type": "x" * 129}, "event_type", "128"),
        ({"event_type": "stream.end"}, "event_type", "reserved"),
        ({"event_id": ""}, "event_id", "at least 1"),
        ({"event_id": "\ud800"}, "event_id", "string"),
        ({"run_id": "hunter2"}, "run_id", "this run"),
        ({"data": ["hunter2"]}, "data", "dictionary"),
        ({"duration_ms": -1}, "duration_ms", "greater"),
        ({"duration_ms": float("inf")}, "duration_ms", "finite"),
        ({"duration_ms": True}, "duration_ms", "number"),
        ({"event_type": "tool.started", "data": {"tool_name": "x"}}, "data.call_id", "required"),
    ],
)
def test_an_invalid_event_names_its_field_and_echoes_no_value(fields, field, cause):
    with pytest.raises(InvalidEventError, match=cause) as raised:
        publish(**fields)
    assert raised.value.details["field"] == field
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    "run_id", ["", "*", ".", "..", ".x", "a/b", "a\\b", "a\n", "x" * 129, "报" * 90]
)
def test_a_run_id_is_one_safe_path_segment(run_id):
    with pytest.raises(InvalidRequestError):
        check_run_id(run_id)


def nested(depth):
    return {"a": nested(depth - 1)} if depth > 1 else {}


def test_limits_refuse_what_is_past_them_and_nothing_else():
    assert publish(data=nested(64))["data"] == nested(64)
    assert len(publish(data={"text": "x" * 1_000_000})["data"]["text"]) == 4096
    for data, limit in (
        (nested(65), "max_event_depth"),
        ({"text": "报" * 400_000}, "max_event_bytes"),
        ({"rows": ["x" * 100] * 11_000}, "max_event_bytes"),
    ):
        with pytest.raises(LimitExceededError, match=limit):
            publish(data=data)


def test_source_and_extra_fields_are_kept_and_sanitized():
    event = publish(source="/home/ada/agent.py", password="x", trace="t1")
    assert (event["source"], event["password"], event["trace"]) == (
        "[EXTERNAL_PATH]",
        "[REDACTED]",
        "t1",
    )


def of_size(kib, place="data"):
    return {"event_type": "note", "data": {"kept": 1}} | {
        place: {"kept": 1, "rows": ["x" * 1021] * kib}
    }


@pytest.mark.parametrize("place", ["data", "extra"])
@pytest.mark.parametrize("kib", [680, 1023])
def test_an_accepted_event_is_stored_read_and_forwarded_whole(place, kib):
    fields = of_size(kib, place)
    stored = draft_event(fields, "run", None, Limits()).line(123456)
    assert json.loads(stored)[place] == fields[place]
    assert read_event(parse_json(stored), "run", None)[1] == stored
    forwarded = draft_event(parse_json(stored), "run", None, None, may_shrink=False)
    assert forwarded.line(123456) == stored


@pytest.mark.parametrize("limits", [Limits(), Limits(max_event_bytes=8 * 1024 * 1024), None])
def test_what_cannot_be_stored_whole_is_refused(limits):
    with pytest.raises(LimitExceededError, match="max_event_bytes"):
        draft_event(of_size(1024), "run", None, limits, may_shrink=False)


@pytest.mark.parametrize("place", ["data", "extra"])
def test_an_event_that_cannot_be_refused_is_shrunk_once(place):
    stored = draft_event(of_size(2000, place), "run", None, None).line(123456)
    assert len(stored) <= 1024 * 1024
    assert json.loads(stored)["data"]["kept"] == 1
    assert read_event(parse_json(stored), "run", None)[1] == stored


@settings(max_examples=300)
@given(
    st.fixed_dictionaries(
        {
            "event_type": st.text(min_size=1, max_size=6),
            "data": st.dictionaries(tricky_text, anything, max_size=3),
        },
        optional={
            "event_id": st.just(',"sequence":1,"event_type":"x"') | st.text(st.characters()),
            "timestamp": st.datetimes() | st.floats(),
            "source": tricky_text,
            "duration_ms": st.floats() | st.integers(),
            "extra": anything,
        },
    )
)
def test_every_accepted_event_reads_back_byte_for_byte(fields):
    try:
        draft = draft_event(fields, "run", "/srv/run", Limits(), WORKSPACE)
    except InvalidEventError:
        return
    stored = draft.line(12)
    event, encoded = read_event(parse_json(stored), "run", "/srv/run")
    assert (encoded, event.sequence, len(stored.splitlines())) == (stored, 12, 1)
    record = Record.from_encoded(12, 0, stored)
    assert (record.event(), record.event_type) == (event, fields["event_type"])


def test_a_filter_takes_types_and_prefixes_listed_or_comma_separated():
    types = TypeFilter.parse(["tool.*, llm.failed", "note"])
    candidates = ["tool.failed", "tools", "llm.failed", "llm.responded", "note", "notes"]
    assert [c for c in candidates if types.matches(c)] == ["tool.failed", "llm.failed", "note"]
    assert TypeFilter.parse(None).matches("anything")
    with pytest.raises(InvalidRequestError):
        TypeFilter.parse("*.failed")


@pytest.mark.parametrize(
    ("patterns", "matched"),
    [
        ("!llm.delta", ["llm.failed", "tool.failed"]),
        ("llm.*,!llm.delta", ["llm.failed"]),
        ("*,!llm.*", ["tool.failed"]),
        ("!*", []),
    ],
)
def test_a_filter_may_leave_types_out(patterns, matched):
    types = ["llm.delta", "llm.failed", "tool.failed"]
    assert list(filter(TypeFilter.parse(patterns).matches, types)) == matched
