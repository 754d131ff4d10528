"""A model's answer, as it is written, turned into `llm.delta` events.

Invariants:
- With `capture`, the texts of one kind join to the sanitized whole of that kind's chunks, and
  `characters` is the length of that join so far. Without, it counts the chunks' characters.
- `send` is called for one delta at a time, in order, and never once `close` has returned.
- After the first delta, the agent's thread only queues a chunk. The timer's thread does the rest.
- Nothing raises into the agent, and a forked child sends nothing for its parent's call.
"""

import logging
import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from runlens_stream.events.sanitizing.incremental import IncrementalSanitizer
from runlens_stream.events.sanitizing.paths import own_folders
from runlens_stream.integrations.recording.termination import shielded
from runlens_stream.integrations.recording.timer import timer

JOIN_SECONDS = 0.05
PROGRESS_SECONDS = 1.0

_NO_TEXT = ""  # the kind of a chunk that only shows progress

logger = logging.getLogger("runlens_stream")


class LiveText:
    """One model call's deltas. `send(data)` records one `llm.delta`, and any thread may call it.

    `run_dir` and `workspace` are absolute, and are those that the call's ending is sanitized with.
    """

    def __init__(
        self,
        send: Callable[[dict[str, Any]], object],
        *,
        capture: bool,
        workspace: str | None = None,
        run_dir: str | None = None,
    ) -> None:
        self._send = send
        self._capture = capture
        self._folders = own_folders(run_dir, workspace)
        self._interval = JOIN_SECONDS if capture else PROGRESS_SECONDS
        self._chunks: deque[tuple[str, str]] = deque()
        self._sanitizers: dict[str, IncrementalSanitizer] = {}
        self._characters: dict[str, int] = {}
        self._kind = "text"  # of the latest text
        self._is_writing = False  # whether the latest chunk was that text
        self._sent_at = -math.inf
        self._due_at = -math.inf  # of the next flush
        self._is_scheduled = False
        self._is_closed = False
        self._process = os.getpid()
        self._lock = threading.RLock()

    def add(self, kind: str, chunk: str) -> None:
        """Take the next stretch of `text` or `reasoning`."""
        if self._is_closed or not isinstance(chunk, str):
            return
        self._chunks.append((kind, chunk))
        if not self._is_scheduled:
            self._schedule()

    def progress(self) -> None:
        """The model has sent something that is no text, such as part of a tool's arguments."""
        self.add(_NO_TEXT, "")

    def close(self) -> None:
        """Send what is held. Call it before the call's ending is recorded."""
        self._flush(is_last=True)

    def _schedule(self) -> None:
        is_first = self._due_at == -math.inf
        if is_first or (not self._set_timer() and time.monotonic() >= self._due_at):
            self._flush()

    def _set_timer(self) -> bool:
        """False if the process can start no thread. A later chunk then has to do the flush."""
        self._is_scheduled = True  # before the timer's thread can reset it
        if timer.call_at(self._due_at, self._flush):
            return True
        self._is_scheduled = False
        return False

    @shielded
    def _flush(self, is_last: bool = False) -> None:
        if self._process != os.getpid():  # the lock may have been held at the fork
            self._is_closed = True
            return
        with self._lock:
            if self._is_closed:
                return
            self._is_closed = is_last
            try:
                if is_last or time.monotonic() >= self._due_at:  # two threads may set the timer
                    self._send_deltas(is_last)
            except Exception:
                logger.exception("the live text of a model call could not be recorded")
            self._is_scheduled = False
            if self._chunks and not is_last:  # they came meanwhile, and found a flush scheduled
                self._set_timer()

    def _send_deltas(self, is_last: bool) -> None:
        now = time.monotonic()
        self._due_at = now + self._interval
        is_progress_due = now >= self._sent_at + PROGRESS_SECONDS and bool(self._chunks)
        texts = self._take_texts()
        if self._capture:
            deltas = self._sanitized(texts, is_last)
        else:
            deltas = []
            for kind, text in texts.items():
                self._count(kind, text)
        if not deltas and is_progress_due:
            deltas = [self._delta(self._kind, "")]
        if deltas:
            self._sent_at = now
        for delta in deltas:
            self._send(delta)

    def _take_texts(self) -> dict[str, str]:
        chunks: dict[str, list[str]] = {}
        for _ in range(len(self._chunks)):
            kind, chunk = self._chunks.popleft()
            self._is_writing = kind != _NO_TEXT
            if self._is_writing:
                self._kind = kind
                chunks.setdefault(kind, []).append(chunk)
        return {kind: "".join(parts) for kind, parts in chunks.items()}

    def _sanitized(self, texts: dict[str, str], is_last: bool) -> list[dict[str, Any]]:
        for kind in texts:
            if kind not in self._sanitizers:
                self._sanitizers[kind] = IncrementalSanitizer(self._folders)
        deltas = []
        for kind, sanitizer in self._sanitizers.items():
            text = texts.get(kind, "")
            pieces = sanitizer.finish(text) if is_last else sanitizer.feed(text)
            if not is_last and not (self._is_writing and kind == self._kind):
                pieces += sanitizer.pause()
            deltas += [self._delta(kind, piece) for piece in pieces]
        return deltas

    def _delta(self, kind: str, text: str) -> dict[str, Any]:
        data: dict[str, Any] = {"kind": kind, "characters": self._count(kind, text)}
        if self._capture:
            data["text"] = text
        return data

    def _count(self, kind: str, text: str) -> int:
        self._characters[kind] = self._characters.get(kind, 0) + len(text)
        return self._characters[kind]
