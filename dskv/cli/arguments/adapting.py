"""Arguments of the commands that train discriminatively and adapt."""

from dskv.cli.arguments.options import NewCommand


def add_commands(command: NewCommand) -> None:
    pass
