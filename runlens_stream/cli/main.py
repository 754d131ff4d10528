"""The `runlens-stream` command."""

import atexit
import gc

import click

from runlens_stream import __version__
from runlens_stream.cli import agents, alerts, archive, explain, maintain, read, serve
from runlens_stream.cli.terminal import printable
from runlens_stream.errors import RunLensError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except RunLensError as error:
            raise click.ClickException(printable(error.message)) from None
        except KeyboardInterrupt:
            ctx.exit(130)


@click.group(
    "runlens-stream",
    cls=_Commands,
    commands=[
        *serve.COMMANDS,
        *read.COMMANDS,
        *explain.COMMANDS,
        *maintain.COMMANDS,
        *archive.COMMANDS,
        *alerts.COMMANDS,
        *agents.COMMANDS,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="runlens-stream")
def main() -> None:
    """Watch AI agents while they run. Try `runlens-stream demo`."""
    # Imports and open streams make many objects that last, and each collection walks them again.
    gc.set_threshold(20_000, 20, 50)
    atexit.register(gc.freeze)
