"""Commands for the agent's side."""

import json
from typing import TYPE_CHECKING, Any

import click

from runlens_stream.cli import options
from runlens_stream.errors import ConfigurationError

if TYPE_CHECKING:
    from runlens_stream.settings.model import Settings

# SessionStart is missing because it takes no HTTP hooks.
_HOOKS = (
    *("UserPromptSubmit", "PreToolUse", "PermissionRequest", "PermissionDenied", "PostToolUse"),
    *("PostToolUseFailure", "SubagentStart", "SubagentStop", "Stop", "StopFailure", "SessionEnd"),
)
_HOOK_TIMEOUT_SECONDS = 2


@click.command()
@click.option("--to", "url", metavar="URL", required=True, help="The server to send to.")
@click.option("--once", is_flag=True, help="Send what is there, then stop.")
@options.local
def forward(once: bool, **given: Any) -> None:
    """Send the local runs to a server, and keep sending as they grow.

    It resumes where it stopped. The token is RUNLENS_PUBLISH_TOKEN or RUNLENS_TOKEN.
    """
    import asyncio

    try:
        settings = options.settings_from(given)
    except ConfigurationError as error:
        raise ConfigurationError(error.message.replace("--url: url", "--to:")) from None
    asyncio.run(_forward(settings, once))


async def _forward(settings: "Settings", once: bool) -> None:
    from runlens_stream.bus.event_bus import EventBus
    from runlens_stream.integrations.forwarding.forwarder import Forwarder
    from runlens_stream.settings.opening import open_local_store

    async with EventBus(open_local_store(settings, create=not once)) as bus:
        forwarder = Forwarder(bus, settings)
        await bus.store.state.get(forwarder.name, "")  # fails now if the cursor cannot be kept
        if not once:
            click.echo(f"Forwarding {settings.root}; Ctrl-C stops.")
        try:
            await forwarder.run(once=once)
        finally:
            click.echo(f"Forwarded {forwarder.sent} events.")


@click.command("claude-code")
@click.option("--url", help="The server.  [default: http://127.0.0.1:8765]")
@options.config
def claude_code(**given: Any) -> None:
    """Print the hooks to paste into Claude Code's settings.json."""
    settings = options.settings_from(given)
    server = settings.url or settings.public_url or f"http://127.0.0.1:{settings.port}"
    handler: dict[str, object] = {
        "type": "http",
        "url": f"{server}/api/hooks/claude-code",
        "timeout": _HOOK_TIMEOUT_SECONDS,
    }
    if settings.publish_token or settings.token:
        # By name, so that the token itself stays out of a file that is often committed.
        variable = "RUNLENS_PUBLISH_TOKEN" if settings.publish_token else "RUNLENS_TOKEN"
        handler |= {
            "headers": {"Authorization": f"Bearer ${variable}"},
            "allowedEnvVars": [variable],
        }
    click.echo("Merge this into .claude/settings.json, or ~/.claude/settings.json:", err=True)
    click.echo(json.dumps({"hooks": {name: [{"hooks": [handler]}] for name in _HOOKS}}, indent=2))


COMMANDS = (forward, claude_code)
