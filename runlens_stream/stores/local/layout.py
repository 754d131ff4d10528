"""Where a run's files are, and whose run it is."""

import contextlib
import json
import os
import stat
from pathlib import Path
from typing import NamedTuple

from runlens_stream._support.files import atomic_file, sync_folder
from runlens_stream.errors import RunReadOnlyError
from runlens_stream.events.model import is_run_id

RUN_FORMAT = 1
MARKER = "runtime/.runlens.json"
BATCH_NOTE = "runtime/.batch.json"
LOG = "runtime/events.jsonl"
LOGS = (LOG, "events.jsonl")
LEGACY_TRACES = ("runtime/agent_trace.jsonl", "agent_trace.jsonl")
_CANDIDATES = (
    *(log + suffix for log in LOGS for suffix in ("", ".1", ".gz")),
    *LEGACY_TRACES,
)


class Signature(NamedTuple):
    """A run's newest file as `stat` sees it. While this stays the same, so does the run."""

    name: str
    inode: int
    size: int
    modified_ns: int

    @property
    def log(self) -> str:
        """The name of the live log, which an archive or a rotated file stands in for."""
        return self.name.removesuffix(".gz").removesuffix(".1")

    @property
    def is_archive(self) -> bool:
        return self.name.endswith(".gz")

    def lives_on_in(self, later: "Signature | None") -> bool:
        """Whether `later` is the same file, and no shorter."""
        return later is not None and later[:2] == self[:2] and later.size >= self.size


def locate(folder: str) -> Signature | None:
    """Links and special files are never read as a log: they could lead anywhere."""
    for name in _CANDIDATES:
        try:
            status = os.lstat(f"{folder}/{name}")
        except OSError:
            continue
        if stat.S_ISREG(status.st_mode):
            return Signature(name, status.st_ino, status.st_size, status.st_mtime_ns)
    return None


def stays_inside(folder: str, name: str) -> bool:
    """Whether no link lies between the root, which is already resolved, and the run's file."""
    return not (os.path.islink(folder) or os.path.islink(os.path.dirname(f"{folder}/{name}")))


def list_run_ids(root: Path) -> list[str]:
    try:
        with os.scandir(root) as children:
            return [
                c.name for c in children if c.is_dir(follow_symlinks=False) and is_run_id(c.name)
            ]
    except (FileNotFoundError, NotADirectoryError):
        return []


def is_ours(folder: Path) -> bool:
    return (folder / MARKER).is_file() and stays_inside(str(folder), MARKER)


def claim(folder: Path, *, sync: bool) -> None:
    """Make a new run ours, or check that it is. Raises RunReadOnlyError for another writer's."""
    # In this order: one of our own processes writes its marker before anything else.
    occupied = locate(str(folder)) or os.path.lexists(folder / "manifest.json")
    if is_ours(folder):
        _require_known_format(folder)
    elif occupied or not stays_inside(str(folder), MARKER):
        raise RunReadOnlyError(
            "this run belongs to another writer; publish to a new run id, "
            "or take it over with `runlens-stream verify RUN --adopt`"
        )
    else:
        write_marker(folder, sync=sync)


def write_marker(folder: Path, *, sync: bool = True) -> None:
    (folder / MARKER).parent.mkdir(parents=True, exist_ok=True)
    # Never replaced, because writers lock this very file.
    with (
        contextlib.suppress(FileExistsError),
        atomic_file(folder / MARKER, replace=False, sync=sync) as marker,
    ):
        marker.write(b'{"format": %d, "writer": "runlens-stream"}\n' % RUN_FORMAT)
    if sync:
        sync_folder(folder)
        sync_folder(folder.parent)


def add_label(folder: Path, label: str) -> None:
    """Note something about one of our runs, which may have no event yet, in an empty file."""
    if not has_label(folder, label):
        claim(folder, sync=True)
        (folder / "runtime" / f".{label}").touch()


def has_label(folder: Path, label: str) -> bool:
    return os.path.lexists(folder / "runtime" / f".{label}")


def _require_known_format(folder: Path) -> None:
    with contextlib.suppress(ValueError, TypeError, KeyError):
        if json.loads((folder / MARKER).read_bytes())["format"] == RUN_FORMAT:
            return
    raise RunReadOnlyError(f"{MARKER} does not say format {RUN_FORMAT}, which this release writes")
