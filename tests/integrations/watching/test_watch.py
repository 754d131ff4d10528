import asyncio
import logging

import pydantic_ai
import pytest
from agents.testing import ScriptedModel
from opentelemetry import trace

import runlens_stream
from runlens_stream.explain.call_tree import CallTree
from tests.integrations.support import counts, holds, of_type, run_python, runs_in, types
from tests.integrations.watching import frameworks
from tests.integrations.watching.frameworks import (
    FRAMEWORKS,
    PROMPT,
    LangGraph,
    OpenAIAgents,
    PydanticAI,
)
from tests.support.servers import PROJECT
from tests.support.waiting import eventually, soon

NATIVE = ("langchain", "openai", "anthropic")
CHAT = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 100}


@pytest.fixture(params=FRAMEWORKS)
def framework(request):
    return request.param


async def weather(text: str):
    return "sunny outside"


def ancestry(events, name):
    tree = CallTree()
    for event in events:
        tree.add(event)
    assert not tree.open
    call, names = next(call for call in tree.calls if call.name == name), []
    while call := call.parent:
        names.append(call.name)
    return names


async def test_calls_tokens_and_failures_are_counted_and_content_left_out(framework, runs, root):
    async def report(text: str):
        raise framework.Handled("no such report")

    await framework([[("weather", "Oslo")], [("report", "q3")], "done"], weather, report).run()
    (events,) = runs()
    assert counts(events) == (3, 300, 30, 2, 1, 1)
    assert types(events)[-1] == "run.completed"
    assert of_type(events, "tool.failed")[0]["data"]["call_id"] == "call-report"
    assert len({e["data"]["arguments_digest"] for e in of_type(events, "tool.requested")}) == 2
    assert not any(holds(root, text) for text in (PROMPT, "Oslo", "sunny outside"))


async def test_content_is_kept_on_request_and_a_second_watch_doubles_nothing(framework, runs, root):
    runlens_stream.watch(root, capture_content=True)
    await framework([[("weather", "Oslo")], "done"], weather).run()
    (events,) = runs()
    assert counts(events) == (2, 200, 20, 1, 1, 0)
    assert of_type(events, "tool.requested")[0]["data"]["arguments"] == {"text": "Oslo"}
    assert of_type(events, "tool.completed")[0]["data"]["result"] == "sunny outside"


async def test_a_subscriber_sees_parallel_tools_start_while_they_block(framework, runs, bus):
    release, ready = asyncio.Event(), asyncio.Event()

    async def left(text: str):
        return await release.wait()

    async def right(text: str):
        return await release.wait()

    async def watch_for_both():
        names = set()
        stream = bus.subscribe("*", event_type="tool.started", on_notice=lambda _: ready.set())
        while len(names) < 2:
            names.add((await anext(stream)).data["tool_name"])
        await stream.aclose()

    seen = asyncio.create_task(watch_for_both())
    await soon(ready.wait())
    agent = asyncio.create_task(framework([[("left", ""), ("right", "")], "ok"], left, right).run())
    await soon(seen)
    release.set()
    await soon(agent)
    (events,) = runs()
    assert counts(events) == (2, 200, 20, 2, 2, 0)
    assert "left" not in ancestry(events, "right")


async def test_a_crash_fails_the_call_and_the_run(framework, runs):
    with pytest.raises(RuntimeError, match="outage"):
        await framework([[("weather", "")], RuntimeError("outage")], weather).run()
    (events,) = runs()
    assert counts(events) == (2, 100, 10, 1, 1, 0)
    assert len(of_type(events, "llm.failed")) == 1
    assert (types(events)[-1], events[-1]["data"]["error_message"]) == ("run.failed", "outage")


async def test_a_cancelled_run_is_no_success(framework, runs):
    entered = asyncio.Event()

    async def hang(text: str):
        entered.set()
        await asyncio.Event().wait()

    agent = asyncio.create_task(framework([[("hang", "")]], hang).run())
    await soon(entered.wait())
    agent.cancel()
    await asyncio.wait([agent])
    (events,) = runs()
    assert "run.cancelled" in types(events)
    assert not {"run.completed", "run.failed", "tool.completed", "tool.failed"} & set(types(events))


@pytest.mark.parametrize("inner", [PydanticAI, LangGraph, OpenAIAgents])
async def test_a_nested_agent_of_any_framework_stays_in_the_run(framework, inner, runs):
    async def delegate(text: str):
        await inner([[("weather", "")], "found"], weather, name="researcher").run()
        return "ok"

    await framework([[("delegate", "")], "done"], delegate).run()
    (events,) = runs()
    assert counts(events) == (4, 400, 40, 2, 2, 0)
    assert types(events).count("run.completed") == 1
    assert "researcher" in ancestry(events, "weather")[:2]  # LangGraph has a node between
    assert "delegate" in ancestry(events, "researcher")


async def test_concurrent_runs_under_one_web_span_stay_apart(framework, runs):
    together = asyncio.Barrier(2)

    async def meet(text: str):
        return await together.wait()

    with trace.get_tracer("web").start_as_current_span("POST /chat"):
        await soon(asyncio.gather(*(framework([[("meet", "")], "ok"], meet).run() for _ in "ab")))
    assert [counts(events) for events in runs()] == [(2, 200, 20, 1, 1, 0)] * 2


async def test_a_pending_approval_is_no_success_and_resumes_in_its_run(framework, runs):
    agent = framework([[("weather", "")], "done"], weather, ask=True)
    await agent.run()
    (events,) = runs()
    assert counts(events) == (1, 100, 10, 1, 0, 0)
    assert events[-1]["data"]["to_state"] == "waiting_for_approval"
    await agent.decide(approved=True)
    (events,) = runs()
    assert counts(events) == (2, 200, 20, 1, 1, 0)
    assert types(events)[-1] == "run.completed"


@pytest.mark.parametrize("framework", [PydanticAI, OpenAIAgents])
async def test_a_rejected_call_is_denied_once(framework, runs):
    agent = framework([[("weather", "")], "done"], weather, ask=True)
    await agent.run()
    await agent.decide(approved=False)
    (events,) = runs()
    (denial,) = of_type(events, "permission.denied")
    assert denial["parent_event_id"] == of_type(events, "tool.requested")[0]["event_id"]
    assert counts(events) == (2, 200, 20, 1, 0, 0)


@pytest.mark.parametrize("with_content", [True, False])
async def test_a_streamed_structured_answer_is_no_pending_tool(runs, with_content):
    agent = pydantic_ai.Agent("test", output_type=pydantic_ai.ToolOutput(int, name="answer"))
    agent.instrument = pydantic_ai.InstrumentationSettings(include_content=with_content)
    async with agent.run_stream(PROMPT) as answer:
        await answer.get_output()
    told = [kind for kind in types(runs()[0])[2:] if kind != "llm.delta"]
    assert told == ["llm.requested", "llm.responded", "run.completed"]


async def test_a_client_instrumentation_inside_a_model_call_is_not_counted(
    framework, runs, monkeypatch
):
    def with_span(original):
        def call(*arguments, **named):
            with trace.get_tracer("client").start_as_current_span("chat m", attributes=CHAT):
                return original(*arguments, **named)

        return call

    monkeypatch.setattr(frameworks, "_next_turn", with_span(frameworks._next_turn))
    respond = staticmethod(with_span(ScriptedModel._model_response))
    monkeypatch.setattr(ScriptedModel, "_model_response", respond)
    await framework(["done"]).run()
    assert [counts(events) for events in runs()] == [(1, 100, 10, 0, 0, 0)]


async def test_spans_about_a_framework_that_is_followed_directly_are_ignored(runs):
    tracer = trace.get_tracer("openinference.instrumentation.langchain")
    with tracer.start_as_current_span("ChatModel", attributes=CHAT):
        await LangGraph(["done"]).run()
    assert [counts(events) for events in runs()] == [(1, 100, 10, 0, 0, 0)]


async def test_a_span_described_after_its_start_still_shows_while_it_is_open(runs):
    tracer = trace.get_tracer("strands.telemetry.tracer")
    with (
        tracer.start_as_current_span("invoke_agent helper"),
        tracer.start_as_current_span("execute_tool read") as span,
    ):
        span.set_attribute("gen_ai.tool.call.id", "c1")
        (started,) = await eventually(lambda: of_type(sum(runs(), []), "tool.started"))  # noqa: RUF017
    assert started["data"] == {"tool_name": "read", "call_id": "c1"}


async def test_a_framework_inside_record_joins_that_run(framework, runs, root):
    with runlens_stream.record("mine", root=root):
        await framework(["done"]).run()
    (events,) = runs()
    assert (events[0]["run_id"], counts(events)) == ("mine", (1, 100, 10, 0, 0, 0))


def test_one_line_says_what_is_watched(root, watching, caplog):
    with caplog.at_level(logging.INFO, "runlens_stream"):
        runlens_stream.watch(root)
    (line,) = caplog.messages
    assert (
        "watching OpenTelemetry, OpenAI Agents, pydantic-ai, LangChain, openai, anthropic" in line
    )


@pytest.mark.parametrize(
    ("without", "env", "reason"),
    [
        (("opentelemetry", "pydantic-ai", *NATIVE), {}, "no supported framework"),
        (("opentelemetry-sdk", *NATIVE), {}, "needs the otel extra"),
        (NATIVE, {"OTEL_TRACES_SAMPLER": "always_off"}, "sampler is always off"),
        (("opentelemetry", "langchain"), {"OPENAI_AGENTS_DISABLE_TRACING": "1"}, "is disabled"),
    ],
)
def test_one_line_says_why_nothing_can_arrive(tmp_path, without, env, reason):
    code = "import runlens_stream; runlens_stream.watch()"
    (line,) = run_python(code, tmp_path, without=without, **env).stderr.splitlines()
    assert "nothing can arrive" in line and reason in line


def test_the_users_provider_is_joined_and_gets_no_prompts_on_our_account(root):
    code = """
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider, export
        provider = TracerProvider()
        provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
        trace.set_tracer_provider(provider)
        import pydantic_ai, runlens_stream
        runlens_stream.watch()
        pydantic_ai.Agent("test").run_sync("a private question")
        own = {"gen_ai.operation.name": "invoke_agent"}
        provider.get_tracer("own").start_span("clerk", attributes=own).end()
    """
    exported = run_python(code, root.parent, without=NATIVE).stdout
    assert "invoke_agent" in exported and "private" not in exported
    assert sorted(types(events)[2:] for events in runs_in(root)) == [
        ["llm.requested", "llm.responded", "run.completed"],
        ["run.completed"],
    ]


@pytest.mark.parametrize(
    "name", ["hand_written", "with_pydantic_ai", "with_langgraph", "with_openai_agents"]
)
def test_the_examples_run(root, name):
    done = run_python((PROJECT / f"examples/agents/{name}.py").read_text(), root.parent)
    assert done.returncode == 0, done.stderr
    (events,) = runs_in(root)
    assert (counts(events)[3:], types(events)[-1]) == ((1, 1, 0), "run.completed")
