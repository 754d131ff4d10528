"""Hiding file paths, which give away user names and the layout of a machine."""

import posixpath
import re
from collections.abc import Callable, Iterator
from functools import lru_cache

from runlens_stream.events.sanitizing.routes import (
    NEVER_A_ROUTE,
    SYSTEM_ROOTS,
    Expected,
    has_file_ending,
    is_on_the_host,
)
from runlens_stream.events.sanitizing.values import REDACTED

EXTERNAL_PATH = "[EXTERNAL_PATH]"

# Chinese, Japanese and Thai with their punctuation: a word need not end in a space there.
UNSPACED = r"\u0e00-\u0eff\u3001-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uffef"

_CONTEXT = 32  # characters on either side of a path
_STOP = r"""\s"'`<>|,;:()\[\]{}，。；：）\x1b"""  # noqa: RUF001 - Chinese punctuation ends a path too
_PLAIN = rf"[^{_STOP}]"
_NAME = rf"[^{_STOP}/\\]"
# Folders such as "Jo Smith" and "Program Files (x86)" continue past a space.
_SPACED_FOLDER = rf"(?: [A-Z]{_NAME}{{0,40}}+| \(x86\)){{1,3}}[/\\]"
_PARAMETER = r"(?<=/)(?:[\[{(][\w.,-]{1,64}+[\]})]|:(?=[a-z])|<[\w:]{1,64}+>)"  # [id], {a,b}, :id
_REST = rf"(?:{_PLAIN}++|{_SPACED_FOLDER}|{_PARAMETER})*+"
_ROOT = (
    r"(?:file://+|~(?:[a-z][\w.-]{0,32})?(?:/|\\(?=[\w.]))|[A-Za-z]:/(?!/)"
    r"|[C-E]:\\|[A-Za-z]:\\(?:(?![nt])|(?=\w{2,64}+[\\.]\w))"  # but not "A:\nyes"
    rf"|\\\\(?=(?:[\w.$-]{{3,64}}|[?.])\\\w)|/(?={_NAME})(?!\*))"
)
_BOUNDARY = r"(?<![\w/\\.~)\]}<*%$-])"
# After unspaced text, an escaped newline or a compiler flag, only a sure sign counts.
_TIGHT = r"(?:(?<=[^\x00-\x7f])|(?<=\\[nt])|(?<= -[A-Za-z])|(?<=<)|(?<=:-)|(?<=\n-)|(?<=\A-))"
# A sentence without spaces is not taken for the name of the first folder.
_AFTER_UNSPACED = rf"(?<=[{UNSPACED}])(?=[\w./\\-]{{0,128}}?[/\\]\.env)"
_ENV_START = rf"(?![{UNSPACED}])(?:(?<![\w./\\~)\]-])|{_AFTER_UNSPACED})"
_ENV_FOLDER = rf"(?:(?<=[/\\])[\w.-]++|(?:[^\W{UNSPACED}]|[.-])++|(?<=[{UNSPACED}]))"
_PATH = re.compile(
    # Only for speed: nothing else starts inside a word.
    rf"(?:(?<![^\W{UNSPACED}])(?=\S)|(?=/|.:))(?:"
    rf"""(?P<kept>(?<![\w+.-])(?!file:|sqlite:|unix:)[A-Za-z][\w+.-]{{1,31}}://[^\s"'<>]*+"""
    r"|\b(?:GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS|WS) /(?!(?:home|Users)/\w+/)\S*+)"
    rf"""|(?<=["'`]){_ROOT}[^"'`\n:;|<>]{{0,512}}+(?=["'`])"""
    rf"|{_BOUNDARY}{_ROOT}{_REST}"
    rf"|(?:{_TIGHT}|(?<=://)|(?<=:///))(?:/(?:{SYSTEM_ROOTS}|data)/|[A-Z]:\\){_REST}"
    rf"|{_ENV_START}(?P<env>(?:{_ENV_FOLDER}[/\\])*+\.env(?:\.[\w-]++)*+)(?![\w-]))"
)
_SIMPLE_PATH = re.compile(r"/[\w.-][\w./-]*\w")
_WHOLE_PATH = re.compile(rf"{_ROOT}(?:[^\s:;|<>]| (?![/~ -]))*+")
_ENDS_LIKE_A_PATH = re.compile(r"[/\\]\S*\Z|\w\.\w{1,5}\Z")
_ENV_FILE = re.compile(r"(?:\A|[/\\])\.env(?:\.[^/\\]*)?\Z")
_HOLDS_HOMES = re.compile(
    r"(?:[a-z]:|/mnt/[a-z]|/mnt|/var|/usr|/export|/nfs|/data|/System/Volumes/Data)?(?:/home|/Users)?",
    re.IGNORECASE,
)


@lru_cache(maxsize=1024)
def own_folders(run_dir: str | None, workspace: str | None) -> tuple[str, ...]:
    """The folders whose paths become relative. The run's comes first: it may lie in the other."""
    folders = [run_dir] if run_dir else []
    if workspace:
        folder = posixpath.normpath(workspace.replace("\\", "/")).rstrip("/")
        if re.match("/|[A-Za-z]:/", folder) and not _HOLDS_HOMES.fullmatch(folder):
            folders.append(folder)
    return tuple(folders)


def hide_paths(text: str, folders: tuple[str, ...], expected: Expected) -> str:
    """Make paths inside `folders` relative, and replace other absolute paths and `.env` files."""
    if expected is Expected.ROUTE and text.startswith("/") and not NEVER_A_ROUTE.match(text):
        return text
    for folder in folders:
        if folder[folder.rfind("/") + 1 :] in text:
            text = _make_relative(text, folder)
    if _SIMPLE_PATH.fullmatch(text):  # the usual case, and quick to tell
        return _hidden(text, is_on_the_host(text, expected))
    if " " in text and _WHOLE_PATH.fullmatch(text):
        first_word, _, rest = text.partition(" ")
        last_word = rest.rpartition(" ")[2]
        is_whole = _ENDS_LIKE_A_PATH.search(last_word[-64:]) or expected is Expected.FILE
        if is_whole and is_on_the_host(first_word, expected, after=rest[:_CONTEXT]):
            return _hidden(text, True)

    def replace(match: re.Match[str]) -> str:
        if match.lastgroup:
            return match[0] if match["kept"] else REDACTED
        start, end = match.span()
        before = match.string[max(0, start - _CONTEXT) : start].rpartition("\n")[2]
        after = match.string[end : end + _CONTEXT].partition("\n")[0]
        path = match[0].rstrip(".!?\\") or match[0]
        ending = match[0][len(path) :]
        if " " in path:
            first_word, _, rest = path.partition(" ")
            is_command = first_word.count("/") == 1 or not has_file_ending(path)
            if is_command and not is_on_the_host(first_word, expected, before, rest[:_CONTEXT]):
                return f"{first_word} {_PATH.sub(replace, rest)}{ending}"
            return _hidden(path, True) + ending
        return _hidden(path, is_on_the_host(path, expected, before, after)) + ending

    return _PATH.sub(replace, text)


_OPEN_QUOTE = re.compile(rf"""(?<=["'`]){_ROOT}[^"'`\n:;|<>]{{0,512}}+\Z""")
_OPEN_FOLDER = re.compile(rf"(?: [A-Z]{_NAME}{{0,40}}+| \(x86\)){{0,3}} ?")
_OPEN_WHOLE_PATH = re.compile(rf"{_ROOT}(?:\S| (?![/~ -]))*+")


def open_paths(text: str, folders: tuple[str, ...], measure: Callable[[str], int]) -> Iterator[int]:
    """Where paths begin that what follows `text` may lengthen, or show to be none.

    `measure` gives the length that a stretch has once it is sanitized.
    """
    if _OPEN_WHOLE_PATH.fullmatch(text):
        yield 0
    line_start = text.rfind("\n") + 1
    if quoted := _OPEN_QUOTE.search(text, max(line_start, len(text) - 600)):
        yield quoted.start()
    for folder in folders:
        for space in re.finditer(" ", folder):
            beginning = folder[: space.end()]
            for separator in ("/", "\\", "\\\\"):
                if text.endswith(spelling := beginning.replace("/", separator)):
                    yield len(text) - len(spelling)
    for path in reversed([path for path in _PATH.finditer(text, line_start) if not path.lastgroup]):
        after = text[path.end() :]
        if _OPEN_FOLDER.fullmatch(after):
            yield path.start()
        elif measure(after) >= _CONTEXT:
            return
        elif path[0].startswith("/") and not NEVER_A_ROUTE.match(path[0]):
            yield path.start()


def _hidden(path: str, is_external: bool) -> str:
    if ".env" in path and _ENV_FILE.search(path[-300:]):
        return REDACTED
    return EXTERNAL_PATH if is_external else path


_BEFORE_A_PATH = re.compile(rf"{_BOUNDARY}|{_TIGHT}|(?<=file://)|(?<=file:///)")
_METHOD = re.compile(r"\b(?:GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS|WS) \Z")
_INSIDE = re.compile(rf"(?:/{_NAME}*+)*+(?=\.*+(?!{_NAME}))")
_INSIDE_ON_WINDOWS = re.compile(rf"(?:[/\\]{_NAME}*+)*+(?=\.*+(?!{_NAME}))")
_FILE_URL = re.compile(r"file:///?\Z")


def _make_relative(text: str, folder: str) -> str:
    """The folder is looked for as it is, since it may hold what would end any other path."""
    spellings = [folder]
    rest = _INSIDE
    if not folder.startswith("/"):
        rest = _INSIDE_ON_WINDOWS
        spellings += [folder.replace("/", "\\"), folder.replace("/", "\\\\")]
    for spelling in spellings:
        parts = []
        copied = searched = 0
        while (start := text.find(spelling, searched)) >= 0:
            searched = start + len(spelling)
            before = text[max(copied, start - 24) : start]
            if not _BEFORE_A_PATH.match(text, start) or _METHOD.search(before):
                continue
            if not (inside := rest.match(text, searched)):
                continue
            searched = inside.end()
            if (relative := _relative(inside[0])) is not None:
                url = _FILE_URL.search(before)
                parts += [text[copied : start - len(url[0]) if url else start], relative]
                copied = searched
        text = "".join(parts) + text[copied:]
    return text


def _relative(inside: str) -> str | None:
    """What follows a folder's name, as a relative path. None if it leads out again."""
    if ".." in inside and posixpath.normpath("." + inside.replace("\\", "/")).split("/")[0] == "..":
        return None
    return inside.lstrip("/\\") or "."
