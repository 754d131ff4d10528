"""Reading a URL as libpq does. asyncpg would send the keywords that it lacks to the server.

A keyword is honoured, ignored because that is harmless, or refused by name. None that asks for
security is ignored. One that is not libpq's goes to the server as a setting, like `options`.
"""

import os
import re
import ssl
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, unquote_plus, urlencode

from runlens_stream.errors import ConfigurationError

INVALID = "store is not a valid postgresql:// URL"
NO_CHANNEL_BINDING = (
    "store has channel_binding=require, which is not supported. The server's certificate is "
    "verified in its place"
)

_URL = re.compile(
    r"(?P<scheme>[a-z]+)://(?:(?P<user>[^@/]*)@)?(?P<hosts>[^/?]*)(?P<path>[^?]*)\??(?P<query>.*)"
)
_HOST_AND_PORT = re.compile(r"\[?(.*?)\]?(?::([0-9]*))?")
_IGNORED = (
    "client_encoding",  # always UTF8
    "fallback_application_name",
    "gssdelegation",  # credentials are never delegated
    "load_balance_hosts",  # hosts are tried in order
    "max_protocol_version",
    "sslcompression",
    "sslkeylogfile",
)
# The values that ask for nothing more than we do anyway. Any other is refused.
_ONLY = {
    "channel_binding": ("disable", "prefer"),
    "gssencmode": ("disable", "prefer"),
    "min_protocol_version": ("3.0",),
    "oauth_client_id": (),
    "oauth_client_secret": (),
    "oauth_issuer": (),
    "oauth_scope": (),
    "replication": ("0", "false", "no", "off"),
    "require_auth": (),
    "requirepeer": (),
    "scram_client_key": (),
    "scram_server_key": (),
    "sslcertmode": ("allow",),
    "sslcrldir": (),
    "sslsni": ("1",),
}
# The server's end of the socket takes these, which keeps the same path open.
_TCP_SETTINGS = {
    "keepalives_idle": "tcp_keepalives_idle",
    "keepalives_interval": "tcp_keepalives_interval",
    "keepalives_count": "tcp_keepalives_count",
    "tcp_user_timeout": "tcp_user_timeout",
}
_VARIABLES = {
    "channel_binding": "PGCHANNELBINDING",
    "connect_timeout": "PGCONNECT_TIMEOUT",
    "gssencmode": "PGGSSENCMODE",
    "require_auth": "PGREQUIREAUTH",
    "requirepeer": "PGREQUIREPEER",
    "sslcertmode": "PGSSLCERTMODE",
    "sslcrldir": "PGSSLCRLDIR",
}


class Target(NamedTuple):
    arguments: dict[str, Any]  # for `asyncpg.connect`
    session_settings: dict[str, int]
    connect_timeout: int | None
    wants_channel_binding: bool


def parse_url(url: str) -> Target:
    """Raises ConfigurationError, which quotes no value."""
    parts = _URL.fullmatch(url)
    if parts is None:
        raise ConfigurationError(INVALID)
    keywords = _read_keywords(parts["query"])
    wants_channel_binding = keywords.get("channel_binding") == "require"
    _settle_tls(keywords, wants_channel_binding)
    _drop_unsupported(keywords)
    connect_timeout = _take_integer(keywords, "connect_timeout")
    session_settings = _take_tcp_settings(keywords)
    arguments = _take_address(keywords, parts["hosts"])
    keywords.setdefault("application_name", "runlens-stream")
    user = quote(parts["user"], safe="%:") + "@" if parts["user"] else ""  # libpq allows ? and #
    query = urlencode(keywords)
    arguments["dsn"] = f"{parts['scheme']}://{user}{parts['hosts']}{parts['path']}?{query}"
    return Target(
        arguments,
        session_settings,
        connect_timeout if connect_timeout > 0 else None,
        wants_channel_binding,
    )


def _read_keywords(query: str) -> dict[str, str]:
    keywords = {name: os.environ.get(variable, "") for name, variable in _VARIABLES.items()}
    for pair in filter(None, query.split("&")):
        name, equals, value = pair.partition("=")
        if not equals:
            raise ConfigurationError(f"{INVALID}: a parameter has no =")
        # To libpq + is no space, but URL builders write `options` with it.
        decode = unquote_plus if name == "options" else unquote
        keywords[unquote(name)] = decode(value)
    return {name: value for name, value in keywords.items() if value}


def _settle_tls(keywords: dict[str, str], wants_channel_binding: bool) -> None:
    if keywords.get("ssl") == "true":
        del keywords["ssl"]
        keywords.setdefault("sslmode", "require")
    if keywords.pop("requiressl", None) == "1":
        keywords.setdefault("sslmode", "require")
    mode = keywords.get("sslmode") or os.environ.get("PGSSLMODE")
    roots = keywords.get("sslrootcert") or os.environ.get("PGSSLROOTCERT")
    if wants_channel_binding:
        # asyncpg lacks it. A verified certificate keeps out the same man in the middle.
        if mode == "disable":
            raise ConfigurationError("store has channel_binding=require, which needs TLS")
        del keywords["channel_binding"]
        keywords["sslmode"] = "verify-full"
        if not roots and not os.path.exists(os.path.expanduser("~/.postgresql/root.crt")):
            roots = "system"
    elif roots == "system" and mode not in (None, "verify-full"):
        raise ConfigurationError("store has sslrootcert=system, which needs sslmode=verify-full")
    if roots == "system":
        bundle = ssl.get_default_verify_paths().cafile
        if bundle is None:
            raise ConfigurationError(
                "this system has no file of root certificates; name one with sslrootcert in store"
            )
        keywords["sslmode"] = "verify-full"
        keywords["sslrootcert"] = bundle


def _drop_unsupported(keywords: dict[str, str]) -> None:
    for name in _IGNORED:
        keywords.pop(name, None)
    for name, harmless in _ONLY.items():
        if name in keywords and keywords.pop(name) not in harmless:
            variable = f" (or {_VARIABLES[name]})" if name in _VARIABLES else ""
            advice = f"set it to {' or '.join(harmless)}" if harmless else "leave it out"
            raise ConfigurationError(
                f"store's {name}{variable} asks for what is not supported; to do without, {advice}"
            )


def _take_integer(keywords: dict[str, str], name: str, default: int = 0) -> int:
    try:
        return int(keywords.pop(name, default))
    except ValueError:
        raise ConfigurationError(f"store's {name} must be a whole number") from None


def _take_tcp_settings(keywords: dict[str, str]) -> dict[str, int]:
    is_on = _take_integer(keywords, "keepalives", default=1)
    given = {setting: _take_integer(keywords, name) for name, setting in _TCP_SETTINGS.items()}
    return {setting: value for setting, value in given.items() if is_on and value > 0}


def _take_address(keywords: dict[str, str], authority: str) -> dict[str, Any]:
    """To libpq, unlike asyncpg, these parameters beat the parts of the URL before them."""
    names = {"user": "user", "password": "password", "dbname": "database"}
    arguments: dict[str, Any] = {
        argument: keywords.pop(name) for name, argument in names.items() if name in keywords
    }
    if not keywords.keys() & {"host", "hostaddr", "port"}:
        return arguments
    pairs = [_HOST_AND_PORT.fullmatch(entry) for entry in authority.split(",")]
    hosts = keywords.pop("host", ",".join(unquote(pair[1]) for pair in pairs if pair))
    ports = keywords.pop("port", ",".join(pair[2] or "" for pair in pairs if pair))
    if "hostaddr" in keywords:
        if hosts and keywords.get("sslmode", os.environ.get("PGSSLMODE")) == "verify-full":
            raise ConfigurationError(
                "store's hostaddr is not supported when the host's name is verified; leave it out"
            )
        hosts = keywords.pop("hostaddr")
    if hosts:
        arguments["host"] = hosts.split(",")
    if ports.strip(","):
        arguments["port"] = [port or "5432" for port in ports.split(",")]
    return arguments
