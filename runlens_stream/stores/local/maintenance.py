"""Checking, repairing and adopting one run's log. These block, and trust no index."""

import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, NamedTuple

from runlens_stream._support.files import atomic_file
from runlens_stream.errors import (
    InvalidEventError,
    RunCorruptError,
    RunNotFoundError,
    RunReadOnlyError,
)
from runlens_stream.events.codec import draft_event, parse_json
from runlens_stream.events.deltas import DeltaContexts
from runlens_stream.events.entries import Problem
from runlens_stream.events.limits import MIB
from runlens_stream.events.model import check_run_id
from runlens_stream.events.sanitizing.paths import own_folders
from runlens_stream.stores.local.batches import remove_batch_note
from runlens_stream.stores.local.copies import Copies
from runlens_stream.stores.local.ids import EventIds
from runlens_stream.stores.local.layout import is_ours, write_marker
from runlens_stream.stores.local.lines import BLANK, Decoded, LogIdentity, decode_fields
from runlens_stream.stores.local.log import RunLog
from runlens_stream.stores.local.segments import Archives
from runlens_stream.stores.local.writer import write_lock


class Verdict(NamedTuple):
    run_id: str
    event_count: int
    problems: list[Problem]
    unfinished_bytes: int  # of a last line that is still being written, or was torn by a crash
    ours: bool


class Repair(NamedTuple):
    kept: int
    dropped: int
    original: Path


class Maintenance:
    def __init__(self, root: Path, max_line_bytes: int) -> None:
        self._root = root
        self._max_line_bytes = max_line_bytes
        self._archives = Archives()

    def close(self) -> None:
        self._archives.close()

    def open(self, run_id: str) -> RunLog:
        """The run's log, checked from its first line. Raises RunNotFoundError."""
        identity = LogIdentity(run_id, str(self._root / check_run_id(run_id)), self._max_line_bytes)
        log = RunLog(identity, self._archives, Copies(), threading.Event())
        log.catch_up()
        if log.info is None:
            raise RunNotFoundError(f"there is no run {run_id!r}")
        return log

    def verify(self, run_id: str) -> Verdict:
        return self._verdict(self.open(run_id))

    def _verdict(self, log: RunLog) -> Verdict:
        scan = log.scan
        run_id, folder = log.identity[:2]
        problems = [e for e in log.entries() if isinstance(e, Problem)] if scan.problems else []
        with log.open() as source:
            unfinished = source.at(scan.size, self._max_line_bytes).strip(BLANK)
        return Verdict(
            run_id, scan.summary.event_count, problems, len(unfinished), is_ours(Path(folder))
        )

    def adopt(self, run_id: str) -> None:
        """Make another writer's run ours, if its log is a whole RunLens log."""
        log = self.open(run_id)
        verdict = self._verdict(log)
        if verdict.problems:
            raise verdict.problems[0].error()
        if log.scan.end.plain is not False:
            raise RunReadOnlyError("only a log of RunLens events can be adopted; this is not one")
        if verdict.unfinished_bytes:
            raise RunReadOnlyError(
                "its last line is unfinished, so its writer may still be at work"
            )
        write_marker(Path(log.identity.folder))

    def repair(self, run_id: str) -> Repair | None:
        """Rewrite one of our logs with its valid events. Returns None if it was whole."""
        folder = self._root / check_run_id(run_id)
        if not is_ours(folder):
            if self.verify(run_id).problems:
                raise RunReadOnlyError("it belongs to another writer, so it is left as it is")
            return None
        with write_lock(str(folder)):
            log = self.open(run_id)
            if not (log.scan.problems and log.scan.signature):
                return None
            path = folder / log.scan.signature.log
            original = Path(f"{path}.damaged-{time.time_ns()}")
            with log.open() as source, atomic_file(path) as repaired:
                end = log.end_of_whole_batches(source)
                pieces = source.pieces(0, end, self._max_line_bytes + 1)
                kept, dropped = _rewrite(log.identity, pieces, repaired, original.name)
                with atomic_file(original) as aside:
                    for offset in range(0, source.size, MIB):
                        aside.write(source.at(offset, MIB))
                remove_batch_note(str(folder))
            return Repair(kept, dropped, original)


def _rewrite(
    log: LogIdentity, pieces: Iterable[bytes], repaired: BinaryIO, original: str
) -> tuple[int, int]:
    """Write the valid events, and a note of the repair. Returns how many were kept and dropped."""
    ids = EventIds()
    deltas = DeltaContexts(own_folders(log.folder, None))  # the new lines will pass for our own
    kept = dropped = 0
    starts_line = True
    for piece in pieces:
        if starts_line and piece.strip(BLANK):
            decoded = _decode_if_valid(log, piece)
            if decoded and ids.add(decoded.event.event_id, 0):
                event = decoded.event
                if decoded.chunk:
                    event.data["text"] = deltas.follow(decoded.chunk)
                kept += 1
                repaired.write(_line(log, dict(event), kept))
            else:
                dropped += 1
        starts_line = piece.endswith(b"\n")
    if not kept:
        raise RunCorruptError("no line of its log is a valid event, so it is left as it is")
    data = {"kept_events": kept, "dropped_lines": dropped, "original": original}
    note = {"event_type": "log.repaired", "source": "verify", "data": data}
    repaired.write(_line(log, note, kept + 1))
    return kept, dropped


def _decode_if_valid(log: LogIdentity, line: bytes) -> Decoded | None:
    try:
        return decode_fields(parse_json(line), log.run_id, log.folder)
    except InvalidEventError:
        return None


def _line(log: LogIdentity, fields: object, sequence: int) -> bytes:
    return draft_event(fields, log.run_id, log.folder, None).line(sequence) + b"\n"
