"""Lengths of time as people write them."""

import re
from typing import Annotated

from pydantic import BeforeValidator, Field

_AMOUNT = re.compile(r"\s*(\d+(?:\.\d+)?)\s*([A-Za-z]*)\s*")
_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def parse_duration(value: object) -> object:
    """Seconds from text such as `30s`, `5m` or `1.5h`. Other types are left to pydantic."""
    if not isinstance(value, str):
        return value
    match = _AMOUNT.fullmatch(value)
    if not match or match[2] not in _SECONDS:
        raise ValueError("must be a length of time such as 30s, 5m, 2h or 7d")
    return float(match[1]) * _SECONDS[match[2]]


Duration = Annotated[float, BeforeValidator(parse_duration), Field(gt=0, lt=1e10)]


def format_duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s".replace(".0 ", " ")
    minutes, hours, days = int(seconds // 60), int(seconds // 3600), int(seconds // 86_400)
    if not hours:
        return f"{minutes} min {int(seconds % 60)} s".removesuffix(" 0 s")
    if not days:
        return f"{hours} h {minutes % 60} min".removesuffix(" 0 min")
    return f"{days} d {hours % 24} h".removesuffix(" 0 h")
