"""Noticing what other processes write.

Notifications are only hints: they get lost, and some mounts send none. A sweep over `stat`
turns every such loss into a delay. Only the root and the folders of recent runs are watched,
none recursively, because a watch on a whole tree stops Python for as long as it takes to set up.
"""

import logging
import os
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from runlens_stream.events.model import is_run_id
from runlens_stream.stores.base import Change
from runlens_stream.stores.local.layout import Signature, list_run_ids, locate

logger = logging.getLogger("runlens_stream")

Notifier = Callable[[list[str], threading.Event, int], Iterator[Iterable[str]]]
"""Yields the changed paths directly inside some folders, or nothing, until the event is set.

It looks every so many milliseconds.
"""

_WATCHED_RUNS = 512
_SWEEP_SECONDS = 0.5
# Each look costs CPU, so they are frequent only while some run is active or awaited.
_ACTIVE_STEP_MS = 3
_IDLE_STEP_MS = 10
_RECENT_SECONDS = 600
_OLD_RUNS_A_SWEEP = 200
_RETRY_SECONDS = 30
# Each write of ours to a watched folder wakes the notifier, and finds others' lines anyway.
_OWN_WRITES_TO_UNWATCH = 20

_Folder = tuple[str, int]  # with its inode, so that a folder made anew is watched anew


def notify_with_watchfiles(
    folders: list[str], stop: threading.Event, step_ms: int
) -> Iterator[Iterable[str]]:
    import watchfiles

    for changes in watchfiles.watch(
        *folders,
        watch_filter=None,
        debounce=1,
        step=step_ms,
        stop_event=stop,
        rust_timeout=8 * step_ms,
        yield_on_timeout=True,
        recursive=False,
    ):
        yield (path for _, path in changes)


class Watcher:
    """Calls `on_news`, from its threads, with runs whose file is not as `seen` has it."""

    def __init__(
        self,
        root: Path,
        seen: Callable[[str], Signature | None],
        on_news: Callable[[list[str]], None],
        notifier: Notifier,
    ) -> None:
        self._root = root
        self._seen = seen
        self._on_news = on_news
        self._notifier = notifier
        self._stop = threading.Event()
        self._lock = threading.Lock()
        self._recent: dict[str, float] = {}
        self._wanted: dict[str, None] = {}  # the runs to watch, least recent first
        self._unwatched: set[str] = set()
        self._own_writes: Counter[str] = Counter()  # since the last sweep
        self._busy: set[str] = set()
        self._listed: set[str] = set()
        self._turn: deque[str] = deque()  # yet to be swept, the newest first
        self._listed_at: tuple[int, int] | None = None
        self._threads = [
            threading.Thread(target=work, name="runlens-watcher", daemon=True)
            for work in (self._sweep, self._listen)
        ]

    def start(self, found: dict[str, Signature]) -> None:
        self._listed = set(found)
        self._turn = deque(sorted(found, key=lambda run_id: found[run_id].modified_ns))
        self._wanted = dict.fromkeys(list(self._turn)[-_WATCHED_RUNS:])
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join(timeout=1)

    def attend(self, run_id: str) -> None:
        """Watch the run closely: it changed, or someone is reading it."""
        with self._lock:
            self._recent[run_id] = time.time()
            if run_id not in self._wanted:
                self._unwatched.add(run_id)
            self._wanted[run_id] = self._wanted.pop(run_id, None)
            if len(self._wanted) > _WATCHED_RUNS:
                del self._wanted[next(iter(self._wanted))]

    def on_change(self, change: Change) -> None:
        with self._lock:
            if change.own:
                self._own_writes[change.run_id] += 1
            if change.finished:  # late events are rare, so the sweep need not hurry for them
                self._recent.pop(change.run_id, None)

    def news(self) -> list[str]:
        """Runs that came or went and have not been looked at."""
        return self._differing(self._arrivals())

    def _arrivals(self) -> set[str]:
        """Run folders that came or went since the last call."""
        try:
            status = self._root.stat()
            stamp = (status.st_ino, status.st_mtime_ns)
        except OSError:
            stamp = (0, 0)
        if stamp == self._listed_at:
            return set()
        # A second change within the clock's tick would leave the same time.
        self._listed_at = stamp if time.time_ns() - stamp[1] > 50_000_000 else None
        listed = set(list_run_ids(self._root))
        arrivals, self._listed = self._listed ^ listed, listed
        for run_id in arrivals:
            if self._seen(run_id) is None:
                self.attend(run_id)
        return arrivals

    def _differing(self, run_ids: Iterable[str]) -> list[str]:
        return [r for r in run_ids if locate(f"{self._root}/{r}") != self._seen(r)]

    def _check(self, run_ids: Iterable[str]) -> None:
        if changed := self._differing(run_ids):
            self._on_news(changed)

    def _sweep(self) -> None:
        while not self._stop.wait(_SWEEP_SECONDS):
            try:
                arrived = self._arrivals()
            except OSError as error:
                logger.warning("cannot list the runs folder: %s", error.strerror)
                continue
            with self._lock:
                oldest = time.time() - _RECENT_SECONDS
                self._recent = {r: at for r, at in self._recent.items() if at > oldest}
                recent = [*self._recent, *self._own_writes]
                self._busy = {r for r, n in self._own_writes.items() if n >= _OWN_WRITES_TO_UNWATCH}
                self._own_writes.clear()
            turn = self._turn = self._turn or deque(self._listed)
            old = [turn.pop() for _ in range(min(len(turn), _OLD_RUNS_A_SWEEP))]
            self._check({*arrived, *recent, *old})

    def _listen(self) -> None:
        warned = False
        while not self._stop.is_set():
            try:
                self._listen_until_outdated()
            except FileNotFoundError:  # a folder went away while its watch was being set
                self._stop.wait(0.05 if self._root.is_dir() else _SWEEP_SECONDS)
            except Exception as error:  # noqa: BLE001 - the sweep carries on whatever it was
                if not warned:
                    cause = os.strerror(number) if (number := getattr(error, "errno", 0)) else error
                    logger.warning("file notifications failed (%s); polling instead", cause)
                warned = True
                self._stop.wait(_RETRY_SECONDS if isinstance(error, OSError) else 0.1)

    def _listen_until_outdated(self) -> None:
        began = time.monotonic()
        with self._lock:
            busy, is_active = self._busy, bool(self._recent)
            run_ids = [run_id for run_id in self._wanted if run_id not in busy]
            self._unwatched.clear()
        watched = {run_id: self._folders_of(run_id) for run_id in run_ids}
        root = (str(self._root), self._root.stat().st_ino)
        owners = {path: run_id for run_id, folders in watched.items() for path, _ in folders}
        # Starting over takes time in proportion to the folders, so it is spaced out likewise.
        restart_at = began + 0.0005 * len(owners)
        first, step_ms = True, _ACTIVE_STEP_MS if is_active else _IDLE_STEP_MS
        for paths in self._notifier([root[0], *owners], self._stop, step_ms):
            hinted = {self._run_of(path, owners) for path in paths} - {""}
            if first:  # what came before the watch was set
                hinted, first = hinted | watched.keys() | self._arrivals(), False
            for run_id in hinted - busy:
                if self._folders_of(run_id) != watched.get(run_id, ()):
                    self.attend(run_id)
                    self._unwatched.add(run_id)
            with self._lock:
                unwatched = set(self._unwatched)
            self._check(hinted | unwatched)
            has_moved_on = (self._busy, bool(self._recent)) != (busy, is_active)
            outdated = unwatched or has_moved_on or self._root.stat().st_ino != root[1]
            if outdated and time.monotonic() > restart_at:
                return

    def _run_of(self, path: str, owners: dict[str, str]) -> str:
        folder, name = os.path.split(path)
        if folder == str(self._root):
            return name if is_run_id(name) else ""
        return owners.get(folder) or owners.get(path, "")

    def _folders_of(self, run_id: str) -> tuple[_Folder, ...]:
        """The folder that holds the run's log or, until there is one, both that could."""
        run, seen = f"{self._root}/{run_id}", self._seen(run_id)
        candidates = [os.path.dirname(f"{run}/{seen.name}")] if seen else [run, f"{run}/runtime"]
        folders = []
        for path in candidates:
            try:
                folders.append((path, os.lstat(path).st_ino))
            except OSError:
                break
        return tuple(folders)
