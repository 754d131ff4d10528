"""Commands that look after the files: `verify` and `finalize`."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from runlens_stream.cli import options
from runlens_stream.cli.terminal import printable
from runlens_stream.errors import RunLensError, RunNotFoundError

if TYPE_CHECKING:
    from runlens_stream.settings.model import Settings
    from runlens_stream.stores.local.maintenance import Maintenance

_LISTED_PROBLEMS = 50


@click.command()
@click.argument("run", required=False)
@click.option(
    "--repair",
    is_flag=True,
    help="Rewrite our damaged log with its valid events; the original is kept.",
)
@click.option(
    "--adopt", is_flag=True, help="Make another writer's whole log ours, so that it takes events."
)
@options.local
def verify(run: str | None, repair: bool, adopt: bool, **given: Any) -> None:
    """Check one run's log, or every run's. Exits with 1 if one is damaged."""
    from runlens_stream.settings.opening import existing_root
    from runlens_stream.stores.local.layout import list_run_ids
    from runlens_stream.stores.local.maintenance import Maintenance

    if (repair or adopt) and not run:
        raise click.UsageError("--repair and --adopt change a run, so they need its name")
    settings = options.settings_from(given)
    root = existing_root(settings).resolve()
    whole = True
    with contextlib.closing(Maintenance(root, settings.max_line_bytes)) as maintenance:
        for run_id in [run] if run else sorted(list_run_ids(root)):
            try:
                whole &= _verify(maintenance, run_id, repair=repair, adopt=adopt)
            except (RunLensError, OSError) as error:
                if run or not isinstance(
                    error, RunNotFoundError
                ):  # else a folder of something else
                    whole = False
                    _say(run_id, getattr(error, "strerror", error), "red")
    if not whole:
        raise SystemExit(1)


def _verify(maintenance: "Maintenance", run_id: str, *, repair: bool, adopt: bool) -> bool:
    if adopt:
        maintenance.adopt(run_id)
        _say(run_id, "adopted", "green")
    if repair and (done := maintenance.repair(run_id)):
        counts = f"events kept: {done.kept}, lines dropped: {done.dropped}"
        _say(run_id, f"repaired ({counts}); the original is {done.original.name}", "green")
    verdict = maintenance.verify(run_id)
    events = f"{verdict.event_count} event{'s' * (verdict.event_count != 1)}"
    if verdict.problems:
        _say(run_id, f"damaged, with {events} valid", "red")
    else:
        _say(run_id, f"ok, {events}", "green")
    for problem in verdict.problems[:_LISTED_PROBLEMS]:
        click.echo(printable(f"  line {problem.position.line}: {problem.reason}"))
    if len(verdict.problems) > _LISTED_PROBLEMS:
        click.echo(f"  and {len(verdict.problems) - _LISTED_PROBLEMS} more")
    if verdict.unfinished_bytes:
        click.echo(f"  the last line ({verdict.unfinished_bytes} bytes) is not a whole event yet")
    if verdict.problems and verdict.ours:
        click.echo("  --repair keeps the valid events and sets the original aside")
    return not verdict.problems


def _say(run_id: str, verdict: object, colour: str) -> None:
    click.echo(f"{printable(run_id)}: {click.style(printable(verdict), fg=colour)}")


@click.command()
@click.argument("run")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write here instead; another writer's run needs this.",
)
@options.any_store
def finalize(run: str, out: Path | None, **given: Any) -> None:
    """Write RUN's metrics.json, per-domain views and manifest.json."""
    import asyncio

    folder, left_alone = asyncio.run(_finalize(options.settings_from(given), run, out))
    _say(run, f"finalized in {folder}", "green")
    for name in left_alone:
        click.echo(f"  {name} was not written by runlens-stream, so it is left as it is")


async def _finalize(settings: "Settings", run_id: str, out: Path | None) -> tuple[Path, list[str]]:
    """Returns the folder, and the files in it that were left alone as not ours."""
    from runlens_stream.bus.event_bus import EventBus
    from runlens_stream.settings.opening import open_store

    store = open_store(settings)
    bus = EventBus(store)
    try:
        return out or store.run_dir(run_id), await bus.finalizer.finalize(run_id, out)
    finally:
        await bus.close()


COMMANDS = (verify, finalize)
