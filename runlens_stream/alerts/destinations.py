"""Sending one alert once: to a webhook, to Slack, or to a command."""

import asyncio
import contextlib
import hashlib
import html
import json
import logging
import os
import re
import shutil
import signal
import tempfile
from datetime import UTC, datetime
from typing import NamedTuple

import httpx2
from pydantic import SecretStr
from standardwebhooks import Webhook

from runlens_stream import __version__
from runlens_stream._support.retries import retry_after
from runlens_stream.errors import ConfigurationError
from runlens_stream.events.sanitize import sanitize_text
from runlens_stream.settings.alert_rules import AlertRule
from runlens_stream.settings.model import Settings

_SHOWN_OUTPUT_BYTES = 4096
_DRAINED_REPLY_BYTES = 65_536
_SLACK_WEBHOOK = re.compile(r"https://hooks\.slack(?:-gov)?\.com/services/")
_SLACK_PAUSE_SECONDS = 1
# Slack's reasons are single words such as invalid_payload. Other text could quote the URL.
_REASON = re.compile(rb"[a-z]+(?:_[a-z]+)+")
_REASON_BYTES = 100


class DeliveryFailure(NamedTuple):
    reason: str
    retry_after: float = 0
    is_down: bool = True  # as opposed to refusing this one alert
    is_gone: bool = False
    is_final: bool = False  # the same post can never succeed


class Destination:
    """Where one rule's alerts go. `label` is safe to show; rules with one `key` share a queue."""

    def __init__(self, rule: AlertRule, secret: SecretStr | None, http: httpx2.AsyncClient) -> None:
        self._rule = rule
        self._signer = Webhook(secret.get_secret_value()) if secret else None
        self._http = http
        self.url = httpx2.URL(rule.webhook.get_secret_value()) if rule.webhook else None
        self.key = hashlib.sha256(str(self.url or rule.command).encode()).hexdigest()
        # Slack refuses any other body, so its URL is enough to ask for its format.
        self._is_slack = rule.format == "slack" or bool(_SLACK_WEBHOOK.match(str(self.url)))
        self.pause = _SLACK_PAUSE_SECONDS if self._is_slack else 0  # after each post
        if self.url:
            self.label = f"{self.url.scheme}://{self.url.netloc.decode()}/…"
        else:
            self.label = f"command {os.path.basename((rule.command or [''])[0])}"

    async def send(self, alert_id: str, body: bytes) -> DeliveryFailure | None:
        try:
            async with asyncio.timeout(self._rule.timeout):
                if self.url:
                    return await self._post(self.url, alert_id, body)
                return await _run(self._rule.command or [], alert_id, body)
        except TimeoutError:
            return DeliveryFailure(f"no answer within {self._rule.timeout:g} s")
        except OSError as error:
            return DeliveryFailure(f"cannot run the command: {error.strerror}")
        except httpx2.HTTPError as error:
            # A protocol error quotes the reply, which may quote the URL.
            detail = f": {error}" if isinstance(error, httpx2.NetworkError) and str(error) else ""
            return DeliveryFailure(sanitize_text(type(error).__name__ + detail))

    async def _post(self, url: httpx2.URL, alert_id: str, body: bytes) -> DeliveryFailure | None:
        body = slack_message(body) if self._is_slack else body
        now = datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "webhook-id": alert_id,
            "webhook-timestamp": str(int(now.timestamp())),
        }
        if self._signer:
            # As text: given bytes, older releases sign their repr.
            headers["webhook-signature"] = self._signer.sign(alert_id, now, body.decode())
        async with self._http.stream("POST", url, content=body, headers=headers) as reply:
            answer = await self._read_answer(reply)
        if reply.is_success:
            return None
        status = reply.status_code
        reason = f"HTTP {status}"
        if reply.is_redirect:
            reason += ", and redirects are not followed"
        elif _REASON.fullmatch(answer) and answer not in url.raw_path:
            reason += f": {answer.decode()}"
        return DeliveryFailure(
            reason,
            retry_after(reply.headers),
            is_down=status not in (400, 413, 422),
            is_gone=status == 410,
            is_final=self._is_slack and reply.is_client_error and status not in (408, 429),
        )

    async def _read_answer(self, reply: httpx2.Response) -> bytes:
        """Its start. A short one is read to its end, so that the connection can be used again."""
        length = reply.headers.get("content-length", "0" if reply.status_code == 204 else "")
        is_short = length.isdecimal() and len(length) < 9 and int(length) < _DRAINED_REPLY_BYTES
        answer = b""
        if is_short or (self._is_slack and reply.is_error):
            async for piece in reply.aiter_raw():
                answer += piece
                if len(answer) >= _DRAINED_REPLY_BYTES:
                    break
        return answer[:_REASON_BYTES].strip()


def slack_message(body: bytes) -> bytes:
    """Event text goes only where Slack applies no formatting, escaped so that it pings nobody."""
    alert = json.loads(body)
    text = html.escape(f"{alert['run_id']}: {alert['summary']}", quote=False)
    url, rule = (html.escape(alert[key], quote=False) for key in ("url", "rule"))
    link = f"<{url}|Open the event> · {rule}"
    blocks = [
        {"type": "section", "text": {"type": "plain_text", "text": text[:3000], "emoji": False}},
        {"type": "context", "elements": [{"type": "mrkdwn", "text": link, "verbatim": True}]},
    ]
    return json.dumps(
        {"text": text, "mrkdwn": False, "unfurl_links": False, "blocks": blocks}
    ).encode()


async def _run(command: list[str], alert_id: str, body: bytes) -> DeliveryFailure | None:
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as complaint:
        given.write(body + b"\n")
        given.seek(0)
        process = await asyncio.create_subprocess_exec(
            *command,
            stdin=given,
            stdout=asyncio.subprocess.DEVNULL,
            stderr=complaint,
            env=os.environ | {"RUNLENS_ALERT_ID": alert_id},
            start_new_session=True,
        )
        try:
            status = await process.wait()
        except asyncio.CancelledError:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # with whatever it started
            await process.wait()
            raise
        if status == 0:
            return None
        said = sanitize_text(
            os.pread(complaint.fileno(), _SHOWN_OUTPUT_BYTES, 0).decode(errors="replace")
        ).strip()
    return DeliveryFailure(
        f"the command exited with {status}" + (f": {said[-300:]}" if said else ""), is_down=False
    )


class Destinations(dict[str, Destination]):
    """By rule name. Making it checks what the settings alone cannot: secrets and programs."""

    def __init__(self, settings: Settings) -> None:
        self._http = httpx2.AsyncClient(
            timeout=None,
            follow_redirects=False,
            limits=httpx2.Limits(max_connections=None),
            headers={"user-agent": f"runlens-stream/{__version__}", "accept-encoding": "identity"},
        )
        for number, rule in enumerate(settings.alert_rules):
            place = f"{settings.config or 'settings'}: alerts.{number}"
            try:
                secret = (
                    rule.read_secret() if number < len(settings.alerts) else settings.webhook_secret
                )
            except ValueError as error:
                raise ConfigurationError(f"{place}.secret_env {error}") from None
            if rule.command and not shutil.which(rule.command[0]):
                raise ConfigurationError(f"{place}.command names a program that cannot be found")
            self[rule.name] = Destination(rule, secret, self._http)
        logging.getLogger("httpx2").addFilter(self._hide_urls)

    def _hide_urls(self, record: logging.LogRecord) -> bool:
        labels = {
            destination.url: destination.label for destination in self.values() if destination.url
        }
        if isinstance(record.args, tuple):
            record.args = tuple(
                labels.get(a, a) if isinstance(a, httpx2.URL) else a for a in record.args
            )
        return True

    async def close(self) -> None:
        logging.getLogger("httpx2").removeFilter(self._hide_urls)
        await self._http.aclose()
