"""A wrapped method behaves as it does unwrapped, and its call ends once and truly."""

import contextlib
import dataclasses

import pytest

import runlens_stream
from runlens_stream.integrations.recording.recorder import recorder_for
from runlens_stream.integrations.steps import Step
from runlens_stream.integrations.watching.tracer import Tracer
from runlens_stream.integrations.watching.wrapping import Invocation, follow, follow_subclasses


@dataclasses.dataclass(frozen=True)
class FrozenError(Exception):
    pass


class AgentRun(Invocation):
    source = "test"

    def describe(self):
        return Step("agent", "clerk")


@pytest.fixture
def tracer(tmp_path):
    tracer = Tracer(recorder_for(tmp_path, None), capture_content=False)
    yield tracer
    tracer.recorder.close()


@pytest.fixture
def statuses(tracer, tmp_path):
    def read():
        tracer.recorder.flush()
        logs = tmp_path.glob("*/runtime/events.jsonl")
        return [runlens_stream.read_run(log.parts[-3], tmp_path).status for log in logs]

    return read


@pytest.fixture
def agent(tracer):
    class Agent:
        def fail(self, error):
            raise error

        def talk(self):
            heard = yield runlens_stream.current_run_id()
            try:
                yield heard
            except KeyError:
                yield "caught"
            return "bye"

        async def atalk(self):
            heard = yield runlens_stream.current_run_id()
            try:
                yield heard
            except KeyError:
                yield "caught"

    follow(tracer, AgentRun, Agent, "fail", "talk", "atalk")
    return Agent()


def test_the_very_exception_reaches_the_caller(agent, statuses):
    error = FrozenError()
    with pytest.raises(FrozenError) as raised:
        agent.fail(error)
    assert raised.value is error
    assert statuses() == ["failed"]


def test_a_generator_is_sent_to_thrown_into_and_returns(agent, statuses):
    talk = agent.talk()
    assert next(talk).startswith("clerk-")
    assert runlens_stream.current_run_id() is None
    assert talk.send("hello") == "hello"
    assert talk.throw(KeyError()) == "caught"
    with pytest.raises(StopIteration, match="bye"):
        next(talk)
    assert statuses() == ["completed"]


async def test_an_async_generator_is_sent_to_and_thrown_into(agent, statuses):
    talk = agent.atalk()
    assert (await anext(talk)).startswith("clerk-")
    assert runlens_stream.current_run_id() is None
    assert await talk.asend("hello") == "hello"
    assert await talk.athrow(KeyError()) == "caught"
    assert [item async for item in talk] == []
    assert statuses() == ["completed"]


async def test_a_generator_that_is_closed_or_never_read_is_cancelled(agent, statuses):
    with contextlib.closing(agent.talk()) as talk:
        next(talk)
    async with contextlib.aclosing(agent.atalk()) as atalk:
        await anext(atalk)
    agent.talk()
    assert statuses() == ["cancelled"] * 3


def test_subclasses_are_followed_whenever_they_are_defined(tracer, statuses):
    labels = []

    class Model:
        def __init_subclass__(cls, label):
            labels.append(label)

    class Earlier(Model, label="earlier"):
        def call(self):
            return 1

    follow_subclasses(tracer, AgentRun, Model, "call")

    class Later(Earlier, label="later"):
        def call(self):
            return 2

    assert [Earlier().call(), Later().call()] == [1, 2]
    assert labels == ["earlier", "later"]
    assert statuses() == ["completed"] * 2


def test_a_fault_of_ours_does_not_reach_the_agent(tracer):
    class Faulty(AgentRun):
        def describe(self):
            raise RuntimeError("a new version")

    class Agent:
        def run(self):
            return "done"

    follow(tracer, Faulty, Agent, "run")
    assert Agent().run() == "done"
    assert len(tracer.recorder.errors) == 1
