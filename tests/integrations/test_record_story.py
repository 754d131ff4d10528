"""What `record()` is handed, where it writes, and how its blocks end."""

import asyncio
import contextlib
import contextvars

import pytest

from runlens_stream import current_run_id, record
from tests.integrations.support import of_type, run_python, runs_in, types
from tests.support.logs import stored

pytestmark = pytest.mark.usefixtures("recorder")


def deltas_of(events):
    return "".join(delta["data"]["text"] for delta in of_type(events, "llm.delta"))


def test_what_was_streamed_stays_beside_a_response_that_lacks_it(root):
    with record("run", root=root) as run, run.llm("m") as call:
        call.reasoning("Hm.")
        call.text("Hi")
        call.response("Hi!", finish_reason="stop")
    (answer,) = of_type(stored(root), "llm.responded")[0]["data"]["response"]
    assert answer["parts"] == [
        {"type": "reasoning", "content": "Hm."},
        {"type": "text", "content": "Hi!"},
    ]


def test_labels_prompts_text_and_results_are_stored_sanitized(root):
    labels = {
        "session_id": "conv-42",
        "user_id": "u7",
        "tags": ["beta"],
        "metadata": {"plan": "pro"},
    }
    with record("run", root=root, **labels) as run:
        with run.llm("m", prompt=[{"role": "user", "content": "Hello"}]) as call:
            for chunk in ("Use pass", None, "word=marz", "ipan now"):
                call.text(chunk)
        with run.tool("read_file", {"path": "notes.md"}) as tool:
            tool.result({"lines": 3})
    events = stored(root)
    assert events[0]["data"] == labels
    assert of_type(events, "llm.requested")[0]["data"]["prompt"] == [
        {"role": "user", "parts": [{"type": "text", "content": "Hello"}]}
    ]
    answer = of_type(events, "llm.responded")[0]["data"]
    (part,) = answer["response"][0]["parts"]
    assert part["content"] == deltas_of(events) == "Use password=[REDACTED] now"
    assert answer["time_to_first_token_ms"] >= 0
    assert of_type(events, "tool.completed")[0]["data"]["result"] == {"lines": 3}


def test_emitted_deltas_are_sanitized_with_those_before_them(root):
    with record("run", root=root) as run, run.llm("m"):
        for text in ("password=", "marz", "ipan ok"):
            run.emit("llm.delta", {"kind": "text", "text": text})
    assert deltas_of(stored(root)) == "password=[REDACTED] ok"


def test_counts_of_any_integer_type_are_kept(root):
    class Count:
        def __index__(self):
            return 7

    with record("run", root=root) as run, run.llm("m") as call:
        call.usage(input_tokens=Count(), cache_read_tokens=3)
    usage = of_type(stored(root), "llm.responded")[0]["data"]["usage"]
    assert usage == {"input_tokens": 7, "cache_read_tokens": 3}


async def test_a_sibling_that_a_failure_cancels_has_not_failed(root):
    async def hold(run):
        async with run.tool("hold"):
            await asyncio.Event().wait()

    async def charge(run):
        async with run.tool("charge"):
            raise ValueError("declined")

    with contextlib.suppress(ExceptionGroup):
        async with record("run", root=root) as run, asyncio.TaskGroup() as group:
            group.create_task(hold(run))
            group.create_task(charge(run))
    events = stored(root)
    assert types(events)[-3:] == ["tool.failed", "tool.cancelled", "run.failed"]
    assert events[-1]["data"]["error_message"] == "declined"


def test_an_error_says_what_was_behind_it_and_shows_no_marker(root):
    with contextlib.suppress(RuntimeError), record("run", root=root) as run:
        with contextlib.suppress(asyncio.CancelledError), run.tool("wait"):
            raise asyncio.CancelledError(object())
        raise RuntimeError("gave up") from OSError("no config")
    *_, cancelled, failed = stored(root)
    assert cancelled["data"]["error_message"] == "CancelledError"
    assert failed["data"]["caused_by"] == ["no config"]


def test_a_generator_stays_in_its_run_in_whatever_context_it_is_resumed(root):
    @contextlib.contextmanager
    def recording(run_id):
        with record(run_id, root=root) as run:
            yield run

    def answer(run_id):
        with recording(run_id) as run:
            with run.tool("first"):
                yield current_run_id()
            yield current_run_id()
            yield "never read"

    streams = [answer("anns"), answer("bobs")]
    seen = [contextvars.Context().run(next, stream) for stream in streams * 2]
    assert (seen, current_run_id()) == (["anns", "bobs"] * 2, None)
    for stream in streams:
        stream.close()
    assert types(stored(root, "anns"))[-1] == "run.cancelled"


def test_the_root_is_the_argument_then_that_of_watch_then_the_variable(tmp_path):
    program = """
        import runlens_stream

        def record(**options):
            with runlens_stream.record(**options):
                pass

        record()
        watch = runlens_stream.watch("watched")
        record()
        record(root="given")
        watch.stop()
        record()
    """
    done = run_python(program, tmp_path, without=("openai-agents",), RUNLENS_ROOT="named")
    assert done.returncode == 0, done.stderr
    roots = {root.name: len(runs_in(root)) for root in tmp_path.iterdir()}
    assert roots == {"runs": 0, "named": 2, "watched": 1, "given": 1}
