"""Choosing events by type."""

from collections.abc import Iterable
from typing import NamedTuple

from runlens_stream.errors import InvalidRequestError
from runlens_stream.events.model import is_event_type

EventTypes = str | Iterable[str] | None

_MAX_PATTERNS = 256


class TypeFilter(NamedTuple):
    """Exact types and prefixes. Equal filters compare equal, so subscribers can share work."""

    exact: frozenset[str] = frozenset()
    prefixes: tuple[str, ...] = ("",)
    excluded: "TypeFilter | None" = None

    @staticmethod
    def parse(patterns: EventTypes) -> "TypeFilter":
        """Read `tool.failed` and `tool.*`, listed or comma-separated. None matches all.

        `!llm.delta` leaves that type out of the others, or out of all if there are no others.
        """
        text = patterns if isinstance(patterns, str) else ",".join(patterns or ())
        names = {name.strip() for name in text.split(",")} - {""}
        unwanted = {name for name in names if name.startswith("!")}
        wanted = TypeFilter._of(names - unwanted)
        if not unwanted:
            return wanted
        return wanted._replace(excluded=TypeFilter._of({name[1:] for name in unwanted}))

    @staticmethod
    def _of(names: set[str]) -> "TypeFilter":
        if not names or "*" in names:
            return EVERY_TYPE
        if len(names) > _MAX_PATTERNS or not all(is_event_type(n.removesuffix("*")) for n in names):
            raise InvalidRequestError(
                f"event_type takes up to {_MAX_PATTERNS} exact types and prefixes such as tool.*",
                field="event_type",
            )
        prefixes = sorted(name[:-1] for name in names if name.endswith("*"))
        return TypeFilter(
            frozenset(name for name in names if not name.endswith("*")), tuple(prefixes)
        )

    def matches(self, event_type: str) -> bool:
        if self.excluded and self.excluded.matches(event_type):
            return False
        return event_type in self.exact or event_type.startswith(self.prefixes)


EVERY_TYPE = TypeFilter()
