"""Bare SDKs, in the cases that the conformance table does not have."""

import contextlib
import contextvars
import gc
import json
import multiprocessing.pool
import queue
import threading

import anthropic
import httpx2
import openai
import pydantic
import pytest

import runlens_stream
from runlens_stream import current_run_id, read_run, record
from tests.conformance.provider import ToolCall, Turn
from tests.integrations.support import counts, holds, of_type, run_python, runs_in, types
from tests.support.waiting import PATIENCE

ASKS = Turn(tool_calls=(ToolCall("weather", {"city": "Oslo"}),))
ANSWER = Turn("It rains a great deal.")
USAGE = {"prompt_tokens": 100, "completion_tokens": 10}


@pytest.fixture
def client_for(provider):
    clients = []

    def make(*turns):
        script = provider.script(turns)
        clients.append(openai.OpenAI(base_url=f"{script.url}/v1", api_key="made-up", max_retries=0))
        return clients[-1]

    yield make
    for client in clients:
        client.close()


def answering(sdk, *bodies):
    """A client whose server gives these bodies in turn."""
    replies = iter(bodies)
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, json=next(replies)))
    return sdk(api_key="made-up", http_client=httpx2.Client(transport=transport))


def chat_body(call_id=None):
    call = {"id": call_id, "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    message = {"role": "assistant", "content": "ok", "tool_calls": [call] if call_id else None}
    reason = "tool_calls" if call_id else "stop"
    return {"choices": [{"message": message, "finish_reason": reason}], "usage": USAGE}


def ask(client, question="Weather?", **options):
    messages = [{"role": "user", "content": question}]
    answer = client.chat.completions.create(model="m", messages=messages, **options)
    return answer if options.get("stream") else [*messages, answer.choices[0].message]


def tell(client, messages, result="rain"):
    told = {"role": "tool", "tool_call_id": messages[-1].tool_calls[0].id, "content": result}
    client.chat.completions.create(model="m", messages=[*messages, told])


def elsewhere(function, *arguments):
    return contextvars.Context().run(function, *arguments)


def test_a_loop_shows_its_tool_call_before_the_result_is_sent(client_for, runs):
    client = client_for(ASKS, ANSWER)
    messages = ask(client)
    assert types(runs()[0])[-2:] == ["llm.responded", "tool.requested"]
    elsewhere(tell, client, messages)
    (events,) = runs()
    assert (counts(events)[3:], types(events)[-1]) == ((1, 1, 0), "run.completed")


def test_users_whose_calls_have_one_id_are_told_apart_by_their_questions(runs):
    client = answering(openai.OpenAI, *[chat_body("call_0")] * 2, *[chat_body()] * 2)
    anns = elsewhere(lambda: ask(client, "Oslo?", user="ann"))
    bobs = elsewhere(lambda: ask(client, "Rome?", user="bob"))
    elsewhere(tell, client, anns, "Error: no such city")
    elsewhere(tell, client, bobs)
    tools = {events[0]["data"]["user_id"]: counts(events)[3:] for events in runs()}
    assert tools == {"ann": (1, 0, 1), "bob": (1, 1, 0)}


def test_a_result_that_could_be_either_users_joins_neither(runs):
    client = answering(openai.OpenAI, *[chat_body("call_0")] * 2, chat_body())
    elsewhere(ask, client)
    elsewhere(tell, client, elsewhere(ask, client))
    assert [counts(events)[0] for events in runs()] == [1, 1, 1]


@pytest.mark.parametrize(
    ("result", "is_failure"),
    [
        ("Error: no such city", True),
        ("KeyError: 'city'", True),
        ('{"error": {"message": "no such city"}}', True),
        ('{"isError": true, "content": [{"type": "text", "text": "no"}]}', True),
        ("An error occurred while running the tool. Please try again.", True),
        ("Errors found: 0", False),
        ("Error rates fell in May", False),
        ('{"error": null, "rain": true}', False),
    ],
)
def test_a_result_without_a_flag_fails_only_by_plain_evidence(client_for, runs, result, is_failure):
    client = client_for(ASKS, ANSWER)
    tell(client, ask(client), result)
    assert counts(runs()[0])[3:] == (1, not is_failure, is_failure)


def test_a_forced_tool_is_the_answer(client_for, runs):
    ask(client_for(ASKS), tool_choice={"type": "function", "function": {"name": "weather"}})
    assert types(runs()[0])[2:] == ["llm.requested", "llm.responded", "run.completed"]


def test_a_program_that_tries_again_goes_on_in_its_run(client_for, runs):
    client = client_for(ASKS, Turn(status=500), ANSWER)
    messages = ask(client)
    with pytest.raises(openai.InternalServerError):
        tell(client, messages)
    tell(client, messages)
    (events,) = runs()
    assert (counts(events)[0], counts(events)[3:]) == (3, (1, 1, 0))
    assert types(events)[-1] == "run.completed"


@pytest.mark.parametrize(
    ("last_line", "ending", "code"),
    [("pass", "run.cancelled", "no_result"), ("{}['Oslo']", "run.failed", "KeyError")],
)
def test_a_loop_ends_with_its_program(provider, root, last_line, ending, code):
    program = f"""
        import runlens_stream
        runlens_stream.watch()
        import openai
        client = openai.OpenAI(base_url="{provider.script([ASKS]).url}/v1", api_key="made-up")
        client.chat.completions.create(model="m", messages=[])
        {last_line}
    """
    run_python(program, root.parent, without=("openai-agents",))
    (events,) = runs_in(root)
    assert types(events)[-2:] == ["tool.cancelled", ending]
    assert events[-1]["data"]["error_code"] == code


def test_a_dropped_stream_is_cancelled(client_for, runs):
    ask(client_for(Turn("It rains", stall=True)), stream=True)
    gc.collect()
    assert types(runs()[0])[-2:] == ["llm.cancelled", "run.cancelled"]


def test_arguments_that_a_cancellation_cuts_short_are_no_failed_tool(runs):
    call = {"index": 0, "id": "c1", "function": {"name": "weather", "arguments": '{"ci'}}
    frame = f"data: {json.dumps({'choices': [{'delta': {'tool_calls': [call]}}]})}\n\n"
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, content=iter([frame.encode()])))
    client = openai.OpenAI(api_key="made-up", http_client=httpx2.Client(transport=transport))
    with contextlib.suppress(KeyboardInterrupt), record() as run, run.llm("m"):
        stream = ask(client, stream=True)
        next(stream)
        raise KeyboardInterrupt
    assert types(runs()[0])[-2:] == ["llm.cancelled", "run.cancelled"]


def test_raw_and_streaming_responses_are_read_too(client_for, runs):
    completions = client_for(ANSWER).chat.completions
    completions.with_raw_response.create(model="m", messages=[])
    with completions.with_streaming_response.create(model="m", messages=[]) as response:
        response.parse()
    assert sorted(counts(events)[:2] for events in runs()) == [(1, 1101), (1, 1202)]


def test_an_answer_that_the_sdk_refuses_to_parse_still_counts(client_for, runs):
    class Forecast(pydantic.BaseModel):
        rain: bool

    completions = client_for(Turn('{"ra', at_token_limit=True)).chat.completions
    with pytest.raises(openai.LengthFinishReasonError):
        completions.parse(model="m", messages=[], response_format=Forecast)
    (events,) = runs()
    assert counts(events)[:2] == (1, 1101)
    assert of_type(events, "llm.failed")[0]["data"]["finish_reason"] == "length"


def test_an_embedding_is_a_call_and_its_text_is_not_stored(client_for, runs, root):
    runlens_stream.watch(capture_content=True)
    client_for(Turn()).embeddings.create(model="e", input="a private text")
    (ending,) = of_type(runs()[0], "llm.responded")
    assert ending["data"]["operation"] == "embeddings"
    assert ending["data"]["usage"] == {"input_tokens": 1101, "output_tokens": 0}
    assert not holds(root, "a private text")


def test_other_requests_are_not_recorded(runs):
    answering(openai.OpenAI, {"data": []}).models.list()
    assert runs() == []


def test_tools_that_the_provider_runs_are_calls(runs):
    failed = {"type": "web_search_tool_result_error", "error_code": "max_uses_exceeded"}
    content = [
        {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {}},
        {"type": "web_search_tool_result", "tool_use_id": "s1", "content": failed},
    ]
    client = answering(anthropic.Anthropic, {"content": content, "stop_reason": "end_turn"})
    client.messages.create(model="m", max_tokens=9, messages=[])
    (events,) = runs()
    assert of_type(events, "tool.failed")[0]["data"]["error_message"] == "max_uses_exceeded"
    assert types(events)[-1] == "run.completed"


@pytest.mark.parametrize(
    ("approve", "told"), [(True, "tool.completed"), (False, "permission.denied")]
)
def test_a_hosted_tools_approval_is_waited_for(runs, root, approve, told):
    asking = {"type": "mcp_approval_request", "id": "a1", "name": "pay", "arguments": "{}"}
    called = {"type": "mcp_call", "id": "c1", "approval_request_id": "a1", "name": "pay"}
    client = answering(
        openai.OpenAI,
        {"id": "r1", "status": "completed", "output": [asking]},
        {"id": "r2", "status": "completed", "output": [called] if approve else []},
    )
    client.responses.create(model="m", input="Pay.")
    assert read_run(runs()[0][0]["run_id"], root).status == "waiting"
    decision = {"type": "mcp_approval_response", "approval_request_id": "a1", "approve": approve}
    client.responses.create(model="m", previous_response_id="r1", input=[decision])
    (events,) = runs()
    assert (types(events).count("tool.requested"), types(events).count(told)) == (1, 1)
    assert types(events)[-1] == "run.completed"


@pytest.mark.parametrize("records_tool", [True, False])
def test_a_loop_inside_record_counts_each_call_once(client_for, runs, records_tool):
    client = client_for(ASKS, ANSWER)
    with record("mine") as run:
        messages = ask(client)
        if records_tool:
            with run.tool("weather", {"city": "Oslo"}):
                pass
        with run.llm("m"):
            tell(client, messages)
    (events,) = runs()
    assert (events[0]["run_id"], counts(events)) == ("mine", (2, 2303, 439, 1, 1, 0))


@pytest.mark.parametrize("capture_content", [True, False])
def test_text_that_is_also_handed_over_is_shown_once(client_for, runs, capture_content):
    runlens_stream.watch(capture_content=capture_content)
    with record() as run, run.llm("m") as call:
        for chunk in ask(client_for(ANSWER), stream=True):
            call.text(chunk.choices[0].delta.content)
    deltas = of_type(runs()[0], "llm.delta")
    assert "".join(delta["data"].get("text", "") for delta in deltas) == ANSWER.text


def test_a_job_has_its_submitters_run_and_a_shared_worker_has_none(runs):
    jobs, seen = queue.Queue(), queue.Queue()
    with record("anns"), multiprocessing.pool.ThreadPool(1) as pool:
        worker = threading.Thread(target=lambda: seen.put(jobs.get()()))
        worker.start()
        assert pool.map(lambda _: current_run_id(), [1]) == ["anns"]
        assert elsewhere(pool.apply, current_run_id) is None
        jobs.put(current_run_id)
        assert seen.get(timeout=PATIENCE) is None
    worker.join()


def test_an_sdk_that_cannot_be_followed_is_named(tmp_path):
    (tmp_path / "openai.py").touch()
    (tmp_path / "groq-1.0.dist-info").mkdir()
    (tmp_path / "groq-1.0.dist-info/METADATA").write_text("Name: groq\nVersion: 1.0\n")
    program = "import runlens_stream; runlens_stream.watch(); import openai"
    first, second = run_python(program, tmp_path, without=("openai-agents",)).stderr.splitlines()
    assert "nothing can arrive from bare calls of groq" in first
    assert "nothing can arrive from openai (version" in second


def test_a_body_that_makes_no_sense_still_ends_the_call(runs):
    body = {"choices": "none", "usage": json.dumps(USAGE)}
    answering(openai.OpenAI, body).chat.completions.create(model="m", messages=[])
    assert types(runs()[0])[-2:] == ["llm.responded", "run.completed"]
