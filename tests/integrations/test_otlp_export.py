import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from runlens_stream.jobs.consumer import has_handled
from tests.integrations.support import PROTOBUF, TRACE, events_of, of_type
from tests.support.clients import http_client
from tests.support.logs import FAILURE
from tests.support.servers import serving, serving_app
from tests.support.waiting import eventually


class Collector:
    def __init__(self):
        self.refusals, self.refused, self.spans = [], [], []

    async def receive(self, request):
        self.headers = request.headers
        self.path = request.url.path
        (part,) = ExportTraceServiceRequest.FromString(await request.body()).resource_spans
        (self.refused if self.refusals else self.spans).extend(part.scope_spans[0].spans)
        return Response(status_code=self.refusals.pop() if self.refusals else 200)

    async def until(self, count):
        await eventually(lambda: len(self.spans) >= count)
        return self.spans


@pytest.fixture
async def collector():
    collector = Collector()
    paths = ("/v1/traces", "/intake/spans", "/otel/v1/traces")
    app = Starlette(routes=[Route(path, collector.receive, methods=["POST"]) for path in paths])
    async with serving_app(app) as collector.url:
        yield collector


def attributes(span):
    return {pair.key: pair.value.string_value or pair.value.int_value for pair in span.attributes}


async def test_spans_have_parents_status_and_usage_across_a_restart(
    new_bus, collector, monkeypatch
):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=blue")
    bus = await new_bus()
    async with serving(bus, otlp_endpoint=collector.url):
        await bus.publish("run", "run.started", {"name": "writer"})
        await bus.publish("run", "tool.requested", FAILURE, event_id="t")
        await bus.publish(
            "run",
            "llm.requested",
            {"model": "m", "provider": "p"},
            event_id="m",
            parent_event_id="t",
        )
        usage = {"usage": {"input_tokens": 10, "output_tokens": 2}}
        await bus.publish("run", "llm.responded", usage, parent_event_id="m")
        await collector.until(1)
        head = (await bus.store.run("run")).head

        await eventually(lambda: has_handled(bus.store.state, "otlp-export", "run", head))
    await bus.publish("run", "tool.failed", FAILURE, parent_event_id="t")
    await bus.publish("run", "run.failed", {"error_message": "gave up"})
    async with serving(await new_bus(), otlp_endpoint=f"{collector.url}/v1/traces"):
        model, tool, run = await collector.until(3)
    assert [model.name, tool.name, run.name] == [
        "chat m",
        "execute_tool read",
        "invoke_agent writer",
    ]
    assert [s.parent_span_id for s in (model, tool, run)] == [tool.span_id, run.span_id, b""]
    assert model.trace_id == tool.trace_id == run.trace_id
    assert [s.status.code for s in (model, tool, run)] == [0, 2, 2]
    assert run.start_time_unix_nano < tool.start_time_unix_nano < model.end_time_unix_nano
    assert attributes(model) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "m",
        "gen_ai.provider.name": "p",
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 2,
        "runlens.run_id": "run",
    }
    assert (attributes(tool)["error.type"], run.status.message) == ("not_found", "gave up")
    assert collector.headers["x-team"] == "blue"


@pytest.mark.parametrize("status", [429, 502, 503, 504])
async def test_a_refused_batch_is_sent_again_with_the_same_ids(any_bus, collector, status):
    collector.refusals = [status]
    async with serving(any_bus, otlp_endpoint=collector.url):
        await any_bus.publish("run", "run.completed")
        assert await collector.until(1) == collector.refused
    assert str(status) in any_bus.observer_errors[0].error


async def test_runs_that_came_by_otlp_are_not_sent_round_again(any_bus, collector):
    async with serving(any_bus, otlp_endpoint=collector.url):
        await any_bus.publish(f"otlp-{TRACE}", "run.completed")
        await any_bus.publish("otlp-notes", "run.completed")
        assert [span.name for span in await collector.until(1)] == ["invoke_agent otlp-notes"]


@pytest.mark.parametrize("status", [400, 401, 404, 422, 500])
async def test_any_other_refusal_is_not_sent_again(bus, collector, status):
    collector.refusals = [status]
    async with serving(bus, otlp_endpoint=collector.url):
        await bus.publish("first", "run.completed")
        await eventually(lambda: bus.observer_errors)
        await bus.publish("second", "run.completed")
        assert [span.name for span in await collector.until(1)] == ["invoke_agent second"]
    assert str(status) in bus.observer_errors[0].error


async def test_what_a_wrong_key_kept_out_is_sent_after_a_restart(new_bus, collector):
    collector.refusals = [401, 401]
    bus = await new_bus()
    async with serving(bus, otlp_endpoint=collector.url):
        for count, run_id in enumerate(("first", "second"), 1):
            await bus.publish(run_id, "run.completed")
            await eventually(lambda count=count: len(bus.observer_errors) == count)
    async with serving(await new_bus(), otlp_endpoint=collector.url):
        names = {span.name for span in await collector.until(2)}
    assert names == {"invoke_agent first", "invoke_agent second"}


@pytest.mark.parametrize(
    ("given", "used"),
    [("/", "/v1/traces"), ("/intake/spans", "/intake/spans"), ("/otel", "/otel/v1/traces")],
)
async def test_a_path_is_the_full_one_unless_nothing_is_served_there(bus, collector, given, used):
    async with serving(bus, otlp_endpoint=collector.url + given):
        await bus.publish("run", "run.completed")
        await collector.until(1)
    assert (collector.path, bus.observer_errors) == (used, [])


async def test_a_call_leaves_in_full_and_a_cancelled_one_is_no_error(bus, collector):
    usage = {"input_tokens": 9, "output_tokens": 5, "cache_read_tokens": 3}
    usage |= {"cache_write_tokens": 2, "reasoning_tokens": 1}
    answer = {"usage": usage, "finish_reason": "length", "attempts": 3}
    answer["time_to_first_token_ms"] = 250
    async with serving(bus, otlp_endpoint=collector.url):
        await bus.publish("run", "run.created", {"session_id": "s", "user_id": "u"})
        await bus.publish("run", "llm.responded", {"model": "m", **answer})
        await bus.publish("run", "llm.responded", {"model": "e", "operation": "embeddings"})
        await bus.publish("run", "tool.cancelled", FAILURE)
        await bus.publish("run", "run.cancelled")
        spans = await collector.until(4)
    assert [span.name.split()[0] for span in spans[:2]] == ["chat", "embeddings"]
    assert [span.status.code for span in spans] == [0, 0, 0, 0]

    request = ExportTraceServiceRequest(resource_spans=[{"scope_spans": [{"spans": spans}]}])
    async with serving(bus) as url, http_client(url) as api:
        await api.post("/v1/traces", content=request.SerializeToString(), headers=PROTOBUF)
        run_id = f"otlp-{spans[-1].trace_id.hex()}-{spans[-1].span_id.hex()}"
        events = await eventually(lambda: events_of(bus, run_id))
    assert (events[0]["data"]["session_id"], events[0]["data"]["user_id"]) == ("s", "u")
    assert answer.items() <= of_type(events, "llm.responded")[0]["data"].items()
    assert of_type(events, "tool.cancelled") and of_type(events, "run.cancelled")
