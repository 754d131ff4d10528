"""Credentials that a program takes under a flag with no telling name, such as `mysql -p`."""

import re
from collections.abc import Iterator
from functools import lru_cache

from runlens_stream.events.sanitizing.values import Span, is_placeholder

_USER = r"""["']?[^\s:"']{0,128}+:"""

# A program, and what stands right before the secret in its arguments.
_PROGRAMS = (
    ("curl", rf"(?:-[a-zA-Z]{{0,6}}[uU] *|--(?:proxy-)?user[ =]|-E |--cert ){_USER}"),
    ("curl", r"""(?:-b|--oauth2-bearer) +(?=\S*=|[^\s.]{16})"""),
    ("https?|xh", rf"(?:-a|--auth)[ =]{_USER}"),
    (r"mysql\w{0,8}|mariadb(?:-\w{1,8})?|7za?|unrar|rar", "-p"),
    ("sshpass", r"(?<=sshpass )-p *"),
    (r"(?:docker|podman|buildah|skopeo|nerdctl|oras|registry|az|acr|oc|cf) login", "-p[ =]*"),
    (r"mongo(?:sh|dump|restore|export|import)?|cqlsh|cypher-shell|useradd|az \w{1,16}", "-p +"),
    ("curl", r"""(?:-u|--user) +["']?(?=[\w-]{16,256}+:["']?(?:\s|\Z))"""),  # a key as the user
    (r"sqlcmd|snowsql|bcp|mosquitto_[ps]ub|zip|unzip|ipmitool", "-P *"),
    ("redis-cli|valkey-cli", r"(?:-a|(?i:auth)(?: [a-z]{1,32}(?= [^\s|;&-]))?) +"),
    (r"ldap(?:search|add|modify|delete|whoami|passwd)|security add-\w{1,16}-password", "-w +"),
    ("smbclient|rpcclient", r"-U *[^\s%]{1,128}+%"),
    ("ssh-keygen", "-[NP] +"),
    ("openssl", r"(?:-k +|-pass(?:in|out)? pass:)"),
    ("keytool|jarsigner", r"-(?:src|dest)?(?:store|key)pass +"),
    ("htpasswd", r"-[a-zA-Z]{0,4}b[a-zA-Z]{0,4} (?:[^\s|;&]++ ){1,4}(?=[^\s|;&>])"),
    ("gh secret set", "(?:-b|--body)[ =]*"),
    ("secretsmanager|ssm put-parameter|az keyvault", "--value[ =]+"),
    ("create secret", r"""--from-literal[ =]["']?[\w.-]{1,128}+="""),
    ("ConvertTo-SecureString", r"(?<=SecureString )(?:-String )?(?=[\"'])"),
    ("twine upload", "-p +"),
    ("vault login|wandb login", r"(?<=login )(?![-\w]{1,32}=|-)"),
)
PROGRAM = re.compile(rf"\b(?:{'|'.join(dict(_PROGRAMS))})(?:\.exe)?(?= )")
_RULES = [(re.compile(name), re.compile(f"(?<= )(?:{lead})")) for name, lead in _PROGRAMS]
_ARGUMENTS = re.compile(r"""(?:"[^"\n]{0,256}+"|'[^'\n]{0,256}+'|\\\r?\n|&(?!&)|[^\n|;&])*+""")
_ARGUMENT = re.compile(r""""([^"\n]*+)"|'([^'\n]*+)'|((?!-)[^\s"'`]++)""")
_IN_QUOTES = re.compile(r"""([^"'\n]++)["']""")
_PIPED = re.compile(
    r"""\b(?:echo|printf)\ (?:-n\ )?["']?([^\s"'|]{1,512}+)["']?\ ?\|\ ?
        (?:sudo\ -S|(?:sudo\ )?chpasswd|[^\n|]{0,160}?--(?:password-stdin|with-token))""",
    re.VERBOSE,
)

# A text that gives a program a secret holds one of these.
HINTS = (" -", "-cli", "login", "securestring")


def command_credentials(text: str) -> Iterator[Span]:
    end = 0
    seen: set[str] = set()
    for program in PROGRAM.finditer(text):
        name = program[0].removesuffix(".exe")
        if program.start() >= end:
            arguments = _ARGUMENTS.match(text, program.end())
            assert arguments
            end = arguments.end()
            seen.clear()
        for lead in _leads_of(name):
            # Each rule reads a command once, however often its program is named there.
            if lead.pattern not in seen:
                seen.add(lead.pattern)
                yield from _after(lead, text, program.end(), end)


@lru_cache(maxsize=256)
def _leads_of(program: str) -> list[re.Pattern[str]]:
    return [lead for names, lead in _RULES if names.fullmatch(program)]


def _after(lead: re.Pattern[str], text: str, start: int, end: int) -> Iterator[Span]:
    while start < end and (found := lead.search(text, start, end)):
        is_in_quotes = '"' in found[0] or "'" in found[0]
        value = (_IN_QUOTES if is_in_quotes else _ARGUMENT).match(text, found.end(), end)
        start = value.end() if value else found.end() + 1
        if value and not is_placeholder(value[value.lastindex or 0]):
            yield value.span(value.lastindex or 0)


def piped_passwords(text: str) -> Iterator[Span]:
    for match in _PIPED.finditer(text):
        if not is_placeholder(match[1]):
            yield match.span(1)
