"""Noticing what other processes write.

Invariants:
- The watcher keeps no state of a log. It reports a run whenever the file differs from what the
  tracker has seen, so a lost, late or repeated hint does no harm.
- Notifications are only hints: they get lost, and some mounts send none. The sweep reaches every
  run in turn, and the active ones every time, which turns each such loss into a delay.
- Only the root and the folders of recent runs are watched, none recursively, because a watch on
  a whole tree stops Python for as long as it takes to set up.
- A watch cannot be changed, only started anew. Each new one first checks all that it covers.

One thread sweeps and one listens. `_lock` guards what they share with the event loop.
"""

import logging
import os
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from runlens_stream._support.cache import LruCache
from runlens_stream._support.threads import start_daemon
from runlens_stream.events.model import is_run_id
from runlens_stream.stores.base import Change
from runlens_stream.stores.local.layout import Signature, list_run_ids, locate

logger = logging.getLogger("runlens_stream")

Notifier = Callable[[list[str], threading.Event, int], Iterator[Iterable[str]]]
"""Yields the changed paths directly inside some folders, or nothing, until the event is set.

It polls its queue every so many milliseconds.
"""

_WATCHED_RUNS = 512
_SWEEP_SECONDS = 0.5
# Each poll costs CPU, so they are frequent only while some run is active or awaited.
_ACTIVE_STEP_MS = 3
_IDLE_STEP_MS = 10
_ACTIVE_SECONDS = 600
_OLD_RUNS_A_SWEEP = 200
_RETRY_SECONDS = 30
_CLOCK_TICK_NS = 50_000_000
# Starting a watch takes time in proportion to its folders, so restarts are spaced out likewise.
_WATCH_SECONDS_A_FOLDER = 0.0005
# Each write of ours to a watched folder wakes the notifier, and finds others' lines anyway.
_OWN_WRITES_TO_UNWATCH = 20


class _Folder(NamedTuple):
    path: str
    inode: int  # so that a folder made anew is watched anew


class _Watch(NamedTuple):
    """What one watch covers, and the circumstances that it was chosen for."""

    root_inode: int
    folders: dict[str, tuple[_Folder, ...]]  # by run
    run_of_folder: dict[str, str]
    written_by_us: set[str]
    is_active: bool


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
    """Calls `on_changed`, from its threads, with runs whose file is not as `seen` has it."""

    def __init__(
        self,
        root: Path,
        seen: Callable[[str], Signature | None],
        on_changed: Callable[[list[str]], None],
        notifier: Notifier,
    ) -> None:
        self._root = root
        self._seen = seen
        self._on_changed = on_changed
        self._notifier = notifier
        self._stop = threading.Event()
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()
        self._active_at: dict[str, float] = {}  # the runs that every sweep checks
        self._to_watch = LruCache[str, None](_WATCHED_RUNS)
        self._not_yet_watched: set[str] = set()
        self._own_writes: Counter[str] = Counter()  # since the last sweep
        self._written_by_us: set[str] = set()  # so often that they are not watched
        self._listed: set[str] = set()
        self._listed_at: tuple[int, int] | None = None  # the root's inode and time
        self._unswept: deque[str] = deque()  # in this round; taken from the end

    def start(self, found: dict[str, Signature]) -> None:
        oldest_first = sorted(found, key=lambda run_id: found[run_id].modified_ns)
        self._listed = set(found)
        self._unswept = deque(oldest_first)
        for run_id in oldest_first[-_WATCHED_RUNS:]:
            self._to_watch.put(run_id, None)
        for work in (self._sweep, self._listen):
            if thread := start_daemon("runlens-watcher", work):
                self._threads.append(thread)

    def stop(self) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join(timeout=1)

    def mark_active(self, run_id: str) -> None:
        """Watch the run closely: it changed, or someone is reading it."""
        with self._lock:
            self._active_at[run_id] = time.time()
            if run_id not in self._to_watch:
                self._not_yet_watched.add(run_id)
            self._to_watch.put(run_id, None)

    def on_change(self, change: Change) -> None:
        with self._lock:
            if change.own:
                self._own_writes[change.run_id] += 1
            if change.finished:  # late events are rare, so the sweep need not hurry for them
                self._active_at.pop(change.run_id, None)

    def unseen_arrivals(self) -> list[str]:
        """Runs that came or went, and that the tracker has yet to see."""
        return self._differing(self._arrivals())

    def _arrivals(self) -> set[str]:
        """Run folders that came or went since the last call."""
        try:
            status = self._root.stat()
            inode, modified_ns = status.st_ino, status.st_mtime_ns
        except OSError:
            inode = modified_ns = 0
        if self._listed_at == (inode, modified_ns):
            return set()
        # A second change within the clock's tick would leave the same time.
        has_settled = time.time_ns() - modified_ns > _CLOCK_TICK_NS
        self._listed_at = (inode, modified_ns) if has_settled else None
        listed = set(list_run_ids(self._root))
        arrivals = self._listed ^ listed
        self._listed = listed
        for run_id in arrivals:
            if self._seen(run_id) is None:
                self.mark_active(run_id)
        return arrivals

    def _differing(self, run_ids: Iterable[str]) -> list[str]:
        return [r for r in run_ids if locate(f"{self._root}/{r}") != self._seen(r)]

    def _check(self, run_ids: Iterable[str]) -> None:
        changed = self._differing(run_ids)
        if changed:
            self._on_changed(changed)

    def _sweep(self) -> None:
        while not self._stop.wait(_SWEEP_SECONDS):
            try:
                arrived = self._arrivals()
            except OSError as error:
                logger.warning("cannot list the runs folder: %s", error.strerror)
                continue
            self._check({*arrived, *self._take_active_runs(), *self._take_old_runs()})

    def _take_active_runs(self) -> list[str]:
        """Also ends a period of counting our own writes."""
        with self._lock:
            oldest = time.time() - _ACTIVE_SECONDS
            self._active_at = {r: at for r, at in self._active_at.items() if at > oldest}
            active = [*self._active_at, *self._own_writes]
            self._written_by_us = {
                run_id
                for run_id, writes in self._own_writes.items()
                if writes >= _OWN_WRITES_TO_UNWATCH
            }
            self._own_writes.clear()
        return active

    def _take_old_runs(self) -> list[str]:
        if not self._unswept:
            self._unswept = deque(self._listed)
        return [self._unswept.pop() for _ in range(min(len(self._unswept), _OLD_RUNS_A_SWEEP))]

    def _listen(self) -> None:
        has_warned = False
        while not self._stop.is_set():
            try:
                self._listen_until_outdated()
            except FileNotFoundError:  # a folder went away while its watch was being set
                self._stop.wait(0.05 if self._root.is_dir() else _SWEEP_SECONDS)
            except Exception as error:  # noqa: BLE001 - the sweep carries on whatever it was
                if not has_warned:
                    logger.warning("file notifications failed (%s); polling instead", _cause(error))
                has_warned = True
                self._stop.wait(_RETRY_SECONDS if isinstance(error, OSError) else 0.1)

    def _listen_until_outdated(self) -> None:
        began = time.monotonic()
        watch = self._choose_watch()
        earliest_restart = began + _WATCH_SECONDS_A_FOLDER * len(watch.run_of_folder)
        step_ms = _ACTIVE_STEP_MS if watch.is_active else _IDLE_STEP_MS
        folders = [str(self._root), *watch.run_of_folder]
        for count, paths in enumerate(self._notifier(folders, self._stop, step_ms)):
            hinted = self._runs_of(paths, watch)
            if count == 0:  # what came before the watch was set
                hinted |= watch.folders.keys() | self._arrivals()
            unwatched = self._find_unwatched(hinted, watch)
            self._check(hinted | unwatched)
            is_outdated = bool(unwatched) or self._circumstances_changed(watch)
            if is_outdated and time.monotonic() > earliest_restart:
                return

    def _choose_watch(self) -> _Watch:
        with self._lock:
            written_by_us = self._written_by_us
            is_active = bool(self._active_at)
            run_ids = [run_id for run_id in self._to_watch if run_id not in written_by_us]
            self._not_yet_watched.clear()
        folders = {run_id: self._folders_of(run_id) for run_id in run_ids}
        run_of_folder = {folder.path: run_id for run_id in run_ids for folder in folders[run_id]}
        return _Watch(self._root.stat().st_ino, folders, run_of_folder, written_by_us, is_active)

    def _find_unwatched(self, hinted: set[str], watch: _Watch) -> set[str]:
        """The runs that should be watched and are not, such as those whose folders changed."""
        moved = [
            run_id
            for run_id in hinted - watch.written_by_us
            if self._folders_of(run_id) != watch.folders.get(run_id, ())
        ]
        for run_id in moved:
            self.mark_active(run_id)
        with self._lock:
            self._not_yet_watched.update(moved)
            return set(self._not_yet_watched)

    def _circumstances_changed(self, watch: _Watch) -> bool:
        return (
            self._written_by_us != watch.written_by_us
            or bool(self._active_at) != watch.is_active
            or self._root.stat().st_ino != watch.root_inode
        )

    def _runs_of(self, paths: Iterable[str], watch: _Watch) -> set[str]:
        run_ids = set()
        for path in paths:
            folder, name = os.path.split(path)
            if folder == str(self._root):
                if is_run_id(name):
                    run_ids.add(name)
            elif run_id := watch.run_of_folder.get(folder) or watch.run_of_folder.get(path):
                run_ids.add(run_id)
        return run_ids

    def _folders_of(self, run_id: str) -> tuple[_Folder, ...]:
        """The folder that holds the run's log or, until there is one, both that could."""
        run = f"{self._root}/{run_id}"
        seen = self._seen(run_id)
        candidates = [os.path.dirname(f"{run}/{seen.name}")] if seen else [run, f"{run}/runtime"]
        folders = []
        for path in candidates:
            try:
                folders.append(_Folder(path, os.lstat(path).st_ino))
            except OSError:
                break
        return tuple(folders)


def _cause(error: Exception) -> object:
    """An OSError's own text would give away a path."""
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    return error
