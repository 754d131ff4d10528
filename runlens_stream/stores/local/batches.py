"""Keeping a batch whole across `kill -9`, which can cut one write short between two pages.

While a batch is being written, a note beside the log says which bytes it will take. Readers
leave those bytes alone until all are there. If they never come, the next writer sets them aside
like any torn line. The note is not synced, so it does not cover a loss of power.

A note exists only while at least one of its bytes is in the log. So a writer that finds no torn
line need not look for one, which spares single events a system call.
"""

import contextlib
import json
import os

from runlens_stream.stores.local.layout import BATCH_NOTE

_FORMAT = 1


def write_all(log: int, data: memoryview) -> None:
    while data:
        data = data[os.write(log, data) :]


def write_batch(folder: str, log: int, start: int, data: memoryview) -> None:
    """Append to the live log, which is `start` bytes long. The caller holds the run's lock."""
    write_all(log, data[:1])
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW
    note = os.open(f"{folder}/{BATCH_NOTE}", flags, 0o666)
    try:
        end = start + len(data)
        os.write(note, b'{"format": %d, "start": %d, "end": %d}\n' % (_FORMAT, start, end))
    finally:
        os.close(note)
    write_all(log, data[1:])
    remove_batch_note(folder)


def cut_back(folder: str, log: int, size: int) -> None:
    """Remove the live log's unfinished end, in such an order that a kill exposes none of it."""
    if os.fstat(log).st_size > size:
        os.ftruncate(log, size + 1)
    remove_batch_note(folder)
    os.ftruncate(log, size)


def remove_batch_note(folder: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(f"{folder}/{BATCH_NOTE}")


def unfinished_batch_bytes(folder: str, size: int) -> int:
    """How many of a live log's last bytes are part of a batch. Take `size` first, then ask."""
    try:
        descriptor = os.open(f"{folder}/{BATCH_NOTE}", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except (FileNotFoundError, NotADirectoryError):
        return 0
    try:
        note = json.loads(os.read(descriptor, 256))
        return int(size - note["start"]) if note["start"] < size < note["end"] else 0
    except (ValueError, KeyError, TypeError):  # it is not written yet, and so neither is the batch
        return 0
    finally:
        os.close(descriptor)
