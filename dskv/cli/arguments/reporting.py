"""Arguments of the commands that compare systems and report."""

from argparse import ArgumentParser

from dskv.cli.arguments.options import NewCommand


def add_commands(command: NewCommand) -> None:
    pass


def analysis(parser: ArgumentParser) -> None:
    pass
