"""Commands that start the server: `serve` and `demo`."""

import contextlib
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from runlens_stream.cli import options

if TYPE_CHECKING:
    from runlens_stream.settings.model import Settings

_port = click.option("--port", type=int, help="0 picks a free one.  [default: $PORT or 8765]")


@click.command()
@click.argument("root", required=False)
@click.option("--host", help="Beyond loopback needs RUNLENS_TOKEN.  [default: 127.0.0.1]")
@_port
@options.config
@options.state_dir
@options.store
@click.option(
    "--store-env",
    metavar="NAME",
    help="If no store or ROOT is chosen, use the database in this variable, if it is set.",
)
@options.webhook
@click.option(
    "--allow-origin", multiple=True, metavar="ORIGIN", help="Let pages of this origin call the API."
)
@click.option(
    "--allow-host",
    multiple=True,
    metavar="HOST",
    help="Accept only this Host; needs RUNLENS_TOKEN.",
)
@click.option(
    "--public-url", metavar="URL", help="Where users reach this server: the base of alert links."
)
@click.option(
    "--fsync/--no-fsync", default=None, help="Without it, a power loss can take the latest events."
)
@click.option(
    "--stall-after", metavar="TIME", help="A run silent for this long is stalled.  [default: 5m]"
)
@click.option(
    "--documents",
    type=click.Choice(["artifacts", "manifest"]),
    help="manifest also serves listed files outside artifacts/.",
)
@click.option(
    "--capture-content",
    is_flag=True,
    default=None,
    help="Keep prompts, arguments and results that OTLP and Claude Code send.",
)
@click.option("--otlp-endpoint", metavar="URL", help="Export runs there as OpenTelemetry spans.")
@options.retention
def serve(store_env: str | None, **given: Any) -> None:
    """Serve the runs in ROOT (./runs): the dashboard, the API and the streams.

    Each setting is also a RUNLENS_<NAME> variable and a key in the --config file.
    """
    settings = options.settings_from(given)
    if store_env:
        settings = settings.with_store_from(store_env)
    served = "PostgreSQL" if settings.store else settings.root
    _run_server(settings, lambda url: click.echo(f"Serving {served} at {url}"))


@click.command()
@_port
@click.option("--root", metavar="DIR", help="Keep the runs here.  [default: a temporary folder]")
@click.option(
    "--rounds", type=click.IntRange(1), default=30, show_default=True, help="Five runs each."
)
@click.option(
    "--speed", type=click.FloatRange(0, min_open=True), default=1.0, help="2 is twice as fast."
)
@click.option(
    "--open/--no-open",
    "open_browser",
    default=None,
    help="Open a browser.  [default: on a terminal]",
)
def demo(
    port: int | None, root: str | None, rounds: int, speed: float, open_browser: bool | None
) -> None:
    """Start the server, and another process that writes made-up runs to watch."""
    import subprocess
    import tempfile

    with contextlib.ExitStack() as cleanup:
        root = root or cleanup.enter_context(tempfile.TemporaryDirectory(prefix="runlens-demo-"))
        settings = options.settings_from({"root": root, "port": port})
        # Made-up failures must not reach the database, pager or collector of the environment.
        settings = settings.model_copy(
            update=dict.fromkeys(("store", "state_dir", "webhook", "otlp_endpoint"))
            | {"alerts": []}
        )

        def begin(url: str) -> None:
            command = [
                sys.executable,
                "-m",
                "runlens_stream.cli.demo",
                root,
                str(rounds),
                str(1 / speed),
            ]
            # In a session of its own, so that Ctrl-C reaches only this process, which ends it.
            agent = cleanup.enter_context(subprocess.Popen(command, start_new_session=True))  # noqa: S603
            cleanup.callback(agent.terminate)
            click.echo(f"Watch the demo at {url}")
            click.echo(f"or run: curl -N {url}/api/stream")
            click.echo("Ctrl-C stops it.")
            if sys.stdout.isatty() if open_browser is None else open_browser:
                with contextlib.suppress(OSError):
                    click.launch(url)

        _run_server(settings, begin)


def _run_server(settings: "Settings", on_ready: Callable[[str], object]) -> None:
    import uvloop

    from runlens_stream.server import serving

    uvloop.run(serving.serve(settings, on_ready))


COMMANDS = (serve, demo)
