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
    Rule(shapes.private_pem_blocks, ("---",)),
    Rule(shapes.url_credentials, ("@",)),
    Rule(shapes.database_logins, ("@",)),
    Rule(shapes.signed_queries, ("=",)),
    Rule(shapes.http_schemes, ("bearer", "basic")),
    Rule(shapes.sql_passwords, ("identified", "pass")),
    Rule(commands.command_credentials, commands.HINTS),
    Rule(commands.piped_passwords, ("|",)),
    Rule(assignments.named_secrets, STEMS),
    Rule(tables.table_columns, STEMS),
    Rule(tables.inserted_columns, STEMS),
)
_HINTS = tuple({hint: None for rule in _RULES for hint in rule.hints})


def find_secrets(text: str) -> list[Span]:
    """Where the secrets are, in order. They may overlap."""
    spans = list(shapes.vendor_keys(text)) if shapes.may_hold_vendor_key(text) else []
    lowered = text.lower()
    found = {hint for hint in _HINTS if hint in lowered}
    if not text.isascii() and any(stem in lowered for stem in FOREIGN_STEMS):
        found.update(STEMS)
    if found:
        for rule in _RULES:
            if not found.isdisjoint(rule.hints):
                spans += rule.find(text)
    return sorted(spans)


def redact_secrets(text: str) -> str:
    if not (spans := find_secrets(text)):
        return text
    parts: list[str] = []
    copied = 0
    for start, end in spans:
        if start > copied or not parts:
            parts += [text[copied:start], REDACTED]
        copied = max(copied, end)
    return "".join(parts) + text[copied:]
