"""`archive`."""

import contextlib
import sys
from collections import Counter
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from runlens_stream.cli import options
from runlens_stream.cli.terminal import printable

if TYPE_CHECKING:
    from runlens_stream.jobs.retention import Retention
    from runlens_stream.settings.model import Settings


@click.command()
@click.argument("run", required=False)
@options.retention
@click.option("--dry-run", is_flag=True, help="Only say what would be done.")
@click.option(
    "--forget", metavar="NAME", help="Stop keeping runs for this alert, export or forward job."
)
@options.any_store
def archive(run: str | None, dry_run: bool, forget: str | None, **given: Any) -> None:
    """Compress finished runs: RUN, those that the settings pick, or else all.

    Every route and stream still reads an archived run. Only the --delete options delete.
    """
    import asyncio

    settings = options.settings_from(given)
    if not settings.has_retention:
        settings = settings.model_copy(update={"archive_after": 0})
    if forget and (run or dry_run):
        raise click.UsageError("--forget goes with neither RUN nor --dry-run")
    if not asyncio.run(_archive(settings, run, dry_run, forget)):
        raise SystemExit(1)


async def _archive(
    settings: "Settings", run: str | None, dry_run: bool, forget: str | None
) -> bool:
    from runlens_stream.alerts.erasing import erase_alerts
    from runlens_stream.bus.event_bus import EventBus
    from runlens_stream.jobs.consumer import forget_consumer
    from runlens_stream.jobs.retention import Retention
    from runlens_stream.settings.opening import open_search_index, open_store

    store = open_store(settings)
    bus = EventBus(store)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(bus.close)
        if forget is not None:
            await forget_consumer(store.state, forget)
            click.echo(f"Runs are no longer kept for {printable(forget)}.")
            return True
        if not dry_run:  # or a dead process's spool could bring back part of a deleted run
            await bus.salvager.catch_up()
        search = open_search_index(store)
        stack.push_async_callback(search.close)
        erase = partial(erase_alerts, store.state)
        retention = Retention(bus, search, settings, erase, dry_run=dry_run)
        return await _show_steps(retention, run, dry_run)


async def _show_steps(retention: "Retention", run: str | None, dry_run: bool) -> bool:
    from rich.console import Console
    from rich.filesize import decimal
    from rich.progress import Progress

    done: Counter[str] = Counter()
    freed, succeeded = 0, True
    console = Console(stderr=True)
    with Progress(
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=sys.stdout.isatty(),
    ) as progress:
        bar = progress.add_task("Runs", total=None)
        steps = retention.apply(
            run, lambda count, total: progress.update(bar, completed=count, total=total)
        )
        async for step in steps:
            if step.kept_because:
                outcome = f"kept: {step.kept_because}"
                succeeded &= not (step.failed or run)
            else:
                outcome = f"would be {step.action}d" if dry_run else f"{step.action}d"
                done[step.action] += 1
                freed += step.freed
            print(printable(f"{step.run_id}: {outcome}"))  # the bar makes way for print
    counts = f"{done['archive']:,} archived, {done['delete']:,} deleted"
    size = decimal(max(0, freed))
    click.echo(
        f"Dry run: {counts}; about {size} freed." if dry_run else f"{counts}; {size} freed.",
        err=True,
    )
    return succeeded


COMMANDS = (archive,)
