"""Trying again: how long to wait first, and how to get a refused batch through."""

import random
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from email.utils import parsedate_to_datetime
from typing import NamedTuple, TypeVar

Item = TypeVar("Item")

_JITTER = 0.2
_MOST_DOUBLINGS = 30
_LONGEST_RETRY_AFTER_SECONDS = 86_400  # so that a wrong header does not stop delivery for good


class Backoff(NamedTuple):
    """Waits that double from `first` to `longest` seconds, with jitter."""

    first: float
    longest: float

    def delay(self, failures: int, retry_after: float = 0) -> float:
        """The wait after so many failures in a row, and no shorter than the server asked for."""
        doubled: float = self.first * 2 ** min(failures - 1, _MOST_DOUBLINGS)
        jitter = random.uniform(1 - _JITTER, 1 + _JITTER)  # noqa: S311 - not a secret
        return max(min(doubled, self.longest) * jitter, retry_after)


def retry_after(headers: Mapping[str, str]) -> float:
    """The seconds that a `Retry-After` header asks for, as a number or as a date. Otherwise 0."""
    header = headers.get("retry-after", "")
    try:
        if header.isdecimal():
            seconds = float(header)
        else:
            seconds = parsedate_to_datetime(header).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0
    return min(max(seconds, 0), _LONGEST_RETRY_AFTER_SECONDS)


class BatchRefusedError(Exception):
    """The receiver will never take this batch as it is, but may take its parts."""


async def send_in_halves(
    batch: Sequence[Item],
    send: Callable[[Sequence[Item]], Awaitable[None]],
    on_refused: Callable[[Item, BatchRefusedError], Awaitable[None]],
) -> None:
    """Send the batch in order, halving it while it is refused, so one item keeps no others out."""
    try:
        await send(batch)
    except BatchRefusedError as refusal:
        if len(batch) == 1:
            await on_refused(batch[0], refusal)
            return
        half = len(batch) // 2
        await send_in_halves(batch[:half], send, on_refused)
        await send_in_halves(batch[half:], send, on_refused)
