"""Which folder an agent's runs go to."""

import os
from pathlib import Path

Root = str | os.PathLike[str]

_watched: Path | None = None


def resolve_root(root: Root | None) -> Path:
    """The argument, or else that of an active `watch()`, `RUNLENS_ROOT`, or `./runs`.

    It is absolute, so that the agent may change directory later.
    """
    if root is None:
        root = _watched or os.environ.get("RUNLENS_ROOT") or "runs"
    return Path(os.path.abspath(os.path.expanduser(root)))


def set_watched_root(root: Path | None) -> None:
    global _watched
    _watched = root
