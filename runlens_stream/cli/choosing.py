"""What `tail` and `explain` share: the RUN called `last`, and `--check`."""

import asyncio
from typing import TYPE_CHECKING

import click

from runlens_stream.cli.terminal import printable
from runlens_stream.errors import RunNotFoundError

if TYPE_CHECKING:
    from runlens_stream.cli.readers import Reader

_LAST = "last"
_INDEXING_PAUSE_SECONDS = 0.1

check = click.option("--check", is_flag=True, help="Exit with 1 unless the run completed.")


async def choose_run(reader: "Reader", run: str) -> str:
    """`last` is the run with the latest activity, unless a run really has that id."""
    if run != _LAST:
        return run
    # A server that has just started may not have come to the latest run yet.
    while (page := await reader.runs(None, 1, None))["unindexed"]:  # noqa: ASYNC110
        await asyncio.sleep(_INDEXING_PAUSE_SECONDS)
    if not page["runs"]:
        raise RunNotFoundError("there are no runs yet")
    latest: str = page["runs"][0]["run_id"]
    if latest == _LAST or await reader.status(_LAST) is None:
        return latest
    remark = f"Showing the run whose id is {_LAST!r}. The latest run is {printable(latest)}."
    click.secho(remark, fg="yellow", err=True)
    return _LAST


def require_completed(run_id: str, status: str | None) -> None:
    if status is None:
        raise RunNotFoundError(f"there is no run {run_id!r}")
    if status != "completed":
        raise click.ClickException(printable(f"{run_id} has not completed: its status is {status}"))
