"""Comparing texts and lists."""

from collections.abc import Sequence
from itertools import compress, count
from operator import ne


def shared_start(one: Sequence[object], other: Sequence[object]) -> int:
    """How many items they have in common before they differ."""
    differences = compress(count(), map(ne, one, other))
    return next(differences, min(len(one), len(other)))
