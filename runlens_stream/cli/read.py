"""Commands that only read: `tail` and `runs`."""

from typing import TYPE_CHECKING, Any

import click

from runlens_stream.cli import options
from runlens_stream.cli.terminal import (
    STATUS_COLOURS,
    echo_json,
    echo_table,
    event_line,
    local_time,
    printable,
)

if TYPE_CHECKING:
    from runlens_stream.cli.readers import Json, Reader
    from runlens_stream.stores.base import RunStatus

_RUNS_A_REQUEST = 1000


@click.command()
@click.argument("run", default="*")
@options.event_type
@click.option("--after-sequence", type=click.IntRange(0), metavar="N", help="Start after event N.")
@click.option(
    "-n",
    "--tail",
    "last",
    type=click.IntRange(0),
    metavar="N",
    help="Start with the last N events.",
)
@click.option("-f", "--follow", is_flag=True, help="Stay after the run has finished.")
@options.as_json
@options.local_or_remote
def tail(
    run: str,
    event_type: tuple[str, ...],
    after_sequence: int | None,
    last: int | None,
    follow: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Print a run's events until it finishes; with no RUN, all runs' from now on.

    Exits with 1 if the log is damaged.
    """
    from runlens_stream.cli.readers import with_reader

    async def show(reader: "Reader") -> bool:
        damaged = False
        start = {"after_sequence": after_sequence, "tail": last, "follow": follow}
        async for name, frame in reader.stream(run, event_type, **start):
            if name != "message":
                damaged |= name == "stream.problem"
                if remark := _remark(name, frame):
                    click.secho(printable(remark), fg="yellow", err=True)
            elif as_json:
                echo_json(frame)
            else:
                click.echo(event_line(frame, with_run=run == "*"))
        return damaged

    if with_reader(options.settings_from(settings), show):
        raise SystemExit(1)


def _remark(name: str, frame: "Json") -> str | None:
    if name == "stream.ready":
        if frame["run_id"] == "*":
            return "Waiting for new events in any run."
        return (
            None
            if frame["last_sequence"]
            else f"Waiting for {frame['run_id']}: it has no events yet."
        )
    if name in ("stream.problem", "stream.reset"):
        line = f", line {frame['line']}" if frame.get("line") else ""
        return f"{frame['run_id']}{line}: {frame['reason']}"
    return frame.get("message")


@click.command()
@click.option("--status", type=click.Choice(list(STATUS_COLOURS)))
@click.option("--limit", type=click.IntRange(1), default=50, show_default=True)
@options.as_json
@options.local_or_remote
def runs(status: "RunStatus | None", limit: int, as_json: bool, **settings: Any) -> None:
    """List runs, latest activity first."""
    from runlens_stream.cli.readers import with_reader

    async def collect(reader: "Reader") -> "Json":
        found: list[Json] = []
        cursor = None
        while True:
            page = await reader.runs(status, min(limit - len(found), _RUNS_A_REQUEST), cursor)
            found += page["runs"]
            cursor = page["next_cursor"]
            if not cursor or len(found) >= limit:
                return page | {"runs": found}

    page = with_reader(options.settings_from(settings), collect)
    if as_json:
        echo_json(page)
    elif page["runs"]:
        echo_table(
            ("RUN", "STATUS", "EVENTS", "TOKENS", "FAILURES", "LAST ACTIVITY"),
            map(_row, page["runs"]),
        )
        if page["next_cursor"]:
            click.secho("There are more; raise --limit.", dim=True, err=True)
    else:
        click.echo(f"No {status} runs." if status else "No runs yet.", err=True)


def _row(run: "Json") -> tuple[object, ...]:
    counts = [count for count in (run["input_tokens"], run["output_tokens"]) if count is not None]
    tokens = sum(counts) if counts else None
    activity = local_time(run["last_activity_at"])
    return run["run_id"], run["status"], run["event_count"], tokens, run["failures"], activity


COMMANDS = (tail, runs)
