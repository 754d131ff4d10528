"""Sanitizing a text that arrives in chunks, by holding back what could still become a secret.

Invariants:
- The pieces that are let go join to the sanitized whole, so none holds any part of a secret.
- Each piece is left as it is when it is sanitized again, alone or after the pieces before it.
- The time is linear: the rules see only the context and what is held, and the longer those are,
  the more must arrive before they look again.
"""

from runlens_stream._support.sequences import shared_start
from runlens_stream.events.limits import KIB
from runlens_stream.events.sanitizing.context import Context
from runlens_stream.events.sanitizing.text import clean_whole
from runlens_stream.events.sanitizing.unsettled import end_of_words, ends_sentence, settled_length

_LONGEST_PIECE = 64 * KIB  # fits an event even if JSON escapes every character
_ALWAYS_EXAMINED = 2 * KIB
_GROWTH = 16  # past that size, one part in so many must be new


class IncrementalSanitizer:
    def __init__(self, folders: tuple[str, ...]) -> None:
        self._folders = folders
        self._chunks: list[str] = []
        self._examined = 0  # how many of them
        self._new_characters = 0
        self._context = Context()  # the end of what was let go
        self._held = ""
        self._released = 0  # characters, once sanitized

    def feed(self, chunk: str) -> list[str]:
        """The pieces that can be let go now. Often there is one, or none."""
        if not chunk:
            return []
        self._chunks.append(chunk)
        self._new_characters += len(chunk)
        old_characters = len(self._context.raw) + len(self._held)
        if self._new_characters * _GROWTH < old_characters - _ALWAYS_EXAMINED:
            return []
        self._held += "".join(self._chunks[self._examined :])
        self._examined = len(self._chunks)
        self._new_characters = 0
        return self._release(end_of_words(self._context.raw + self._held))

    def pause(self) -> list[str]:
        """The model has turned to something else, so a word that ends a sentence is whole."""
        if self._new_characters or not ends_sentence(self._context.raw, self._held):
            return []
        return self._release(len(self._context.raw) + len(self._held))

    def finish(self, chunk: str = "") -> list[str]:
        """The last pieces."""
        whole = clean_whole("".join(self._chunks) + chunk, self._folders)
        return self._pieces(whole[self._released :])

    def _release(self, words_end: int) -> list[str]:
        context = self._context
        text = context.raw + self._held
        words = text[:words_end]
        if len(words) <= len(context.raw):
            return []
        settled = words[: settled_length(words, self._folders)]
        if len(settled) <= len(context.raw):
            return []
        cleaned = clean_whole(settled, self._folders)
        if not cleaned.startswith(context.cleaned):
            return []
        # What is settled may be so only by the words after it, and then it has to wait for them.
        if settled != words and not clean_whole(words, self._folders).startswith(cleaned):
            return []
        news = cleaned[len(context.cleaned) :]
        pieces = self._pieces(news)
        self._held = text[len(settled) :]
        self._released += len(news)
        self._context = Context(settled, cleaned).trimmed(self._folders)
        return pieces

    def _pieces(self, text: str) -> list[str]:
        """Cut where the rules would take a piece for what it is not, like `/a/b` after `GET `."""
        pieces: list[str] = []
        before = self._context.cleaned[-_ALWAYS_EXAMINED:]
        start = 0
        length = _LONGEST_PIECE
        while start < len(text):
            piece = text[start : start + length]
            if start + length < len(text) and (words := end_of_words(piece)) > length // 2:
                piece = piece[:words]
            if pieces or len(piece) < len(text) or not self._stays(piece):
                piece = self._lasting_start(piece, before)
                before = (before + piece)[-_ALWAYS_EXAMINED:]
            pieces.append(piece)
            start += len(piece)
            length = min(_LONGEST_PIECE, max(_ALWAYS_EXAMINED, 2 * len(piece)))
        return pieces

    def _stays(self, piece: str) -> bool:
        return clean_whole(piece, self._folders) == piece

    def _lasting_start(self, piece: str, before: str) -> str:
        """A beginning of `piece` that stays as it is, both alone and after `before`."""
        while len(piece) > 1:
            alone = clean_whole(piece, self._folders)
            if alone != piece:
                same = shared_start(alone, piece)
                piece = piece[: min(max(same, 1), len(piece) - 1)]
            elif clean_whole(before + piece, self._folders).endswith(piece):
                break
            else:
                piece = piece[: len(piece) * 3 // 4]
        return piece
