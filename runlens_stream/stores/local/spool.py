"""A process's spool: what it has recorded but not yet stored, in a file that outlives it.

The file is mapped into memory, so an entry is the kernel's as soon as it is copied there. That
takes no system call, which could wait for the disk and would give away the GIL.

Invariants:
- The owner holds an exclusive `flock` on the file from before it has its name. The kernel drops
  the lock when the owner dies, so an unlocked spool is a dead process's, in any namespace.
- Entries lie in the order of `add`, with none left out before the last. The header's `end` moves
  only after an entry is whole, so another process may read a spool while its owner lives.
- A removed entry is overwritten with zeros, which no entry contains.
- A full file is replaced by a new one with the entries that remain. Another thread does that, and
  nobody waits for it longer than WAIT_SECONDS. Until it is done, new entries are only in memory.
"""

import contextlib
import fcntl
import mmap
import os
import re
import struct
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from runlens_stream._support.files import lock_file, unlock_file
from runlens_stream._support.threads import start_daemon
from runlens_stream.events.limits import KIB

SPOOL_FOLDER = ".runlens-spools"
WAIT_SECONDS = 1

_SUFFIX = ".spool"
_UNNAMED_SUFFIX = ".new"
_UNNAMED_SECONDS = 60
_SPARE_BYTES = 256 * KIB
_RETRY_SECONDS = 1

# The header: the format, then where the first entry that is no claim starts, where the last entry
# ends, and a signal that the owner has received.
_FORMAT = b"runlens spool 1\n"
_HEADER = struct.Struct("<16sQQQ")
_START = slice(16, 24)
_END = slice(24, 32)
_SIGNAL = slice(32, 40)
_ENTRY = re.compile(rb"\x1e([EFTCL])([^\0\t]+)\t([^\0\n]*)\n")


class Kind(StrEnum):
    EVENT = "E"
    ENDING = "F"  # an event that finishes its run
    TALLY = "T"  # an event that counts dropped ones so far: to be stored only if the owner dies
    CLAIM = "C"  # the run fails if the owner dies; the body is an id that sorts by age
    LOSS = "L"  # tells the process that claims the run that an event of it was lost


@dataclass(slots=True, eq=False)
class Entry:
    kind: Kind
    run_id: str
    body: bytes = b""
    place: slice | None = None  # in the owner's file

    def encode(self) -> bytes:
        return b"\x1e%b%b\t%b\n" % (self.kind.encode(), self.run_id.encode(), self.body)


class _File:
    """Locked, mapped and filled with zeros."""

    def __init__(self, path: Path, size: int) -> None:
        # A descriptor of its own: the one that the mapping keeps would keep the lock too.
        self.lock = lock_file(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)
        try:
            with path.open("r+b") as file:
                # Written out, since a full disk would answer a store into a hole with SIGBUS.
                file.write(bytes(size))
                file.flush()
                self.memory = mmap.mmap(file.fileno(), size)
        except OSError:
            unlock_file(self.lock)
            path.unlink()
            raise
        # The first store into a page calls the file system, so that is done now.
        self.memory[:: mmap.PAGESIZE] = self.memory[:: mmap.PAGESIZE]

    def close(self) -> None:
        self.memory.close()
        unlock_file(self.lock)


class Spool:
    """This process's own. Any thread may use it. It has a file from the first entry on."""

    def __init__(self, root: Path, label: str | None, on_error: Callable[[str], None]) -> None:
        """Whoever stores an entry gives its run the `label`, which is in the file's name."""
        self.name = ".".join(filter(None, [os.urandom(12).hex(), label])) + _SUFFIX
        self._path = root / SPOOL_FOLDER / self.name
        self._on_error = on_error
        self._entries: dict[Entry, None] = {}
        self._file: _File | None = None
        self._end = 0
        self._has_room = False
        self._signal = 0
        self.lock = threading.RLock()
        self._job: threading.Event | None = None  # the work on the file that is under way
        self._wait_deadline = 0.0
        self._failed_at: float | None = None

    def add(self, entry: Entry) -> None:
        """The entry is safe from this process's death once `wait` has returned."""
        with self.lock:
            self._entries[entry] = None
            if self._has_room:
                self._place(entry)
            if not (self._has_room or self._job or self._has_just_failed()):
                self._start(self._renew)

    def remove(self, entries: Iterable[Entry]) -> None:
        with self.lock:
            for entry in entries:
                self._entries.pop(entry, None)
                if self._file and entry.place:
                    self._file.memory[entry.place] = bytes(entry.place.stop - entry.place.start)
                entry.place = None
            places = (entry.place for entry in self._entries if entry.kind is not Kind.CLAIM)
            first = next(places, None)
            self._set(_START, first.start if first else self._end)

    def note_signal(self, number: int) -> None:
        with self.lock:
            self._signal = number
            self._set(_SIGNAL, number)

    def wait(self) -> None:
        """Until the entries so far are in the file, unless the disk is stuck."""
        while (job := self._job) and job.wait(max(0, self._wait_deadline - time.monotonic())):
            pass

    def close(self) -> None:
        """Delete the file, unless it has entries. Another entry makes a new one."""
        self.wait()
        with self.lock:
            if self._file and not (self._entries or self._job):
                self._has_room = False
                self._start(self._delete)
        self.wait()

    def leave_to_parent(self) -> None:
        """For a forked child, whose copy of the lock would make a dead parent look alive."""
        if self._file:
            self._file.memory.close()
            os.close(self._file.lock)
            self._file = None

    def _place(self, entry: Entry) -> None:
        assert self._file
        encoded = entry.encode()
        size = len(encoded)
        # Taken in one step, since a signal handler may add an entry in the middle of this one.
        end = self._end = self._end + size
        if end > len(self._file.memory):
            self._end -= size
            self._has_room = False
            return
        entry.place = slice(end - size, end)
        self._file.memory[entry.place] = encoded
        self._set(_END, self._end)

    def _set(self, field: slice, value: int) -> None:
        if self._file:
            self._file.memory[field] = value.to_bytes(8, "little")

    def _has_just_failed(self) -> bool:
        return self._failed_at is not None and time.monotonic() < self._failed_at + _RETRY_SECONDS

    def _start(self, work: Callable[[], None]) -> None:
        job = threading.Event()

        def perform() -> None:
            try:
                work()
                self._failed_at = None
            except OSError as error:
                if self._failed_at is None:
                    self._on_error(f"a kill would lose events: no spool, since {error.strerror}")
                self._failed_at = time.monotonic()
            with self.lock:
                self._job = None
                if self._entries and not (self._has_room or self._failed_at):
                    self._start(self._renew)
            job.set()

        self._wait_deadline = time.monotonic() + WAIT_SECONDS
        self._job = job
        if start_daemon("runlens-spool", perform) is None:
            perform()

    def _renew(self) -> None:
        with self.lock:
            used = sum([len(entry.encode()) for entry in self._entries])
        self._path.parent.mkdir(parents=True, exist_ok=True)
        unnamed = self._path.with_name(os.urandom(12).hex() + _UNNAMED_SUFFIX)
        new = _File(unnamed, 2 * used + _SPARE_BYTES)
        with self.lock:
            old = self._file
            self._move_to(new)
        try:
            os.replace(unnamed, self._path)
        except OSError:
            # The old file stays locked, or this process would pass for dead.
            with self.lock:
                self._forget_places()
                self._file = old
                self._end = _HEADER.size
            new.close()
            unnamed.unlink(missing_ok=True)
            raise
        if old:
            old.close()

    def _move_to(self, file: _File) -> None:
        self._forget_places()
        self._file = file
        self._end = _HEADER.size
        self._has_room = True
        _HEADER.pack_into(file.memory, 0, _FORMAT, self._end, self._end, self._signal)
        for entry in self._entries:
            if self._has_room:
                self._place(entry)

    def _forget_places(self) -> None:
        self._has_room = False
        for entry in self._entries:
            entry.place = None

    def _delete(self) -> None:
        self._path.unlink(missing_ok=True)
        with self.lock:
            file = self._file
            self._file = None
        if file:
            file.close()


def label_of(spool_name: str) -> str:
    return spool_name.removesuffix(_SUFFIX).partition(".")[2]


class Found(NamedTuple):
    """A spool as another process sees it."""

    name: str
    is_dead: bool
    signal: int
    entries: list[Entry]


def read_spools(folder: Path, *, claims: bool) -> list[Found]:
    """Without `claims` some of those are left out, and an idle process's spool costs little."""
    found = [read_spool(folder / name, claims=claims) for name in _names(folder, _SUFFIX)]
    return [spool for spool in found if spool]


def read_spool(path: Path, *, claims: bool) -> Found | None:
    """None if it is gone, out of our reach, or in another release's format."""
    with contextlib.suppress(OSError), open(path, "rb", buffering=0, opener=_open_plain) as file:
        is_dead = _is_dead(file.fileno(), path)
        header = file.read(_HEADER.size).ljust(_HEADER.size, b"\0")
        form, start, end, signal = _HEADER.unpack(header)
        if form != _FORMAT and any(form):  # a power cut can leave only zeros
            return None
        end = min(end, os.fstat(file.fileno()).st_size)
        start = _HEADER.size if claims else min(start, end)
        content = os.pread(file.fileno(), max(0, end - start), start)
        entries = [
            Entry(Kind(kind.decode()), run_id.decode(errors="replace"), body)
            for kind, run_id, body in _ENTRY.findall(content)
        ]
        return Found(path.name, is_dead, signal, entries)
    return None


def survey_spools(folder: Path) -> dict[str, bool]:
    """Whether each spool's owner is dead. Also clears away files that never got their name."""
    for name in _names(folder, _UNNAMED_SUFFIX):
        with contextlib.suppress(OSError):
            is_old = (folder / name).stat().st_mtime < time.time() - _UNNAMED_SECONDS
            if is_old and _probe(folder / name):
                (folder / name).unlink()
    deaths = {}
    for name in _names(folder, _SUFFIX):
        with contextlib.suppress(OSError):
            deaths[name] = _probe(folder / name)
    return deaths


def _names(folder: Path, suffix: str) -> list[str]:
    try:
        return [name for name in os.listdir(folder) if name.endswith(suffix)]
    except OSError:  # nothing was recorded here, or not for our eyes
        return []


def _open_plain(path: str | Path, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


def _probe(path: Path) -> bool:
    with open(path, "rb", buffering=0, opener=_open_plain) as file:
        return _is_dead(file.fileno(), path)


def _is_dead(descriptor: int, path: Path) -> bool:
    try:
        # Shared, so that one reader does not take another for the owner.
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    # A living owner unlocks a file too, once it has put another in its place.
    return os.path.samestat(os.fstat(descriptor), os.stat(path))
