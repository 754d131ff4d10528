"""The end of a streamed text, by which its next chunk is sanitized."""

from typing import NamedTuple

from runlens_stream._support.sequences import shared_start
from runlens_stream.events.sanitizing.paths import EXTERNAL_PATH
from runlens_stream.events.sanitizing.shapes import open_pem_block
from runlens_stream.events.sanitizing.text import clean_whole
from runlens_stream.events.sanitizing.unsettled import start_of_context
from runlens_stream.events.sanitizing.unsettled_names import REACH
from runlens_stream.events.sanitizing.values import REDACTED

_LONGEST = 2048
_KEPT_END = 512

# What goes on hiding the rest of a word, in place of one that is known only as its marker.
_STAND_INS = {REDACTED: " password=Zq8Lr3mX0vTb7KdW", EXTERNAL_PATH: " /home/a/b"}


class Context(NamedTuple):
    """`raw` may hold secrets, so it is never stored."""

    raw: str = ""
    cleaned: str = ""  # the same, sanitized

    def trimmed(self, folders: tuple[str, ...]) -> "Context":
        """Without what no rule needs any more."""
        if len(self.raw) < 2 * REACH:
            return self
        start = start_of_context(self.raw)
        if start < REACH // 2:
            return self
        # So that the rest is taken neither for a whole path, nor for a line if it is none.
        lead = ".\n" if self.raw[start - 1] == "\n" else ". "
        raw = lead + self.raw[start:]
        cleaned = clean_whole(raw, folders)
        if not self.cleaned.endswith(cleaned[len(lead) :]):  # it would begin inside a secret
            return self
        return Context(raw, cleaned)

    def follow(self, chunk: str, folders: tuple[str, ...]) -> tuple[str, "Context"]:
        """What may be shown of a chunk that cannot be held back, and the context after it."""
        raw = self.raw + chunk
        cleaned = clean_whole(raw, folders)
        news = _news(self.cleaned, cleaned, chunk)
        if chunk.endswith(REDACTED) and open_pem_block(raw) is not None:
            # It has been sanitized before, so its END line is hidden too and will never come.
            return news, Context(REDACTED, REDACTED)
        return news, Context(raw, cleaned).trimmed(folders)._bounded(folders)

    def follow_stored(self, text: str, folders: tuple[str, ...]) -> "Context":
        """The context after a chunk that another process has sanitized."""
        for marker, stand_in in _STAND_INS.items():
            if text.endswith(marker):
                text = text.removesuffix(marker) + stand_in
        news, after = self.follow(text, folders)
        if not news:  # that process has seen the end of a secret, which we have not
            news, after = Context().follow(text, folders)
        return after

    def _bounded(self, folders: tuple[str, ...]) -> "Context":
        """A long key, value or table loses its middle: its beginning says what it is."""
        if len(self.raw) <= _LONGEST:
            return self
        start = self.raw[: 2 * _KEPT_END]
        end = self.raw[-_KEPT_END:]
        if "\n" in start[_KEPT_END:] and "\n" in end[:-REACH]:
            start = start[: start.rindex("\n")]
            end = end[end.index("\n") :]
        return Context(start + end, clean_whole(start + end, folders))


def _news(before: str, after: str, chunk: str) -> str:
    """The part of `after`, a sanitized text, that stands for its last `chunk`."""
    if after.startswith(before):
        return after[len(before) :]
    if after.endswith(chunk):
        return chunk
    # The chunk has shown earlier text to be a secret. All from its marker on is new, unless the
    # end of the earlier text follows that.
    same = shared_start(before, after)
    for marker in _STAND_INS:
        if (start := after.find(marker, max(0, same - len(marker) + 1), same + len(marker))) >= 0:
            same = min(same, start)
    for length in (32, 8, 3):
        if len(before) - length > same and (start := after.find(before[-length:], same)) >= 0:
            return after[start + length :]
    return after[same:]
