"""Commands that interpret events: `explain` and `search`."""

from typing import TYPE_CHECKING, Any

import click

from runlens_stream.cli import choosing, options
from runlens_stream.cli.terminal import STATUS_COLOURS, echo_json, printable

if TYPE_CHECKING:
    from runlens_stream.cli.readers import Json, Reader

_FINDING_MARKS = {
    "cause": ("✗", "red"),
    "problem": ("!", "yellow"),
    "waiting": ("…", "blue"),
    "recovered": ("↺", "green"),
    "fact": ("·", None),
}
_SPAN_COLOURS = {"open": "blue", "succeeded": "green", "cancelled": "white"}
# The others are shown only if they are not zero.
_MAIN_METRICS = ("total_events", "llm_calls", "token_usage", "tool_calls")
_CITED = 6
_DEEPEST_INDENT = 20


@click.command()
@click.argument("run")
@click.option(
    "--limit",
    type=click.IntRange(1, 10_000),
    default=200,
    show_default=True,
    help="Rows of the call tree.",
)
@choosing.check
@options.as_json
@options.local_or_remote
def explain(run: str, limit: int, check: bool, as_json: bool, **settings: Any) -> None:
    """Say why RUN ended as it did, or what it waits on, with its metrics and calls.

    RUN may be `last`, for the latest run.
    """
    from runlens_stream.cli.readers import with_reader

    async def ask(reader: "Reader") -> "Json":
        return await reader.explain(await choosing.choose_run(reader, run), limit)

    answer = with_reader(options.settings_from(settings), ask)
    if as_json:
        echo_json(answer)
    else:
        _echo_explanation(answer)
    if check:
        choosing.require_completed(answer["diagnosis"]["run_id"], answer["diagnosis"]["status"])


def _echo_explanation(answer: "Json") -> None:
    _echo_diagnosis(answer["diagnosis"])
    if answer["metrics"]:
        _echo_metrics(answer["metrics"])
        _echo_calls(answer["spans"], answer["span_count"])


def _echo_diagnosis(diagnosis: "Json") -> None:
    status = click.style(diagnosis["status"], fg=STATUS_COLOURS.get(diagnosis["status"]), bold=True)
    stage = f" ({printable(diagnosis['stage'])})" if diagnosis["stage"] else ""
    click.echo(f"{click.style(printable(diagnosis['run_id']), bold=True)}: {status}{stage}")
    click.echo(f"{printable(diagnosis['summary'])}\n")
    for finding in diagnosis["findings"]:
        mark, colour = _FINDING_MARKS[finding["kind"]]
        sequences = finding["sequences"]
        cited = "… " * (len(sequences) > _CITED) + " ".join(f"#{n}" for n in sequences[-_CITED:])
        text = printable(finding["text"])
        click.echo(f"  {click.style(mark, fg=colour)} {text} {click.style(cited, dim=True)}")


def _echo_metrics(metrics: "Json") -> None:
    click.secho("\nMetrics", bold=True)
    for name, value in metrics.items():
        figures = value.values() if isinstance(value, dict) else [value]
        if name == "duration_ms_by_event_type" or not (name in _MAIN_METRICS or any(figures)):
            continue
        click.echo(f"  {name.replace('_', ' '):<22} {printable(_figure(value))}")


def _figure(value: object) -> str:
    if isinstance(value, dict):
        names = (name.removesuffix("_tokens").replace("_", " ") for name in value)
        return ", ".join(
            f"{_figure(n)} {name}" for n, name in zip(value.values(), names, strict=True)
        )
    if isinstance(value, int | float):
        return f"{value:,}"
    return "unknown" if value is None else str(value)


def _echo_calls(spans: list["Json"], total: int) -> None:
    children: dict[str | None, list[Json]] = {}
    for span in spans:
        children.setdefault(span["parent_span_id"], []).append(span)
    click.secho("\nCalls", bold=True)
    waiting = children.get(None, [])[::-1]
    while waiting:
        span = waiting.pop()
        waiting += children.get(span["span_id"], [])[::-1]
        click.echo(_span_line(span))
    if total > len(spans):
        click.secho(f"  and {total - len(spans):,} more; raise --limit", dim=True)


def _span_line(span: "Json") -> str:
    """An older server's spans lack the fields that are read with `get`."""
    from runlens_stream._support.durations import format_duration

    is_event = span["kind"] == "event"
    kind = span["events"][0]["event_type"] if is_event else span.get("operation") or span["kind"]
    title = printable(f"{kind} {span['name'] or ''}".rstrip())
    parts = [click.style(f"{'#' + str(span['start_sequence']):>6}", dim=True)]
    parts.append("  " * min(span["depth"], _DEEPEST_INDENT) + click.style(title, dim=is_event))
    if not is_event:
        parts.append(click.style(span["status"], fg=_SPAN_COLOURS.get(span["status"], "red")))
    if span["duration_ms"] is not None:
        parts.append(click.style(format_duration(span["duration_ms"] / 1000), dim=True))
    if remarks := _remarks(span):
        parts.append(click.style(printable(f"({', '.join(remarks)})"), dim=True))
    return "  ".join([*parts, printable(span["error"] or "")]).rstrip()


def _remarks(span: "Json") -> list[str]:
    """What is out of the ordinary about a model call."""
    remarks = []
    if span.get("writing"):
        remarks.append("writing")
    if span.get("cached"):
        remarks.append("from a cache")
    if (span.get("attempts") or 1) > 1:
        remarks.append(f"{span['attempts']} tries")
    if span.get("finish_reason") not in (None, "stop", "tool_calls"):
        remarks.append(f"stopped for {span['finish_reason']}")
    return remarks


@click.command()
@click.argument("words", nargs=-1)
@click.option("--run", "run_id", metavar="RUN", help="Only in this run.")
@options.event_type
@click.option("--since", metavar="TIME", help="ISO 8601; no offset means UTC.")
@click.option("--until", metavar="TIME")
@click.option("--limit", type=click.IntRange(1, 1000), default=50, show_default=True)
@options.as_json
@options.local_or_remote
def search(words: tuple[str, ...], limit: int, as_json: bool, **given: Any) -> None:
    """Find events that hold all the WORDS, newest first. A word may end in *."""
    from runlens_stream.cli.event_lines import event_line
    from runlens_stream.cli.readers import with_reader

    filters = {name: given.pop(name) for name in ("run_id", "event_type", "since", "until")}

    async def ask(reader: "Reader") -> "Json":
        events: list[Json] = []
        cursor = None
        while True:  # large events make a page end early
            page = await reader.search(
                " ".join(words), limit=limit - len(events), cursor=cursor, **filters
            )
            events += page["events"]
            cursor = page["next_cursor"]
            if len(events) == limit or not cursor:
                return page | {"events": events}

    found = with_reader(options.settings_from(given), ask)
    for event in found["events"]:
        if as_json:
            echo_json(event)
        else:
            click.echo(event_line(event, with_run=True, with_date=True, sought=words))
    for applies, remark in (
        (not found["events"], "Nothing found."),
        (found["next_cursor"], "There are more; raise --limit or narrow the search."),
        (found["indexing"], "The server is still indexing, so hits may be missing."),
    ):
        if applies:
            click.secho(remark, dim=True, err=True)


COMMANDS = (explain, search)
