"""Arguments of the commands that score embeddings."""

from dskv.cli.arguments import measuring, options, training
from dskv.cli.arguments.options import EMBEDDINGS
from dskv.cli.arguments.parser import Command, Parser


def comparison(parser: Parser, path: options.Add = str) -> None:
    """The vectors, the trials and the model. `path` parses what names vectors or a model."""
    add = parser.add_argument
    add("enroll", type=path, help=f"enrolment vectors: {EMBEDDINGS}")
    add("test", type=path, nargs="?", help="test vectors (default: the same set, each pair once)")
    add("--dry-run", action="store_true", help="estimate memory, disk and time, and stop")
    source = parser.add_mutually_exclusive_group().add_argument
    source("--model", type=path, metavar="STORE", help="a trained model (default: plain cosine)")
    source("--train", type=path, metavar="EMBEDDINGS", help="fit a model on these, with the training options")
    grouping = options.trials(parser)
    grouping("--num-utts", metavar="FILE", help="plda: the counts behind speaker means, as in num_utts.ark")
    options.labels(parser, "enroll", "test", "train", "cohort", where="some segments of both sides")
    training.fitting(parser)
    training.settings(parser, path)
    fitted = "--steps --measure --rank --iterations --kaldi-conventions --train-where"
    parser.needs(fitted, "--train", ", with the vectors to fit on")


def _score(parser: Parser) -> None:
    options.score_output(parser)
    comparison(parser)
    options.computing(parser)


def _evaluate(parser: Parser) -> None:
    comparison(parser)
    measuring.figures(parser)
    measuring.analysis(parser)
    options.computing(parser)


def _search(parser: Parser) -> None:
    text = "models for each test (default 1)"
    parser.add_argument("-k", "--top-k", type=int, default=1, metavar="K", help=text)
    options.output(parser, "the matches: .parquet, .csv, or else tabs (default: print)", required=False)
    options.as_json(parser)
    comparison(parser)
    options.computing(parser)


COMMANDS = (
    Command(
        "score",
        "scoring:score",
        _score,
        "score trials and write the scores",
        "enroll.scp test.scp --model plda.zarr --enroll-map spk2utt --trials key -o scores.txt",
    ),
    Command(
        "evaluate",
        "scoring:evaluate",
        _evaluate,
        "score trials and measure them, storing no scores",
        "vox.scp --trials vox.key --train dev.scp --steps center --norm as",
    ),
    Command(
        "search",
        "scoring:search",
        _search,
        "find each test's best models",
        "enroll.scp test.scp --enroll-map spk2utt -k 5 -o matches.tsv",
    ),
)
