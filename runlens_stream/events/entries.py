"""What a log holds once it is read: records, problems, and positions between them.

Each entry extends a running checksum of all entries before it. A position is therefore a
sequence plus proof of the history that led there, and it needs no stored epoch to tell that a
log was replaced.
"""

import re
import zlib
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic_core import from_json

from runlens_stream.errors import InvalidRequestError, RunCorruptError
from runlens_stream.events.model import ObservabilityEvent

_CURSOR = re.compile(r"([0-9]{1,16})(?:-([0-9a-f]{8})(?:-([0-9]{1,16}))?)?")
_ENCODED_TYPE = re.compile(rb',"event_type":("(?:[^"\\]++|\\.)*+")')
_unquote = lru_cache(maxsize=1024)(from_json)


class Position(NamedTuple):
    """The place after event `sequence`, or after the problem on `line` that follows it."""

    sequence: int
    line: int = 0
    checksum: int | None = None  # None takes the sequence on trust

    @staticmethod
    def parse(cursor: str) -> "Position":
        match = _CURSOR.fullmatch(cursor)
        if not match:
            raise InvalidRequestError(
                "cursor is not one that a run's stream gave out, nor a sequence", field="cursor"
            )
        return Position(int(match[1]), int(match[3] or 0), int(match[2], 16) if match[2] else None)

    def __str__(self) -> str:
        if self.checksum is None:
            return str(self.sequence)
        return f"{self.sequence}-{self.checksum:08x}" + (f"-{self.line}" if self.line else "")

    def is_before(self, other: "Position") -> bool:
        return self[:2] < other[:2]


START = Position(0, 0, 0)


class Record(NamedTuple):
    """A valid event, sanitized and encoded as one line of JSON without its newline."""

    sequence: int
    checksum: int
    event_type: str
    encoded: bytes

    @staticmethod
    def from_encoded(sequence: int, checksum: int, encoded: bytes) -> "Record":
        """Rebuild a record from bytes that this package encoded, without parsing them all."""
        quoted = _ENCODED_TYPE.search(encoded)
        assert quoted
        return Record(sequence, checksum, _unquote(quoted[1]), encoded)

    @property
    def position(self) -> Position:
        return Position(self.sequence, 0, self.checksum)

    def event(self) -> ObservabilityEvent:
        return ObservabilityEvent.model_validate_json(self.encoded)

    def fields(self) -> dict[str, Any]:
        """The event as a plain dict, which is several times cheaper than `event()`."""
        fields: dict[str, Any] = from_json(self.encoded, cache_strings="keys")
        return fields


class Problem(NamedTuple):
    """A line that is not a valid event, or a gap before that line."""

    position: Position
    reason: str

    def describe(self) -> dict[str, Any]:
        return {
            "line": self.position.line,
            "reason": self.reason,
            "last_good_sequence": self.position.sequence,
        }

    def error(self) -> RunCorruptError:
        message = f"the run's log is damaged at line {self.position.line}: {self.reason}"
        return RunCorruptError(message, **self.describe())


Entry = Record | Problem

extend_checksum = zlib.crc32


def split_records(lines: bytes, after: Position) -> Iterator[Record]:
    """The records of lines that this package encoded, and that follow `after` with no gap."""
    sequence, checksum = after.sequence, after.checksum or 0
    for line in lines.splitlines():
        sequence += 1
        checksum = extend_checksum(line, checksum)
        yield Record.from_encoded(sequence, checksum, line)


def records_in(entries: Iterable[Entry]) -> list[Record]:
    return [entry for entry in entries if isinstance(entry, Record)]


def entry_size(entry: Entry) -> int:
    return len(entry.encoded) if isinstance(entry, Record) else len(entry.reason) + 64
