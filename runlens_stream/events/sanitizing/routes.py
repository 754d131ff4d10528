"""Telling a path of the host from what else begins with a slash.

`/a/b` is a path unless its shape, or a word near it, shows it to be a route, a slash command or a
regular expression.
"""

import re
from enum import Enum

from runlens_stream.events.sanitizing.names import word_set


class Expected(Enum):
    """What a text's key says that it holds."""

    ANYTHING = "anything"
    ROUTE = "route"
    FILE = "file"


SYSTEM_ROOTS = "home|Users|root|tmp|var|etc|usr|opt|mnt|srv"
NEVER_A_ROUTE = re.compile(r"/(?:(?:home|Users)/[^/]+|root|tmp|var|etc|usr|opt|mnt|srv)/")
_KNOWN_ROOT = re.compile(
    rf"/(?:{SYSTEM_ROOTS}|data|app|workspaces?|testbed|scratch|proc|sys|s?bin|lib|nfs)(?![\w.-])"
    r"|/(?:work|private|media|dev|run|boot|builds?|code|src|repo|content|sandbox|secrets|backups?"
    r"|storage|shared)/"
)
_DEVICE = re.compile(r"/dev/(?:null|zero|full|tty|u?random|std(?:in|out|err)|fd/\d+)(?![\w/])")
_SWITCH = re.compile(r"/[A-Za-z?]")  # dir /s

_NO_PATH = re.compile(
    r"""/[^\W_A-Z][\w-]*+\Z                                          # /help, /healthz
      | /[^/]++/(?:[gimsu]{0,3}|[dp])(?:\Z|[ ,]|\.(?:test|exec))     # /error/i
      | /(?![^/\\]*+/\w{4})(?:[^/\\^$+*?]*+[\\^$+*?]|[^\w.])         # /^\d+$/
      | [^?]*+\?\w+=                                                 # /search?q=a
      | /[\w-]++\.(?:html|ico|js|css|svg|png)\Z                      # /favicon.ico
      | /(?:openapi|swagger|manifest|robots|sitemap)\.\w+\Z
      | /(?:api|v\d+|static|assets|images|img|css|js|_next|\.well-known)/""",
    re.VERBOSE,
)
_DOCUMENT = re.compile(
    r"(?<!\\)(?<!/robots)(?<!/openapi)\.(?:ya?ml|toml|conf|txt|md|pdf|csv|xlsx|docx|log|db|pem|py|sh)\Z"
)
# These count only for what has no file's ending.
_ROUTE_SHAPE = re.compile(
    r"""/(?:auth|oauth2?|login|admin|account|settings|dashboard|health|graphql|ws|webhooks?
          |chat|checkout|cart|users/me|html/body|spec)(?![\w.-])
      | /[a-z-]+s/(?:(?!(?:19|20)\d\d\b)\d+|[0-9a-f-]{36})(?:/|\Z)  # /orders/42
      | /[a-z-]+s/(?:list|create|update|delete|search|edit)\Z
      | .*/(?:[:<]\w|\{\w+[:}])                                        # /shop/:id, /shop/{id}""",
    re.VERBOSE,
)
_FILE_ENDING = re.compile(r"[\w*}]\.[A-Za-z]\w{0,9}\Z|/\.\w\w|/(?:home|Users|node_modules)/\w+/")

# A call keeps its bracket, and a short flag is passed over.
_WORD = re.compile(r"(?<! -)(?:[A-Z]?(?<![a-z])[a-z]++\(?|[A-Z]++)|\d++|[.,;]")
_JUST_BEFORE_A_FILE = word_set(
    "cd ls cat rm mkdir cp mv touch du chdir workdir open( path( listdir( chdir( file directory"
    " folder dir cwd pwd home denied mounted volume find"
)
_JUST_BEFORE_A_ROUTE = word_set(
    "get( post( put( patch( delete( use( route( fetch( redirect( navigate( mapping( href action"
    " url route endpoint"
)
_NEAR_A_ROUTE = word_set(
    "route routes router endpoint endpoints handler redirect redirects redirected redirecting"
    " navigate navigated navigating visit http post 404"
)
_STATUS = re.compile(r" (?:-> |returned |returns )?[2-5]0\d\b")
_ROUTE_ATTRIBUTES = (' to="', 'Route path="')
_PREFIX = re.compile(r"""(?:(?:\$\w+|[})])"|["']@)\Z""")  # "$BUILD"/run.sh, '@/ui/button'
_BASE64 = re.compile(r"[A-Za-z0-9+/]++=*+(?:\\[rn][A-Za-z0-9+/=]*+)*+")
_BASE64_SO_FAR = re.compile(r"[A-Za-z0-9+/]{8}\+\Z|base64,[A-Za-z0-9+/]{0,8}\Z")


def has_file_ending(path: str) -> bool:
    return _FILE_ENDING.search(path[-300:]) is not None


def is_on_the_host(path: str, expected: Expected, before: str = "", after: str = "") -> bool:
    """`before` and `after` are the nearest parts of its line."""
    if not path.startswith("/") or NEVER_A_ROUTE.match(path):
        return True
    if _DEVICE.match(path) or (before and _SWITCH.fullmatch(path)):
        return False
    if before.endswith(('"', "@")) and _PREFIX.search(before):
        return False
    if _DOCUMENT.search(path[-16:]) and "?" not in path:
        return True
    words = _WORD.findall(before)
    last = words[-1].lower() if words else ""
    if last in _JUST_BEFORE_A_ROUTE or before.endswith(_ROUTE_ATTRIBUTES):
        return False
    if last in _JUST_BEFORE_A_FILE or expected is Expected.FILE or _KNOWN_ROOT.match(path):
        return True
    if after.startswith(":/"):  # a mount
        return True
    if _NO_PATH.match(path) or before.endswith("#") or _is_base64(path, before):
        return False
    if has_file_ending(path):
        return True
    if _ROUTE_SHAPE.match(path) or _STATUS.match(after):
        return False
    return _NEAR_A_ROUTE.isdisjoint(map(str.lower, words + _WORD.findall(after)))


def _is_base64(path: str, before: str) -> bool:
    if not _BASE64.fullmatch(path):
        return False
    if len(path) >= 24 and sum(map(str.isupper, path[:40])) >= 9 and not path.isupper():
        return True
    return before.endswith(("+", ",")) and _BASE64_SO_FAR.search(before) is not None
