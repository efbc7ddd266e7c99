"""Arguments of the commands that combine and calibrate systems."""

from dskv.cli.arguments.options import NewCommand


def add_commands(command: NewCommand) -> None:
    pass
