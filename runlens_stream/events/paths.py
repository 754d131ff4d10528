"""Hiding file paths, which give away user names and the layout of a machine."""

import posixpath
import re

from runlens_stream.events.secrets import REDACTED

EXTERNAL_PATH = "[EXTERNAL_PATH]"

_STOP = r"""\s"'`<>|,;:()\[\]{}，。；：）"""  # noqa: RUF001 - Chinese punctuation ends a path too
_PLAIN = rf"[^{_STOP}]"
_NAME = rf"[^{_STOP}/\\]"
# Folders such as "Jo Smith" and "Program Files (x86)" continue past a space.
_SPACED_FOLDER = rf"(?: [A-Z]{_NAME}{{0,40}}+| \(x86\)){{1,3}}[/\\]"
_REST = rf"(?:{_PLAIN}++|{_SPACED_FOLDER})*+"
_ROOT = rf"(?:file://+|~[\w.-]{{0,32}}[/\\]|[A-Za-z]:[/\\]|\\\\(?=[\w.?$-]{{1,64}}\\)|/(?={_NAME})(?!\*))"
_WELL_KNOWN_ROOT = r"/(?:home|Users|root|tmp|var|etc|usr|opt|mnt|srv|data)/"
_BOUNDARY = r"(?<![\w/\\.~)\]}<*%$-])"
_PATH = re.compile(
    rf"""(?P<kept>(?<![\w+.-])(?!file:)[A-Za-z][\w+.-]{{1,31}}://[^\s"'<>]*+"""
    r"|\b(?:GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS|WS) /\S*+)"
    rf"""|(?<=["'`]){_ROOT}[^"'`\n:;|<>]{{0,512}}+(?=["'`])"""
    rf"|{_BOUNDARY}{_ROOT}{_REST}"
    # After unspaced text, an escaped newline or a compiler flag, only a sure sign counts.
    rf"|(?:(?<=[^\x00-\x7f])|(?<=\\[nt])|(?<= -[A-Za-z])|(?<=<))"
    rf"(?:{_WELL_KNOWN_ROOT}|[A-Z]:\\){_REST}"
    rf"|(?<![\w./\\~)\]-])(?P<env>(?:[\w.-]++[/\\])*+\.env(?:\.[\w-]++)*+)(?![\w-])"
)
_SIMPLE_PATH = re.compile(r"/[\w.-][\w./-]*\w")
_WHOLE_PATH = re.compile(rf"{_ROOT}(?:[^\s:;|<>]| (?![/~ -]))*+")
_ENDS_LIKE_A_PATH = re.compile(r"[/\\]\S*\Z|\w\.\w{1,5}\Z")
_ENV_FILE = re.compile(r"(?:\A|[/\\])\.env(?:\.[^/\\]*)?\Z")


def hide_paths(text: str, run_dir: str | None) -> str:
    """Make paths inside `run_dir` relative, and replace other absolute paths and `.env` files."""
    if _SIMPLE_PATH.fullmatch(text):  # the usual case, and quick to tell
        return _hide(text, run_dir)
    if " " in text and _WHOLE_PATH.fullmatch(text):
        last_word = text.rpartition(" ")[2]
        if _ENDS_LIKE_A_PATH.search(last_word[-64:]):
            return _hide(text, run_dir)
    if run_dir and run_dir in text:
        # The run's folder may hold characters that would end any other path.
        own = re.compile(rf"{_BOUNDARY}{re.escape(run_dir)}(?!{_NAME}){_PLAIN}*+")
        text = own.sub(lambda match: _hide(match[0], run_dir), text)

    def replace(match: re.Match[str]) -> str:
        if match["kept"]:
            return match[0]
        if match["env"]:
            return REDACTED
        path = match[0].rstrip(".!?\\") or match[0]
        return _hide(path, run_dir) + match[0][len(path) :]

    return _PATH.sub(replace, text)


def _hide(path: str, run_dir: str | None) -> str:
    if ".env" in path and _ENV_FILE.search(path[-300:]):
        return REDACTED
    if run_dir and posixpath.basename(run_dir) in path:
        resolved = posixpath.normpath(path)
        if resolved == run_dir:
            return "."
        if resolved.startswith(run_dir + "/"):
            return resolved[len(run_dir) + 1 :]
    return EXTERNAL_PATH
