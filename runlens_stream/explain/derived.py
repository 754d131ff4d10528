"""Writing a run's derived files: metrics.json, the per-domain views and manifest.json.

The stamp holds the hashes of the files that we wrote, so that no other file is ever replaced.
It is written before the files as well as after, so that this holds across a crash too.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterable
from io import BufferedIOBase, BufferedRandom
from pathlib import Path
from typing import Any, NamedTuple

from runlens_stream._support.files import atomic_file, sync_folder
from runlens_stream.events.catalog import DELTA
from runlens_stream.events.entries import Record
from runlens_stream.explain.documents import MANIFEST, VIEWS, Manifest
from runlens_stream.explain.metrics import MetricsFold

METRICS = "runtime/metrics.json"
STAMP = "runtime/.derived.json"
STAMP_FORMAT = 1
_TEMPORARY_PREFIX = ".deriving-"


class Stamp(NamedTuple):
    log_size: int | None  # of the log that the files were made from; None while they are written
    hashes: dict[str, list[str]]

    @staticmethod
    def read(folder: Path) -> "Stamp":
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            stamp = json.loads((folder / STAMP).read_bytes())
            if stamp["format"] == STAMP_FORMAT:
                return Stamp(stamp["log_size"], dict(stamp["hashes"]))
        return Stamp(None, {})

    def write(self, folder: Path, *, sync: bool) -> None:
        with atomic_file(folder / STAMP, sync=sync) as file:
            file.write(_pretty({"format": STAMP_FORMAT, **self._asdict()}))

    def is_ours_or_absent(self, folder: Path, name: str) -> bool:
        path = folder / name
        if not os.path.lexists(path):
            return True
        if path.is_symlink() or not path.is_file():
            return False
        with path.open("rb") as file:
            return _hash(file) in self.hashes.get(name, ())


class DerivedFiles:
    """Fed a run's records in order, then committed. Used as a context manager."""

    def __init__(self, folder: Path, *, sync: bool, views: bool = True) -> None:
        self._folder = folder
        self._sync = sync
        self._views = VIEWS if views else {}
        self._metrics = MetricsFold()
        self._files: dict[str, BufferedRandom] = {}

    def __enter__(self) -> "DerivedFiles":
        runtime = self._folder / "runtime"
        runtime.mkdir(parents=True, exist_ok=True)
        for abandoned in runtime.glob(f"{_TEMPORARY_PREFIX}*"):
            abandoned.unlink()
        for name in (*self._views.values(), METRICS, MANIFEST):
            self._files[name] = (runtime / f"{_TEMPORARY_PREFIX}{Path(name).name}").open("x+b")
        return self

    def __exit__(self, *_: object) -> None:
        for file in self._files.values():
            with contextlib.suppress(OSError):  # a full disk refuses the last flush too
                file.close()
            Path(file.name).unlink(missing_ok=True)

    def add(self, records: Iterable[Record]) -> None:
        for record in records:
            if record.event_type == DELTA:  # the answer that follows holds the same text
                self._metrics.counts[DELTA] += 1
                continue
            self._metrics.add(record.fields())
            for prefix, name in self._views.items():
                if record.event_type.startswith(prefix):
                    self._files[name].write(record.encoded + b"\n")

    def commit(self, manifest: Manifest, log_size: int) -> list[str]:
        """Put the files in place. Returns the names that were left alone as not ours."""
        self._files[METRICS].write(_pretty(self._metrics.result().model_dump()))
        self._files[MANIFEST].write(_pretty(manifest.model_dump()))
        old = Stamp.read(self._folder)
        hashes = {}
        for name, file in self._files.items():
            file.seek(0)
            digest = _hash(file)
            known = Stamp(None, {name: [*old.hashes.get(name, ()), digest]})
            if known.is_ours_or_absent(self._folder, name):
                hashes[name] = digest
                if self._sync and file.tell():
                    os.fsync(file.fileno())
        either = {name: sorted({*old.hashes.get(name, ()), new}) for name, new in hashes.items()}
        Stamp(None, old.hashes | either).write(self._folder, sync=self._sync)
        for name in hashes:
            os.replace(self._files[name].name, self._folder / name)
        for name in {*VIEWS.values()} - self._files.keys():
            if old.is_ours_or_absent(self._folder, name):
                (self._folder / name).unlink(missing_ok=True)
        if self._sync:
            sync_folder(self._folder)
            sync_folder(self._folder / "runtime")
        Stamp(log_size, {name: [digest] for name, digest in hashes.items()}).write(
            self._folder, sync=self._sync
        )
        return [name for name in self._files if name not in hashes]


def _hash(file: BufferedIOBase) -> str:
    return hashlib.file_digest(file, "sha256").hexdigest()


def _pretty(value: dict[str, Any]) -> bytes:
    return json.dumps(value, indent=2, ensure_ascii=False).encode() + b"\n"
