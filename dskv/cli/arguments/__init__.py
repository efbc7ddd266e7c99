"""The commands and their arguments."""

from argparse import ArgumentParser

from dskv.cli.arguments import adapting, audio, combining, data, options, reporting, scoring, training
from dskv.version import __version__


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="dskv", description="A fast, exact speaker-verification back end.")
    parser.add_argument("--version", action="version", version=f"dskv {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, run: str, summary: str, computes: bool = True) -> ArgumentParser:
        """`run` is `module:function` under `dskv.cli`, imported only if the command is chosen."""
        new = commands.add_parser(
            name, help=summary, description=summary[0].upper() + summary[1:] + ".", allow_abbrev=False
        )
        new.add_argument("-q", "--quiet", action="store_true", help="no progress or notes on stderr")
        new.set_defaults(run=run, outputs=())
        if computes:
            computing.append(new)
        return new

    computing: list[ArgumentParser] = []
    for family in (scoring, training, adapting, combining, reporting, audio, data):
        family.add_commands(command)
    for each in computing:
        options.computing(each)
    return parser
