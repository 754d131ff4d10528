"""Every setting. Each is an option, a `RUNLENS_<NAME>` variable and a key in the --config file."""

import ipaddress
import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    AliasChoices,
    BeforeValidator,
    ByteSize,
    Field,
    PositiveInt,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsConfigDict

from runlens_stream._support.durations import Duration
from runlens_stream.errors import ConfigurationError
from runlens_stream.events.codec import describe_validation_error
from runlens_stream.events.limits import MIB, Limits
from runlens_stream.settings.alert_rules import AlertRule, WebhookSecret, WebhookUrl

_REQUEST_BYTES = 16 * MIB
_REQUEST_EVENTS = 100_000
_REQUEST_MEMORY = 200 * MIB
_WEBHOOK_RULE = "tool.failed"
_STORE_SCHEMES = ("postgresql://", "postgres://")
_ORIGIN = re.compile(r"https?://[^/\s?#@]+", re.IGNORECASE)


def _split_commas(value: object) -> object:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return value


def _check_origin(origin: str) -> str:
    if origin != "*" and not _ORIGIN.fullmatch(origin.rstrip("/")):
        raise ValueError("must be an origin such as https://app.example.com, with no path")
    return origin.rstrip("/").lower()


def _check_base_url(url: str) -> str:
    if not _ORIGIN.match(url):
        raise ValueError("must start with http:// or https:// and a host")
    return url.rstrip("/")


def _check_store(url: SecretStr) -> SecretStr:
    if not url.get_secret_value().startswith(_STORE_SCHEMES):
        raise ValueError("must be a postgresql:// URL; leave it out for the local store")
    return url


Origin = Annotated[str, AfterValidator(_check_origin)]
BaseUrl = Annotated[str, AfterValidator(_check_base_url)]
Size = Annotated[ByteSize, Field(gt=0)]
Secret = Annotated[SecretStr, Field(min_length=1)]
_COMMA_SEPARATED = (NoDecode, BeforeValidator(_split_commas))


class Settings(BaseSettings):
    """docs/configuration.md explains each one."""

    model_config = SettingsConfigDict(
        env_prefix="RUNLENS_",
        env_ignore_empty=True,
        extra="forbid",
        hide_input_in_errors=True,
        validate_by_name=True,
    )

    config: Path | None = None  # the file that `load_settings` read
    root: Path = Path("runs")
    store: Annotated[SecretStr, AfterValidator(_check_store)] | None = None
    state_dir: Path | None = None
    fsync: bool = True
    stall_after: Duration = 300
    documents: Literal["artifacts", "manifest"] = "artifacts"

    host: str = "127.0.0.1"
    port: int = Field(8765, ge=0, le=65535, validation_alias=AliasChoices("RUNLENS_PORT", "PORT"))
    public_url: BaseUrl | None = None
    allow_origin: Annotated[list[Origin], *_COMMA_SEPARATED] = []
    allow_host: Annotated[list[str], *_COMMA_SEPARATED] = []
    token: Secret | None = None
    publish_token: Secret | None = None
    url: BaseUrl | None = None

    webhook: WebhookUrl | None = None
    webhook_secret: WebhookSecret | None = None
    alerts: list[AlertRule] = []
    alert_retry_for: Duration = 86_400

    archive_after: Duration | None = None
    archive_over: Size | None = None
    delete_after: Duration | None = None
    delete_over: Size | None = None
    include_other_writers: bool = False

    capture_content: bool = False
    otlp_endpoint: WebhookUrl | None = None

    max_event_bytes: Size = ByteSize(MIB)
    max_event_depth: int = Field(64, ge=1, le=Limits.DEEPEST)
    max_request_bytes: Size = ByteSize(_REQUEST_BYTES)
    max_request_events: PositiveInt = _REQUEST_EVENTS
    max_request_memory: Size | None = None
    max_line_bytes: Annotated[ByteSize, Field(ge=MIB)] = ByteSize(16 * MIB)
    max_subscribers: PositiveInt = 15_000
    max_socket_subscriptions: PositiveInt = 100
    heartbeat: Duration = 15
    send_timeout: Duration = 60

    @model_validator(mode="after")
    def _check_tokens(self) -> Self:
        if self.publish_token and self.publish_token == self.token:
            raise ValueError("RUNLENS_PUBLISH_TOKEN must differ from RUNLENS_TOKEN")
        return self

    @field_validator("alerts")
    @classmethod
    def _check_names(cls, rules: list[AlertRule], info: ValidationInfo) -> list[AlertRule]:
        names = [rule.name for rule in rules] + [_WEBHOOK_RULE] * bool(info.data.get("webhook"))
        if len(set(names)) < len(names):
            raise ValueError(f"must each have a name of their own; --webhook's is {_WEBHOOK_RULE}")
        return rules

    @property
    def alert_rules(self) -> list[AlertRule]:
        """The configured rules, and last the one that --webhook stands for."""
        if self.webhook is None:
            return self.alerts
        return [*self.alerts, AlertRule(name=_WEBHOOK_RULE, on="tool.failed", webhook=self.webhook)]

    @property
    def has_retention(self) -> bool:
        return any((self.archive_after, self.archive_over, self.delete_after, self.delete_over))

    @property
    def limits(self) -> Limits:
        return Limits(int(self.max_event_bytes), self.max_event_depth)

    @property
    def request_memory(self) -> int:
        """`max_request_memory`. Unless it is set, it grows with the other limits of a request."""
        raised_by = max(
            1, self.max_request_bytes / _REQUEST_BYTES, self.max_request_events / _REQUEST_EVENTS
        )
        return int(self.max_request_memory or _REQUEST_MEMORY * raised_by)

    def with_store_from(self, variable: str) -> Self:
        """Use the database that the variable names, unless a store or a root was chosen.

        Only on request: an agent's own DATABASE_URL is not ours to make tables in.
        """
        url = os.environ.get(variable)
        if not url or self.store or "root" in self.model_fields_set:
            return self
        if not url.startswith(_STORE_SCHEMES):
            raise ConfigurationError(
                f"{variable} is not a postgresql:// URL; set RUNLENS_STORE to one, "
                "or RUNLENS_ROOT to keep runs on the disk"
            )
        return self.model_copy(update={"store": SecretStr(url)})

    def require_safe_access(self, *, listening: bool) -> None:
        """Refuse settings that would let the network in without a token."""
        if self.token:
            return
        if listening and not _is_loopback(self.host):
            cause = f"listening on {self.host or 'every address'}"
        elif self.allow_host:
            cause = "--allow-host"
        elif self.publish_token:
            cause = "RUNLENS_PUBLISH_TOKEN"
        else:
            return
        raise ConfigurationError(
            f"{cause} needs RUNLENS_TOKEN, or anyone who reaches the server could read every run; "
            'make one with: python3 -c "import secrets; print(secrets.token_urlsafe())"'
        )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def load_settings(config: Path | None = None, **options: Any) -> Settings:
    """Options beat the environment, which beats the file. Raises ConfigurationError."""
    given = {name: value for name, value in options.items() if value not in (None, ())}
    in_file = _read_config(config) if config else {}
    in_environment = {
        name.lower().removeprefix("runlens_") for name in EnvSettingsSource(Settings)()
    }
    from_file = {key: value for key, value in in_file.items() if key not in in_environment}
    values: dict[str, Any] = {**from_file, **given, "config": config}
    try:
        return Settings(**values)
    except ValidationError as error:
        field, message = describe_validation_error(error)
        name = field.partition(".")[0].lower().removeprefix("runlens_")
        if name in given:
            place = f"--{name.replace('_', '-')}: "
        elif name in from_file:
            place = f"{config}: "
        else:
            place = f"RUNLENS_{name.upper()}: " if name else ""
        raise ConfigurationError(place + message.strip()) from None


def _read_config(path: Path) -> dict[str, Any]:
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigurationError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise ConfigurationError(f"{path}: not valid TOML: {error}") from None
    settings = {key.replace("-", "_"): value for key, value in content.items()}
    if unknown := sorted(settings.keys() - Settings.model_fields.keys()):
        raise ConfigurationError(f"{path}: {unknown[0]} is not a setting")
    return settings
