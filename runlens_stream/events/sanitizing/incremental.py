"""Sanitizing a text that arrives in chunks."""

import re

from runlens_stream.events.sanitizing.routes import Expected
from runlens_stream.events.sanitizing.text import clean_text

_PROSE = re.compile(r"(?:(?![a-z]*(?:pass|key|token|secret|bearer))[A-Z]?[a-z]{1,9}[,.!?]?\s+)*+")


class IncrementalSanitizer:
    """The pieces that `feed` and `finish` return join to the sanitized whole."""

    def __init__(self, folders: tuple[str, ...]) -> None:
        self._folders = folders
        self._text = ""
        self._released = 0

    def feed(self, chunk: str) -> list[str]:
        self._text += chunk
        prose = _PROSE.match(self._text, self._released)
        assert prose
        self._released = prose.end()
        return [prose[0]] if prose[0] else []

    def finish(self, chunk: str = "") -> list[str]:
        rest = clean_text(self._text + chunk, self._folders, Expected.ANYTHING)[self._released :]
        return [rest] if rest else []
