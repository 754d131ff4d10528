"""SIGTERM, which has to reach the runs without changing what it does to the program.

Invariants:
- Our handler is in place only while a run is open. Python runs a handler late if the main thread
  is in a long C call, and the spool keeps the events without one.
- It stands in front of what the program has chosen, and then does just that: it calls the
  program's handler, or dies of the signal. An ignored signal, or a C handler, is left alone.
- It never acts while the main thread is in a `shielded` call, where it may hold a recorder's
  locks. The signal is put off until that returns. The stack tells, and not a counter, which a
  KeyboardInterrupt could leave wrong for good.
"""

import _signal  # type: ignore[import-not-found]
import contextlib
import inspect
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable
from functools import partial, wraps
from types import FrameType
from typing import Any, ParamSpec, Protocol, TypeVar

from runlens_stream.explain.failures import TERMINATED
from runlens_stream.integrations.steps import CANCELLATIONS, StepError

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class Listener(Protocol):
    def note_signal(self, number: int) -> None:
        """The process may live on."""

    def terminate(self) -> None:
        """The process dies when this returns."""


def termination_error() -> StepError:
    return StepError(TERMINATED, "the agent's process was stopped by SIGTERM")


def shielded(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """For whatever takes a recorder's locks. Other threads stop here once the process is dying."""

    @wraps(function)
    def call(*arguments: Parameters.args, **options: Parameters.kwargs) -> Result:
        if sigterm.is_dying and not sigterm.in_main_thread():
            threading.Event().wait()
        try:
            return _behind_shield(function, arguments, options)
        finally:
            if sigterm.put_off:
                sigterm.act_if_safe()

    return call


def _behind_shield(function: Callable[..., Result], arguments: Any, options: Any) -> Result:
    return function(*arguments, **options)


class _Handler:
    def __init__(self, previous: Any) -> None:
        self.previous = previous

    def __call__(self, number: int, frame: FrameType | None) -> None:
        # A later handler that calls the one before it would have found none to call. And the
        # kernel ignores the signal for a container's first process, unless that has a handler.
        is_fatal = signal.getsignal(signal.SIGTERM) is self and os.getpid() != 1
        sigterm.put_off.append(partial(self.act, number, frame, is_fatal))
        sigterm.act_if_safe()

    def act(self, number: int, frame: FrameType | None, is_fatal: bool) -> None:
        sigterm.announce()
        if callable(self.previous):
            self.previous(number, frame)
        elif is_fatal:
            sigterm.die()


class _Sigterm:
    def __init__(self) -> None:
        self._reset()
        self._forking = threading.local()
        os.register_at_fork(
            before=self._block, after_in_parent=self._unblock, after_in_child=self._reset_in_child
        )

    def _reset(self) -> None:
        self.put_off: list[Callable[[], None]] = []
        self.is_dying = False
        self._main_thread = threading.main_thread().ident
        self._listeners: dict[Listener, None] = {}
        self._received_at = 0.0

    def listen(self, listener: Listener) -> None:
        self._listeners[listener] = None
        self.stay_in_front()

    def stop_listening(self, listener: Listener) -> None:
        self._listeners.pop(listener, None)
        if not self._listeners and self.in_main_thread():
            self._step_aside()

    def stay_in_front(self) -> None:
        """Call it often: the program may set a handler of its own at any time."""
        # `signal.getsignal` first tries to make the handler an enum: a sixth of an emit's time.
        if self._listeners and type(_signal.getsignal(_signal.SIGTERM)) is not _Handler:
            self.install()

    def install(self) -> None:
        """Only the main thread can, so it may do this ahead of a run that another will begin."""
        if self.is_dying or not self.in_main_thread():
            return
        current = signal.getsignal(signal.SIGTERM)
        if not isinstance(current, _Handler) and current not in (signal.SIG_IGN, None):
            with contextlib.suppress(ValueError):  # not the main interpreter, as under mod_wsgi
                signal.signal(signal.SIGTERM, _Handler(current))

    def has_caused(self, error: BaseException, since: float) -> bool:
        """Whether this is how the program's handler ends a step that began at `since`."""
        is_exit = isinstance(error, SystemExit) and bool(error.code)
        if self._received_at >= since and (is_exit or isinstance(error, CANCELLATIONS)):
            return True
        return any(_handles_sigterm(frame) for frame, _ in traceback.walk_tb(error.__traceback__))

    def act_if_safe(self) -> None:
        frames = traceback.walk_stack(inspect.currentframe())
        is_shielded = any(frame.f_code is _behind_shield.__code__ for frame, _ in frames)
        while self.put_off and self.in_main_thread() and not is_shielded:
            self.put_off.pop()()

    def announce(self) -> None:
        self._received_at = time.time()
        for listener in list(self._listeners):
            listener.note_signal(signal.SIGTERM)

    def die(self) -> None:
        if self.is_dying:  # `timeout` sends it twice: to the process, and to its group
            return
        self.is_dying = True
        try:
            for listener in list(self._listeners):
                listener.terminate()
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
            signal.raise_signal(signal.SIGTERM)

    def in_main_thread(self) -> bool:
        return threading.get_ident() == self._main_thread

    def _step_aside(self) -> None:
        current = signal.getsignal(signal.SIGTERM)
        if isinstance(current, _Handler) and not self.is_dying:
            signal.signal(signal.SIGTERM, current.previous)

    def _reset_in_child(self) -> None:
        self._reset()
        self._step_aside()
        self._unblock()

    def _block(self) -> None:
        """Python forgets what a handler caught just after a fork, and the child would live on."""
        self._forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    def _unblock(self) -> None:
        if signal.SIGTERM not in self._forking.mask:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


def _handles_sigterm(frame: FrameType) -> bool:
    if frame.f_code is _Handler.act.__code__:
        return True
    # A handler that was set after the last event has none of ours in front of it.
    if frame.f_code is not getattr(signal.getsignal(signal.SIGTERM), "__code__", None):
        return False
    values = list(frame.f_locals.values())
    values += [value[0] for value in values if type(value) is tuple and value]  # as in `*args`
    return any(type(value) is int and value == signal.SIGTERM for value in values)


sigterm = _Sigterm()
