"""Which earlier failure an error tells of, and how surely."""

import re
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from runlens_stream.explain.calls import text_of
from runlens_stream.explain.metrics import Fields
from runlens_stream.explain.reasons import FILE_NAME, HIDDEN, error_line, error_text, reason_of
from runlens_stream.explain.recoveries import Failure

_SEARCHED_CHARACTERS = 8192
_INNER_ERRORS = 10
_SHORTEST_SENTENCE = 12
_SHORTEST_WORD = 4
_VAGUE = re.compile(
    r"(?:runtime|value|unknown)? ?(?:error|exception)?|fail(?:ed|ure)", re.IGNORECASE
)
_GUARDRAIL = re.compile("guardrail|tripwire", re.IGNORECASE)
_EXCEPTION_CLASS = re.compile(r"[A-Z][a-z]+[A-Z]\w+|Exception")
_BUGS = frozenset(
    {"AttributeError", "IndexError", "KeyError", "NameError", "TypeError", "ZeroDivisionError"}
)


class Evidence(IntEnum):
    NONE = 0
    NAMED = 1  # the error names the same tool, file, argument or code
    ALIKE = 2  # they read the same, but in part hidden
    SAME = 3  # one equals or holds the other


class Match(NamedTuple):
    failure: Failure
    evidence: Evidence
    shared: str | None = None  # what both name


class ReportedError:
    """The error with which a run or a step ended."""

    def __init__(self, data: Fields) -> None:
        self.reason = reason_of(data)
        self.code = text_of(data, ("error_code",))
        caused_by = data.get("caused_by")
        inner = caused_by[:_INNER_ERRORS] if isinstance(caused_by, list) else []
        self._lines = [self.reason or "", *(error_line(str(text)) for text in inner)]
        self._words = " ".join([self.code or "", *self._lines])
        # A traceback also tells of the exceptions before its last.
        self._whole = " ".join((error_text(data) or "")[-_SEARCHED_CHARACTERS:].split())

    @property
    def is_exception(self) -> bool:
        """Whether code raised it, in which case a call that raised it would show the same."""
        return bool(_EXCEPTION_CLASS.fullmatch(self.code or "")) and not self.is_group

    @property
    def is_bug(self) -> bool:
        """Whether it is of a kind that nobody raises on purpose, to give up after a failure."""
        return self.code in _BUGS

    @property
    def is_group(self) -> bool:
        return "ExceptionGroup" in (self.code or "")

    def says(self, pattern: re.Pattern[str]) -> bool:
        return bool(pattern.search(self._words))

    def matches(self, failures: Iterable[Failure]) -> list[Match]:
        """The best first. What was surely recovered, or only cancelled, is no candidate."""
        if self.reason is None:
            return []
        suspects = (f for f in failures if not f.is_surely_recovered and not f.is_cancellation)
        found = [match for match in map(self.match, suspects) if match.evidence]
        return sorted(found, key=_rank, reverse=True)

    def match(self, failure: Failure) -> Match:
        if failure.is_guardrail and failure.event_type == "hook.blocked" and self.says(_GUARDRAIL):
            return Match(failure, Evidence.SAME)
        if failure.reason and (common := self._common_text(failure.reason)):
            if not HIDDEN.search(common):
                return Match(failure, Evidence.SAME)
            if any(map(str.isalpha, HIDDEN.sub("", common))):
                return Match(failure, Evidence.ALIKE)
        if shared := self._shared_name(failure):
            return Match(failure, Evidence.NAMED, shared)
        return Match(failure, Evidence.NONE)

    def _common_text(self, reason: str) -> str | None:
        if reason in self._lines:
            return reason
        if _is_quoted_in(reason, self._words) or _is_quoted_in(reason, self._whole):
            return reason
        return next((line for line in self._lines if _is_quoted_in(line, reason)), None)

    def _shared_name(self, failure: Failure) -> str | None:
        if failure.recovered_by and failure.call.kind != "tool":
            return None
        detail = failure.call.detail or ""
        names = FILE_NAME.findall(f"{failure.reason or ''} {detail} {failure.subject or ''}")
        if not failure.recovered_by:
            if failure.subject and self._names_subject(failure.subject):
                return failure.subject
            values = (pair.partition("=")[2] for pair in detail.split("  "))
            names += [value for value in values if _is_telling(value)]
            if failure.code and self.reason == self.code == failure.code:
                names.append(failure.code)
        usable = (name for name in names if not _VAGUE.fullmatch(name))
        return next((name for name in usable if _has_word(self._words, name)), None)

    def _names_subject(self, name: str) -> bool:
        """A name such as `read` is also a plain word, so it must be marked as a name."""
        if HIDDEN.search(name) or name not in self._words:
            return False
        if not (name.isalpha() and name[1:].islower()):
            return _has_word(self._words, name)
        marks = ("'{}'", '"{}"', "`{}`", "tool {}", "Tool {}", "{} tool", "{} failed")
        return any(_has_word(self._words, mark.format(name)) for mark in marks)


def _rank(match: Match) -> tuple[int, bool, int]:
    return match.evidence, match.failure.recovered_by is None, match.failure.sequence


def _is_quoted_in(text: str, outer: str) -> bool:
    """A few words, such as `not found`, may recur by chance unless they are set off."""
    text = text.rstrip(".")
    if _VAGUE.fullmatch(text):
        return False
    if len(text) >= _SHORTEST_SENTENCE:
        return all(_has_word(outer, piece, cut=" … " in text) for piece in text.split(" … "))
    if len(text) < _SHORTEST_WORD:
        return False
    return outer.rstrip(".").endswith(f": {text}") or f"('{text}')" in outer


def _is_telling(value: str) -> bool:
    return (
        len(value) >= _SHORTEST_WORD
        and value not in ("True", "False", "None")
        and not HIDDEN.search(value)
    )


def _has_word(text: str, word: str, *, cut: bool = False) -> bool:
    if word not in text:
        return False
    return cut or bool(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text))
