"""Commands that only read: `tail` and `runs`."""

from typing import TYPE_CHECKING, Any

import click

from runlens_stream.cli import choosing, options
from runlens_stream.cli.terminal import (
    STATUS_COLOURS,
    cut,
    echo_json,
    echo_table,
    local_time,
    printable,
)

if TYPE_CHECKING:
    from runlens_stream.cli.readers import Frames, Json, Reader
    from runlens_stream.stores.base import RunStatus

_RUNS_A_REQUEST = 1000
_OPTIONAL_COLUMNS = ("SESSION", "USER", "TAGS", "QUESTION")
_CELL_CHARACTERS = 60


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
@choosing.check
@options.as_json
@options.local_or_remote
def tail(
    run: str,
    event_type: tuple[str, ...],
    after_sequence: int | None,
    last: int | None,
    follow: bool,
    check: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Print a run's events until it finishes; with no RUN, all runs' from now on.

    RUN may be `last`, for the latest run. Exits with 1 if the log is damaged.
    """
    from runlens_stream.cli.readers import with_reader

    if check and (run == "*" or follow):
        raise click.UsageError("--check waits for one run's end: give a RUN, and no --follow")

    async def show(reader: "Reader") -> None:
        run_id = await choosing.choose_run(reader, run)
        start = {"after_sequence": after_sequence, "tail": last, "follow": follow}
        frames = reader.stream(run_id, event_type, **start)
        is_whole = await _echo_frames(frames, with_run=run == "*", as_json=as_json)
        if check:
            choosing.require_completed(run_id, await reader.status(run_id))
        if not is_whole:
            raise click.exceptions.Exit(1)

    with_reader(options.settings_from(settings), show)


async def _echo_frames(frames: "Frames", *, with_run: bool, as_json: bool) -> bool:
    """Returns whether the log was whole."""
    from runlens_stream.cli.running_text import EventPrinter

    printer = EventPrinter(with_run=with_run)
    echo_event = echo_json if as_json else printer.add
    is_whole = True
    try:
        async for name, frame in frames:
            if name == "message":
                echo_event(frame)
            elif remark := _remark(name, frame):
                is_whole &= name != "stream.problem"
                printer.flush()
                click.secho(printable(remark), fg="yellow", err=True)
    finally:
        printer.flush()
    return is_whole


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
        _echo_runs(page["runs"])
        if page["next_cursor"]:
            click.secho("There are more; raise --limit.", dim=True, err=True)
    else:
        click.echo(f"No {status} runs." if status else "No runs yet.", err=True)


def _echo_runs(runs: list["Json"]) -> None:
    rows = [_row(run) for run in runs]
    unused = [title for title in _OPTIONAL_COLUMNS if not any(row[title] for row in rows)]
    titles = [title for title in rows[0] if title not in unused]
    echo_table(titles, ([row[title] for title in titles] for row in rows))


def _row(run: "Json") -> dict[str, object]:
    """An older server's runs lack the fields that are read with `get`."""
    counts = [count for count in (run["input_tokens"], run["output_tokens"]) if count is not None]
    return {
        "RUN": run["run_id"],
        "STATUS": run["status"],
        "EVENTS": run["event_count"],
        "TOKENS": run.get("total_tokens") or (sum(counts) if counts else None),
        "FAILURES": run["failures"],
        "LAST ACTIVITY": local_time(run["last_activity_at"]),
        "SESSION": _cell(run.get("session_id")),
        "USER": _cell(run.get("user_id")),
        "TAGS": _cell(",".join(run.get("tags", ()))),
        "QUESTION": _cell(run.get("question")),
    }


def _cell(text: str | None) -> str | None:
    return cut(text, _CELL_CHARACTERS) if text else None


COMMANDS = (tail, runs)
