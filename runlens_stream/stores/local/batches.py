"""Keeping a batch whole across `kill -9`, which can cut one write short between two pages.

While a batch is being written, a note beside the log says which bytes it will take. Readers
leave those bytes alone until all are there. If they never come, the next writer sets them aside
like any torn line. The note is not synced, so it does not cover a loss of power.
"""

import contextlib
import json
import os

from runlens_stream.stores.local.layout import BATCH_NOTE

_FORMAT = 1


def note_batch(folder: str, start: int, end: int) -> None:
    """`start` and `end` are offsets in the live log. The caller holds the run's lock."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW
    descriptor = os.open(f"{folder}/{BATCH_NOTE}", flags, 0o666)
    try:
        os.write(descriptor, b'{"format": %d, "start": %d, "end": %d}\n' % (_FORMAT, start, end))
    finally:
        os.close(descriptor)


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
