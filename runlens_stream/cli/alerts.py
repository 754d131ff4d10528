"""`alerts test`."""

from typing import TYPE_CHECKING, Any

import click

from runlens_stream.cli import options
from runlens_stream.cli.terminal import printable

if TYPE_CHECKING:
    from runlens_stream.settings.model import Settings


@click.group()
def alerts() -> None:
    """Work with alert rules."""


@alerts.command()
@click.option("--send", is_flag=True, help="Send one sample to each destination instead.")
@options.webhook
@options.any_store
def test(send: bool, **given: Any) -> None:
    """Replay the stored runs through the rules, and print what would have fired."""
    import asyncio

    settings = options.settings_from(given)
    if not settings.alert_rules:
        raise click.UsageError("there are no rules; name a file with [[alerts]] with --config")
    if not asyncio.run(_send(settings) if send else _replay(settings)):
        raise SystemExit(1)


async def _replay(settings: "Settings") -> bool:
    from runlens_stream.alerts.rehearsal import replay
    from runlens_stream.settings.opening import open_store

    store, count = open_store(settings), 0
    try:
        async for firing in replay(store, settings):
            count += 1
            text = f"{firing.event['run_id']} #{firing.event['sequence']}  {firing.summary}"
            click.echo(f"{click.style(printable(firing.rule), bold=True)}  {printable(text)}")
    finally:
        await store.close()
    click.echo(f"{count:,} alert{'s' * (count != 1)} would have fired.", err=True)
    return True


async def _send(settings: "Settings") -> bool:
    from runlens_stream.alerts.rehearsal import send_samples

    results = await send_samples(settings)
    for rule, destination, failure in results:
        outcome = (
            click.style(printable(failure.reason), fg="red")
            if failure
            else click.style("delivered", fg="green")
        )
        click.echo(f"{printable(rule)} → {printable(destination)}: {outcome}")
    return not any(failure for _, _, failure in results)


COMMANDS = (alerts,)
