"""Naming a destination without giving its URL away, and marking a run as recorded for it."""

import hashlib
from pathlib import Path

from runlens_stream.stores.local.layout import claim

RECORDED_FOR = "recorded-for"


def job_name(kind: str, url: str) -> str:
    return f"{kind}-{hashlib.sha256(url.rstrip('/').encode()).hexdigest()[:16]}"


def mark_recorded_for(folder: Path, url: str) -> None:
    """Call it before the run's first event. Raises RunReadOnlyError or OSError."""
    claim(folder, sync=True)
    _mark(folder, url).touch()


def is_recorded_for(folder: Path, url: str) -> bool:
    return _mark(folder, url).exists()


def _mark(folder: Path, url: str) -> Path:
    return folder / "runtime" / f".{job_name(RECORDED_FOR, url)}"
