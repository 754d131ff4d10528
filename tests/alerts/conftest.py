import contextlib

import pytest

from tests.support.clients import http_client
from tests.support.servers import serving


@pytest.fixture
def server(new_bus, receiver):
    """Starts a server. A rule's `webhook` is a path of the receiver, and by default its name."""

    @contextlib.asynccontextmanager
    async def start(*rules, **settings):
        alerts = [
            rule if "command" in rule else {"webhook": f"{receiver.url}/{rule['name']}"} | rule
            for rule in rules or [{"name": "hook", "on": "tool.failed"}]
        ]
        bus = await new_bus()
        async with serving(bus, alerts=alerts, **settings) as url, http_client(url) as api:
            api.bus = bus
            yield api
        await bus.close()

    return start
