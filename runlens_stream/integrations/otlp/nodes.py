"""What is kept of a span that has arrived: its step, sanitized, and what helps to place it."""

import re
from dataclasses import dataclass

from runlens_stream.events.sanitize import Sanitizer
from runlens_stream.integrations.conventions.attributes import SpanData, text
from runlens_stream.integrations.conventions.content import read_prompt
from runlens_stream.integrations.conventions.labels import framework_metadata
from runlens_stream.integrations.otlp.decoding import Received
from runlens_stream.integrations.spans import read_span
from runlens_stream.integrations.steps import ContentPolicy, Step

Pairs = tuple[tuple[str, str], ...]

_STEP_TEXTS = (
    *("name", "provider", "call_id", "conversation_id", "session_id", "user_id", "finish_reason"),
)
_AGENT_NAME = ("traceloop.workflow.name", "gen_ai.agent.name", "ai.telemetry.functionId")
_RESPONSE_ID = re.compile(r'\{"id": ?"([\w-]{1,128})"')
_SCOPE_CHARACTERS = 100
# How frameworks answer a call that they did not run, and so gave no span. A prompt is parsed for
# a pattern only if it has the words before it, which are much quicker to look for.
_REFUSALS = {
    "unavailable tool": r"(AI_\w+: )?Model tried to call unavailable tool",  # the AI SDK
    "Invalid input for": r"(AI_\w+: )?Invalid input for tool",
    "Unknown tool name": r"Unknown tool name: ",  # pydantic-ai
    "validation error": r"\d+ validation errors?:",
    "not a valid tool": r"Error: \S+ is not a valid tool",  # LangGraph
    " not found": r"Tool \S+ not found",  # LlamaIndex
}
_REFUSAL = re.compile("|".join(_REFUSALS.values()))


@dataclass(slots=True)
class Node:
    step: Step
    parent: str | None = None
    parent_is_remote: bool = False
    scope: str | None = None  # if nothing about the span was understood
    agent_name: str | None = None  # of the agent that it says it is in
    response_id: str | None = None
    is_inner: bool = False  # its framework always has an agent or a workflow above such a span
    is_echo: bool = False  # a client's own span of a call that another span may report too
    is_attempt: bool = False  # one try of a model call: if it fails, another may follow
    refusals: Pairs = ()  # the ids of calls that never ran, and why
    arrived: float = 0
    run_id: str | None = None
    is_shown: bool = False

    def forget_details(self) -> None:
        """Keep only what later spans need."""
        step = self.step
        step.input = step.output = step.usage = step.digest = step.tags = step.metadata = None
        step.offers = step.denials = self.refusals = ()


def read_node(received: Received, content: ContentPolicy) -> Node:
    span = received.span
    step = read_span(span, content)
    node = Node(step, received.parent_id, received.parent_is_remote)
    if step.kind == "other":
        if not _is_left_out_on_purpose(span):
            node.scope = span.scope[:_SCOPE_CHARACTERS]
        return node
    metadata = framework_metadata(span.attributes)
    node.agent_name = text(span.attributes, *_AGENT_NAME) or text(metadata, "lc_agent_name")
    node.is_inner = "langgraph_node" in metadata or _is_inner(
        span, step, "ls_integration" in metadata
    )
    node.is_echo = (
        span.scope.startswith("com.anthropic.sdk") or "mcp.method.name" in span.attributes
    )
    if step.kind == "llm":
        node.is_attempt = span.is_vercels
        node.response_id = _response_id(span)
        node.refusals = _refusals(span, step)
    return node


def _is_left_out_on_purpose(span: SpanData) -> bool:
    return (
        span.attributes.get("gen_ai.operation.name") in ("create_agent", "agent_step")
        or "mcp.method.name" in span.attributes
        or span.name.startswith(("ai.embed", "claude_code."))
        or span.scope.endswith("llama_index")
    )


def _is_inner(span: SpanData, step: Step, is_graph: bool) -> bool:
    attributes = span.attributes
    if step.kind == "chain":
        return not is_graph
    if span.is_adks or span.is_of_openai_agents or "crewai" in span.scope:
        return (
            step.kind != "agent"
            or text(attributes, "gen_ai.agent.name", "graph.node.id") is not None
        )
    return (
        "traceloop.workflow.name" in attributes
        and attributes.get("traceloop.span.kind") != "workflow"
    )


def _response_id(span: SpanData) -> str | None:
    found = _RESPONSE_ID.match(text(span.attributes, "output.value") or "")
    return text(span.attributes, "gen_ai.response.id") or (found[1] if found else None)


def _refusals(span: SpanData, step: Step) -> Pairs:
    """From the results that end the prompt."""
    texts = "".join([value for value in span.attributes.values() if isinstance(value, str)])
    if not any(words in texts for words in _REFUSALS):
        return ()
    refusals = []
    for message in reversed(step.input or read_prompt(span)):
        if message["role"] == "assistant":
            break
        match message["parts"]:
            case [{"type": "tool_call_response", "id": str(call_id), "response": str(said)}]:
                if _REFUSAL.match(said):
                    refusals.append((call_id, said))
    return tuple(reversed(refusals))


def sanitize(node: Node, sanitizer: Sanitizer) -> None:
    step = node.step
    for name in _STEP_TEXTS:
        if value := getattr(step, name):
            setattr(step, name, sanitizer.text(value))
    for name in ("scope", "agent_name", "response_id"):
        if value := getattr(node, name):
            setattr(node, name, sanitizer.text(value))
    step.offers = _sanitized(step.offers, sanitizer)
    step.unanswered = _sanitized(step.unanswered, sanitizer)
    step.denials = _sanitized(step.denials, sanitizer)
    node.refusals = _sanitized(node.refusals, sanitizer)
    if failure := step.failure:
        failure.code = sanitizer.text(failure.code)
        failure.message = failure.message and sanitizer.text(failure.message)
    step.output_tools = tuple(map(sanitizer.text, step.output_tools))
    if step.input is not None or step.output is not None:
        content = {"prompt": step.input, "response": step.output}
        step.input, step.output = sanitizer.data(content).values()
    if step.tags or step.metadata:
        labels = {"tags": step.tags, "metadata": step.metadata}
        step.tags, step.metadata = sanitizer.data(labels).values()


def _sanitized(pairs: Pairs, sanitizer: Sanitizer) -> Pairs:
    return pairs and tuple((sanitizer.text(one), sanitizer.text(other)) for one, other in pairs)
