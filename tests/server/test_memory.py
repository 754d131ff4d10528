"""No request takes over 200 MiB, by the kernel's count, and ordinary large ones are taken."""

import gzip
import json
import re
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from runlens_stream import Settings
from runlens_stream.events.memory import parsed_size
from tests.support.clients import http_client
from tests.support.servers import ServerProcess
from tests.support.waiting import PATIENCE, eventually

MIB = 1024 * 1024
FULL = 16 * MIB - 1000
EVENTS = "/api/runs/run/events"
LENIENT = f"{EVENTS}?lenient=true"
TRACES = "/v1/traces"
HOOK = "/api/hooks/claude-code"
JSON = "application/json"
PROTOBUF = "application/x-protobuf"


def dumps(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def array(item, size=FULL):
    return b"[%s]" % b",".join([item] * (size // (len(item) + 1)))


def nests(size=FULL):
    return array(b"[" * 50 + b"]" * 50, size)


def keys(count):
    return b"{%s}" % b",".join(b'"k%d":0' % number for number in range(count))


def event(value):
    return b'{"event_type":"a","data":{"x":%s}}' % value


def tool_events():
    for number in range(100_000):
        data = {"tool_name": "read", "call_id": f"c{number}", "status": "ok"}
        fields = {"event_id": f"e{number}", "source": "tools", "duration_ms": 1.5, "data": data}
        yield dumps({"event_type": "tool.completed"} | fields)


def hook(field, value):
    head = b'"hook_event_name":"PostToolUse","session_id":"s","tool_name":"t","tool_use_id":"u"'
    return b'{%s,"%s":%s}' % (head, field.encode(), value)


def json_spans(spans):
    return b'{"resourceSpans":[{"scopeSpans":[{"spans":%s}]}]}' % spans


def field(number, content):
    """A length-delimited field of protobuf."""
    length = bytearray()
    left = len(content)
    while left > 127:
        length.append(left & 127 | 128)
        left >>= 7
    return bytes([number << 3 | 2, *length, left]) + content


def agent_spans(count, traces=1, **attributes):
    for number in range(count):
        is_root = number < traces
        operation = "invoke_agent" if is_root else "execute_tool"
        named = {"gen_ai.operation.name": operation, "gen_ai.tool.name": "read", "host": "a"}
        yield {
            "trace_id": (number % traces + 1).to_bytes(16),
            "span_id": (number + 1).to_bytes(8),
            "parent_span_id": b"" if is_root else (number % traces + 1).to_bytes(8),
            "start_time_unix_nano": 1793697300 * 10**9,
            "end_time_unix_nano": 1793697301 * 10**9,
            "attributes": [
                {"key": key, "value": {"string_value": value}}
                for key, value in (named | attributes).items()
            ],
        }


def protobuf(spans):
    scoped = {"scope_spans": [{"spans": list(spans)}]}
    return ExportTraceServiceRequest(resource_spans=[scoped]).SerializeToString()


def in_json(spans):
    def camel_case(match):
        return match[1].upper()

    text = json.dumps(list(spans), separators=(",", ":"), default=bytes.hex)
    names = re.compile(r'"(?:\w*span_id|trace_id|\w+_nano|string_value)"')
    return json_spans(names.sub(lambda name: re.sub("_(.)", camel_case, name[0]), text).encode())


def paths(size):
    return "😀" + " /a" * (size // 3)


COSTLY = {
    "nested lists": (LENIENT, JSON, lambda: event(nests())),
    "empty objects": (LENIENT, JSON, lambda: event(array(b"{}"))),
    "numbers": (LENIENT, JSON, lambda: event(array(b"1e9"))),
    "many keys": (LENIENT, JSON, lambda: event(keys(1_200_000))),
    "what fits once but not twice": (LENIENT, JSON, lambda: event(nests(3 * MIB))),
    "a text of paths": (LENIENT, JSON, lambda: event(dumps(paths(FULL)))),
    "a key of paths": (LENIENT, JSON, lambda: event(dumps({paths(FULL): 0}))),
    "an array of dense events": (EVENTS, JSON, lambda: array(event(nests(MIB // 2)))),
    "lines of dense events": (EVENTS, JSON, lambda: (event(nests(MIB // 2)) + b"\n") * 31),
    "empty spans": (TRACES, JSON, lambda: json_spans(array(b"{}"))),
    "empty spans in protobuf": (
        TRACES,
        PROTOBUF,
        lambda: field(1, field(2, b"\x12\0" * 8_000_000)),
    ),
    "span events in protobuf": (
        TRACES,
        PROTOBUF,
        lambda: field(1, field(2, field(2, b"\x5a\0" * 600_000))),
    ),
    "a huge trace": (TRACES, PROTOBUF, lambda: protobuf(agent_spans(20_000))),
    "a trace that emoji widen": (
        TRACES,
        PROTOBUF,
        lambda: protobuf(agent_spans(3000, **{"output.value": "😀" + "x" * 3900})),
    ),
    "a trace that escapes lengthen": (
        TRACES,
        PROTOBUF,
        lambda: protobuf(agent_spans(3000, **{"output.value": "\x01" * 3900})),
    ),
    "JSON in an attribute": (
        TRACES,
        PROTOBUF,
        lambda: protobuf(agent_spans(2, **{"input.value": nests(7 * MIB).decode()})),
    ),
    "a hook": (HOOK, JSON, lambda: hook("tool_input", nests())),
    "JSON in a hook's text": (HOOK, JSON, lambda: hook("tool_input", b'"%s"' % nests())),
    "a hook's error": (HOOK, JSON, lambda: hook("error", dumps(paths(FULL)))),
    "a ticket": ("/api/tickets", JSON, nests),
    "a sign-in": ("/api/session", JSON, nests),
}
ORDINARY = {
    "100,000 events": (EVENTS, JSON, lambda: b"[%s]" % b",".join(tool_events())),
    "16 MiB of records": (
        EVENTS,
        JSON,
        lambda: array(event(array(b'{"id":1234,"name":"some name","state":"ready"}', 20_000))),
    ),
    "JSON as text": (
        EVENTS,
        JSON,
        lambda: (event(dumps('{"a":[{},"\\"]}' + "[{" * 2000)) + b"\n") * 500,
    ),
    "a huge text": (LENIENT, JSON, lambda: event(dumps("x" * FULL))),
    "a huge result": (HOOK, JSON, lambda: hook("tool_response", dumps("some words " * 400_000))),
    "a collector's batch as one trace": (TRACES, PROTOBUF, lambda: protobuf(agent_spans(8192))),
    "many traces": (TRACES, JSON, lambda: in_json(agent_spans(30_000, traces=3000))),
}


def peak_mib(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


@pytest.fixture
async def post(root):
    """Posts to a server of its own, whose memory must not grow by 200 MiB."""
    with ServerProcess(root, env={"RUNLENS_CAPTURE_CONTENT": "true"}) as server:
        async with http_client(server.url) as api:

            async def post(path, media_type, body):
                headers = {"Content-Type": media_type, "Content-Encoding": "gzip"}
                reply = await api.post(
                    path, content=gzip.compress(body, 1), headers=headers, timeout=4 * PATIENCE
                )
                if path == TRACES and reply.is_success:
                    await eventually(has_runs)
                return reply

            async def has_runs():
                return (await api.get("/api/runs")).json()["runs"]

            at_rest = peak_mib(server)
            yield post
        assert peak_mib(server) - at_rest < 200
        assert server.log == ""


@pytest.mark.parametrize("name", COSTLY)
async def test_a_costly_request_is_refused_by_name(post, name):
    path, media_type, make = COSTLY[name]
    reply = await post(path, media_type, make())
    assert reply.status_code == 413
    if reply.headers["content-type"] == PROTOBUF:
        assert b"max_request_memory" in reply.content
    else:
        assert reply.json()["error"]["limit"] == "max_request_memory"


@pytest.mark.parametrize("name", ORDINARY)
async def test_an_ordinary_large_request_is_taken(post, name):
    path, media_type, make = ORDINARY[name]
    assert (await post(path, media_type, make())).is_success


async def test_a_million_faults_are_not_each_described(post):
    reply = await post(TRACES, JSON, json_spans(b'[{},{"events":%s}]' % array(b"0", 2 * MIB)))
    assert reply.json()["error"]["field"] == "resourceSpans.0.scopeSpans.0.spans.1.events.0"


@pytest.mark.parametrize("ending", [b"\x0a\x05", b"\x0f", b"\x80"])
async def test_a_large_body_that_is_not_protobuf_is_called_so(api, ending):
    body = protobuf(agent_spans(5000)) + ending
    reply = await api.post(TRACES, content=body, headers={"Content-Type": PROTOBUF})
    assert reply.content.endswith(b"the body is not an ExportTraceServiceRequest")


async def test_a_large_batch_is_stored_summed_up_and_repeated_like_any_other(any_api):
    used = {"model": "m", "usage": {"input_tokens": 2, "output_tokens": 1}, "text": "x" * 100}
    events = [
        {"event_type": "llm.responded", "event_id": f"e{number}", "data": used}
        for number in range(10_500)
    ]
    for _ in range(2):
        receipts = (await any_api.post(LENIENT, json=events)).json()["events"]
        assert receipts == [{"event_id": f"e{n}", "sequence": n + 1} for n in range(10_500)]
    run = (await any_api.get("/api/runs/run")).json()
    assert (run["last_sequence"], run["input_tokens"]) == (10_500, 21_000)
    page = await any_api.get(EVENTS, params={"after_sequence": 9000, "limit": 2000})
    assert [stored["data"] for stored in page.json()["events"]] == [used] * 1500
    events[7000] = events[7000] | {"data": {}}
    conflict = (await any_api.post(LENIENT, json=events)).json()["error"]
    assert (conflict["code"], conflict["index"]) == ("event_conflict", 7000)
    events[6000] = {}
    assert (await any_api.post(LENIENT, json=events)).json()["error"]["index"] == 6000


def test_the_limit_grows_with_the_others_unless_it_is_set():
    assert Settings(max_request_bytes="1MiB").request_memory == 200 * MIB
    assert Settings(max_request_bytes="64MiB").request_memory == 800 * MIB
    assert Settings(max_request_events=200_000, max_request_memory="1MiB").request_memory == MIB


TEXTS = st.text('a"\\[{:,é中😀', max_size=6)
VALUES = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False) | TEXTS,
    lambda inner: st.lists(inner, max_size=12) | st.dictionaries(TEXTS, inner, max_size=12),
    max_leaves=25,
)


@given(VALUES)
def test_the_estimate_is_not_far_below_what_python_allocates(value):
    text = dumps([value] * 200)
    tracemalloc.start()
    try:
        parsed = json.loads(text)
        allocated, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(parsed) == 200
    assert parsed_size(text) + 2000 > 0.9 * allocated
