"""Doing a job on one server at a time."""

import asyncio
from collections.abc import Awaitable, Callable

from runlens_stream._support.tasks import Tasks
from runlens_stream.bus.event_bus import EventBus
from runlens_stream.errors import RunLensError

_RETRY_SECONDS = 1


async def lead(bus: EventBus, name: str, work: Callable[[], Awaitable[None]]) -> None:
    """Run `work` whenever this process holds the lease `name`, until it returns.

    If it raises, which goes to `observer_errors`, or the lease is lost, it starts again.
    """

    async def is_done() -> bool:
        try:
            await work()
        except Exception as error:  # noqa: BLE001 - a failing observer disturbs nothing
            failure: BaseException = error
            while isinstance(failure, BaseExceptionGroup):
                failure = failure.exceptions[0]
            bus.observer_errors.record(name, failure)
            return False
        return True

    while True:
        tasks = Tasks()
        try:
            async with bus.store.state.lease(name) as lost:
                working = tasks.start(is_done())
                try:
                    await asyncio.wait(
                        [working, tasks.start(lost.wait())], return_when="FIRST_COMPLETED"
                    )
                    if working.done() and working.result():
                        return
                finally:
                    await tasks.cancel()
        except RunLensError as error:
            bus.observer_errors.record(name, error)
        await asyncio.sleep(_RETRY_SECONDS)
