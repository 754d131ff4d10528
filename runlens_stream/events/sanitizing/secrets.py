"""Finding secrets in text: the table of rules.

Every rule runs in linear time: it consumes what it scans, or its scan is bounded.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from runlens_stream.events.sanitizing import assignments, commands, shapes, tables
from runlens_stream.events.sanitizing.names import FOREIGN_STEMS, STEMS
from runlens_stream.events.sanitizing.values import REDACTED, Span


class Rule(NamedTuple):
    find: Callable[[str], Iterator[Span]]
    hints: tuple[str, ...]  # it is tried only on a text that holds one of these, in lower case


_RULES = (
    Rule(shapes.private_pem_blocks, ("---",)),  # -----BEGIN PRIVATE KEY-----
    Rule(shapes.url_credentials, ("@",)),  # https://me:…@host
    Rule(shapes.database_logins, ("@", "oracle:", "sqlplus")),  # me:…@tcp(host)
    Rule(shapes.login_calls, ("login",)),  # smtp.login("me", "…")
    Rule(shapes.signed_queries, ("=",)),  # ?sig=…
    Rule(shapes.http_schemes, ("bearer", "basic")),  # Bearer …
    Rule(shapes.sql_passwords, ("identified", "pass")),  # IDENTIFIED BY '…'
    Rule(commands.command_credentials, commands.HINTS),  # mysql -p…
    Rule(commands.piped_passwords, ("|",)),  # echo … | sudo -S
    Rule(assignments.named_secrets, STEMS),  # password = …
    Rule(tables.table_columns, STEMS),  # | user | password |
    Rule(tables.inserted_columns, STEMS),  # (user, password) VALUES ('me', '…')
)
_HINTS = tuple({hint: None for rule in _RULES for hint in rule.hints})


def redact_secrets(text: str) -> str:
    lowered = text.lower()
    hints = [hint for hint in _HINTS if hint in lowered]
    if not text.isascii() and any(stem in lowered for stem in FOREIGN_STEMS):
        hints += STEMS
    spans = list(shapes.vendor_keys(text)) if shapes.may_hold_vendor_key(text) else []
    if hints:
        found = set(hints)
        for rule in _RULES:
            if not found.isdisjoint(rule.hints):
                spans += rule.find(text)
    return _without(text, spans) if spans else text


def _without(text: str, spans: list[Span]) -> str:
    """The spans may overlap."""
    parts: list[str] = []
    copied = 0
    for start, end in sorted(spans):
        if start > copied or not parts:
            parts += [text[copied:start], REDACTED]
        copied = max(copied, end)
    return "".join(parts) + text[copied:]
