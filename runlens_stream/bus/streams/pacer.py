"""Sharing the event loop between fan-out and publishers.

A send costs about the same whether it carries one event or thirty. So under load, resting
between sends lets more events in and gets more of them out.
"""

import asyncio
import time

_ROUND_SECONDS = 0.033
_SHORTEST_REST_SECONDS = 0.001  # timers are no finer
_CHEAP_PASS_SECONDS = 0.001
_MOST_REST = 2.5  # as a multiple of the work
_LEAST_REST = 0.5


class Pacer:
    """Stretches a pass towards one round, if it follows closely on an expensive one."""

    def __init__(self) -> None:
        self._began = self._resumed = self._ended = 0.0
        self._work = 0.0
        self._rest_ratio = 0.0

    def begin_pass(self) -> None:
        self._began = self._resumed = time.monotonic()
        last_work, self._work, self._rest_ratio = self._work, 0, 0
        if last_work > _CHEAP_PASS_SECONDS and self._began - self._ended < last_work / 2:
            self._rest_ratio = min(_MOST_REST, max(_LEAST_REST, _ROUND_SECONDS / last_work - 1))

    def resume(self) -> None:
        """The time since the last rest was spent waiting, not working."""
        self._resumed = time.monotonic()

    async def rest(self) -> None:
        """Wait for as long as the work so far has earned."""
        now = time.monotonic()
        self._work += now - self._resumed
        longest = max(_ROUND_SECONDS, self._work * (1 + _LEAST_REST))
        earned = self._began + min(longest, self._work * (1 + self._rest_ratio)) - now
        if earned >= _SHORTEST_REST_SECONDS:
            await asyncio.sleep(earned)
            now = time.monotonic()
        self._resumed = now

    async def end_pass(self) -> None:
        await self.rest()
        self._ended = self._resumed
