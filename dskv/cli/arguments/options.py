"""Groups of options that several commands share."""

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from typing import Any

NewCommand = Callable[..., ArgumentParser]
EMBEDDINGS = "a .zarr store, .scp, .ark, .npy, .npz or a table"
SCORES = "a score store or file"


def listed(kind: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    def parse(text: str) -> list[Any]:
        try:
            return [kind(part) for part in text.split(",")]
        except ValueError:
            raise ArgumentTypeError(f"expected numbers with commas between them, not {text!r}") from None

    return parse


def column_names(text: str) -> dict[str, str]:
    pairs = [part.partition("=") for part in text.split(",")]
    if not all(name for _, _, name in pairs):
        raise ArgumentTypeError("expected ROLE=NAME pairs, as in model=enrol,segment=probe")
    return {role.strip(): name.strip() for role, _, name in pairs}


def output(parser: ArgumentParser, help: str, required: bool = True) -> None:
    parser.add_argument("-o", "--output", required=required, metavar="PATH", help=help)
    written(parser, "output")


def written(parser: ArgumentParser, *names: str) -> None:
    """Have these paths checked before any work starts."""
    if not parser.get_default("outputs"):
        parser.add_argument("--overwrite", action="store_true", help="replace an existing output")
    parser.set_defaults(outputs=(*parser.get_default("outputs"), *names))


def as_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object; rates are fractions")


def labels(parser: ArgumentParser, *sides: str) -> None:
    add = parser.add_argument_group("labels and selection").add_argument
    add(
        "--utt2spk",
        action="append",
        metavar="FILE",
        help="speaker labels, for the inputs it names; repeatable",
    )
    add("--metadata", action="append", metavar="FILE", help="a table of columns for each segment; repeatable")
    add("--where", metavar="CONDITION", help='keep some segments, as in "split = test and age >= 18"')
    for side in sides:
        add(f"--{side}-where", metavar="CONDITION", help=f"the same for the {side} vectors alone")


def layout(parser: ArgumentParser, what: str, prefix: str = "") -> None:
    add = parser.add_argument_group(f"layout of {what}").add_argument
    add(f"--{prefix}format", metavar="NAME", help="kaldi, voxceleb, nist, ...; only when it cannot be told")
    add(f"--{prefix}columns", type=column_names, metavar="ROLE=NAME,...", help="model, segment, score, label")


def training(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("training").add_argument
    add("--steps", help="in order: center, whiten[:DIMS], lda:DIMS, wccn, length-norm")
    add("--scorer", help="cosine (default), euclidean, snns or plda")
    add(
        "--neighbors",
        type=listed(int),
        metavar="M",
        help="SNNS: set size; evaluate sweeps a list, as 100,300",
    )
    add("--measure", help="SNNS: cosine (default) or euclidean")
    add("--rank", type=int, help="PLDA: speaker rank (default: full)")
    add("--iterations", type=int, help="PLDA: EM iterations (default 10)")
    add("--kaldi-conventions", action="store_true", help="PLDA: train and score as Kaldi's recipes do")


def model_settings(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("enrolment and normalisation").add_argument
    add("--enroll-rule", metavar="RULE", help="mean (after the steps), raw-mean (before them) or mean-score")
    add("--counts", choices=("true", "one"), help="PLDA: a model's true number of vectors, or one")
    add("--plda-norm", metavar="MODE", help="PLDA: rescaling in its own space: none, kaldi or simple")
    add("--norm", help="score normalisation: z, t, zt, s, as, as-cross, or none")
    add("--cohort", metavar="EMBEDDINGS", help="the cohort for --norm (default: the model's)")
    add("--cohort-means", action="store_true", help="use the means of the cohort's speakers")
    add("--top", type=int, metavar="K", help="cohort scores kept by as and as-cross (default 300)")


def comparison(parser: ArgumentParser, trials_prefix: str = "") -> None:
    parser.add_argument("enroll", help=f"enrolment vectors: {EMBEDDINGS}")
    parser.add_argument("test", nargs="?", help="test vectors (default: the same set, each pair once)")
    parser.add_argument("--trials", metavar="FILE", help="a trial list or key (default: all trials)")
    grouping = parser.add_mutually_exclusive_group().add_argument
    grouping("--enroll-map", metavar="FILE", help="models of several vectors: spk2utt or a table")
    grouping("--enroll-speakers", action="store_true", help="one model for each enrolment speaker")
    grouping("--num-utts", metavar="FILE", help="PLDA: the counts behind speaker means, as in num_utts.ark")
    source = parser.add_mutually_exclusive_group().add_argument
    source("--model", metavar="STORE", help="a trained model (default: cosine)")
    source("--train", metavar="EMBEDDINGS", help="fit a model on these, with the training options")
    parser.add_argument("--dry-run", action="store_true", help="estimate memory, disk and time, and stop")
    labels(parser, "enroll", "test", "train", "cohort")
    layout(parser, "the trial list", trials_prefix)
    training(parser)
    model_settings(parser)


def costs(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("cost").add_argument
    add("--cost", metavar="NAME", help="sre08/10/16/18/19/24, ivector2014, voxceleb or voxsrc")
    add(
        "--p-target",
        type=listed(float),
        metavar="P",
        help="target prior (default 0.01); several are averaged",
    )
    add("--c-miss", type=float, metavar="C", help="cost of a miss (default 1)")
    add("--c-fa", type=float, metavar="C", help="cost of a false alarm (default 1)")


def metrics(parser: ArgumentParser) -> None:
    costs(parser)
    parser.add_argument(
        "--fa-rates", type=listed(float), metavar="R,...", help="report misses at these rates"
    )
    parser.add_argument("--det", metavar="FILE", help="write the DET curve's points: .csv, .parquet or tabs")
    written(parser, "det")
    as_json(parser)


def computing(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("where it runs").add_argument
    add("--cluster", metavar="WHERE", help="local, tcp://..., tls://... or FILE.yaml (default: threads)")
    add("--workers", type=int, metavar="N", help="worker processes of --cluster local (default: one a core)")
    add("--threads", type=int, metavar="N", help="threads, in all or for each local worker")
    add("--work-dir", metavar="FOLDER", help="shared with the workers; keeps neighbour sets for reuse")
