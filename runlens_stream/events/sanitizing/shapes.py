"""Secrets that are known by their shape, whatever they are called."""

import base64
import re
from collections.abc import Iterator

from runlens_stream.events.sanitizing.values import (
    Span,
    is_placeholder,
    is_plain,
    looks_random,
)

# A vendor's prefix, and the rest of its key.
_VENDOR_KEYS = (
    ("sk-", r"[\w-]{8,}"),  # OpenAI, Anthropic and those that copy them
    ("sk_(?:live|test|prod)_|rk_(?:live|test)_", r"\w{8,}"),  # Stripe, Clerk
    ("whsec_", r"[\w+/=]{16,}"),
    ("gh[pousr]_|github_pat_", r"\w{16,}"),
    ("gl(?:pat|dt|rt|rtr|cbt|ptt|ft|imt|agent|oas|soat|ffct)-", r"[\w-]{16,}(?:\.\w+)*"),  # GitLab
    (r"xox[abcdeprs]-|xoxe\.xox[bp]-|xapp-", r"[\w-]{8,}"),  # Slack
    ("AKIA", r"[A-Z0-9]{12,}"),  # AWS
    ("ASIA", r"[A-Z0-9]{16,}"),
    ("ABSK", r"[\w+/=]{40,}"),
    ("LTAI", r"[A-Za-z0-9]{12,}"),  # Alibaba
    ("AIza|GOCSPX-", r"[\w-]{20,}"),  # Google
    (r"ya29\.|1//0", r"[\w.-]{16,}"),
    ("eyJ", r"[\w-]{4,}+(?:\.[\w-]*+){2,4}"),  # JWT
    ("hf_|gsk_|r8_|sk_|fw_|esecret_|jina_", r"[A-Za-z0-9]{20,}[\w-]*"),  # hosts of models
    ("xai-|pplx-|nvapi-|csk-|tvly-|tgp_v1_|pcsk_|lsv2_(?:pt|sk)_", r"[\w-]{20,}"),
    ("npm_", r"[A-Za-z0-9]{30,}"),
    ("pypi-", r"[\w-]{40,}"),
    ("dckr_[po]at_|rubygems_|do[opr]_v1_|sbp_|sb_secret_|nfp_|pul-|HRKU-", r"[\w-]{20,}"),
    ("shp(?:at|ca|pa|ss)_|sq0(?:atp|csp)-|xkeysib-|PMAK-|NRAK-", r"[\w-]{20,}"),
    ("lin_(?:api|oauth)_|ntn_|figd_|phx_|pscale_(?:tkn|pw|oauth)_|tskey-", r"[\w-]{20,}"),
    ("ATATT|sntry[su]_|glsa_|glc_|ops_eyJ", r"[\w+/=-]{20,}"),
    (r"hv[sbr]\.|dp\.(?:pt|st|sa|ct)\.(?:\w{1,35}\.)?", r"[\w-]{20,}"),  # Vault, Doppler
    (r"SG\.", r"[\w-]{16,}\.[\w-]{16,}"),  # SendGrid
    ("dapi|SK|key-", r"[0-9a-f]{32}(?![A-Za-z0-9])"),  # Databricks, Twilio, Mailgun
    ("secret_", r"[A-Za-z0-9]{40,}"),  # Notion
    ("pat", r"[A-Za-z0-9]{14}\.[0-9a-f]{64}"),  # Airtable
    ("AGE-SECRET-KEY-", r"1[A-Z0-9]{20,}"),
    (r"(?:bot)?\d{8,10}:AA", r"[\w-]{30,}"),  # Telegram
    (r"api\.telegram\.org/bot", r"\d+:[\w-]+"),
    (r"hooks\.slack\.com/(?:services|workflows|triggers)/", r"[\w/]+"),
    (r"discord(?:app)?\.com/api/webhooks/", r"\d+/[\w-]+"),
)
_VENDOR_KEY = re.compile(
    r"(?:(?<![A-Za-z0-9])(?<![\w-](?=eyJ))|(?<=\\[nt])|(?<=%[0-9A-F]{2}))(?=[!-~]{11})(?:"
    + "|".join(f"(?:{prefix})({rest})" for prefix, rest in _VENDOR_KEYS)
    + ")",
    re.ASCII,
)
# A key is a long word with a prefix at its start. Both are far cheaper to look for than a key.
_WORD_BYTES = bytes(33 <= byte <= 126 for byte in range(256))
_LONG_WORD = b"\1" * 11
_PREFIX = re.compile(
    r"[^A-Za-z0-9](?:(?<=[\\%])|(?=[!-~]{11})(?:" + "|".join(dict(_VENDOR_KEYS)) + "))"
)
_ID = re.compile(r"(?:(?:call|toolu|msg|req|resp|run|evt|span|chatcmpl)[_-][^\W_]++|[0-9a-f-]++)")
_LOWER_CASE_NAME = re.compile(r"[a-z]{1,15}\d{0,2}(?:[_-](?:[a-z]{1,15}\d{0,2}|\d{1,2}))+")

_PEM = re.compile(
    r"""-----BEGIN\ (?P<label>[A-Z0-9 ]{1,64})-----
        (?P<body>.*?) (?:-----END\ [A-Z0-9 ]{1,64}-----|(?=-----BEGIN\ )|\Z)""",
    re.VERBOSE | re.DOTALL,
)
_PEM_MENTION = re.compile(r"""["'`]?[,.;:)]* ?(?:[a-z]{1,12} [a-z]{1,12}\b|\Z)|["'`][,.;:)]""")
_PUBLIC_PEM = re.compile("PUBLIC|CERTIFICATE|SIGNATURE|SIGNED|CRL|PARAMETERS")

_URL_USER = re.compile(
    r"""://(?: (?P<user>[^\s/:\["]*+):
               (?P<password> [^\s/"]* | (?!\d+[/?\#]) (?:(?!://)[^\s"@])*+ )  # may hold '@' or '/'
             | (?P<alone>[^\s/:\["@?\#]++) )@""",
    re.VERBOSE,
)
# Go's MySQL driver, and Oracle's user/password@service.
_BARE_USER = re.compile(
    r":([^\s:]{1,128}?)@(?:tcp|unix)\(|(?:oracle:thin:|sqlplus )\w{1,64}/([^\s@]{1,128}+)"
)
_LOGIN_CALL = re.compile(r"""login\([^,()\n]{1,128}+, ?(["'])([^"'\n]{1,256}+)\1\)""")
_SIGNATURES = "sig|(?:x-amz-|x-goog-|oauth_)?signature|hmac"
SIGNED_NAMES = f"(?P<sure>{_SIGNATURES})|key|code|ticket|appid|sid|session|sessionid"
_SIGNED_QUERY = re.compile(
    r"(?=[?&\\s])(?:[?&]|&amp;|\\u0026|\b(?=sessionid))"
    rf"(?:{SIGNED_NAMES})=(?P<value>[^\s&#\"'<>\\),;]++)",
    re.IGNORECASE,
)
_SCHEME = re.compile(r"\b(bearer|basic)(?:[ \t]++|%20)([\w.~+/=:|!$%*@#-]*[\w=/+])", re.I | re.A)
_PROSE = re.compile(r"[A-Z]?[a-z]+(?:[-/][A-Za-z]+)*|[A-Z]+")
_SETTING = re.compile(r"[a-z_]+=\w*")
_SQL_PASSWORD = re.compile(
    r"""\b(?: identified\s++(?:with\s++\w{1,64}\s++)?(?:by|as)\s++(?:password\s++)?
            | password\s++for\s++\S{1,128}+\s*+=\s*+ )
        (?: '((?:[^'\n]|'')++)' | "([^"\n]++)" | (?P<bare>[\w$\#]++)(?=;|\s+[A-Z]{4}|\Z) )""",
    re.VERBOSE | re.IGNORECASE,
)


def may_hold_vendor_key(text: str) -> bool:
    if _ID.fullmatch(text) or text.encode().translate(_WORD_BYTES).find(_LONG_WORD) < 0:
        return False
    return _PREFIX.search(" " + text) is not None


def vendor_keys(text: str) -> Iterator[Span]:
    for key in _VENDOR_KEY.finditer(text):
        rest = key[key.lastindex or 0]
        if looks_random(rest) or not _LOWER_CASE_NAME.fullmatch(rest):  # sk-learn-extra
            yield key.span()


def private_pem_blocks(text: str) -> Iterator[Span]:
    for block in _PEM.finditer(text):
        if _PUBLIC_PEM.search(block["label"]):
            continue
        body = block["body"]
        if not _PEM_MENTION.match(body) or re.search("[A-Za-z0-9+/]{40}", body):
            yield block.span()


def open_pem_block(text: str) -> int | None:
    """Where a block begins that may be private, and that no END line has followed."""
    start = None
    for block in _PEM.finditer(text):
        if block.end("body") < block.end():
            start = None
        elif start is None and not _PUBLIC_PEM.search(block["label"]):
            start = block.start()
    return start


def url_credentials(text: str) -> Iterator[Span]:
    for url in _URL_USER.finditer(text):
        if url["alone"]:
            if looks_random(url["alone"]):
                yield url.span("alone")
            continue
        if looks_random(url["user"]) and url["password"] in ("", "x", "x-oauth-basic"):
            yield url.span("user")
        elif not is_placeholder(url["password"]):
            yield url.span("password")


def database_logins(text: str) -> Iterator[Span]:
    for login in _BARE_USER.finditer(text):
        if not is_placeholder(login[login.lastindex or 0]):
            yield login.span(login.lastindex or 0)


def login_calls(text: str) -> Iterator[Span]:
    for call in _LOGIN_CALL.finditer(text):
        if not is_placeholder(call[2]):
            yield call.span(2)


def signed_queries(text: str) -> Iterator[Span]:
    for parameter in _SIGNED_QUERY.finditer(text):
        value = parameter["value"]
        if not is_placeholder(value) and (parameter["sure"] or looks_random(value)):
            yield parameter.span("value")


def http_schemes(text: str) -> Iterator[Span]:
    for match in _SCHEME.finditer(text):
        scheme, word = match.groups()
        if _SETTING.fullmatch(word) and not looks_random(word):
            continue
        if scheme.lower() == "bearer":
            is_prose = _PROSE.fullmatch(word) and not looks_random(word) and _is_worded(match)
        else:
            is_prose = (len(word) < 8 or is_plain(word)) and not _is_user_and_password(word)
        if not is_prose and not is_placeholder(word):
            yield match.span(2)


def _is_worded(bearer: re.Match[str]) -> bool:
    """Whether the word after Bearer goes on a sentence, as in "the bearer of news"."""
    word = bearer[2].lower()
    return (
        bearer[1] == "bearer"
        or word.startswith(
            ("token", "auth", "scheme", "header", "prefix", "credential", "realm", "format", "jwt")
        )
        or word in ("of", "and", "or", "is", "in", "to", "for")
    )


def _is_user_and_password(word: str) -> bool:
    try:
        return ":" in base64.b64decode(word, validate=True).decode("ascii")
    except ValueError:
        return False


def sql_passwords(text: str) -> Iterator[Span]:
    for match in _SQL_PASSWORD.finditer(text):
        value = match[match.lastindex or 0]
        is_prose = match["bare"] and not match[0].startswith("IDENTIFIED") and is_plain(value)
        if not is_prose and not is_placeholder(value):
            yield match.span(match.lastindex or 0)
