"""What an event says went wrong, on one line."""

import re
from collections.abc import Mapping
from typing import Any

_REASON_KEYS = ("error_message", "error", "reason", "error_code")

HIDDEN = re.compile(r"\[(?:REDACTED|EXTERNAL_PATH|TRUNCATED)[^\]]{0,60}\]?")
"""What the sanitizer leaves in place of a value. Two of these need not stand for the same."""

FILE_NAME = re.compile(r"(?<![\w.-])[\w-]{2,100}(?:\.[\w-]{1,40}){0,4}\.[a-z][a-z\d]{1,7}\b(?!\()")
"""A file's name, or a host's."""

_LINE_CHARACTERS = 300
_PYTHON_FRAME = re.compile(r' *File "[^"]*", line \d')
_GROUP_MARGIN = re.compile(r"^ *(?:\| ?|\+[-+].*)", re.MULTILINE)  # of an ExceptionGroup
_OTHER_FRAME = re.compile(r"^[ \t]+at \S.*", re.MULTILINE)  # JavaScript, Java and .NET
_HELP_LINK = re.compile(r"For (?:further information|troubleshooting,) visit:? https://\S+")
_QUOTED = re.compile(r"'[^']*'")


def error_text(data: Mapping[str, Any]) -> str | None:
    """An event's error, whole."""
    for key in _REASON_KEYS:
        value = data.get(key)
        if isinstance(value, dict):
            value = value.get("message")
        if type(value) is int:
            return str(value)
        if type(value) is str and value.strip():
            return value
    return None


def reason_of(data: Mapping[str, Any]) -> str | None:
    """An event's error as it is shown: one line of at most 300 characters."""
    text = error_text(data)
    if text is None:
        return None
    if data.get("error_code") == "KeyError" and _QUOTED.fullmatch(text):
        text = f"KeyError: {text}"  # its message is only the key
    return error_line(text)


def error_line(text: str) -> str:
    """Of a traceback, the exception at its end. Of a long text, both ends."""
    line = " ".join(_HELP_LINK.sub("", _without_frames(text)).split())
    if len(line) <= _LINE_CHARACTERS:
        return line
    half = _LINE_CHARACTERS // 2 - 2
    return f"{line[:half]} … {line[-half:]}"


def _without_frames(text: str) -> str:
    if "Traceback (most recent call last)" not in text and 'File "' not in text:
        return _OTHER_FRAME.sub("", text).strip() or text
    plain = text
    if "\n" not in text:  # a traceback inside a repr or JSON
        plain = text.replace("\\n", "\n").replace('\\"', '"')
    lines = _GROUP_MARGIN.sub("", plain).splitlines()
    frames = [
        n for n, line in enumerate(lines) if _PYTHON_FRAME.match(line) or "Traceback (" in line
    ]
    if not frames:
        return text
    for number in range(frames[-1] + 1, len(lines)):
        if lines[number][:1].strip():  # a frame's source lines are indented
            return "\n".join(lines[number:])
    return text.strip().splitlines()[-1]
