"""How long to wait between tries."""

from collections.abc import Iterator


def retry_delays(longest: float) -> Iterator[float]:
    """Doubling seconds, without end."""
    delay = 0.125
    while True:
        yield (delay := min(delay * 2, longest))
