import time
from email.utils import formatdate

import pytest

from runlens_stream._support.retries import Backoff, BatchRefusedError, retry_after, send_in_halves


@pytest.mark.parametrize(("failures", "seconds"), [(1, 2), (3, 8), (10_000, 60)])
def test_waits_double_up_to_the_longest(failures, seconds):
    assert Backoff(first=2, longest=60).delay(failures) == pytest.approx(seconds, rel=0.2)
    assert Backoff(first=2, longest=60).delay(failures, retry_after=100) == 100


def test_retry_after_is_seconds_or_a_date():
    assert retry_after({"retry-after": "120"}) == 120
    in_an_hour = formatdate(time.time() + 3600, usegmt=True)
    assert retry_after({"retry-after": in_an_hour}) == pytest.approx(3600, abs=60)
    assert retry_after({"retry-after": "9" * 400}) == 86_400
    for nothing in ("", "soon", "-5", formatdate(0, usegmt=True)):
        assert retry_after({"retry-after": nothing}) == 0


async def test_halving_gets_all_but_the_refused_items_through_in_order():
    taken, refused = [], []

    async def send(batch):
        if len(batch) > 3 or {2, 7} & set(batch):
            raise BatchRefusedError
        taken.extend(batch)

    async def skip(item, _):
        refused.append(item)

    await send_in_halves(range(10), send, skip)
    assert (taken, refused) == ([0, 1, 3, 4, 5, 6, 8, 9], [2, 7])
