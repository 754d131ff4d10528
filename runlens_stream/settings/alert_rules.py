"""An `[[alerts]]` table of the configuration: when to alert, and where."""

import base64
import os
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr, model_validator

from runlens_stream._support.durations import Duration
from runlens_stream.events.filters import TypeFilter

_TRIGGERS = ("on", "stalled_for", "tokens_over", "repeats")
_ONLY_WITH = {
    "where": "on",
    "count": "within",
    "within": "count",
    "unless_recovered_within": "on",
    "secret_env": "webhook",
    "format": "webhook",
}


def _check_url(url: SecretStr) -> SecretStr:
    text = url.get_secret_value()
    try:
        parts = urlsplit(text)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not text.isprintable() or " " in text:
        raise ValueError("must be an http:// or https:// URL")
    return url


def _check_secret(secret: SecretStr) -> SecretStr:
    text = secret.get_secret_value().removeprefix("whsec_")
    try:
        key = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        key = b""
    if not 24 <= len(key) <= 64:
        raise ValueError(
            "must be whsec_ and then 24 to 64 bytes in base64; "
            'make one with: echo "whsec_$(openssl rand -base64 32)"'
        )
    return secret


def _check_types(patterns: str | list[str]) -> str | list[str]:
    try:
        TypeFilter.parse(patterns)
    except ValueError:
        raise ValueError("must be event types, or prefixes such as tool.*") from None
    return patterns


WebhookUrl = Annotated[SecretStr, AfterValidator(_check_url)]
WebhookSecret = Annotated[SecretStr, AfterValidator(_check_secret)]


class AlertRule(BaseModel):
    """docs/alerts.md explains each key."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    name: str = Field(min_length=1, max_length=100, pattern=r"^[^\x00-\x1f]+$")

    on: Annotated[str | list[str], Field(min_length=1), AfterValidator(_check_types)] | None = None
    stalled_for: Duration | None = None
    tokens_over: Annotated[int, Field(ge=0)] | None = None
    repeats: Annotated[int, Field(ge=2)] | None = None

    where: dict[str, Any] = {}
    count: Annotated[int, Field(ge=1, le=10_000)] | None = None
    within: Duration | None = None
    unless_recovered_within: Duration | None = None
    cooldown: Duration | None = None

    webhook: WebhookUrl | None = None
    secret_env: str | None = None
    format: Literal["json", "slack"] = "json"
    command: Annotated[list[str], Field(min_length=1)] | None = None
    timeout: Duration = 20

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        given = {key for key in self.model_fields_set if getattr(self, key) is not None}
        if len(given.intersection(_TRIGGERS)) != 1:
            raise ValueError(f"needs exactly one of {', '.join(_TRIGGERS)}")
        if len(given & {"webhook", "command"}) != 1:
            raise ValueError("needs exactly one of webhook, command")
        for key, needed in (*_ONLY_WITH.items(), ("count", "on")):
            if key in given and needed not in given:
                raise ValueError(f"has {key}, which needs {needed}")
        return self

    def read_secret(self) -> SecretStr | None:
        """Raises ValueError. Only a process that sends needs the variable."""
        if self.secret_env is None:
            return None
        if not os.environ.get(self.secret_env):
            raise ValueError("names a variable that is not set")
        try:
            return _check_secret(SecretStr(os.environ[self.secret_env]))
        except ValueError as error:
            raise ValueError(f"names a variable that {error}") from None
