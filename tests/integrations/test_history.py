"""What is stored. tests/explain/test_conversation.py reads it back."""

from runlens_stream import read_run, record
from runlens_stream.integrations.history import History
from tests.support.conversations import plain, said, thought
from tests.support.logs import log_path

SYSTEM = said("system", "Be brief.")


def test_conversations_in_turn_store_only_what_is_new_in_a_layout_that_does_not_grow():
    history = History()
    stories = [[] for _ in range(20)]
    for turn in range(30):
        for number, story in enumerate(stories):
            system = said("system", f"It is turn {turn} of chat {number}.")
            story.append(said("user", f"question {turn} {number}"))
            data = history.prompt(f"{turn}-{number}", [system, *story[-25:]])
            assert data["prompt"] == [system, story[-1]]
            assert len(data.get("prompt_layout", ())) <= 3
            answer = f"answer {turn} {number}"
            history.response(f"{turn}-{number}", [said("assistant", thought("Hm"), answer)])
            story.append(said("assistant", answer))


def test_a_call_s_first_prompt_stands():
    history = History()
    assert history.prompt("a", [SYSTEM]) == {"prompt": [SYSTEM]}
    assert history.prompt("a", [SYSTEM, said("user", "Hi")]) == {}


def test_a_retry_after_a_cut_answer_stores_nothing():
    history = History()
    prompt = [SYSTEM, said("user", "Hi")]
    history.prompt("a", prompt)
    history.response("a", [said("assistant", "Hel")], is_whole=False)
    assert history.prompt("b", prompt)["prompt"] == []


def test_old_calls_are_forgotten():
    history = History()
    for number in range(1000):
        history.prompt(str(number), [said("user", str(number))])
    assert history.prompt("recent", [said("user", "990")])["prompt"] == []
    assert history.prompt("old", [said("user", "0")])["prompt"] == [said("user", "0")]


def test_200_streamed_turns_of_2_kb_make_a_log_under_2_mb(root):
    story = []
    with record("run", root=root) as run:
        for turn in range(200):
            story.append(said("user", f"{turn} " + "well then " * 100))
            chunks = [f"{turn} ", *["all right " * 10] * 10]
            with run.llm("m", prompt=story) as call:
                for chunk in chunks:
                    call.text(chunk)
            story.append(said("assistant", "".join(chunks)))
    assert log_path(root).stat().st_size < 2_000_000
    assert plain(read_run("run", root).conversation) == story


def test_a_prompt_larger_than_an_event_is_recorded_whole(root):
    prompt = [said("user", f"{number} " + "文字 " * 80_000) for number in range(4)]
    with record("run", root=root) as run, run.llm("m", prompt=prompt) as call:
        call.text("Read.")
    assert plain(read_run("run", root).conversation) == [*prompt, said("assistant", "Read.")]
