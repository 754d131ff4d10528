"""What a stack is given to play one scenario."""

import asyncio
import functools
import inspect
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from tests.conformance.scenarios import INSTRUCTIONS, QUESTION
from tests.support.waiting import PATIENCE

_POOL = ThreadPoolExecutor(4)  # it outlives each run, as a server's would


class CardDeclinedError(Exception):
    pass


class Case:
    instructions = INSTRUCTIONS
    question = QUESTION
    api_key = "made-up"

    def __init__(self, scenario, script, *, ask, on_pause, all_users, mcp_url):
        self.scenario = scenario
        self.script = script
        self.url = script.url  # for anthropic
        self.openai_url = f"{script.url}/v1"
        self.max_turns = scenario.max_turns  # model calls
        self.max_retries = scenario.max_retries
        self.timeout = scenario.timeout  # seconds that a model may be silent
        self.tool_errors_end_run = scenario.tool_errors_end_run  # else the model is told
        self.needs_approval = scenario.needs_approval  # of every tool
        self.stops_early = scenario.stops_early  # break out after the first text
        self.session_id = scenario.session_id
        self.mcp_url = mcp_url if scenario.uses_mcp else None  # streamable HTTP
        self.pause = on_pause  # to be called while the run waits for approval
        self.tools_run = []  # the tools' own count, by name
        self._ask = ask
        self._all_users = all_users
        self._seat_is_held = threading.Event()
        self.tools = self._make_tools()
        self.async_tools = [self._make_async(tool) for tool in self.tools]

    def _make_tools(self):
        def get_weather(city: str) -> str:
            """Tell the weather in a city.

            Args:
                city: Its name.
            """
            if self.needs_approval:
                time.sleep(0.1)  # a call that lasts is recorded before its framework has said all
            self.tools_run.append("get_weather")
            return f"Rain in {city}."

        def charge_card(amount: int) -> str:
            """Charge the customer's card.

            Args:
                amount: In euros.
            """
            raise CardDeclinedError("the card was declined")

        def hold_seat(seat: str) -> str:
            """Hold a seat.

            Args:
                seat: Its number.
            """
            raise NotImplementedError("only its async twin can be cancelled")

        def survey(topic: str) -> str:
            """Ask two locals.

            Args:
                topic: What about.
            """
            self._all_users.wait(PATIENCE)
            questions = [f"Ada, on {topic}?", f"Bo, on {topic}?"]
            opinions = list(_POOL.map(functools.partial(self._ask, self), questions))
            self._all_users.wait(PATIENCE)
            self.tools_run.append("survey")
            return " ".join(opinions)

        others = [charge_card, hold_seat, survey]
        return [get_weather, *(tool for tool in others if tool.__name__ in self.scenario.tools)]

    def _make_async(self, tool):
        @functools.wraps(tool)
        async def twin(*args, **kwargs):
            if tool.__name__ == "hold_seat":
                self._seat_is_held.set()
                await asyncio.sleep(PATIENCE)
            while "hold_seat" in self.scenario.tools and not self._seat_is_held.is_set():
                await asyncio.sleep(0.005)
            return tool(*args, **kwargs)

        twin.__signature__ = inspect.signature(tool)
        del twin.__wrapped__  # some frameworks unwrap it, and would find it sync
        return twin
