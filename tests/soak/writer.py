"""A process that publishes through the library until it is killed, and prints each receipt."""

import asyncio
import contextlib
import itertools
import os
import sys

from runlens_stream import EventBus, StorageError, StoreUnavailableError
from runlens_stream.settings.model import load_settings
from runlens_stream.settings.opening import open_store
from tests.soak.checker import SECRET


async def main(*run_ids):
    async with EventBus(open_store(load_settings())) as bus:
        for run_id in itertools.cycle(run_ids):
            with contextlib.suppress(StoreUnavailableError, StorageError):
                event = await bus.publish(run_id, "note", {"password": SECRET})
                os.write(1, f"{run_id} {event.sequence} {event.event_id}\n".encode())
            await asyncio.sleep(0.005)


asyncio.run(main(*sys.argv[1:]))
