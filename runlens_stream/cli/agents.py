"""Commands for the agent's side."""

import click

COMMANDS: tuple[click.Command, ...] = ()
