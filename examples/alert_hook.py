"""Print a line for each failed tool call, in any run, whichever process writes it.

Run it as: python examples/alert_hook.py [ROOT]
"""

import asyncio
import contextlib
import sys

from runlens_stream import EventBus, LocalEventStore, ObservabilityEvent


def page_someone(event: ObservabilityEvent) -> None:
    tool, code = event.data["tool_name"], event.data["error_code"]
    print(f"{event.run_id!r}: {tool!r} failed with {code!r}", flush=True)


async def main(root: str) -> None:
    async with EventBus(LocalEventStore(root), tail=True) as bus:
        bus.add_observer(page_someone, event_type="tool.failed")
        print(f"Watching {root}", flush=True)
        await asyncio.Event().wait()


with contextlib.suppress(KeyboardInterrupt):
    asyncio.run(main(sys.argv[1] if len(sys.argv) > 1 else "runs"))
