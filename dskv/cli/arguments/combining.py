"""Arguments of the commands that combine and calibrate systems."""

from argparse import ArgumentParser, BooleanOptionalAction
from collections.abc import Callable

from dskv.cli.arguments import options
from dskv.cli.arguments.options import SCORES, NewCommand

SCORE_OUTPUT = ".zarr, .parquet, .csv, .tsv, .h5, or else Kaldi-style text"


def add_commands(command: NewCommand) -> None:
    fuse = command("fuse", "combining:fuse", "train or fix a weight for each system, or concatenate vectors")
    fuse.add_argument("inputs", nargs="+", help=f"for each system, {SCORES}; with --vectors, its embeddings")
    add = fuse.add_argument_group("without training").add_argument
    add("--weights", type=options.listed(float), metavar="W,...", help="fixed weights, as 0.8,0.2")
    add("--vectors", action="store_true", help="concatenate embeddings, and write those")
    add("--length-norm", action="store_true", help="with --vectors: make each stream unit length first")
    _training(fuse)

    calibrate = command("calibrate", "combining:fuse", "train the map from scores to log likelihood ratios")
    calibrate.add_argument("inputs", nargs=1, metavar="scores", help=SCORES)
    calibrate.set_defaults(weights=None, vectors=False, length_norm=False)
    _training(calibrate)

    apply = command("apply", "combining:apply", "apply a fusion or a calibration to scores")
    apply.add_argument("model", help="from dskv fuse or dskv calibrate")
    apply.add_argument("inputs", nargs="+", metavar="scores", help=f"{SCORES}, in the order of training")
    options.output(apply, SCORE_OUTPUT)
    apply.add_argument("--output-format", metavar="NAME", help="voxsrc, nist, wespeaker, ...")
    apply.add_argument("--trials", metavar="FILE", help="only these trials (default: all, the same in each)")
    options.layout(apply, "the scores")
    _quality_sources(apply)

    switch = command("switch", "combining:switch", "score each model only in the system that suits it best")
    switch.epilog = (
        "The arguments are those of dskv score. enroll, test, --model, --train and --cohort take one path "
        "for each system, with commas between them: dskv switch mfcc.scp,mgd.scp --model mfcc.zarr,mgd.zarr"
    )
    options.output(switch, SCORE_OUTPUT)
    switch.add_argument("--output-format", metavar="NAME", help="voxsrc, nist, wespeaker, ...")
    add = switch.add_argument_group("the choice").add_argument
    add("--choose-by", default="euclidean", metavar="MEASURE", help="euclidean (default), cosine or snns")
    add("--choice-neighbors", type=int, metavar="M", help="snns: set size (default: the scorer's)")
    add(
        "--standardise",
        action=BooleanOptionalAction,
        help="put each system's sums on one scale (default: if their dimensions differ)",
    )
    add("--names", metavar="NAME,...", help="the systems' names (default: those of the enrolment files)")
    add("--choices", metavar="FILE", help="each model's system and sums (default: OUTPUT.choices.tsv)")
    options.comparison(switch)

    demo = command("demo", "demo:demo", "run a synthetic experiment of the i-vector challenge's size")
    demo.add_argument("--scale", type=float, default=1.0, help="multiply every count by this")
    demo.add_argument("--seed", type=int, default=0)
    _results(demo, "dskv-demo", "where the experiment and its results go (default: dskv-demo)")

    run = command("run", "experiment:run", "run an experiment file: train, score, compare and report")
    run.add_argument("file", help="the experiment, in TOML")
    _results(run, None, "where the results go (default: the file's own choice, or FILE-results beside it)")


def _results(parser: ArgumentParser, default: str | None, help: str) -> None:
    parser.add_argument("-o", "--output", default=default, metavar="FOLDER", help=help)
    parser.add_argument(
        "--overwrite", action="store_true", help="also replace files that you added or edited"
    )
    options.as_json(parser)


def _training(parser: ArgumentParser) -> None:
    options.output(parser, "the model's .zarr store", required=False)
    parser.add_argument("--scores", metavar="PATH", help="also write the inputs' new scores")
    options.written(parser, "scores")
    parser.add_argument("--key", metavar="FILE", help="the labels, if the scores have none")
    parser.add_argument("--utt2spk", action="append", metavar="FILE", help="or the speakers; repeatable")
    options.as_json(parser)
    options.costs(parser)
    options.layout(parser, "the scores")
    options.layout(parser, "the key", "key-")
    add = _quality_sources(parser)
    add("--quality", metavar="MEASURE,...", help="duration, norm, cohort-mean, COLUMN or log:COLUMN")
    add("--cohort", metavar="EMBEDDINGS", help="for cohort-mean; it is kept in the model")
    add("--top", type=int, metavar="K", help="cohort-mean is over the K highest cosines (default 300)")


def _quality_sources(parser: ArgumentParser) -> Callable[..., object]:
    add = parser.add_argument_group("quality measures").add_argument
    add("--metadata", action="append", metavar="FILE", help="utt2dur, or a table of columns; repeatable")
    add("--embeddings", action="append", metavar="FILE", help="the scored vectors; twice for enroll and test")
    add("--enroll-map", metavar="FILE", help="the segments of each model")
    return add
