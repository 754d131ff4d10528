"""Which call the running code is inside of.

A context variable holds it, which tasks inherit. Servers resume a generator in a fresh context
for each item, so a block that a generator holds open is also known by that generator's frame.
Nothing here guesses: code that is inside no call by these rules has none.
"""

import inspect
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from types import FrameType
from typing import TYPE_CHECKING

from runlens_stream.integrations.recording.leaving import Leaving

if TYPE_CHECKING:
    from runlens_stream.integrations.recording.calls import LiveCall

_current: ContextVar["LiveCall | None"] = ContextVar("runlens_call", default=None)
_held_by_generators: dict[FrameType, "LiveCall"] = {}

_ENTERING = ("__enter__", "enter_context")


def current_call() -> "LiveCall | None":
    """The innermost call that this thread or task is in."""
    call = _still_open(_current.get())
    held = _held_on_this_stack() if _held_by_generators else None
    if held and held not in enclosing(call):
        return held
    return call


def current_run_id() -> str | None:
    """The id of the recorded or watched run that the caller is inside of, if any."""
    call = current_call()
    run = call and call.find_run()
    return run.run_id if run else None


def enclosing(call: "LiveCall | None") -> Iterator["LiveCall"]:
    """The call, and the open calls that were current when it began, from the inside out."""
    while call := _still_open(call):
        yield call
        call = call.outer


def make_current(call: "LiveCall") -> None:
    """Until it closes. Frameworks often end a call in another context than they began it in."""
    call.outer = current_call()
    _current.set(call)


def inside(call: "LiveCall | None") -> Leaving:
    """Make a call current, from now to the end of the `with` block."""
    token = _current.set(call)
    return Leaving(lambda _: _current.reset(token))


def hold_in_generators(call: "LiveCall", frame: FrameType | None) -> list[FrameType]:
    """If `frame` enters a block on behalf of generators, keep the call current in them."""
    generators = []
    while frame:
        if frame.f_code.co_flags & inspect.CO_GENERATOR:
            generators.append(frame)
            _held_by_generators[frame] = call
            if not (frame.f_back and frame.f_back.f_code.co_name in _ENTERING):
                break  # otherwise it is a context manager, and its user holds the block
        elif frame.f_code.co_name not in _ENTERING:
            break
        frame = frame.f_back
    return generators


def release_generators(generators: list[FrameType]) -> None:
    """Once the call has closed: each is left with the block around it, if it holds that too."""
    for frame in generators:
        call = _still_open(_held_by_generators.pop(frame, None))
        holder = next((each for each in enclosing(call) if frame in each.generators), None)
        if holder:
            _held_by_generators[frame] = holder
    generators.clear()


def _held_on_this_stack() -> "LiveCall | None":
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if call := _held_by_generators.get(frame):
            return _still_open(call)
        frame = frame.f_back
    return None


def _still_open(call: "LiveCall | None") -> "LiveCall | None":
    while call and call.is_closed:
        call = call.outer
    return call
