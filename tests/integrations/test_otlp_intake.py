import asyncio
import gzip
import json

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from runlens_stream import StorageError
from runlens_stream.integrations.otlp import traces
from tests.integrations.support import (
    TRACE,
    as_json,
    as_protobuf,
    chat,
    counts,
    events_of,
    holds,
    of_type,
    run_python,
    runs_in,
    span,
    span_id,
    types,
)
from tests.support.clients import http_client
from tests.support.servers import ServerProcess, serving
from tests.support.waiting import eventually

RUN, OWN_RUN = f"otlp-{TRACE}-{span_id(1)}", f"otlp-{TRACE}"
# In the order in which they end: an agent, with a nested one under its first tool.
SPANS = (
    chat(2, 1, 1, 2, gen_ai__input__messages="a private question"),
    chat(5, 4, 5, 6),
    span(4, 3, "invoke_agent", 4, 7, gen_ai__usage__input_tokens=100),
    span(3, 1, "execute_tool", 3, 8, gen_ai__tool__call__arguments='{"city": "Oslo"}'),
    span(6, 1, "execute_tool", 9, 10, error="no /home/ann/q3 with password=hunter2"),
    span(1, None, "invoke_agent", 0, 11, gen_ai__usage__input_tokens=200),
)
COUNTS = (2, 200, 20, 2, 1, 1)


async def send(api, *spans):
    assert (await api.post("/v1/traces", json=as_json(*spans))).status_code == 200


async def ended(bus, run_id=None, ending="run.completed"):
    """With no id, the only run: its id depends on whether it was shown before its root came."""

    async def read():
        run_ids = [run_id] if run_id else list(await bus.store.heads())
        events = await events_of(bus, run_ids[0]) if len(run_ids) == 1 else []
        return types(events)[-1:] == [ending] and events

    return await eventually(read)


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("encoding", ["json", "x-protobuf"])
async def test_a_trace_becomes_a_run_in_order(any_api, any_bus, encoding, zipped):
    body = json.dumps(as_json(*SPANS)).encode() if encoding == "json" else as_protobuf(*SPANS)
    headers = {"Content-Type": f"application/{encoding}"}
    if zipped:
        body, headers["Content-Encoding"] = gzip.compress(body), "gzip"
    reply = await any_api.post("/v1/traces", content=body, headers=headers)
    assert (reply.status_code, reply.headers["content-type"]) == (200, headers["Content-Type"])
    events = await ended(any_bus, RUN)
    assert types(events) == [
        *("run.created", "run.started", "llm.requested", "llm.responded"),
        *("tool.requested", "tool.started", "agent.started", "llm.requested", "llm.responded"),
        *("agent.completed", "tool.completed", "tool.requested", "tool.started", "tool.failed"),
        "run.completed",
    ]
    assert counts(events) == COUNTS
    assert [events[at]["parent_event_id"] for at in (6, 7)] == [span_id(3), span_id(4)]
    assert events[10]["duration_ms"] == 5000


async def test_spans_sent_singly_and_twice_to_two_servers_count_once(new_bus, monkeypatch):
    first, second = await new_bus(), await new_bus()
    async with (
        serving(first) as one,
        serving(second) as other,
        http_client(one) as here,
        http_client(other) as there,
    ):
        for each in SPANS:
            await asyncio.gather(send(here, each), send(there, each))
        await ended(first)
        monkeypatch.setattr(traces, "HOLD_SECONDS", 0)
        await send(here, SPANS[0])
        await send(there, chat(7, 1, 10, 11))
        events = await ended(first, ending="llm.responded")
    assert counts(events) == (3, 300, 30, 2, 1, 1)


async def test_held_spans_survive_a_kill_and_hold_no_content_or_secret(root):
    with ServerProcess(root) as server:
        async with http_client(server.url) as api:
            await send(api, *SPANS[:-1])
        server.kill()
        assert holds(root, span_id(6))
        assert not any(holds(root, text) for text in ("private", "Oslo", "hunter2", "/home/ann"))
        server.start()
        async with http_client(server.url) as api:
            await send(api, SPANS[-1])
            await eventually(lambda: any("run.completed" in types(run) for run in runs_in(root)))
    (events,) = runs_in(root)
    assert counts(events) == COUNTS


async def test_a_failure_after_the_append_repeats_nothing(any_api, any_bus, monkeypatch):
    append = any_bus.store.append

    async def append_then_fail(run_id, drafts):
        monkeypatch.undo()
        await append(run_id, drafts)
        raise StorageError("the answer was lost")

    monkeypatch.setattr(any_bus.store, "append", append_then_fail)
    await send(any_api, *SPANS)
    await send(any_api, chat(7, 1, 10, 11))
    assert counts(await ended(any_bus, ending="llm.responded")) == (3, 300, 30, 2, 1, 1)
    assert [error.observer for error in any_bus.observer_errors] == ["otlp-intake"]


async def test_a_run_shows_its_calls_before_its_root_and_later_spans_join(any_api, any_bus):
    await send(any_api, SPANS[0])
    await ended(any_bus, OWN_RUN, "llm.responded")
    assert (await any_api.get(f"/api/runs/{OWN_RUN}")).json()["status"] == "running"
    await send(any_api, *SPANS)
    events = await ended(any_bus, OWN_RUN)
    assert (counts(events), types(events).count("run.completed")) == (COUNTS, 1)
    assert await any_bus.store.run(RUN) is None


@pytest.mark.parametrize("web_span", [[span(9, None, None, 0, 20)], []])
async def test_two_agents_under_a_web_span_are_two_runs(any_api, any_bus, monkeypatch, web_span):
    monkeypatch.setattr(traces, "HOLD_SECONDS", 0.01)
    agents = [span(1, 9, "invoke_agent", 1, 4), span(3, 9, "invoke_agent", 5, 8)]
    await send(any_api, chat(2, 1, 2, 3), chat(4, 3, 6, 7), *agents, *web_span)
    for number in (1, 3):
        assert counts(await ended(any_bus, f"{OWN_RUN}-{span_id(number)}"))[:2] == (1, 100)


async def test_nested_model_spans_count_once_and_a_workflow_fails_with_its_agent(any_api, any_bus):
    agent = span(2, 1, "invoke_agent", 1, 6, error="crashed")
    models = chat(4, 3, 3, 4), span(3, 2, "chat", 2, 5)
    await send(any_api, *models, agent, span(1, None, "invoke_workflow", 0, 7))
    events = await ended(any_bus, ending="run.failed")
    assert (counts(events)[:3], events[-1]["data"]["error_message"]) == ((1, 100, 10), "crashed")


async def test_openinference_tools_get_their_ids_and_handled_errors(any_api, any_bus):
    call = "llm.output_messages.0.message.tool_calls.0.tool_call"
    offer = {f"{call}.id": "c1", f"{call}.function.name": "read", "llm.token_count.prompt": 7}
    handled = json.dumps({"type": "tool", "data": {"tool_call_id": "c2", "status": "error"}})
    await send(
        any_api,
        span(2, 1, None, 1, 2, openinference__span__kind="LLM", **offer),
        span(3, 1, None, 3, 4, openinference__span__kind="TOOL", tool__name="read"),
        span(4, 1, None, 5, 6, openinference__span__kind="TOOL", output__value=handled),
        span(1, None, None, 0, 7, openinference__span__kind="CHAIN"),
    )
    events = await ended(any_bus)
    assert counts(events) == (1, 7, None, 2, 1, 1)
    assert [e["data"]["call_id"] for e in of_type(events, "tool.requested")] == ["c1", "c2"]


async def test_content_is_kept_on_request(any_bus):
    async with serving(any_bus, capture_content=True) as url, http_client(url) as api:
        await send(api, *SPANS)
        events = await ended(any_bus)
    assert of_type(events, "tool.requested")[0]["data"]["arguments"] == {"city": "Oslo"}


async def test_the_official_exporter_needs_only_the_endpoint(url, root, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")

    def agent():
        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
        attributes = {"gen_ai.operation.name": "invoke_agent"}
        provider.get_tracer("mine").start_span("invoke_agent a", attributes=attributes).end()
        provider.shutdown()

    await asyncio.to_thread(agent)
    (events,) = await eventually(lambda: runs_in(root))
    assert events[0]["data"] == {"name": "a"}


async def test_bad_ids_are_a_partial_success_and_a_cycle_does_no_harm(any_api, any_bus):
    cycle = span(8, 9, None, 0, 1), span(9, 8, None, 0, 1)
    bad = SPANS[0] | {"spanId": "../up"}
    reply = await any_api.post("/v1/traces", json=as_json(bad, *cycle, *SPANS))
    assert reply.json()["partialSuccess"]["rejectedSpans"] == "1"
    assert counts(await ended(any_bus)) == COUNTS


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"json": []}, "not an OTLP request"),
        ({"json": as_json(SPANS[0] | {"endTimeUnixNano": "soon"})}, "endTimeUnixNano"),
    ],
)
async def test_a_malformed_body_is_refused_with_its_cause(api, body, cause):
    reply = await api.post("/v1/traces", **body)
    assert reply.status_code == 400 and cause in reply.json()["error"]["message"]


async def test_a_trace_that_cannot_be_read_is_reported_once_for_its_library(api, bus):
    for trace_id in ("01" * 16, "02" * 16):
        body = as_json(span(1, None, None, 0, 1, my__model="m") | {"traceId": trace_id})
        body["resourceSpans"][0]["scopeSpans"][0]["scope"] = {"name": "homemade"}
        await api.post("/v1/traces", json=body)
    await send(api, *SPANS[:-1], span(1, 9, "invoke_agent", 0, 11), span(9, None, None, 0, 12))
    await ended(bus)
    (error,) = (await api.get("/api/observer-errors")).json()["observer_errors"]
    assert "spans from 'homemade' made no run" in error["error"]


async def test_a_trace_in_ten_times_the_batches_stores_ten_times_as_much(api, bus, monkeypatch):
    monkeypatch.setattr(traces, "HOLD_SECONDS", 0)
    commit = bus.store.state.commit
    written = []

    async def weigh(changes):
        changes = list(changes)
        written.extend(len(value or "") for space, _, value in changes if "otlp" in space)
        await commit(changes)

    async def cost(batches, trace_id):
        written.clear()
        for batch in range(batches):
            calls = (chat(2 + 10 * batch + n, 1, batch, batch + 1) for n in range(10))
            await send(api, *(call | {"traceId": trace_id} for call in calls))
            await eventually(lambda: bus.store.run(f"otlp-{trace_id}"))
        await send(api, span(1, None, "invoke_agent", 0, 99) | {"traceId": trace_id})
        assert counts(await ended(bus, f"otlp-{trace_id}"))[0] == 10 * batches
        return sum(written)

    monkeypatch.setattr(bus.store.state, "commit", weigh)
    assert await cost(30, "01" * 16) < 12 * await cost(3, "02" * 16)


async def test_a_run_that_waits_for_approval_goes_on_in_a_later_trace(api, bus):
    call = {"type": "tool_call", "id": "c1", "name": "pay"}
    asked = {"pydantic_ai.all_messages": json.dumps([{"parts": [call]}]), "session.id": "ann"}
    await send(api, chat(2, 1, 1, 2), span(1, None, "invoke_agent", 0, 3, **asked))
    await ended(bus, RUN, "run.state_changed")
    for trace_id, session in (("01" * 16, "bo"), ("02" * 16, "ann")):
        tool = span(4, 3, "execute_tool", 5, 6, gen_ai__tool__call__id="c1", session__id=session)
        agent = span(3, None, "invoke_agent", 4, 7, session__id=session)
        await send(api, *(each | {"traceId": trace_id} for each in (tool, agent)))
    assert counts(await ended(bus, RUN)) == (1, 100, 10, 1, 1, 0)
    await ended(bus, f"otlp-{'01' * 16}-{span_id(3)}")


async def test_a_trace_is_forgotten_whole(any_api, any_bus, monkeypatch):
    monkeypatch.setattr(traces, "REMEMBER_SECONDS", 1)
    monkeypatch.setattr(traces, "HOLD_SECONDS", 0)
    await send(any_api, SPANS[0])
    await ended(any_bus, OWN_RUN, "llm.responded")

    async def is_forgotten():
        spaces = (f"otlp-intake/{name}" for name in ("traces", "spans", "due"))
        return not any([await any_bus.store.state.items(space) for space in spaces])

    await eventually(is_forgotten)


def test_without_the_extra_json_works_and_the_rest_says_what_to_install(tmp_path):
    code = """
        import pytest
        from starlette.testclient import TestClient
        from runlens_stream import EventBus, LocalEventStore, RunLensError, Settings, create_app
        bus = EventBus(LocalEventStore("runs"))
        with pytest.raises(RunLensError, match="otel extra"):
            create_app(bus, Settings(otlp_endpoint="http://127.0.0.1:1"))
        with TestClient(create_app(bus), "http://localhost") as api:
            assert api.post("/v1/traces", json={}).status_code == 200
            reply = api.post("/v1/traces", headers={"Content-Type": "application/x-protobuf"})
            assert reply.status_code == 501 and "otel extra" in reply.text
            api.portal.call(bus.close)
    """
    done = run_python(code, tmp_path, without=("opentelemetry", "google"))
    assert done.returncode == 0, done.stderr
