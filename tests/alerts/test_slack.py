"""Slack's limits and errors, as its documents give them, from a fake on loopback."""

import itertools

import pytest

from runlens_stream import LocalEventStore, Settings
from runlens_stream.alerts.destinations import Destinations
from tests.alerts.support import fail, listed

SLACK = {"name": "hook", "on": "tool.failed", "format": "slack"}


@pytest.fixture
def new_store(root):
    """One store is enough here."""
    return lambda: LocalEventStore(root)


async def test_posts_are_a_second_apart_across_the_rules_of_one_webhook(server, receiver):
    async with server(SLACK, SLACK | {"name": "also", "webhook": f"{receiver.url}/hook"}) as api:
        await fail(api.bus, "A")
        await fail(api.bus, "B")
        await listed(api, "delivered", 4)
    assert min(b.time - a.time for a, b in itertools.pairwise(receiver.requests)) >= 0.99


@pytest.mark.parametrize(
    ("status", "reason"),
    [
        (400, "invalid_payload"),
        (403, "action_prohibited"),
        (404, "channel_not_found"),
        (410, "channel_is_archived"),
    ],
)
async def test_a_refusal_is_shown_and_not_retried(server, receiver, status, reason):
    receiver.script["hook"] = [(status, None, reason)]
    async with server(SLACK) as api:
        await fail(api.bus, "A")
        (alert,) = await listed(api, "failed")
    assert alert["last_error"].startswith(f"HTTP {status}: {reason}")
    assert alert["attempts"] == len(receiver.requests) == 1


async def test_a_rate_limit_and_slacks_own_trouble_are_retried(server, receiver):
    receiver.script["hook"] = [(429, {"Retry-After": "1"}), (500, None, "rollup_error")]
    async with server(SLACK) as api:
        await fail(api.bus, "A")
        (alert,) = await listed(api, "delivered")
    assert alert["attempts"] == 3


@pytest.mark.parametrize("answer", ["secret_path", "Cannot POST /secret_path"])
async def test_an_answer_that_quotes_the_url_is_not_shown(server, receiver, answer):
    receiver.script["secret_path"] = [(404, None, answer)]
    async with server(SLACK | {"webhook": f"{receiver.url}/secret_path"}) as api:
        await fail(api.bus, "A")
        (alert,) = await listed(api, "failed")
    assert alert["last_error"] == "HTTP 404"


@pytest.mark.parametrize(("host", "pause"), [("hooks.slack.com", 1), ("example.com", 0)])
async def test_slacks_own_url_needs_no_format(host, pause):
    destinations = Destinations(Settings(webhook=f"https://{host}/services/T0/B0/made-up"))
    await destinations.close()  # nothing is sent
    assert destinations["tool.failed"].pause == pause
