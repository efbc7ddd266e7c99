"""Arguments of the commands that train discriminatively and adapt."""

from argparse import ArgumentParser

from dskv.cli.arguments import options
from dskv.cli.arguments.options import EMBEDDINGS, NewCommand

COST = "With no cost option, the cost is sre08."
RESUME = "Run the same command with the same --work-dir to resume discriminative training."


def add_commands(command: NewCommand) -> None:
    train = command("train-dt", "adapting:train_dt", "train a PLDA model discriminatively, on all pairs")
    _model_and_vectors(train, "labelled vectors")
    add = train.add_argument_group("training").add_argument
    add("--params", default="four", help="four (default): a scale for each term; full: P, Q, c and k")
    add("--loss", default="logistic", help="logistic (default), or hinge, which gives no likelihood ratios")
    add("--pull", type=float, help="pull towards the start (full: chosen on held-out speakers)")
    add(
        "--iterations", type=int, metavar="N", help="most steps (default 50; full: held-out speakers stop it)"
    )

    adapt = command("adapt", "adapting:adapt", "adapt a PLDA model to a new domain, without labels")
    _model_and_vectors(adapt, "in-domain vectors")
    add = adapt.add_argument_group("method").add_argument
    add("--method", help="default, dt, mean-shift, kaldi, coral, coral+, or supervised (needs labels)")
    add("--params", help="dt: four (default) or full")
    add("--cosine-weight", type=float, metavar="B", help="dt: the regulariser's weight (default 1000)")
    add("--rounds", type=int, metavar="N", help="dt: rounds of labelling and training (default 5)")
    add("--pull", type=float, help="dt, full: pull towards the start (default 1)")
    add(
        "--quantile", type=float, metavar="Q", help="mean-shift: share of vectors in a window (default 0.003)"
    )
    add("--speakers", type=int, metavar="N", help="mean-shift: choose the window that finds about this many")
    for name, kaldi in (("within", 0.75), ("between", 0.25)):
        text = f"kaldi, coral+: share of the excess added {name} speakers (default {kaldi}; 0.8)"
        add(f"--{name}-share", type=float, metavar="S", help=text)
    add("--weight", type=float, metavar="W", help="supervised: the in-domain model's weight (default 0.5)")
    add("--keep-center", action="store_true", help="kaldi, coral, coral+, supervised: keep the steps' mean")

    mix = command("interpolate", "adapting:interpolate", "average two PLDA models", computes=False)
    mix.add_argument("models", nargs=2, metavar="model", help="two models with the same steps")
    mix.add_argument("--weight", type=float, default=0.5, metavar="W", help="the second's (default 0.5)")
    options.output(mix, "the model's .zarr store")

    table = command("adapt-table", "adapting:table", "compare discriminative training and adaptation methods")
    table.add_argument("embeddings", help=f"labelled in-domain vectors: {EMBEDDINGS}")
    table.add_argument("test", nargs="?", help="test vectors (default: the same file, with --test-where)")
    table.add_argument("--model", required=True, metavar="STORE", help="the out-of-domain PLDA model")
    table.add_argument("--enroll", metavar="EMBEDDINGS", help="enrolment vectors (default: the test vectors)")
    table.add_argument("--enroll-map", metavar="FILE", help="models of several vectors: spk2utt or a table")
    table.add_argument("--trials", metavar="FILE", help="a key (default: all trials)")
    options.labels(table, "adapt", "test")
    options.costs(table)
    options.as_json(table)
    table.epilog = COST


def _model_and_vectors(parser: ArgumentParser, what: str) -> None:
    parser.add_argument("embeddings", help=f"{what}: {EMBEDDINGS}")
    parser.add_argument("--model", required=True, metavar="STORE", help="the PLDA model to start from")
    options.output(parser, "the new model's .zarr store")
    options.labels(parser)
    options.costs(parser)
    parser.epilog = f"{COST} {RESUME}"
