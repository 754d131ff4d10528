"""Hiding file paths, which give away user names and the layout of a machine.

Routes, slash commands and regular expressions begin with a slash too. So `/a/b` counts as a path
only with a sign of one: a well-known root, a file's ending, or what is said before it.
"""

import posixpath
import re
from enum import Enum
from functools import lru_cache

from runlens_stream.events.sanitizing.values import REDACTED

EXTERNAL_PATH = "[EXTERNAL_PATH]"


class Expected(Enum):
    """What a text's key says that it holds."""

    ANYTHING = "anything"
    ROUTE = "route"
    FILE = "file"


_STOP = r"""\s"'`<>|,;:()\[\]{}，。；：）\x1b"""  # noqa: RUF001 - Chinese punctuation ends a path too
_PLAIN = rf"[^{_STOP}]"
_NAME = rf"[^{_STOP}/\\]"
# Folders such as "Jo Smith" and "Program Files (x86)" continue past a space.
_SPACED_FOLDER = rf"(?: [A-Z]{_NAME}{{0,40}}+| \(x86\)){{1,3}}[/\\]"
_REST = rf"(?:{_PLAIN}++|{_SPACED_FOLDER})*+"
_ROOT = (
    r"(?:file://+|~(?:[a-z][\w.-]{0,32})?(?:/|\\(?=[\w.]))|[A-Za-z]:/(?!/)"
    r"|[C-E]:\\|[A-Za-z]:\\(?:(?![nt])|(?=\w{2,64}+[\\.]\w))"  # but not "A:\nyes"
    rf"|\\\\(?=(?:[\w.$-]{{3,64}}|[?.])\\\w)|/(?={_NAME})(?!\*))"
)
_SYSTEM_ROOTS = "home|Users|root|tmp|var|etc|usr|opt|mnt|srv"
_OTHER_ROOTS = (
    "data|app|workspaces?|work|private|Volumes|Library|Applications|System|media|proc|sys|dev|run"
    "|s?bin|lib(?:32|64)?|boot|nix|snap|scratch|builds?|code|src|repo|github|runner|__w|nfs|net"
    "|lustre|gpfs|cygdrive|content|kaggle|sandbox|testbed|secrets|backups?|storage|vol|shared"
)
_BOUNDARY = r"(?<![\w/\\.~)\]}<*%$-])"
# After unspaced text, an escaped newline or a compiler flag, only a sure sign counts.
_TIGHT = r"(?:(?<=[^\x00-\x7f])|(?<=\\[nt])|(?<= -[A-Za-z])|(?<=<)|(?<=:-)|(?<=\n-)|(?<=\A-))"
_PATH = re.compile(
    rf"""(?P<kept>(?<![\w+.-])(?!file:|sqlite:|unix:)[A-Za-z][\w+.-]{{1,31}}://[^\s"'<>]*+"""
    r"|\b(?:GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS|WS) /(?!(?:home|Users)/\w+/)\S*+)"
    rf"""|(?<=["'`]){_ROOT}[^"'`\n:;|<>]{{0,512}}+(?=["'`])"""
    rf"|{_BOUNDARY}{_ROOT}{_REST}"
    rf"|(?:{_TIGHT}|(?<=://)|(?<=:///))(?:/(?:{_SYSTEM_ROOTS}|data)/|[A-Z]:\\){_REST}"
    rf"|(?<![\w./\\~)\]-])(?P<env>(?:[\w.-]++[/\\])*+\.env(?:\.[\w-]++)*+)(?![\w-])"
)
_SIMPLE_PATH = re.compile(r"/[\w.-][\w./-]*\w")
_WHOLE_PATH = re.compile(rf"{_ROOT}(?:[^\s:;|<>]| (?![/~ -]))*+")
_ENDS_LIKE_A_PATH = re.compile(r"[/\\]\S*\Z|\w\.\w{1,5}\Z")
_ENV_FILE = re.compile(r"(?:\A|[/\\])\.env(?:\.[^/\\]*)?\Z")

_DEVICE = re.compile(r"/dev/(?:null|zero|full|tty|u?random|std(?:in|out|err)|fd/\d+)(?![\w/])")
_HOME = re.compile(r"/(?:home|Users)/[^/]+/|/root/")
_KNOWN_ROOT = re.compile(rf"/(?:(?:{_SYSTEM_ROOTS})(?![\w.-])|(?:{_OTHER_ROOTS})/)")
_WEB = re.compile(
    r"/(?:api|v\d+|static|assets|images|img|css|js|users/\d+|_next|\.well-known)(?![\w.-])|[^?]*\?\w+="
    r"|/[\w-]+\.(?:html|ico|js|css)\Z|/(?:openapi|swagger|manifest|robots|sitemap)\.\w+\Z"
)
_FILE_NAME = re.compile(r"/[\w.@+ -]*+(?<!/)(?:/[^/\\^$|]*+)*+")
_FILE_ENDING = re.compile(r"[\w*]\.[A-Za-z]\w{0,9}\Z|/\.\w\w|/(?:home|Users|node_modules)/\w+/")
_SAID_OF_A_ROUTE = re.compile(
    r"""(?:(?:\.(?:get|post|put|patch|delete|use)|route|fetch|redirect|navigate|Mapping)\(
         |\b(?:href|action|to)=|\b(?:url|route|endpoint)["']?[:=]?\ ?)["'`]?\Z""",
    re.VERBOSE | re.IGNORECASE,
)
_SAID_OF_A_FILE = re.compile(
    r"""(?:\b(?:cd|ls|cat|rm|mkdir|cp|mv|touch|chdir|WORKDIR)(?:\ -\w+)*\ |\b(?:open|(?-i:Path))\(
         |(?:file|directory|folder|[\W_]dir|cwd|pwd|home|permission\ denied)["']?[:=]\ ?
         |\b(?:file|directory|folder)\ )["']?\Z""",
    re.VERBOSE | re.IGNORECASE,
)
_AFTER_A_VARIABLE = re.compile(r'[\w})]"\Z')  # "$BUILD"/run.sh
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
    if expected is Expected.ROUTE and text.startswith("/") and not _HOME.match(text):
        return text
    for folder in folders:
        if folder[folder.rfind("/") + 1 :] in text:
            text = _make_relative(text, folder)
    if _SIMPLE_PATH.fullmatch(text):  # the usual case, and quick to tell
        return _hide(text, "", expected)
    if " " in text and _WHOLE_PATH.fullmatch(text):
        first_word = text.partition(" ")[0]
        last_word = text.rpartition(" ")[2]
        is_whole = _ENDS_LIKE_A_PATH.search(last_word[-64:]) or expected is Expected.FILE
        if is_whole and _is_on_the_host(first_word, "", expected):
            return _hide(text, "", Expected.FILE)

    def replace(match: re.Match[str]) -> str:
        if match["kept"]:
            return match[0]
        if match["env"]:
            return REDACTED
        path = match[0].rstrip(".!?\\") or match[0]
        first_word, space, rest = path.partition(" ")
        before = _before(match)
        is_command = first_word.count("/") == 1 or not _FILE_ENDING.search(path[-64:])
        if space and is_command and not _is_on_the_host(first_word, before, expected):
            return first_word + space + _PATH.sub(replace, rest) + match[0][len(path) :]
        return _hide(path, before, expected) + match[0][len(path) :]

    return _PATH.sub(replace, text)


def _before(match: re.Match[str]) -> str:
    return match.string[max(0, match.start() - 24) : match.start()]


def _hide(path: str, before: str, expected: Expected) -> str:
    if ".env" in path and _ENV_FILE.search(path[-300:]):
        return REDACTED
    return EXTERNAL_PATH if _is_on_the_host(path, before, expected) else path


def _is_on_the_host(path: str, before: str, expected: Expected) -> bool:
    if not path.startswith("/") or _HOME.match(path):
        return True
    if _DEVICE.match(path) or _SAID_OF_A_ROUTE.search(before):
        return False
    if _KNOWN_ROOT.match(path) or expected is Expected.FILE or _SAID_OF_A_FILE.search(before):
        return True
    if _AFTER_A_VARIABLE.search(before):
        return False
    is_file = _FILE_NAME.fullmatch(path) and _FILE_ENDING.search(path[-300:])
    return bool(is_file) and not _WEB.match(path)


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
