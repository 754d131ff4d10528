"""A block that only looks at the exception which leaves it."""

from collections.abc import Callable


class Leaving:
    """Not `contextmanager`, which sets an exception's traceback, and so replaces a frozen one."""

    def __init__(self, on_leave: Callable[[BaseException | None], object]) -> None:
        self._on_leave = on_leave

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._on_leave(error)
