"""Archiving and deleting a run's files. These block, and a crash at any step loses nothing."""

import contextlib
import gzip
import hashlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from runlens_stream._support.files import atomic_file, sync_folder
from runlens_stream.errors import StorageError
from runlens_stream.events.entries import Position
from runlens_stream.events.limits import MIB
from runlens_stream.stores.local.layout import Signature, is_ours, locate
from runlens_stream.stores.local.log import RunLog
from runlens_stream.stores.local.segments import LogBytes
from runlens_stream.stores.local.writer import write_lock

_DELETED_PREFIX = ".runlens-deleted-"


class _MovedOnError(Exception):
    """The log changed while we worked on it."""


@contextlib.contextmanager
def _holding(log: RunLog, head: Position) -> Iterator[Signature]:
    """Keep our writers out while the log stands at `head`. Another writer takes no lock."""
    folder = log.identity.folder
    with write_lock(folder) if is_ours(Path(folder)) else contextlib.nullcontext():
        info, signature = log.info, locate(folder)
        if not (info and signature and signature == log.scan.signature and log.head == head):
            raise _MovedOnError
        yield signature


def archive(log: RunLog, head: Position) -> bool:
    """Returns False if the log is no longer at `head`."""
    folder = Path(log.identity.folder)
    with contextlib.suppress(_MovedOnError), _holding(log, head) as signature, log.open() as source:
        live = folder / signature.log
        if not set(source.names) <= {signature.log, f"{signature.log}.gz"}:
            raise StorageError("its log is rotated, so it is left to whatever rotates it")
        if source.size != log.scan.size:
            raise StorageError("its last line is unfinished")
        for abandoned in live.parent.glob(f".{live.name}.*.tmp"):  # by a crash
            abandoned.unlink()
        if len(source.names) > 1:
            # A reader joins an archive and a live file unless they begin alike. So they must.
            with atomic_file(live) as whole:
                for chunk in _chunks(log, source):
                    whole.write(chunk)
                _finish(whole, folder, signature)
            signature = locate(str(folder)) or signature
        with atomic_file(Path(f"{live}.gz")) as file:
            _compress_and_check(_chunks(log, source), file)
            _finish(file, folder, signature)
        if locate(str(folder)) == signature:
            live.unlink()
            sync_folder(live.parent)
            return True
    return False


def _chunks(log: RunLog, source: LogBytes) -> Iterator[bytes]:
    for offset in range(0, source.size, MIB):
        if log.is_closing:
            raise _MovedOnError
        yield source.at(offset, MIB)
    if log.scan.end.unended:  # or a late event would be glued to the last line
        yield b"\n"


def _compress_and_check(chunks: Iterator[bytes], file: BinaryIO) -> None:
    original = hashlib.sha256()
    with gzip.GzipFile("", "wb", 6, file, mtime=0) as compressed:
        for chunk in chunks:
            original.update(chunk)
            compressed.write(chunk)
    file.seek(0)
    with gzip.GzipFile("", "rb", fileobj=file) as content:
        if hashlib.file_digest(content, "sha256").digest() != original.digest():
            raise StorageError("the archive does not match the log, so the log is kept")


def _finish(file: BinaryIO, folder: Path, signature: Signature) -> None:
    """The new file takes the log's time, which is the run's age, and its permissions."""
    file.flush()
    if locate(str(folder)) != signature:
        raise _MovedOnError
    os.chmod(file.fileno(), (folder / signature.name).stat().st_mode)
    os.utime(file.fileno(), ns=(signature.modified_ns, signature.modified_ns))


def delete(log: RunLog, head: Position) -> bool:
    """Returns False if the log is no longer at `head`. The run vanishes whole, by a rename."""
    folder = Path(log.identity.folder)
    try:
        with _holding(log, head):
            hidden = folder.rename(folder.with_name(_DELETED_PREFIX + os.urandom(6).hex()))
    except _MovedOnError:
        return False
    shutil.rmtree(hidden, ignore_errors=True)
    return True


def finish_deletions(root: Path) -> None:
    for hidden in root.glob(f"{_DELETED_PREFIX}*"):
        shutil.rmtree(hidden, ignore_errors=True)
