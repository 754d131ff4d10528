"""Reading the many spellings of a time, and writing the one."""

import re
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

_EPOCH = re.compile(r"\d{9,19}(\.\d+)?")
_YEAR_FIRST = re.compile(r"^(\d{4})[/.-](\d\d?)[/.-](\d\d?)")
_ZONE = re.compile(r" ?(?:UTC|GMT|Z)$| (?=[+-]\d\d:?\d\d$)")
_YEAR_LAST = re.compile(r"\d\d?[/.-]\d\d?[/.-]\d{2,4}\b")
_MAIL_DATE = re.compile(r"(\w{3}, )?\d\d? \w{3} \d{4} [\d:]+( (GMT|UTC|[+-]\d{4}))?")
# Seconds reach this only in the year 5138, so a larger number counts finer units.
_LARGEST_SECONDS = 1e11


def parse_timestamp(value: object) -> datetime:
    """Return `value` as a UTC time. No offset means UTC. Raises ValueError naming the cause."""
    try:
        if isinstance(value, str):
            moment = _from_text(value)
        elif isinstance(value, datetime):
            moment = value
        elif isinstance(value, int | float) and not isinstance(value, bool):
            moment = _from_epoch(value)
        else:
            raise ValueError("must be an ISO 8601 time")
        if moment.tzinfo is UTC:
            return moment
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (OverflowError, OSError):
        raise ValueError("is outside the years 1 to 9999") from None


def format_timestamp(moment: datetime | float) -> str:
    """Write a time, or seconds since 1970, as events carry it."""
    return parse_timestamp(moment).isoformat().replace("+00:00", "Z")


def _from_epoch(number: float) -> datetime:
    for per_second in (1, 1e3, 1e6, 1e9):
        if abs(number) < _LARGEST_SECONDS * per_second:
            return datetime.fromtimestamp(number / per_second, UTC)
    raise OverflowError


def _from_text(text: str) -> datetime:
    # Checked first because fromisoformat reads some long runs of digits as a date.
    if "T" not in text and _EPOCH.fullmatch(text):
        return _from_epoch(float(text))
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        text = text.strip().upper()
    if _YEAR_LAST.match(text):
        raise ValueError("has its year last, so day and month are ambiguous; write ISO 8601")
    try:
        if _MAIL_DATE.fullmatch(text):
            return parsedate_to_datetime(text)
        padded = _YEAR_FIRST.sub(lambda date: f"{date[1]}-{date[2]:0>2}-{date[3]:0>2}", text)
        return datetime.fromisoformat(_ZONE.sub("", padded))
    except ValueError:
        raise ValueError("must be an ISO 8601 time, such as 2026-11-03T09:15:00Z") from None
