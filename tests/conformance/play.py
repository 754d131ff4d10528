"""Playing one scenario on a stack, as its caller, and noting what really happened."""

import asyncio
import contextlib
import dataclasses
import gc
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from starlette.concurrency import iterate_in_threadpool

import runlens_stream
from tests.conformance.case import Case
from tests.conformance.scenarios import ASYNC
from tests.support.waiting import eventually


@dataclass
class Play:
    """One user's go at a scenario."""

    mode: str
    case: Case
    answer: str | None = None
    error: str | None = None  # the type of the exception that reached the caller
    error_message: str = ""
    traceback: str = ""
    seconds: float = 0
    statuses_at_pause: list[str] = field(default_factory=list)


def play(stack, scenario, mode, provider, *, mcp_url, read_statuses):
    """Returns a Play for each user."""
    turns = scenario.turns
    if hasattr(stack, "adapt"):
        turns = stack.adapt(turns)
    if mode in getattr(stack, "READS_TO_THE_END", ()):
        turns = [dataclasses.replace(turn, stall=False) for turn in turns]
    all_users = threading.Barrier(scenario.users)
    plays = []
    for user in range(scenario.users):
        name = f"{scenario.name}{user}{mode}".replace("_", "")
        case = Case(
            scenario,
            provider.script(turns, name, surcharge=user * 100_000),
            ask=getattr(stack, "ask", None),
            on_pause=lambda: plays[0].statuses_at_pause.extend(read_statuses()),
            all_users=all_users,
            mcp_url=mcp_url,
        )
        plays.append(Play(mode, case))
    if len(plays) == 1:
        _perform(stack, plays[0])
    else:
        with ThreadPoolExecutor(len(plays)) as users:
            list(users.map(lambda one: _perform(stack, one), plays))
    return plays


def _perform(stack, one):
    agent = getattr(stack, one.mode)
    is_recorded = one.case.scenario.caller == "record"
    started = time.monotonic()
    try:
        with runlens_stream.record() if is_recorded else contextlib.nullcontext():
            if one.mode in ASYNC:
                one.answer = asyncio.run(_call_async(agent, one))
            else:
                one.answer = _call(agent, one)
    except Exception as error:  # noqa: BLE001 - the judge decides whether it was due
        one.error = type(error).__name__
        one.error_message = str(error)
        one.traceback = traceback.format_exc()
    one.seconds = time.monotonic() - started


def _call(agent, one):
    caller = one.case.scenario.caller
    if one.mode == "run":
        return agent(one.case)
    with contextlib.closing(agent(one.case)) as texts:
        if caller == "leaves":
            return next(texts)
        if caller == "starlette":
            return asyncio.run(_join(iterate_in_threadpool(texts)))
        return "".join(texts)


async def _call_async(agent, one):
    served = one.case.script.served
    task = asyncio.create_task(_await_answer(agent, one))
    if one.case.scenario.caller == "cancels":
        await eventually(lambda: served or task.done())
        task.cancel()
    await asyncio.wait([task])
    answer = None if task.cancelled() else task.result()
    if "cancelled" in one.case.scenario.statuses:
        await _wind_down(served)
    return answer


async def _wind_down(served):
    """The loop lives on, as a server's would, so that what was dropped can come to its end."""
    if not any(one.turn.stall for one in served):
        await eventually(lambda: _has_wound_down(served))
        return
    # LangGraph, once cancelled, still waits for the stalled stream. Closing the loop ends that.
    for _ in range(5):
        if _has_wound_down(served):
            break
        await asyncio.sleep(0.05)


def _has_wound_down(served):
    if all(one.is_over for one in served):
        return len(asyncio.all_tasks()) == 1
    gc.collect()  # a generator that was dropped in a cycle keeps its connection until then
    return False


async def _await_answer(agent, one):
    if one.mode == "arun":
        return await agent(one.case)
    async with contextlib.aclosing(agent(one.case)) as texts:
        if one.case.scenario.caller == "leaves":
            return await anext(texts)
        return await _join(texts)


async def _join(texts):
    return "".join([text async for text in texts])
