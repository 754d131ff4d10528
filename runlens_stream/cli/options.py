"""The options that several commands share, and turning them into settings."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from runlens_stream.cli.terminal import log_to_terminal

if TYPE_CHECKING:
    from runlens_stream.settings.model import Settings

Command = TypeVar("Command", bound=Callable[..., Any])

config = click.option(
    "--config", type=click.Path(dir_okay=False, path_type=Path), help="A TOML file of settings."
)
root = click.option("--root", metavar="DIR", help="The runs folder.  [default: ./runs]")
state_dir = click.option(
    "--state-dir", metavar="DIR", help="Keep the index here, not in ROOT/.runlens."
)
url = click.option("--url", help="Ask this server instead of reading the files.")
store = click.option("--store", metavar="URL", help="Use this PostgreSQL database, not the files.")
webhook = click.option("--webhook", metavar="URL", help="Send an alert here for each tool.failed.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, for pipes.")
event_type = click.option(
    "--event-type",
    multiple=True,
    metavar="TYPE",
    help="Only this type, or a prefix such as 'tool.*'.",
)


_RETENTION = (
    click.option(
        "--archive-after", metavar="TIME", help="Compress finished runs this old, such as 7d."
    ),
    click.option(
        "--archive-over",
        metavar="SIZE",
        help="Compress the oldest while all runs take more, such as 10GB.",
    ),
    click.option(
        "--delete-after",
        metavar="TIME",
        help="Delete finished runs this old, with their artifacts.",
    ),
    click.option(
        "--delete-over", metavar="SIZE", help="Delete the oldest while all runs take more."
    ),
    click.option(
        "--include-other-writers",
        is_flag=True,
        default=None,
        help="Archive and delete their runs too.",
    ),
)


def retention(command: Command) -> Command:
    for option in reversed(_RETENTION):
        command = option(command)
    return command


def local(command: Command) -> Command:
    return root(state_dir(config(command)))


def any_store(command: Command) -> Command:
    return store(local(command))


def local_or_remote(command: Command) -> Command:
    return url(any_store(command))


def settings_from(options: dict[str, Any]) -> "Settings":
    from runlens_stream.settings.model import load_settings

    log_to_terminal()
    settings = load_settings(**options)
    # A store named on the command line beats a server named in the environment.
    ignore_url = (options.get("root") or options.get("store")) and not options.get("url")
    return settings.model_copy(update={"url": None}) if ignore_url else settings
