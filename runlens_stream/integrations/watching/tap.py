"""Showing an exchange the streamed answer that its reader reads, on one httpx response."""

import contextlib
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Any

from runlens_stream.integrations.steps import StepError
from runlens_stream.integrations.watching.exchange import Exchange
from runlens_stream.integrations.watching.tracer import Tracer

_METHODS = ("iter_bytes", "aiter_bytes", "close", "aclose")


class Tap:
    """It stands in for the response's own methods until the answer has ended."""

    def __init__(self, tracer: Tracer, exchange: Exchange, response: Any) -> None:
        self._tracer = tracer
        self._exchange = exchange
        self._response = response
        self._class = type(response)
        self._is_reading = False  # httpx closes a response before it tells the reader why
        self._finalizer = weakref.finalize(response, _on_dropped, tracer, exchange)
        for name in _METHODS:
            setattr(response, name, getattr(self, name))

    def iter_bytes(self, *args: Any, **kwargs: Any) -> Iterator[bytes]:
        return self._read(self._class.iter_bytes(self._response, *args, **kwargs))

    def aiter_bytes(self, *args: Any, **kwargs: Any) -> AsyncIterator[bytes]:
        return _AsyncChunks(self, self._class.aiter_bytes(self._response, *args, **kwargs))

    def close(self) -> None:
        self._closing()
        self._class.close(self._response)

    def aclose(self) -> Any:
        self._closing()
        return self._class.aclose(self._response)

    def await_chunk(self) -> None:
        self._is_reading = True

    def take_chunk(self, chunk: bytes) -> None:
        self._is_reading = False
        with self._tracer.guard():
            self._exchange.feed(chunk)

    def take_error(self, error: BaseException) -> None:
        if isinstance(error, StopIteration | StopAsyncIteration):
            self._end(self._exchange.body_ended)
        else:
            self._end(partial(self._exchange.end, StepError.of(error)))

    def _read(self, chunks: Any) -> Iterator[bytes]:
        with contextlib.closing(chunks):
            while True:
                self.await_chunk()
                try:
                    chunk = next(chunks)
                except BaseException as error:
                    self.take_error(error)
                    if isinstance(error, StopIteration):
                        return
                    raise
                self.take_chunk(chunk)
                yield chunk

    def _closing(self) -> None:
        if not self._is_reading:
            self._end(self._exchange.reader_left)

    def _end(self, ending: Callable[[], None]) -> None:
        self._finalizer.detach()
        for name in _METHODS:
            vars(self._response).pop(name, None)
        with self._tracer.guard():
            ending()


def _on_dropped(tracer: Tracer, exchange: Exchange) -> None:
    with tracer.guard():
        exchange.reader_left()


class _AsyncChunks:
    """Not a generator: closing one that is nested in another races with asyncio finalizing it."""

    def __init__(self, tap: Tap, chunks: Any) -> None:
        self._tap = tap
        self._chunks = chunks

    def __aiter__(self) -> "_AsyncChunks":
        return self

    async def __anext__(self) -> bytes:
        self._tap.await_chunk()
        try:
            chunk: bytes = await anext(self._chunks)
        except BaseException as error:
            self._tap.take_error(error)
            raise
        self._tap.take_chunk(chunk)
        return chunk

    def __getattr__(self, name: str) -> Any:
        return getattr(self._chunks, name)
