"""`watch()` with OpenTelemetry and no framework, so that the SDK's lower bound is tested."""

from tests.integrations.support import counts, run_python, runs_in, types

FRAMEWORKS = ("pydantic-ai", "langchain", "openai", "anthropic")
AGENT = """
    import runlens_stream
    from opentelemetry import trace

    watch = runlens_stream.watch()
    tracer = trace.get_tracer("agent")
    usage = {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 10}
    with (
        tracer.start_as_current_span("a", attributes={"gen_ai.operation.name": "invoke_agent"}),
        tracer.start_as_current_span("b", attributes={"gen_ai.operation.name": "chat"} | usage),
    ):
        pass
    watch.stop()
    assert watch.observer_errors == []
"""


def test_spans_become_a_run(root):
    done = run_python(AGENT, root.parent, without=FRAMEWORKS)
    assert done.returncode == 0, done.stderr
    (events,) = runs_in(root)
    assert (counts(events), types(events)[-1]) == ((1, 100, 10, 0, 0, 0), "run.completed")


def test_a_disabled_sdk_is_reported(root):
    done = run_python(AGENT, root.parent, without=FRAMEWORKS, OTEL_SDK_DISABLED="true")
    assert "OTEL_SDK_DISABLED is set" in done.stderr
