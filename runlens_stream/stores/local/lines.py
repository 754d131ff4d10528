"""The integrity checks, line by line: JSON, the event contract, run id, sequence, repeated ids.

Every entry's position is greater than the one before, whatever the file holds. The same lines
from the same `Checkpoint` always give the same entries, so any range can be read again. A delta is
also sanitized with the deltas before it; what that changes is kept as a `Rewrite` for the rereads.

A position's checksum covers each event as it is served, and so tells nothing of what the
sanitizer hid. Two exceptions keep it the same when the root or the sanitizer changes: a line that
we wrote is covered as it stands, and a path into the run's folder as if it led anywhere else.
"""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple, TypeGuard

from runlens_stream._support.sequences import shared_start
from runlens_stream.errors import InvalidEventError
from runlens_stream.events.codec import is_in_stored_form, parse_json, read_event, with_text
from runlens_stream.events.deltas import Chunk, DeltaContexts, chunk_of
from runlens_stream.events.entries import START, Entry, Position, Problem, Record, extend_checksum
from runlens_stream.events.model import ObservabilityEvent, is_run_id
from runlens_stream.events.plain import plain_event, starts_plain_log
from runlens_stream.events.sanitize import SANITIZER_VERSION
from runlens_stream.stores.local.layout import is_ours

BLANK = b" \t\r\n\xef\xbb\xbf"  # with the bytes of a BOM
REPEATED_ID = "its event_id was already used in this run"
PROBLEM_BYTES = b"problem"  # what a problem adds to the checksum

_ESCAPABLE = re.compile(r"[^\w .-]", re.ASCII)


class LogIdentity(NamedTuple):
    run_id: str
    folder: str
    max_line_bytes: int
    is_known_ours: bool = False  # which spares looking for the marker

    @property
    def rules(self) -> str:
        """All that decides, beside the bytes, which entries a log has."""
        return f"sanitizer {SANITIZER_VERSION}, lines of {self.max_line_bytes}"


class Checkpoint(NamedTuple):
    """All that checking needs to know about the lines before it."""

    position: Position = START
    line: int = 0
    plain: bool | None = None  # unknown until the first object
    bad_lines: int = 0  # since the last event; they account for that many missing sequences
    unended: bool = False  # the last line is counted, but its newline is not there yet
    first_run_id: str | None = None  # as its first event has it, if the folder has another name


class Rewrite(NamedTuple):
    """The text of the delta on a line, as opposed to what it is when sanitized alone."""

    line: int
    start: str  # which stands in place of so many characters
    replaced: int


class RewrittenError(Exception):
    """Bytes that were already checked have changed."""


class Decoded(NamedTuple):
    event: ObservabilityEvent
    encoded: bytes
    written_run_id: str | None  # if it is not the folder's name
    chunk: Chunk | None


def decode_fields(fields: object, run_id: str, folder: str | None) -> Decoded:
    """A folder's name is its run's id, even if it was renamed since. Raises InvalidEventError."""
    written = fields.get("run_id") if isinstance(fields, dict) else None
    chunk = chunk_of(fields) if isinstance(fields, dict) else None
    if written == run_id or not (isinstance(fields, dict) and _is_run_id(written)):
        return Decoded(*read_event(fields, run_id, folder), None, chunk)
    return Decoded(*read_event(fields | {"run_id": run_id}, run_id, folder), written, chunk)


def _is_run_id(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and is_run_id(value)


class LineChecker:
    """Collects `entries` and `events` from the pieces it is fed.

    With `deltas` it also collects `rewrites`. Without, it applies those that it is given.
    """

    def __init__(
        self,
        log: LogIdentity,
        start: Checkpoint,
        is_new: Callable[[ObservabilityEvent, int], bool],
        deltas: DeltaContexts | None = None,
        rewrites: Iterable[Rewrite] = (),
    ) -> None:
        self._deltas = deltas
        self.rewrites = {rewrite.line: rewrite for rewrite in rewrites}
        self._log = log
        self._has_marker: bool | None = None
        self._is_new = is_new
        (self._sequence, self._problem_line, checksum), self._line = start[:2]
        self._checksum = checksum or 0
        self._plain, self._bad_lines, self.unended, self._first_run_id = start[2:]
        self.entries: list[Entry] = []
        self.events: list[ObservabilityEvent] = []
        self.verbatim = True  # every line so far is exactly its record, and none is skipped
        self.covers_served_bytes = True  # neither exception has applied so far

    def checkpoint(self) -> Checkpoint:
        position = Position(self._sequence, self._problem_line, self._checksum)
        return Checkpoint(
            position, self._line, self._plain, self._bad_lines, self.unended, self._first_run_id
        )

    def feed(self, piece: bytes) -> bool:
        """Check one line or piece of one. Returns False if it is still being written."""
        ended = piece[-1] == 10  # a newline
        if self.unended:
            # What follows an overlong line is skipped; what follows an event must be blank.
            if not self._bad_lines and piece.strip():
                raise RewrittenError
            self.verbatim &= piece == b"\n"
        elif len(piece) - ended > self._log.max_line_bytes:
            self._reject(f"the line is over {self._log.max_line_bytes} bytes (max_line_bytes)")
        elif 13 in piece and b"}\r{" in piece:  # no newline will ever come to show it
            self._reject("the lines end in CR alone; save the file with LF or CRLF")
        elif not ended and not piece.rstrip().endswith(b"}"):
            return False
        elif piece[0] != 123 and not piece.strip(BLANK):  # 123 is "{"
            self._line += 1
            self.verbatim = False
        else:
            was_plain = self._plain
            try:
                decoded = self._decode(piece, self._log.folder)
            except InvalidEventError as error:
                if not ended:
                    self._plain = was_plain
                    return False
                self._reject(error.message)
            else:
                self._accept(decoded, piece)
        self.unended = not ended
        return True

    def _decode(self, line: bytes, folder: str | None) -> Decoded:
        fields = parse_json(line)
        if isinstance(fields, dict):
            if self._plain is None:
                self._plain = starts_plain_log(fields) and not self._is_ours
            if self._plain:
                fields = plain_event(fields, self._log.run_id, self._sequence + 1)
        decoded = decode_fields(fields, self._log.run_id, folder)
        # Another writer's events must agree with its first; ours may have been renamed midway.
        is_foreign = self._sequence and decoded.written_run_id not in (None, self._first_run_id)
        if is_foreign and not self._is_ours:
            raise InvalidEventError("run_id is not the id of this run", field="run_id")
        return decoded

    @property
    def _is_ours(self) -> bool:
        # Not a cached_property: on Python 3.11, all threads would wait for each other's `stat`.
        if self._has_marker is None:
            self._has_marker = self._log.is_known_ours or is_ours(Path(self._log.folder))
        return self._has_marker

    @property
    def _sign_of_folder(self) -> bytes:
        """In every line that names the run's folder, however its JSON is escaped."""
        unescaped = _ESCAPABLE.split(self._log.run_id)[0]
        return b"/" + unescaped.encode()

    def _covered_bytes(self, piece: bytes, encoded: bytes) -> bytes:
        """What the checksum covers of a line that is served as `encoded`."""
        line = piece.removesuffix(b"\n")
        if line == encoded:
            return encoded
        self.verbatim = False
        covered = encoded
        if self._is_ours and is_in_stored_form(line):
            covered = line
        elif self._sign_of_folder in line:
            covered = self._decode(line, None).encoded
        self.covers_served_bytes &= covered == encoded
        return covered

    def _rewritten(self, decoded: Decoded, piece: bytes) -> tuple[ObservabilityEvent, bytes] | None:
        """The event of the current line, if it is a delta that those before it change."""
        event, encoded, _, chunk = decoded
        if self._deltas and not chunk:
            self._deltas.note(event.event_type, event.parent_event_id)
        alone = event.data.get("text") if chunk else None
        if not chunk or not isinstance(alone, str):
            return None
        # Our own lines were sanitized in their context before they were written.
        if self._deltas and not (piece.removesuffix(b"\n") == encoded and self._is_ours):
            text = self._deltas.follow(chunk)
            if text not in (alone, chunk.text):
                same = shared_start(text[::-1], alone[::-1])
                start = text[: len(text) - same]
                self.rewrites[self._line] = Rewrite(self._line, start, len(alone) - same)
        if rewrite := self.rewrites.get(self._line):
            return with_text(encoded, rewrite.start + alone[rewrite.replaced :], self._log.folder)
        return None

    def _accept(self, decoded: Decoded, piece: bytes) -> None:
        event, encoded, written_run_id, _ = decoded
        sequence = event.sequence
        last = self._sequence
        if sequence <= last:
            self._reject(f"sequence {sequence} does not follow {last}")
            return
        if not self._is_new(event, self._line + 1):
            self._reject(REPEATED_ID)
            return
        self._line += 1
        if rewritten := self._rewritten(decoded, piece):
            event, encoded = rewritten
            covered = encoded
            self.verbatim = False
        else:
            covered = self._covered_bytes(piece, encoded)
        if not last:
            self._first_run_id = written_run_id
        if sequence > last + 1 + self._bad_lines:
            missing = (
                f"{last + 1} is" if sequence == last + 2 else f"{last + 1} to {sequence - 1} are"
            )
            self._report(f"a gap: sequence {missing} missing")
        self.verbatim &= sequence == last + 1
        self._checksum = extend_checksum(covered, self._checksum)
        self._sequence, self._problem_line, self._bad_lines = sequence, 0, 0
        self.entries.append(Record(sequence, self._checksum, event.event_type, encoded))
        self.events.append(event)

    def _reject(self, reason: str) -> None:
        self._line += 1
        self._bad_lines += 1
        self._report(reason)

    def _report(self, reason: str) -> None:
        self._checksum = extend_checksum(PROBLEM_BYTES, self._checksum)
        self._problem_line = self._line
        self.entries.append(Problem(Position(self._sequence, self._line, self._checksum), reason))
        self.verbatim = False
