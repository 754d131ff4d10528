"""Tests wait on conditions. One unit, RUNLENS_TEST_PATIENCE, scales every time limit."""

import asyncio
import inspect
import os
import time

PATIENCE = float(os.environ.get("RUNLENS_TEST_PATIENCE", "30"))


async def eventually(check):
    """Return the first true result of `check`, which may be async."""
    deadline = time.monotonic() + PATIENCE
    while True:
        result = check()
        if inspect.isawaitable(result):
            result = await result
        if result:
            return result
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(0.01)


async def soon(awaitable):
    async with asyncio.timeout(PATIENCE):
        return await awaitable


async def take(events, count):
    return [await soon(anext(events)) for _ in range(count)]


def numbers(first, last):
    return list(range(first, last + 1))
