"""The fake provider is held to the SDKs' own types, and its count to what the SDKs read."""

import json
import subprocess
import sys

import anthropic
import httpx2
import openai
import openai.types.chat
import openai.types.responses
import pytest
from pydantic import TypeAdapter

from tests.conformance.provider import Provider, ToolCall, Turn
from tests.support.servers import environment

FULL = Turn("Let me see — 好.", "Rain is likely.", (ToolCall("get_weather", {"city": "Oslo"}),))
HELLO = [{"role": "user", "content": "Hello"}]
TYPES = {
    "chat/completions": (openai.types.chat.ChatCompletion, openai.types.chat.ChatCompletionChunk),
    "responses": (openai.types.responses.Response, openai.types.responses.ResponseStreamEvent),
    "messages": (anthropic.types.Message, anthropic.types.RawMessageStreamEvent),
}


@pytest.fixture(scope="module")
def provider():
    with Provider() as provider:
        yield provider


def openai_client(script):
    return openai.OpenAI(base_url=f"{script.url}/v1", api_key="made-up")


@pytest.mark.parametrize("route", TYPES)
def test_replies_fit_the_types_of_the_sdk(provider, route):
    whole, chunk = map(TypeAdapter, TYPES[route])
    for turn in (FULL, Turn("It is", at_token_limit=True)):
        url = f"{provider.script([turn]).url}/v1/{route}"
        whole.validate_python(httpx2.post(url, json={"model": "m"}).json())
        request = {"model": "m", "stream": True, "stream_options": {"include_usage": True}}
        lines = httpx2.post(url, json=request).text.splitlines()
        events = [json.loads(line[6:]) for line in lines if line.startswith("data: {")]
        assert len(events) > 3
        for event in events:
            if event != {"type": "ping"}:
                chunk.validate_python(event)


@pytest.mark.parametrize("include_usage", [True, False])
def test_a_chat_stream_has_usage_only_when_asked(provider, include_usage):
    script = provider.script([FULL])
    options = {"model": "m", "messages": HELLO, "stream_options": {"include_usage": include_usage}}
    with openai_client(script) as client, client.chat.completions.stream(**options) as stream:
        answer = stream.get_final_completion()
    assert answer.choices[0].message.content == FULL.text
    assert answer.choices[0].message.tool_calls[0].function.arguments == '{"city": "Oslo"}'
    if include_usage:
        assert answer.usage.prompt_tokens == script.served[0].usage["input_tokens"]
    else:
        assert answer.usage is None
        assert script.served[0].usage == {}


def test_a_response_comes_after_two_refusals(provider):
    script = provider.script([Turn(status=429), Turn(status=500), FULL])
    with openai_client(script) as client, client.responses.stream(model="m", input="Hi") as stream:
        answer = stream.get_final_response()
    assert answer.output_text == FULL.text
    assert [one.outcome for one in script.served] == ["refused", "refused", "answered"]
    assert answer.usage.output_tokens == script.served[2].usage["output_tokens"]


def test_anthropic_bills_cached_tokens_apart(provider):
    script = provider.script([FULL])
    with (
        anthropic.Anthropic(base_url=script.url, api_key="made-up") as client,
        client.messages.stream(model="m", max_tokens=9, messages=HELLO) as stream,
    ):
        answer = stream.get_final_message()
    thinking, text, call = answer.content
    assert (thinking.thinking, text.text) == (FULL.reasoning, FULL.text)
    assert call.input == {"city": "Oslo"}
    usage = answer.usage
    paid = usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens
    assert paid == script.served[0].usage["input_tokens"]


def test_embeddings_are_counted(provider):
    script = provider.script([Turn()])
    with openai_client(script) as client:
        answer = client.embeddings.create(model="e", input=["a", "b"])
    assert [item.embedding for item in answer.data] == [[0.25, 0.5, 0.75]] * 2
    assert script.served[0].usage == {"input_tokens": answer.usage.prompt_tokens}


@pytest.mark.parametrize("route", TYPES)
@pytest.mark.parametrize(
    ("turn", "error"),
    [
        (Turn("It is", cut=True), httpx2.RemoteProtocolError),
        (Turn("It is", stall=True), httpx2.ReadTimeout),
        (Turn(hang=True), httpx2.ReadTimeout),
    ],
)
def test_an_unfinished_reply_is_an_error_to_its_client(provider, route, turn, error):
    url = f"{provider.script([turn]).url}/v1/{route}"
    timeout = httpx2.Timeout(None, read=None if turn.cut else 0.05)
    with pytest.raises(error):
        httpx2.post(url, json={"model": "m", "stream": True}, timeout=timeout)


def test_the_provider_runs_as_a_process():
    command = [sys.executable, "-m", "tests.conformance.provider"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment(), text=True, **pipes) as process:
        url = process.stdout.readline().strip() + "/one"
        httpx2.put(url, json=[{"tool_calls": [{"name": "t", "arguments": {}}]}])
        answer = httpx2.post(f"{url}/v1/chat/completions", json={"model": "m"}).json()
        (served,) = httpx2.get(url).json()
    assert answer["choices"][0]["message"]["tool_calls"][0]["id"] == served["call_ids"][0]
    assert served["outcome"] == "answered"
