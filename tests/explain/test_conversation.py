import pytest
from hypothesis import given
from hypothesis import strategies as st

from runlens_stream.explain.conversation import Conversation, conversation_of
from runlens_stream.explain.conversation_views import StoredMessages
from runlens_stream.explain.prompts import prompt_sources
from runlens_stream.integrations.history import History
from tests.support.conversations import (
    Agent,
    asks,
    delta,
    numbered,
    plain,
    result,
    said,
    thought,
    tool_events,
)
from tests.support.events import step

SYSTEM = said("system", "Be brief.")
YES = said("user", "yes")
SURE = said("assistant", "Are you sure?")
QUESTION = said("user", "What is in a.txt?")
DONE = said("assistant", "Done.")


def fold(events):
    return conversation_of(numbered(events))


def sent(events, call):
    conversation = Conversation()
    stored = StoredMessages()
    for event in numbered(events):
        conversation.add(event)
        stored.events[event["sequence"]] = event
    sources = prompt_sources(conversation.exchanges, call, 0, 10_000)
    return [source and stored.message(source) for source in sources]


class WholePrompts:
    """Stores as a publisher does that knows no layouts."""

    def prompt(self, _, messages):
        return {"prompt": messages}

    def response(self, _, messages):
        return {"response": messages}


@pytest.fixture(params=[History, WholePrompts])
def agent(request):
    agent = Agent()
    agent.history = request.param()
    return agent


@pytest.mark.parametrize("window", [1, 2, 3, 4, 100])
def test_a_user_who_says_yes_again_is_heard_again_whatever_the_window(agent, window):
    story = []
    for _ in range(5):
        story.append(YES)
        agent.turn([SYSTEM, *story[-window:]], SURE)
        story.append(SURE)
    assert plain(fold(agent.events)) == [SYSTEM, *story]


STEPS = st.sampled_from(
    [
        [YES, SURE],
        [YES, DONE],
        [QUESTION, SURE],
        [YES, said("assistant", asks("a")), result("a", "same"), SURE],
        [YES, said("assistant", asks("a", "write")), result("a", "written"), DONE],
        [YES, said("assistant", "Done.", asks("b")), result("b", "same"), DONE],
    ]
)


@pytest.mark.parametrize("history", [History, WholePrompts])
@given(st.lists(STEPS, min_size=1, max_size=6), st.data())
def test_a_story_full_of_repeats_is_told_exactly_wherever_recording_began(history, steps, data):
    story = [SYSTEM, *(message for messages in steps for message in messages)]
    answers = [number for number, message in enumerate(story) if message["role"] == "assistant"]
    agent = Agent()
    agent.history = history()
    for number in answers[data.draw(st.integers(0, len(answers) - 1)) :]:
        if data.draw(st.integers(0, 3)) == 0:
            agent.events.append(step("llm.failed", None, agent.ask(story[:number])))
        if data.draw(st.integers(0, 3)) == 0:
            agent.history = history()
        agent.turn(story[:number], story[number])
    assert plain(fold(agent.events)) == story


def test_a_changed_system_prompt_is_the_only_thing_shown_again(agent):
    later = said("system", "It is noon.")
    agent.turn([SYSTEM, QUESTION], SURE)
    agent.turn([later, QUESTION, SURE, YES], DONE)
    assert plain(fold(agent.events)) == [SYSTEM, QUESTION, SURE, later, YES, DONE]


def test_a_retry_repeats_nothing_and_a_partial_answer_stays(agent):
    first = agent.ask([SYSTEM, QUESTION])
    agent.events += [
        delta(first, "Hm", "reasoning"),
        delta(first, "It "),
        delta(first, "has"),
        step("llm.failed", None, first, error_message="the stream was cut"),
    ]
    agent.turn([SYSTEM, QUESTION], DONE)
    messages = fold(agent.events)
    assert plain(messages) == [SYSTEM, QUESTION, said("assistant", thought("Hm"), "It has"), DONE]
    assert [m["status"] for m in messages] == [None, None, "failed", "complete"]
    assert messages[2]["error"] == "the stream was cut"


@pytest.mark.parametrize(
    "echo",
    [
        said("assistant", "One. Two."),
        said("assistant", "One.", "Two.\n"),
        said("assistant", thought("Another summary"), "One. Two."),
    ],
)
def test_an_answer_that_comes_back_changed_is_shown_once_and_was_sent_as_it_came(agent, echo):
    answer = said("assistant", thought("Count."), "One. Two.")
    agent.turn([QUESTION], answer)
    call = agent.turn([QUESTION, echo, YES], DONE)
    assert plain(fold(agent.events)) == [QUESTION, answer, YES, DONE]
    assert sent(agent.events, call) == [QUESTION, echo, YES]


@pytest.mark.parametrize(
    "echo",
    [
        [said("assistant", asks("a"), asks("b")), result("a", 1), result("b", 2)],
        [said("assistant", "Other words", asks("a"), asks("b")), result("a", 1), result("b", 2)],
        [
            *(said("assistant", "I will look."), said("assistant", asks("a")), result("a", 1)),
            *(said("assistant", asks("b")), result("b", 2)),
        ],
    ],
)
@pytest.mark.parametrize("has_tool_events", [True, False])
def test_an_answer_is_known_again_by_its_calls(agent, echo, has_tool_events):
    answer = said("assistant", "I will look.", asks("a"), asks("b"))
    agent.turn([QUESTION], answer)
    if has_tool_events:
        agent.events += [*tool_events("a", result=1), *tool_events("b", result=2)]
    agent.turn([QUESTION, *echo], SURE)
    agent.turn([QUESTION, *echo, SURE, YES], DONE)
    whole = [QUESTION, answer, result("a", 1), result("b", 2), SURE, YES, DONE]
    assert plain(fold(agent.events)) == whole


def test_a_result_is_shown_once_and_a_failure_with_its_call(agent):
    answer = said("assistant", asks("a", path="a.txt"), asks("b", path="b.txt"))
    agent.turn([QUESTION], answer)
    agent.events += tool_events("b", error_message="no such file")
    agent.events += tool_events("a", result={"lines": 3})
    results = [result("a", {"lines": 3}), result("b", "Error: no such file")]
    agent.turn([QUESTION, answer, *results], DONE)
    messages = fold(agent.events)
    assert plain(messages) == [QUESTION, answer, *results, DONE]
    assert [(t["status"], t["error"], t["result_index"]) for t in messages[1]["tools"]] == [
        ("succeeded", None, 2),
        ("failed", "no such file", 3),
    ]


@pytest.mark.parametrize("has_tool_events", [True, False])
def test_a_loop_of_equal_calls_with_one_id_is_shown_as_often_as_it_ran(agent, has_tool_events):
    story = [QUESTION]
    for _ in range(4):
        agent.turn(story, said("assistant", asks("call_1")))
        story += [said("assistant", asks("call_1")), result("call_1", "same")]
        if has_tool_events:
            agent.events += tool_events("call_1", result="same")
    agent.turn(story, DONE)
    assert plain(fold(agent.events)) == [*story, DONE]


def test_a_tool_with_an_id_of_its_own_is_joined_by_name_and_arguments(agent):
    answer = said("assistant", asks("a", path="a.txt"), asks("b", path="b.txt"))
    agent.turn([QUESTION], answer)
    agent.events += tool_events("x", arguments={"path": "b.txt"}, result="B")
    agent.events += tool_events("y", arguments={"path": "a.txt"}, result="A")
    agent.turn([QUESTION, answer, result("a", "A"), result("b", "B")], DONE)
    assert plain(fold(agent.events)) == [QUESTION, answer, result("b", "B"), result("a", "A"), DONE]


def test_a_tool_that_starts_before_its_answer_ends_is_shown_once(agent):
    call = agent.ask([QUESTION])
    agent.events += tool_events("a", result="A")
    agent.answer(call, said("assistant", "Reading.", asks("a")))
    assert plain(fold(agent.events)) == [
        QUESTION,
        said("assistant", asks("a")),
        result("a", "A"),
        said("assistant", "Reading."),
    ]


def test_nested_agents_in_parallel_keep_their_own_messages(agent):
    agent.events += [step("agent.started", name, agent_name=name) for name in "ab"]
    agent.events.append(step("agent.started", "c", "b", agent_name="c"))
    one = agent.ask([SYSTEM, QUESTION], "a")
    two = agent.ask([said("system", "Check."), QUESTION], "c")
    agent.answer(two, DONE)
    agent.answer(one, SURE)
    agent.turn([SYSTEM, QUESTION, SURE, YES], DONE, "a")
    agent.events += [step("agent.completed", None, "b", result="Done.")]
    agent.events += [step("run.completed", result="Done.")]
    assert [(m["parts"][0]["content"], m["agent"]["path"]) for m in fold(agent.events)] == [
        ("Be brief.", ["a"]),
        ("What is in a.txt?", ["a"]),
        ("Check.", ["b", "c"]),
        ("Done.", ["b", "c"]),
        ("Are you sure?", ["a"]),
        ("yes", ["a"]),
        ("Done.", ["a"]),
    ]


def test_another_process_that_goes_on_with_the_run_repeats_nothing():
    agent = Agent()
    agent.turn([SYSTEM, YES], SURE)
    agent.turn([SYSTEM, YES, SURE, YES], SURE)
    agent.history = History()
    story = [SYSTEM, YES, SURE, YES, SURE, YES]
    agent.turn(story, DONE)
    assert plain(fold(agent.events)) == [*story, DONE]


def test_an_answer_that_the_run_s_end_cut_off_is_replaced_if_it_comes_late(agent):
    call = agent.ask([QUESTION])
    agent.events.append(delta(call, "Do"))
    assert fold(agent.events)[1]["status"] == "writing"
    agent.events.append(step("run.failed"))
    cut = fold(agent.events)[1]
    assert (cut["index"], cut["status"], cut["parts"][0]["content"]) == (1, "interrupted", "Do")
    agent.events.append(delta(call, "ne."))
    agent.answer(call, DONE)
    assert plain(fold(agent.events)) == [QUESTION, DONE]


def test_langchain_as_the_first_release_stored_it():
    """It kept no calls and no ids in messages, and an answer that called tools was empty."""
    prompt = [{"role": "human", "content": "Add"}]
    later = [*prompt, {"role": "ai", "content": ""}, {"role": "tool", "content": "5"}]
    events = [
        step("llm.requested", "one", prompt=prompt),
        step("llm.responded", None, "one", response=""),
        *tool_events("a", "add", arguments={"a": 2}, result=5),
        step("llm.requested", "two", prompt=later),
        step("llm.responded", None, "two", response="It is 5"),
    ]
    assert plain(fold(events)) == [
        said("user", "Add"),
        said("assistant", asks("a", "add", a=2)),
        result("a", 5),
        said("assistant", "It is 5"),
    ]


def test_hooks_give_a_conversation_with_no_model_call():
    events = [
        step("prompt.assembled", prompt="List it"),
        *tool_events("a", result="a.txt"),
        step("run.completed", result="One file."),
    ]
    assert [message["role"] for message in fold(events)] == [
        "user",
        "assistant",
        "tool",
        "assistant",
    ]


def test_a_run_without_content_has_no_messages():
    call = {"tool_name": "read", "call_id": "a"}
    events = [
        step("llm.requested", "one"),
        step("llm.delta", None, "one", kind="text", characters=40),
        step("tool.requested", **call),
        step("tool.completed", **call),
    ]
    [writing] = fold(events)
    assert (writing["status"], writing["parts"], writing["characters"]) == ("writing", [], 40)
    assert fold([*events, step("llm.responded", None, "one")]) == []


def test_a_layout_that_leads_nowhere_or_in_a_circle_gives_gaps():
    layout = [{"call": "lost", "start": 0, "stop": 2}, {"start": 0, "stop": 1}, "junk"]
    circle = [{"call": "two", "start": 0, "stop": 1}]
    events = [
        step("llm.requested", "one", prompt=[YES], prompt_layout=layout),
        step("llm.requested", "two", prompt_layout=circle),
    ]
    assert sent(events, "one") == [None, None, YES]
    assert sent(events, "two") == [None]


MESSAGES = st.sampled_from(
    [
        *(SYSTEM, said("system", "Other."), YES, QUESTION, SURE, DONE, result("a", 1)),
        *(said("assistant", thought(text), "Done.") for text in "xy"),
        said("assistant", asks("a")),
        said("assistant", thought("z")),
    ]
)


@given(st.data())
def test_every_prompt_can_be_put_together_exactly(data):
    agent = Agent()
    exchanges = [[]]
    prompts = {}
    for _ in range(data.draw(st.integers(1, 8))):
        earlier = data.draw(st.sampled_from(exchanges))
        prompt = [
            *data.draw(st.lists(MESSAGES, max_size=1)),
            *earlier[data.draw(st.integers(0, 2)) :],
            *data.draw(st.lists(MESSAGES, min_size=1, max_size=4)),
        ]
        call = agent.ask(prompt)
        prompts[call] = prompt
        answers = data.draw(st.lists(MESSAGES, max_size=2))
        agent.answer(call, *answers)
        exchanges.append([*prompt, *answers])
    assert {call: sent(agent.events, call) for call in prompts} == prompts


KEYS = "prompt response result arguments text kind characters call_id tool_name prompt_layout"
NAMES = "role type parts content id name start stop call user tool assistant tool_call image"
WORDS = st.sampled_from(NAMES.split())
ANYTHING = st.recursive(
    st.none() | st.integers(0, 3) | WORDS | MESSAGES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)
TYPES = """llm.requested llm.delta llm.content llm.responded llm.failed
tool.requested tool.completed permission.denied
prompt.assembled agent.started agent.completed run.completed"""
EVENTS = st.fixed_dictionaries(
    {
        "event_type": st.sampled_from(TYPES.split()),
        "parent_event_id": st.sampled_from([None, "e1", "e2"]),
        "data": st.dictionaries(st.sampled_from(KEYS.split()), ANYTHING, max_size=3),
    }
)


@given(st.lists(EVENTS, max_size=10))
def test_any_events_give_messages_in_order(events):
    messages = [message for message in fold(events) if message["index"] is not None]
    assert [message["index"] for message in messages] == list(range(len(messages)))
    assert all(message["parts"] for message in messages)
