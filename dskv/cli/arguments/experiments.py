"""Arguments of the commands that run whole experiments."""

from dskv.cli.arguments import options
from dskv.cli.arguments.parser import Command, Parser


def _results(parser: Parser, default: str | None, help: str) -> None:
    parser.add_argument("-o", "--output", default=default, metavar="FOLDER", help=help)
    parser.add_argument(
        "--overwrite", action="store_true", help="also replace files that you added or edited"
    )
    options.as_json(parser)
    options.computing(parser)


def _demo(parser: Parser) -> None:
    add = parser.add_argument
    add("--scale", type=float, default=1.0, metavar="S", help="multiply every count by this (default 1)")
    add("--seed", type=int, default=0, metavar="N", help="the data's seed (default 0)")
    _results(parser, "dskv-demo", "where the experiment and its results go (default: dskv-demo)")


def _run(parser: Parser) -> None:
    parser.add_argument("file", help="the experiment, in TOML")
    _results(parser, None, "where the results go (default: the file's own choice, or FILE-results beside it)")


COMMANDS = (
    Command(
        "demo",
        "experiments:demo",
        _demo,
        "run a synthetic experiment of the i-vector challenge's size",
        "--scale 0.05",
    ),
    Command(
        "run",
        "experiments:run",
        _run,
        "run an experiment file: train, score, compare and report",
        "experiment.toml",
    ),
)
