"""Arguments of the commands that train discriminatively and adapt."""

from dskv.cli.arguments import options
from dskv.cli.arguments.options import EMBEDDINGS
from dskv.cli.arguments.parser import Command, Parser

COST = "--cost sre08"


def _model_and_vectors(parser: Parser, what: str) -> None:
    parser.add_argument("embeddings", help=f"{what}: {EMBEDDINGS}")
    parser.add_argument("--model", required=True, metavar="STORE", help="the PLDA model to start from")
    options.output(parser, "the new model's .zarr store")
    options.labels(parser)
    options.costs(parser, COST)
    parser.epilog = "Run the same command with the same --work-dir to resume discriminative training."


def _adapt(parser: Parser) -> None:
    _model_and_vectors(parser, "in-domain vectors")
    add = parser.add_argument_group("method").add_argument
    text = "default (changes the model only for a clear gain), dt or mean-shift, which take a cost; "
    add("--method", metavar="NAME", help=text + "kaldi, coral, coral+, or supervised (needs labels)")
    add("--params", metavar="NAME", help="dt: four (default) or full")
    add("--cosine-weight", type=float, metavar="B", help="dt: the regulariser's weight (default 1000)")
    add("--rounds", type=int, metavar="N", help="dt: rounds of labelling and training (default 5)")
    add("--pull", type=float, metavar="P", help="dt, full: the pull towards the start (default 1)")
    add("--quantile", type=float, metavar="Q", help="mean-shift: a window's share of the set (default 0.003)")
    add("--speakers", type=int, metavar="N", help="mean-shift: choose the window that finds about this many")
    for name, kaldi in (("within", 0.75), ("between", 0.25)):
        text = f"kaldi, coral+: share of the excess added {name} speakers (default {kaldi}; 0.8)"
        add(f"--{name}-share", type=float, metavar="S", help=text)
    add("--weight", type=float, metavar="W", help="supervised: the in-domain model's weight (default 0.5)")
    add("--keep-center", action="store_true", help="kaldi, coral, coral+, supervised: keep the steps' mean")
    options.computing(parser)


def _train_dt(parser: Parser) -> None:
    _model_and_vectors(parser, "labelled vectors")
    add = parser.add_argument_group("training").add_argument
    add("--params", metavar="NAME", help="four (default): a scale for each term; full: every parameter")
    add("--loss", metavar="NAME", help="logistic (default), or hinge, which gives no likelihood ratios")
    add("--pull", type=float, metavar="P", help="pull towards the start (full: held-out speakers choose it)")
    add(
        "--iterations", type=int, metavar="N", help="most steps (default 50; full: held-out speakers stop it)"
    )
    options.computing(parser)


def _interpolate(parser: Parser) -> None:
    add = parser.add_argument
    add("models", nargs=2, metavar="model", help="two models with the same steps")
    add("--weight", type=float, metavar="W", help="the second's weight (default 0.5)")
    options.output(parser)


def _table(parser: Parser) -> None:
    add = parser.add_argument
    add("embeddings", help=f"labelled in-domain vectors: {EMBEDDINGS}")
    add("test", nargs="?", help="test vectors (default: the same file, with --adapt-where and --test-where)")
    add("--model", required=True, metavar="STORE", help="the out-of-domain PLDA model")
    add("--enroll", metavar="EMBEDDINGS", help="enrolment vectors (default: the test vectors)")
    add("--enroll-map", metavar="FILE", help="models of several segments: spk2utt or a table")
    add("--trials", metavar="FILE", help="a trial list or key (default: all trials)")
    options.as_json(parser)
    options.layout(parser, "the trial list")
    options.labels(parser, "adapt", "test")
    options.costs(parser, COST)
    options.computing(parser)


COMMANDS = (
    Command(
        "adapt",
        "adapting:adapt",
        _adapt,
        "adapt a PLDA model to a new domain, without labels",
        "unlabelled.scp --model plda.zarr -o adapted.zarr",
    ),
    Command(
        "train-dt",
        "adapting:train_dt",
        _train_dt,
        "train a PLDA model discriminatively, on all pairs",
        "labelled.scp --utt2spk utt2spk --model plda.zarr -o dt.zarr",
    ),
    Command(
        "interpolate",
        "adapting:interpolate",
        _interpolate,
        "average two PLDA models",
        "first.zarr second.zarr --weight 0.3 -o mixed.zarr",
    ),
    Command(
        "adapt-table",
        "adapting:table",
        _table,
        "compare discriminative training and adaptation methods",
        "labelled.scp test.scp --utt2spk utt2spk --model plda.zarr",
    ),
)
