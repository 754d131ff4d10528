"""What a span stands for, and its name."""

from runlens_stream.integrations.conventions.attributes import SpanData, text
from runlens_stream.integrations.conventions.labels import framework_metadata
from runlens_stream.integrations.steps import Kind

HANDOFF = "handoff to "

_OPERATIONS: dict[str | None, Kind] = {
    "invoke_agent": "agent",
    "invoke_workflow": "agent",
    "chat": "llm",
    "generate_content": "llm",
    "text_completion": "llm",
    "embeddings": "llm",
    "execute_tool": "tool",
    "retrieval": "retrieval",
}
# For each attribute that tells the kind, what its values mean.
_KINDS: dict[str, dict[str | None, Kind]] = {
    "gen_ai.operation.name": _OPERATIONS,
    "openinference.span.kind": {
        "AGENT": "agent",
        "CHAIN": "chain",
        "LLM": "llm",
        "EMBEDDING": "llm",
        "TOOL": "tool",
        "RETRIEVER": "retrieval",
        "GUARDRAIL": "guardrail",
    },
    "traceloop.span.kind": {"workflow": "agent", "agent": "agent", "task": "chain", "tool": "tool"},
    "llm.request.type": {"chat": "llm", "completion": "llm", "embedding": "llm"},
    "ai.operationId": {
        "ai.generateText": "agent",
        "ai.streamText": "agent",
        "ai.generateObject": "agent",
        "ai.streamObject": "agent",
        "ai.generateText.doGenerate": "llm",
        "ai.streamText.doStream": "llm",
        "ai.generateObject.doGenerate": "llm",
        "ai.streamObject.doStream": "llm",
        "ai.embed.doEmbed": "llm",
        "ai.embedMany.doEmbed": "llm",
        "ai.toolCall": "tool",
    },
}
_PYDANTIC_AI_NAMES: dict[str, Kind] = {"agent run": "agent", "running tool": "tool"}
_EMBEDDINGS = ("embeddings", "EMBEDDING", "embedding", "ai.embed.doEmbed", "ai.embedMany.doEmbed")
_NAME_KEYS = {
    "agent": (
        "traceloop.entity.name",
        "gen_ai.agent.name",
        "gen_ai.workflow.name",
        "agent.name",
        "agent_name",
        "ai.telemetry.functionId",
    ),
    "llm": (
        "gen_ai.request.model",
        "llm.model_name",
        "llm.request.model_name",
        "embedding.model_name",
        "ai.model.id",
        "gen_ai.response.model",
    ),
    "tool": ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name"),
    "retrieval": ("gen_ai.data_source.id",),
    "chain": ("traceloop.entity.name",),
    "node": ("traceloop.entity.name",),
}


def kind_of(span: SpanData) -> Kind:
    kind = _declared_kind(span)
    if "langchain" in span.scope and kind in ("agent", "chain"):
        return _langchain_kind(span, kind)
    if span.scope.endswith("llama_index"):
        return _llama_index_kind(span, kind)
    if kind == "tool" and span.is_of_openai_agents and span.name.startswith(HANDOFF):
        return "handoff"
    if kind == "tool" and span.is_adks and span.name.startswith("execute_tool (merged"):
        return "other"  # the results of parallel calls, joined
    return kind


def name_of(span: SpanData, kind: Kind) -> str | None:
    if name := text(span.attributes, *_NAME_KEYS.get(kind, ())):
        return name
    if span.name == "claude_code.interaction":
        return "claude-code"
    if kind == "handoff":
        return span.name.removeprefix(HANDOFF)
    operation, _, subject = span.name.partition(" ")
    if operation in _OPERATIONS:
        return subject or None
    return None if kind == "llm" else span.name


def is_embedding(span: SpanData) -> bool:
    return any(span.attributes.get(key) in _EMBEDDINGS for key in _KINDS)


def _declared_kind(span: SpanData) -> Kind:
    for key, kinds in _KINDS.items():
        if key in span.attributes and (kind := kinds.get(text(span.attributes, key))):
            return kind
    if span.scope == "pydantic-ai":  # 1.x names no operation, and every span may name the agent
        return _PYDANTIC_AI_NAMES.get(span.name) or _operation_in_name(span)
    if span.is_adks or span.scope.startswith("strands"):  # they set attributes after the start
        return _operation_in_name(span)
    return "other"


def _operation_in_name(span: SpanData) -> Kind:
    return _OPERATIONS.get(span.name.partition(" ")[0], "other")


def _langchain_kind(span: SpanData, declared: Kind) -> Kind:
    """Whatever runs inside a node names that node too, so only the name tells the node itself."""
    node = text(framework_metadata(span.attributes), "langgraph_node")
    if node == name_of(span, "node"):
        return "chain" if span.name.startswith("__") else "node"
    # OpenInference calls any chain with "agent" in its name one, and OpenLLMetry a graph twice.
    if "openinference.span.kind" in span.attributes or "traceloop.span.kind" in span.attributes:
        return "chain"
    return declared


def _llama_index_kind(span: SpanData, declared: Kind) -> Kind:
    """Every method has a span, of the kind of its class."""
    owner, _, method = span.name.partition(".")
    if method.startswith("_") or owner.endswith(("Splitter", "NodeParser")):
        return "other"
    if declared == "chain" and method == "run" and owner.endswith(("Agent", "AgentWorkflow")):
        return "agent"
    return declared
