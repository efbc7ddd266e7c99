"""Arguments of the commands that start from audio."""

from dskv.cli.arguments.options import NewCommand


def add_commands(command: NewCommand) -> None:
    pass
