"""Arguments of the commands that score and measure."""

from dskv.cli.arguments import options, reporting
from dskv.cli.arguments.options import SCORES, NewCommand


def add_commands(command: NewCommand) -> None:
    score = command("score", "scoring:score", "score trials and write the scores")
    options.output(score, ".zarr, .parquet, .csv, .tsv, .h5, or else Kaldi-style text")
    score.add_argument(
        "--output-format", metavar="NAME", help="voxsrc, nist, wespeaker, ivector-challenge, ..."
    )
    options.comparison(score)

    evaluate = command("evaluate", "scoring:evaluate", "score trials and measure them, storing no scores")
    options.comparison(evaluate)
    options.metrics(evaluate)
    reporting.analysis(evaluate)

    metrics = command("metrics", "measuring:metrics", "measure scores against a key")
    metrics.add_argument("scores", help=SCORES)
    metrics.add_argument("--key", metavar="FILE", help="the labels, if the scores have none")
    options.layout(metrics, "the scores")
    options.layout(metrics, "the key", "key-")
    options.metrics(metrics)
    reporting.analysis(metrics)

    search = command("search", "scoring:search", "find each test's best models")
    search.add_argument(
        "-k", "--top-k", type=int, default=1, metavar="K", help="models for each test (default 1)"
    )
    options.output(
        search, "a table of matches: .parquet, .csv, or else tabs (default: print)", required=False
    )
    options.as_json(search)
    options.comparison(search)
