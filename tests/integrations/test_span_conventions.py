"""Spans in the shapes that the named libraries were seen to send."""

import json

import pytest

from tests.integrations.assembling import Arrivals, named, raising, scoped, with_events
from tests.integrations.support import chat, counts, span, types

AGENT = span(1, None, "invoke_agent", 0, 20)


def run_of(*spans, capture=False):
    return Arrivals(capture=capture).send(*spans).wait(1)


def vercel(number, operation, start, **attributes):
    parent = None if number == 1 else 1
    end = 20 if number == 1 else start + 1
    return span(number, parent, None, start, end, ai__operationId=f"ai.{operation}", **attributes)


def openinference(number, parent, kind, name, **attributes):
    made = span(
        number, parent, None, number, 30 - number, openinference__span__kind=kind, **attributes
    )
    return named(name, made)


def test_the_ai_sdks_tries_are_one_call_and_its_refused_tools_fail():
    asked = json.dumps([{"toolCallId": "c1", "toolName": "nope", "input": "{}"}])
    said = {"type": "error-text", "value": "Model tried to call unavailable tool 'nope'."}
    result = {"type": "tool-result", "toolCallId": "c1", "toolName": "nope", "output": said}
    told = json.dumps([{"role": "tool", "content": [result]}])
    trace = Arrivals()
    for each in (
        raising(vercel(2, "generateText.doGenerate", 1), "AI_APICallError", "slow down"),
        vercel(3, "generateText.doGenerate", 4, ai__response__toolCalls=asked),
        vercel(4, "generateText.doGenerate", 6, ai__prompt__messages=told),
        vercel(1, "generateText", 0, ai__telemetry__functionId="stock"),
    ):
        trace.send(each).wait(8)
    assert [data.get("attempts") for data in trace.data("llm.responded")] == [2, 1]
    assert not trace.data("llm.failed")
    assert [(d["tool_name"], d["call_id"]) for d in trace.data("tool.failed")] == [("nope", "c1")]
    assert trace.data("run.completed") == [{"name": "stock"}]


def test_openllmetrys_decorators_give_agents_tools_and_labels():
    def entity(number, parent, kind, name, **more):
        more |= {"traceloop.span.kind": kind, "traceloop.entity.name": name}
        return span(number, parent, None, number, 30 - number, **more)

    properties = {"session_id": "s", "user_id": "u", "plan": "pro"}
    labels = {f"traceloop.association.properties.{key}": value for key, value in properties.items()}
    given = '{"args": [], "kwargs": {"city": "Oslo"}}'
    tool = raising(entity(4, 3, "tool", "weather", traceloop__entity__input=given), "ValueError")
    outer = entity(3, 2, "agent", "helper"), entity(2, 1, "task", "prepare")
    trace = run_of(tool, *outer, entity(1, None, "workflow", "flow", **labels), capture=True)
    created = {"name": "flow", "session_id": "s", "user_id": "u", "metadata": {"plan": "pro"}}
    assert trace.data("run.created") == [created]
    assert trace.data("agent.started") == [{"agent_name": "helper"}]
    assert trace.data("tool.requested")[0]["arguments"] == {"city": "Oslo"}
    assert trace.data("tool.failed")[0]["error_code"] == "ValueError"


def test_claude_codes_tools_fail_and_are_denied_on_their_child_spans():
    def call(number, phase, **more):
        call_id = {"gen_ai.tool.call.id": f"t{number}"}
        child = span(number + 1, number, None, number, number + 1, **call_id, **more)
        tool = span(number, 1, "execute_tool", number, number + 1, **call_id)
        return named(f"claude_code.tool.{phase}", child), named("claude_code.tool", tool)

    trace = run_of(
        *call(2, "execution", error="File does not exist.", error__type="tool_error"),
        *call(4, "blocked_on_user", decision="reject"),
        *call(6, "execution"),
        AGENT,
    )
    endings = ("tool.failed", "permission.denied", "tool.completed")
    assert [[d["call_id"] for d in trace.data(each)] for each in endings] == [
        ["t2"],
        ["t4"],
        ["t6"],
    ]
    assert trace.data("tool.failed")[0]["error_message"] == "File does not exist."


def test_llama_indexs_methods_make_no_extra_calls():
    spans = (
        openinference(2, 1, "LLM", "OpenAI._prepare_chat_with_tools"),
        openinference(4, 3, "LLM", "OpenAI.chat", llm__token_count__prompt=7),
        openinference(3, 1, "LLM", "OpenAI.predict"),
        openinference(7, 6, "EMBEDDING", "OpenAIEmbedding.get_query_embedding"),
        openinference(6, 5, "RETRIEVER", "VectorIndexRetriever._retrieve"),
        openinference(5, 1, "RETRIEVER", "VectorIndexRetriever.retrieve"),
        openinference(1, None, "CHAIN", "RetrieverQueryEngine.query"),
    )
    trace = run_of(*scoped("openinference.instrumentation.llama_index", *spans))
    assert [data.get("operation") for data in trace.data("llm.requested")] == [None, "embeddings"]
    assert (counts(trace.events)[1], len(trace.data("retrieval.completed"))) == (7, 1)


def test_adks_merged_results_are_no_call_and_litellms_reasoning_counts_once():
    model = chat(
        2, 1, 1, 2, gen_ai__request__model="openai/m", gen_ai__usage__reasoning__output_tokens=4
    )
    merged = named("execute_tool (merged)", span(4, 1, "execute_tool", 5, 5))
    trace = run_of(
        *scoped("gcp.vertex.agent", model, span(3, 1, "execute_tool", 3, 4), merged, AGENT)
    )
    assert counts(trace.events) == (1, 100, 6, 1, 1, 0)


def test_an_mcp_clients_and_servers_spans_are_the_tool_call_around_them():
    server = span(4, 3, "execute_tool", 3, 4, error="too late", mcp__method__name="tools/call")
    client = span(3, 2, "execute_tool", 2, 5, mcp__method__name="tools/call")
    trace = run_of(
        server, client, span(2, 1, "execute_tool", 1, 6, gen_ai__tool__call__id="c"), AGENT
    )
    assert [(d["call_id"], d["error_message"]) for d in trace.data("tool.failed")] == [
        ("c", "too late")
    ]
    assert counts(trace.events)[3:] == (1, 0, 1)


@pytest.mark.parametrize("pause", [0, 3])
def test_anthropics_own_span_beside_an_instrumentors_is_one_call(pause):
    (own,) = scoped("com.anthropic.sdk.python", chat(2, 1, 1, 3, gen_ai__response__id="msg_1"))
    theirs = openinference(3, 1, "LLM", "messages.stream", output__value='{"id":"msg_1"}')
    trace = Arrivals().send(own).wait(pause).send(theirs, AGENT).wait(1)
    assert counts(trace.events)[:3] == (1, 100, 10)


def test_one_span_around_several_embeddings_leaves_each_its_tokens():
    parts = [span(n, 2, "embeddings", 2, 3, gen_ai__usage__input_tokens=n) for n in (3, 4)]
    assert counts(run_of(*parts, span(2, 1, "embeddings", 1, 4), AGENT).events)[:2] == (2, 7)


def test_a_langgraph_node_is_told_from_what_runs_inside_it():
    metadata = json.dumps({"langgraph_node": "agent", "ls_provider": "p"})
    own = json.dumps({"thread_id": 7, "plan": "pro", "ls_integration": "langgraph"})
    spans = (
        openinference(3, 2, "CHAIN", "RunnableSequence", metadata=metadata),
        openinference(2, 1, "AGENT", "agent", metadata=metadata),
        openinference(1, None, "CHAIN", "graph", metadata=own, tag__tags='["beta"]'),
    )
    trace = run_of(*scoped("openinference.instrumentation.langchain", *spans))
    assert types(trace.events)[2:] == ["node.started", "node.completed", "run.completed"]
    created = {"name": "graph", "session_id": "7", "tags": ["beta"], "metadata": {"plan": "pro"}}
    assert trace.data("run.created") == [created]


def test_openai_agents_handoff_and_tripped_guardrail():
    tripped = "Guardrail tripwire triggered: {'guardrail': 'polite'}"
    spans = (
        openinference(5, 3, "TOOL", "handoff to billing", input__value="triage"),
        openinference(4, 3, "GUARDRAIL", "polite"),
        openinference(3, 2, "CHAIN", "turn", error=tripped),
        openinference(2, 1, "AGENT", "triage"),
        openinference(1, None, "AGENT", "Agent workflow"),
    )
    trace = run_of(*scoped("openinference.instrumentation.openai_agents", *spans))
    assert trace.data("agent.handoff")[0]["from_agent"] == "triage"
    assert trace.data("hook.blocked")[0]["hook_name"] == "polite"
    assert trace.data("run.failed")[0]["error_message"] == tripped


@pytest.mark.parametrize("kind", ["AbortError", "asyncio.exceptions.CancelledError"])
def test_a_cancellation_is_no_failure(kind):
    trace = run_of(raising(chat(2, 1, 1, 2), kind), raising(AGENT, kind))
    assert types(trace.events)[-2:] == ["llm.cancelled", "run.cancelled"]


ANTHROPICS = {"input_tokens": 10, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30}


@pytest.mark.parametrize(
    "counted",
    [
        {"input_tokens": 100, "cache_read.input_tokens": 60, "cache_write.input_tokens": 30},
        {"prompt_tokens": 10, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30},
        {"ai.response.providerMetadata": json.dumps({"anthropic": {"usage": ANTHROPICS}})},
    ],
)
def test_input_includes_the_cache_whatever_the_convention(counted):
    given = {k if k.startswith("ai.") else f"gen_ai.usage.{k}": v for k, v in counted.items()}
    (data,) = run_of(span(2, 1, "chat", 1, 2, **given), AGENT).data("llm.responded")
    assert data["usage"] == {"input_tokens": 100, "cache_read_tokens": 60, "cache_write_tokens": 30}


QUESTION = "Is it raining? " * 5000


def message(role, *parts):
    return {"role": role, "parts": list(parts)}


def text(content):
    return {"type": "text", "content": content}


CALL = {"type": "tool_call", "id": "c1", "name": "weather", "arguments": {"city": "Oslo"}}
ARGUMENTS = json.dumps(CALL["arguments"])
GEN_AI = {
    "gen_ai.system_instructions": json.dumps([text("Be brief")]),
    "gen_ai.input.messages": json.dumps([message("user", text(QUESTION))]),
    "gen_ai.output.messages": json.dumps([message("assistant", text("Wait"), CALL)]),
}
OPENINFERENCE = {
    "llm.input_messages.0.message.role": "system",
    "llm.input_messages.0.message.content": "Be brief",
    "llm.input_messages.1.message.role": "user",
    "llm.input_messages.1.message.contents.0.message_content.type": "text",
    "llm.input_messages.1.message.contents.0.message_content.text": QUESTION,
    "llm.output_messages.0.message.content": "Wait",
    "llm.output_messages.0.message.tool_calls.0.tool_call.id": "c1",
    "llm.output_messages.0.message.tool_calls.0.tool_call.function.name": "weather",
    "llm.output_messages.0.message.tool_calls.0.tool_call.function.arguments": ARGUMENTS,
}
OPENLLMETRY = {
    "gen_ai.prompt.0.role": "system",
    "gen_ai.prompt.0.content": "Be brief",
    "gen_ai.prompt.1.role": "user",
    "gen_ai.prompt.1.content": QUESTION,
    "gen_ai.completion.0.role": "assistant",
    "gen_ai.completion.0.content": "Wait",
    "gen_ai.completion.0.tool_calls.0.id": "c1",
    "gen_ai.completion.0.tool_calls.0.name": "weather",
    "gen_ai.completion.0.tool_calls.0.arguments": ARGUMENTS,
}
VERCEL = {
    "ai.prompt.messages": json.dumps(
        [
            {"role": "system", "content": "Be brief"},
            {"role": "user", "content": [{"type": "text", "text": QUESTION}]},
        ]
    ),
    "ai.response.text": "Wait",
    "ai.response.toolCalls": json.dumps(
        [{"toolCallId": "c1", "toolName": "weather", "input": ARGUMENTS}]
    ),
}
USE = {"toolUse": {"toolUseId": "c1", "name": "weather", "input": CALL["arguments"]}}
STRANDS = (
    ("gen_ai.system.message", {"content": '[{"text": "Be brief"}]'}),
    ("gen_ai.user.message", {"content": json.dumps([{"text": QUESTION}])}),
    ("gen_ai.choice", {"message": json.dumps([{"text": "Wait"}, USE])}),
)
DETAILS = [("gen_ai.client.inference.operation.details", {k: v}) for k, v in GEN_AI.items()]
MODEL_SPANS = [
    *(chat(2, 1, 1, 2, **given) for given in (GEN_AI, OPENINFERENCE, OPENLLMETRY, VERCEL)),
    *(with_events(chat(2, 1, 1, 2), *events) for events in (STRANDS, DETAILS)),
]


@pytest.mark.parametrize("model", MODEL_SPANS)
def test_every_convention_gives_the_same_messages_whole_and_only_on_request(model):
    trace = run_of(model, AGENT, capture=True)
    prompt = [message("system", text("Be brief")), message("user", text(QUESTION))]
    assert trace.data("llm.requested")[0]["prompt"] == prompt
    assert trace.data("llm.responded")[0]["response"] == [message("assistant", text("Wait"), CALL)]
    log = json.dumps(run_of(model, AGENT).events)
    assert not any(word in log for word in ("raining", "brief", "Wait", "Oslo"))


def test_an_ai_sdk_stream_fails_with_its_last_model_call_which_ends_before_its_tools():
    asked = json.dumps([{"toolCallId": "c1", "toolName": "weather", "input": "{}"}])
    streamed = span(
        2, 1, None, 1, 6, ai__operationId="ai.streamText.doStream", ai__response__toolCalls=asked
    )
    failed = raising(vercel(4, "streamText.doStream", 7), "AI_APICallError", "outage")
    trace = run_of(
        vercel(3, "toolCall", 3, ai__toolCall__id="c1"),
        streamed,
        failed,
        vercel(1, "streamText", 0),
    )
    assert types(trace.events)[2:5] == ["llm.requested", "llm.responded", "tool.requested"]
    assert trace.data("run.failed")[0]["error_message"] == "outage"


def test_pydantic_ai_1s_spans_are_known_by_their_names():
    agent = {"gen_ai.agent.name": "travel"}
    spans = (
        named("running tool", span(3, 2, None, 2, 3, gen_ai__tool__name="weather", **agent)),
        named("running tools", span(2, 1, None, 1, 4, **agent)),
        named("agent run", span(1, None, None, 0, 5, **agent)),
    )
    trace = run_of(*scoped("pydantic-ai", *spans))
    assert types(trace.events)[2:] == [
        "tool.requested",
        "tool.started",
        "tool.completed",
        "run.completed",
    ]
    assert trace.data("run.created") == [{"name": "travel"}]
