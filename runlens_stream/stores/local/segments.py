"""A run's log as one stretch of bytes: its archive, its rotated files, then the live file."""

import contextlib
import gzip
import io
import itertools
import os
import re
import shutil
import tempfile
import threading
import zlib
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING

from runlens_stream._support.cache import LruCache
from runlens_stream.errors import RunUnreadableError
from runlens_stream.events.limits import KIB

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_FileKey = tuple[int, int, int, int]

_OPEN_ARCHIVES = 16
_DAMAGED_ARCHIVES = 1024
_FIRST_SEQUENCE = re.compile(rb'"sequence"\s*:\s*1\s*[,}]')


class Archives:
    """Recently read gzip files, inflated into nameless temporary files so that they can seek."""

    def __init__(self) -> None:
        self._inflated = LruCache[_FileKey, IO[bytes]](_OPEN_ARCHIVES, lambda file: file.close())
        self._damaged = LruCache[_FileKey, None](_DAMAGED_ARCHIVES)  # finding out costs as much
        self._lock = threading.Lock()

    def inflate(self, compressed: int) -> int:
        """A new descriptor for the content of the gzip file open as `compressed`."""
        status = os.fstat(compressed)
        key = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)
        with self._lock:
            file = self._inflated.get(key)
            if file is None and key not in self._damaged:
                file = _inflate(compressed)
            if file is None:
                self._damaged.put(key, None)
                raise RunUnreadableError("the run's archive is not a whole gzip file")
            self._inflated.put(key, file)
            return os.dup(file.fileno())

    def close(self) -> None:
        for key, file in self._inflated.items():
            self._inflated.pop(key)
            file.close()


def _inflate(compressed: int) -> IO[bytes] | None:
    """None if the file is damaged."""
    with contextlib.ExitStack() as on_failure:
        file = on_failure.enter_context(tempfile.TemporaryFile())
        try:
            with open(compressed, "rb", closefd=False) as source, gzip.open(source) as content:
                shutil.copyfileobj(content, file)
        except (gzip.BadGzipFile, EOFError, zlib.error):
            return None
        file.flush()
        on_failure.pop_all()
    return file


class LogBytes(io.RawIOBase):
    """The files that make up a log, at the sizes they had when it was opened."""

    def __init__(self, folder: str, log: str, archives: Archives) -> None:
        self._files: list[tuple[int, int]] = []
        self._offset = 0
        self.names: list[str] = []
        self.live_size = 0
        try:
            self._open(folder, log, archives)
        except BaseException:
            self.close()
            raise
        self.size = sum(size for _, size in self._files)

    def _open(self, folder: str, log: str, archives: Archives) -> None:
        """Go back through older files until one holds the first event."""
        first_line = b""
        for name in _newest_first(folder, log):
            try:
                descriptor = os.open(
                    f"{folder}/{name}", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
                )
            except FileNotFoundError:
                continue
            if name.endswith(".gz"):
                with open(descriptor, "rb"):
                    descriptor = archives.inflate(descriptor)
            size = os.fstat(descriptor).st_size
            line = os.pread(descriptor, 2 * KIB, 0).lstrip().partition(b"\n")[0]
            if line and line == first_line:  # a copy, as while an archive is being made
                os.close(descriptor)
                return
            self._files.insert(0, (descriptor, size))
            self.names.insert(0, name)
            if name == log:
                self.live_size = size
            first_line = line or first_line
            if _FIRST_SEQUENCE.search(line):
                return

    def at(self, offset: int, length: int) -> bytes:
        parts = []
        for descriptor, size in self._files:
            if offset < size and length > 0:
                parts.append(os.pread(descriptor, min(length, size - offset), offset))
                length -= len(parts[-1])
            offset = max(0, offset - size)
        return b"".join(parts)

    def pieces(self, start: int, end: int, longest: int) -> Iterator[bytes]:
        """The lines between two offsets, with their newlines. A long one comes in pieces."""
        self._offset = start
        lines = io.BufferedReader(self, 64 * KIB)
        try:
            while start < end and (piece := lines.readline(min(longest, end - start))):
                start += len(piece)
                yield piece
        finally:
            if not self.closed:
                lines.detach()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        data = self.at(self._offset, len(view))
        view[: len(data)] = data
        self._offset += len(data)
        return len(data)

    def close(self) -> None:
        while self._files:
            os.close(self._files.pop()[0])
        super().close()


def _newest_first(folder: str, log: str) -> Iterator[str]:
    yield log
    rotated = (f"{log}.{number}" for number in itertools.count(1))
    yield from itertools.takewhile(lambda name: os.path.isfile(f"{folder}/{name}"), rotated)
    yield f"{log}.gz"
