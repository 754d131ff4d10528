"""Our own parsers and routes, on input made to be wrong: a clear refusal, never a crash."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runlens_stream import InvalidRequestError
from runlens_stream.bus.streams.sources import JournalCursor
from runlens_stream.events.codec import read_event
from runlens_stream.events.entries import Position, Record
from runlens_stream.events.filters import TypeFilter
from runlens_stream.events.timestamps import parse_timestamp
from runlens_stream.explain.words import parse_phrases
from runlens_stream.integrations.otlp import traces
from runlens_stream.stores.local.copies import Copies
from runlens_stream.stores.local.lines import LogIdentity
from runlens_stream.stores.local.log import RunLog
from runlens_stream.stores.local.segments import Archives
from tests.integrations.support import TRACE, as_json, span
from tests.support.clients import connect, http_client
from tests.support.logs import FAILURE, append, event, line, lines, log_path
from tests.support.servers import ServerProcess, environment
from tests.support.waiting import soon

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=8),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=3,
)
fields = st.dictionaries(
    st.sampled_from([*event(1), "duration_ms", "type", "ts", "payload"]), json_values, max_size=3
)
log_pieces = st.one_of(
    st.builds(
        lambda n, changes: json.dumps(event(n) | changes).encode() + b"\n",
        st.integers(1, 6),
        fields,
    ),
    st.builds(
        lambda changes: json.dumps({"type": "a", "ts": 1} | changes).encode() + b"\n", fields
    ),
    st.builds(line, st.integers(1, 6)),
    st.builds(lambda n: read_event(event(n), "run", None)[1] + b"\n", st.integers(1, 6)),
    st.sampled_from(
        [b"\n", b"\r\n", b"\xef\xbb\xbf", b"\x00" * 9, b"x" * 700, line(2).rstrip(), b"}"]
    ),
    st.binary(max_size=6),
)


def open_log(root):
    return RunLog(
        LogIdentity("run", str(root / "run"), 600), Archives(), Copies(), threading.Event()
    )


@pytest.mark.parametrize("block_lines", [1, 2, 1024])
@settings(max_examples=300)
@given(st.lists(log_pieces, max_size=8).map(b"".join), st.lists(st.integers(0, 1500), max_size=4))
def test_any_bytes_read_the_same_at_once_and_while_they_grow(
    root, monkeypatch, block_lines, content, cuts
):
    monkeypatch.setattr("runlens_stream.stores.local.scan._BLOCK_LINES", block_lines)
    append(root, b"").write_bytes(b"")
    following = open_log(root)
    for start, end in zip([0, *sorted(cuts)], [*sorted(cuts), len(content)], strict=True):
        append(root, content[start:end])
        following.catch_up()
    fresh = open_log(root)
    fresh.catch_up()
    entries = list(fresh.entries())
    assert (list(following.entries()), following.info) == (entries, fresh.info)
    places = [entry.position[:2] for entry in entries]
    assert places == sorted(set(places))
    for index, entry in enumerate(entries):
        page, rest = fresh.read(entry.position), entries[index + 1 :]
        assert list(page.entries) == rest[: max(1, len(page.entries)) if page.more else None]
        assert not isinstance(entry, Record) or entry.event().sequence == entry.sequence
    assert log_path(root).read_bytes() == content


@pytest.mark.parametrize(
    "parse", [Position.parse, JournalCursor.parse, TypeFilter.parse, parse_phrases, parse_timestamp]
)
@settings(max_examples=300)
@given(
    st.text(st.characters())
    | st.text('j0129af-*,."T:Z+/ ٣\n')
    | st.from_regex(r"j?\d{1,20}-[0-9a-f]{8}-\d+", fullmatch=True)
)
def test_a_parser_accepts_text_or_refuses_it_with_its_own_error(parse, text):
    with contextlib.suppress(ValueError if parse is parse_timestamp else InvalidRequestError):
        parsed = parse(text)
        if isinstance(parsed, Position | JournalCursor):
            assert parse(str(parsed)) == parsed


def examples(strategy, count):
    """Drawn ahead, because Hypothesis cannot drive an async test that has a server."""
    drawn = []
    settings(max_examples=count)(given(strategy)(lambda example: drawn.append(example)))()
    return drawn


_plausible = st.sampled_from(
    ["run", "*", "subscribe", "unsubscribe", "0", "1-00000000-1", "j1-1-0", 2**70]
)
_message_keys = st.sampled_from(
    ["type", "id", "run_id", "cursor", "tail", "after_sequence", "event_type", "follow"]
)
_subscribes = st.dictionaries(_message_keys, json_values | _plausible, max_size=3).map(
    lambda changes: json.dumps({"type": "subscribe", "id": "a", "run_id": "run"} | changes)
)
websocket_messages = _subscribes | st.binary() | st.text() | json_values.map(json.dumps)

_attribute_keys = st.sampled_from(
    [
        *("gen_ai.tool.name", "gen_ai.tool.call.id", "gen_ai.tool.call.arguments", "error.type"),
        *("gen_ai.usage.input_tokens", "gen_ai.agent.name", "gen_ai.request.model", "output.value"),
        *("openinference.span.kind", "pydantic_ai.all_messages", "final_result"),
        *("gen_ai.input.messages", "gen_ai.output.messages", "metadata", "tag.tags", "session.id"),
        *("ai.operationId", "ai.response.toolCalls", "gen_ai.response.finish_reasons"),
        *("llm.output_messages.0.message.role", "gen_ai.prompt.0.content", "traceloop.span.kind"),
    ]
)
_attribute_values = st.dictionaries(
    st.sampled_from(["stringValue", "intValue", "doubleValue", "boolValue", "arrayValue"]),
    json_values | json_values.map(json.dumps) | st.sampled_from(["TOOL", "LLM", "AGENT"]),
    max_size=1,
)
spans = st.builds(
    lambda plain, attributes, changes: (
        plain | {"attributes": plain["attributes"] + attributes} | changes
    ),
    st.builds(
        span,
        st.integers(1, 5),
        st.integers(0, 5),  # which allows a span to be its own ancestor
        st.sampled_from(["invoke_agent", "chat", "execute_tool", None]),
        st.integers(-9, 9),
        st.integers(-9, 9) | st.just(10**10),
        st.none() | st.text(max_size=3),
    ),
    st.lists(
        st.fixed_dictionaries({"key": _attribute_keys, "value": _attribute_values}), max_size=2
    ),
    st.just({})
    | st.dictionaries(
        st.sampled_from([*span(1, 0, None, 0, 0), "events"]), json_values, max_size=1
    ),
)


async def test_no_spans_break_the_otlp_mapping(api, bus, monkeypatch):
    monkeypatch.setattr(traces, "HOLD_SECONDS", 0)
    for number, drawn in enumerate(examples(st.lists(spans, max_size=5), 300), 1):
        body = json.dumps(as_json(*drawn)).replace(TRACE, f"{number:032x}")
        reply = await api.post(
            "/v1/traces", content=body, headers={"Content-Type": "application/json"}
        )
        assert reply.status_code in (200, 400), drawn
    assert [error for error in bus.observer_errors if "made no run" not in error.error] == []
    assert len(await bus.store.heads()) > 30


async def test_no_websocket_message_breaks_the_socket(any_bus, any_api, caplog):
    await any_bus.publish("run", "note")
    async with connect(str(any_api.base_url).rstrip("/")) as socket:
        for number, message in enumerate(examples(websocket_messages, 300)):
            await socket.send(message)
            await socket.send(json.dumps({"type": "unsubscribe", "id": "a"}))
            await socket.send(json.dumps({"type": "probe", "id": f"probe-{number}"}))
            while json.loads(await soon(socket.recv()))["id"] != f"probe-{number}":
                pass
    assert (any_bus.observer_errors, caplog.text) == ([], "")


@pytest.mark.parametrize("store", ["local", "postgres"])
async def test_schemathesis_finds_no_500_and_no_hang(root, tmp_path, request, store):
    variables = (
        {"RUNLENS_STORE": request.getfixturevalue("database_url")} if store == "postgres" else {}
    )
    (tmp_path / "schemathesis.toml").write_text(
        '[[operations]]\ninclude-method = "GET"\nparameters = { "path.run_id" = "run" }\n'
    )
    with ServerProcess(root, env=variables) as server:
        async with http_client(server.url) as api:
            await api.post(
                "/api/runs/run/events",
                content=line(1, "tool.failed", FAILURE) + lines(2, 5),
                headers={"Content-Type": "application/x-ndjson"},
            )
        command = [
            *(
                sys.executable,
                "-m",
                "schemathesis.cli",
                "run",
                f"{server.url}/openapi.json",
                "--url",
                server.url,
            ),
            *("--checks", "not_a_server_error,response_schema_conformance,status_code_conformance"),
            *(
                "--exclude-path-regex",
                "/(stream|ag-ui)$",
                "--phases",
                "coverage,fuzzing",
                "--request-timeout",
                "30",
            ),
            *("--seed", "1", "--max-examples", os.environ.get("RUNLENS_TEST_EXAMPLES", "25")),
        ]
        result = await asyncio.to_thread(
            subprocess.run, command, cwd=tmp_path, env=environment(), capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr + server.log
        assert "Traceback" not in server.log
