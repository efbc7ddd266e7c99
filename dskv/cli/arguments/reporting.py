"""Arguments of the commands that compare systems and report."""

from argparse import ArgumentParser

from dskv.cli.arguments import options
from dskv.cli.arguments.options import SCORES, NewCommand


def add_commands(command: NewCommand) -> None:
    compare = command("compare", "reporting:compare", "test whether systems differ, by a paired bootstrap")
    _systems(compare)

    report = command("report", "reporting:report", "write an HTML page on one or several systems")
    options.output(report, "the page, as report.html")
    report.add_argument("--title", help="the page's heading")
    _systems(report)
    add = report.add_argument_group("plots, each as .pdf, .png or .svg").add_argument
    add("--det-plot", metavar="FILE", help="the DET curves")
    add("--bayes-error-plot", metavar="FILE", help="the normalised Bayes error")
    add("--distributions-plot", metavar="FILE", help="the score distributions")
    options.written(report, "det_plot", "bayes_error_plot", "distributions_plot")


def analysis(parser: ArgumentParser, ci_by_default: bool = False) -> None:
    add = parser.add_argument_group("conditions and intervals").add_argument
    add(
        "--by",
        action="append",
        metavar="COLUMN,...",
        help="metrics for each condition, and NIST's equalised ones: a key column, or metadata as in gender "
        "(both sides), model.gender, same.gender or test.duration:3:10 (ranges)",
    )
    if ci_by_default:
        add("--no-ci", dest="ci", action="store_false", default=None, help="leave out the intervals")
    else:
        add(
            "--ci",
            action="store_true",
            default=None,
            help="confidence intervals, by a bootstrap over speakers",
        )
    add("--level", type=float, metavar="P", help="the intervals' confidence level (default 0.95)")
    add("--draws", type=int, metavar="N", help="bootstrap draws (default 1000)")
    add("--seed", type=int, metavar="N", help="of the draws (default 0)")
    # A command that reads embeddings has these already, and gives their columns to the embeddings.
    if "--utt2spk" not in parser.format_usage():
        add("--utt2spk", action="append", metavar="FILE", help="the segments' speakers; repeatable")
        add(
            "--metadata", action="append", metavar="FILE", help="columns for segments or speakers; repeatable"
        )


def _systems(parser: ArgumentParser) -> None:
    parser.add_argument("scores", nargs="+", help=f"{SCORES} for each system")
    parser.add_argument("--key", metavar="FILE", help="the trials and labels (default: those of the scores)")
    parser.add_argument("--names", metavar="NAME,...", help="the systems' names (default: the files')")
    parser.add_argument(
        "--baseline", metavar="NAME", help="what the others are tested against (default: the first)"
    )
    parser.add_argument("--table", metavar="FILE", help="write the tables as .md, .tex or .csv")
    options.written(parser, "table")
    options.as_json(parser)
    options.layout(parser, "the scores")
    options.layout(parser, "the key", "key-")
    options.costs(parser)
    analysis(parser, ci_by_default=True)
    parser.set_defaults(fa_rates=None)
