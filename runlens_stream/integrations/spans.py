"""Reading an OpenTelemetry span as a step, live or from OTLP.

It knows the GenAI conventions, OpenInference, OpenLLMetry and the Vercel AI SDK.
"""

from typing import Any

from runlens_stream.integrations.conventions.attributes import (
    SpanData,
    listed,
    result_of,
    text,
    under,
)
from runlens_stream.integrations.conventions.failures import (
    read_approvals,
    read_failure,
    unanswered_calls,
)
from runlens_stream.integrations.conventions.kinds import kind_of, name_of
from runlens_stream.integrations.conventions.labels import read_labels
from runlens_stream.integrations.conventions.model_calls import read_model_call
from runlens_stream.integrations.conventions.tool_calls import read_tool_call, read_tool_phase
from runlens_stream.integrations.steps import ContentPolicy, Step, StepError

__all__ = ["SpanData", "read_span"]

_AGENTS_RESULT = (
    "final_result",
    "ai.response.text",
    "ai.response.object",
    "gen_ai.output.messages",
    "output.value",
    "traceloop.entity.output",
)


def read_span(span: SpanData, content: ContentPolicy) -> Step:
    kind = kind_of(span)
    ended = None if span.ended_ns is None else span.ended_ns / 1e9
    step = Step(kind, None, span.id, span.started_ns / 1e9, ended)
    if kind == "other":
        if span.name.startswith("claude_code.tool."):
            read_tool_phase(span, step)
        elif span.error is not None:
            # Only that it failed: what an unrelated span says is none of our business.
            step.failure = StepError("error")
        return step
    step.name = name_of(span, kind)
    step.failure = read_failure(span)
    read_labels(span.attributes, step)
    read_approvals(span, step)
    match kind:
        case "llm":
            read_model_call(span, step, content)
        case "tool":
            read_tool_call(span, step, content)
        case "agent" | "chain":
            _read_agent(span, step, content)
        case "retrieval" if content.capture:
            step.output = content.keep(_documents(span))
        case "handoff":
            step.input = text(span.attributes, "input.value")
    return step


def _read_agent(span: SpanData, step: Step, content: ContentPolicy) -> None:
    is_workflow = span.attributes.get("gen_ai.operation.name") == "invoke_workflow"
    step.is_workflow = is_workflow or span.is_of_openai_agents
    if step.kind == "agent" and content.capture:
        step.output = result_of(span, *_AGENTS_RESULT)
    if not step.failure:
        step.unanswered = unanswered_calls(span)


def _documents(span: SpanData) -> Any:
    documents = listed(span.attributes, "retrieval.documents.")
    if documents:
        return [under(document, "document.") for document in documents]
    return span.attributes.get("gen_ai.retrieval.documents")
