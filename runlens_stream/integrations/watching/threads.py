"""Carrying the current call into thread pools.

Only from the code that hands a job over to that job. A plain thread inherits nothing: it may be a
worker that one user's run happened to start, and that serves all the others.
"""

import concurrent.futures
from collections.abc import Callable
from functools import partial
from typing import Any

from wrapt import register_post_import_hook, wrap_function_wrapper

from runlens_stream.integrations.recording.calls import LiveCall
from runlens_stream.integrations.recording.context import current_call, inside

_POOL_METHODS = (
    *("apply_async", "imap", "imap_unordered"),
    *("map", "map_async", "starmap", "starmap_async"),
)


def follow_thread_pools() -> None:
    wrap_function_wrapper("concurrent.futures", "ThreadPoolExecutor.submit", _hand_over)
    register_post_import_hook(_follow_multiprocessing, "multiprocessing.pool")


def _follow_multiprocessing(pool: Any) -> None:
    for method in _POOL_METHODS:
        wrap_function_wrapper(pool.ThreadPool, method, _hand_over)


def _hand_over(submit: Callable[..., Any], pool: object, args: Any, kwargs: Any) -> Any:
    # An InterpreterPoolExecutor is a thread pool too, but pickles its jobs.
    if not args or isinstance(pool, getattr(concurrent.futures, "InterpreterPoolExecutor", ())):
        return submit(*args, **kwargs)
    # Also with no call, so that none which an earlier job left open takes this one in.
    return submit(partial(_work_inside, current_call(), args[0]), *args[1:], **kwargs)


def _work_inside(
    call: LiveCall | None, job: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    with inside(call):
        return job(*args, **kwargs)
