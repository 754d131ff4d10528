"""Feeding an answer's bytes to its reader, however they are cut."""

from pydantic_core import from_json

from runlens_stream.integrations.wire.dialect import Dialect, OnChunk


class WholeBody:
    """One JSON document."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._chunks: list[bytes] = []

    def feed(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    def end(self) -> None:
        self._dialect.has_ended = True
        try:
            document = from_json(b"".join(self._chunks))
        except ValueError:  # the SDK says so, or hands the text over
            return
        if isinstance(document, dict):
            self._dialect.body = document


class EventStream:
    """Server-sent events, each of which holds one JSON document."""

    def __init__(self, dialect: Dialect, on_chunk: OnChunk) -> None:
        self.has_events = False
        self._dialect = dialect
        self._on_chunk = on_chunk
        self._unfinished: list[bytes] = []
        self._data: list[bytes] = []

    def feed(self, chunk: bytes) -> None:
        self._unfinished.append(chunk)
        if b"\n" not in chunk:
            return
        *lines, rest = b"".join(self._unfinished).split(b"\n")
        self._unfinished = [rest]
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(line[5:])
            elif self._data and line in (b"", b"\r"):
                self._dispatch()

    def end(self) -> None:
        self.feed(b"\n\n")

    def _dispatch(self) -> None:
        data = b"\n".join(self._data)
        self._data = []
        self.has_events = True
        try:
            event = from_json(data)
        except ValueError:
            self._dialect.has_ended |= data.strip() == b"[DONE]"
            return
        if isinstance(event, dict):
            self._dialect.add_event(event, self._on_chunk)
