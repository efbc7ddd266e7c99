"""The table of commands. It is all that `dskv --help` needs, so it imports nothing slow."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

# The command imports this module first, so this is about when it started.
STARTED = time.perf_counter()


class CheckFailedError(Exception):
    """A command did its work, and found faults in what it was asked to check."""


@dataclass(frozen=True)
class Command:
    """One command.

    Attributes
    ----------
    name
        What the user types.
    handler
        The function that runs it, as `module:function` under `dskv.cli`. Its parameters are the options.
    summary
        What it does, for the list of commands.
    example
        The arguments of a typical use, for its help.
    common
        The options that most uses need, which its help gives first. A command with few options names none.
    computes
        Whether it takes `--cluster` and the other options that say where work runs.
    """

    name: str
    handler: str
    summary: str
    example: str
    common: str = ""
    computes: bool = True


FAMILIES = {
    "score embeddings": (
        Command(
            "score",
            "scoring:score",
            "score trials and write the scores",
            "enroll.scp test.scp --model plda.zarr --enroll-map spk2utt --trials key -o scores.txt",
            common="--output --trials --model --enroll-map --norm --cohort",
        ),
        Command(
            "evaluate",
            "scoring:evaluate",
            "score trials and give the EER and DCF, without storing the scores",
            "vox.scp --trials vox.key --train dev.scp --steps center --norm as",
            common="--trials --utt2spk --metadata --model --train --enroll-map --p-target --ci --by --json",
        ),
        Command(
            "trials",
            "trial_lists:trials",
            "draw a trial list from labelled vectors, or from metadata alone",
            'x.scp --metadata utts.tsv --pairs "not same.session" --targets 20000 --nontargets 20000 -o key',
            common="--output --targets --nontargets --utt2spk --metadata --pairs",
        ),
    ),
    "find out who is who": (
        Command(
            "search",
            "scoring:search",
            "find the best-matching speakers for each test, or every pair above a score",
            "enroll.scp test.scp --enroll-map spk2utt -k 5 -o matches.tsv",
            common="--top-k --above --output --model --enroll-map",
        ),
        Command(
            "find-speakers",
            "adapting:find_speakers",
            "group unlabelled vectors by speaker",
            "x.scp -o utt2spk --confidence utt2conf",
            common="--output --confidence --model --speakers --threshold",
        ),
        Command(
            "audit",
            "auditing:audit",
            "look for wrong labels, split or merged speakers, and duplicates",
            "x.scp --metadata utts.tsv -o suspects.tsv",
            common="--utt2spk --metadata --output",
        ),
    ),
    "measure scores": (
        Command(
            "metrics",
            "measuring:metrics",
            "give the equal error rate (EER), detection cost (DCF) and Cllr of scores",
            "scores.txt --key key --p-target 0.05",
            common="--key --p-target --cost --ci --by --threshold --json",
        ),
        Command(
            "compare",
            "reporting:compare",
            "test whether systems differ, by a paired bootstrap",
            "old.txt new.txt --key key --utt2spk utt2spk",
            common="--key --utt2spk --names --p-target --table",
        ),
        Command(
            "report",
            "reporting:report",
            "write an HTML report, with plots, on one or several systems",
            "old.txt new.txt --key key --utt2spk utt2spk -o report.html",
            common="--output --key --utt2spk --names --by --det-plot",
        ),
        Command(
            "check-submissions",
            "reporting:check_submissions",
            "check score files against an unlabelled trial list",
            "old.txt new.txt --trials trials",
        ),
        Command(
            "rank",
            "reporting:rank",
            "rank many systems, and mark those that cannot be told apart",
            "old.txt new.txt --key key --rank-by eer",
            common="--key --rank-by --utt2spk --table",
        ),
    ),
    "make models": (
        Command(
            "train",
            "training:train",
            "train a back end, such as a PLDA",
            "dev.scp --utt2spk utt2spk --scorer plda -o plda.zarr",
            common="--output --utt2spk --scorer --steps --norm",
        ),
        Command(
            "import-kaldi",
            "training:import_kaldi",
            "make a model from Kaldi's mean, transform and PLDA files",
            "--mean mean.vec --transform transform.mat --plda plda -o plda.zarr",
            computes=False,
        ),
        Command(
            "import-wespeaker",
            "training:import_wespeaker",
            "make a model from WeSpeaker's PLDA file",
            "plda.h5 --mean unlabelled.scp -o plda.zarr",
        ),
        Command(
            "export-kaldi",
            "training:export_kaldi",
            "write a PLDA model as Kaldi's files",
            "plda.zarr --mean mean.vec --transform transform.mat --plda plda",
            computes=False,
        ),
    ),
    "adapt models": (
        Command(
            "adapt",
            "adapting:adapt",
            "make or adapt a model for a new domain, without labels",
            "unlabelled.scp --model plda.zarr -o adapted.zarr",
            common="--output --model --method",
        ),
        Command(
            "train-dt",
            "adapting:train_dt",
            "train a PLDA model discriminatively, on all pairs",
            "labelled.scp --utt2spk utt2spk --model plda.zarr -o dt.zarr",
            common="--output --model --utt2spk --params",
        ),
        Command(
            "interpolate",
            "adapting:interpolate",
            "average two PLDA models",
            "first.zarr second.zarr --weight 0.3 -o mixed.zarr",
            computes=False,
        ),
        Command(
            "adapt-table",
            "adapting:table",
            "compare discriminative training and adaptation methods",
            "labelled.scp test.scp --utt2spk utt2spk --model plda.zarr",
            common="--model --utt2spk --trials",
        ),
    ),
    "combine systems": (
        Command(
            "calibrate",
            "combining:calibrate",
            "learn to turn scores into log likelihood ratios",
            "dev.txt --key dev.key --cost sre16 -o calibration.zarr",
            common="--output --key --p-target --model --threshold",
        ),
        Command(
            "fuse",
            "combining:fuse",
            "combine systems by a weighted sum of scores, or by joining their vectors",
            "dev/a.txt dev/b.txt --key dev.key -o fusion.zarr",
            common="--output --key --p-target --weights",
        ),
        Command(
            "apply",
            "combining:apply",
            "apply a calibration or a fusion to scores",
            "fusion.zarr eval/a.txt eval/b.txt -o fused.txt",
            common="--output --trials",
        ),
        Command(
            "switch",
            "switching:switch",
            "score each enrolled speaker with the one system that suits them best",
            "mfcc.scp,mgd.scp --train mfcc/dev.scp,mgd/dev.scp --steps center -o switched.txt",
            common="--output --train --steps --scorer --trials",
        ),
    ),
    "run experiments": (
        Command(
            "demo",
            "experiments:demo",
            "compare three back ends on synthetic speakers, and write a report",
            "-o my-demo",
        ),
        Command(
            "run",
            "experiments:run",
            "run an experiment file: train, score, compare and report",
            "experiment.toml",
        ),
    ),
    "start from audio": (
        Command(
            "features",
            "audio:features",
            "compute and store MFCC, PLP or MGD features",
            "train/wav.scp --features plp -o features.zarr",
            common="--output --features",
        ),
        Command(
            "train-ubm",
            "audio:train_ubm",
            "fit a universal background model to audio",
            "train/wav.scp --components 1024 -o ubm.zarr",
            common="--output --components --features",
        ),
        Command(
            "train-extractor",
            "audio:train_extractor",
            "fit an i-vector extractor to audio",
            "train/wav.scp --components 1024 --dim 400 -o extractor.zarr",
            common="--output --components --dim --features",
        ),
        Command(
            "extract",
            "audio:extract",
            "compute an i-vector for each recording",
            "test/wav.scp --model extractor.zarr -o ivectors.zarr",
            common="--output --model",
        ),
        Command(
            "score-gmm",
            "audio:score_gmm",
            "score audio by MAP-adapted mixtures (GMM-UBM)",
            "enroll/ test/ --model ubm.zarr --enroll-map spk2utt -o scores.txt",
            common="--output --model --enroll-map --trials",
        ),
    ),
    "convert and inspect": (
        Command(
            "import",
            "data:convert",
            "copy embeddings, trials, scores or an enrolment map to a .zarr store",
            "dev.scp --utt2spk utt2spk -o dev.zarr",
            common="--output --utt2spk --metadata",
        ),
        Command(
            "export",
            "data:convert",
            "write a store or a file in another tool's format",
            "dev.scp -o dev.parquet",
            common="--output --output-format",
        ),
        Command(
            "info",
            "data:info",
            "say what a store or a file holds, and how it is read",
            "scores.csv",
            computes=False,
        ),
    ),
}
COMMANDS = {command.name: command for family in FAMILIES.values() for command in family}


def overview() -> str:
    """Return what `dskv --help` prints."""
    lines = ["usage: dskv COMMAND [options]", "", "A fast, exact speaker-verification back end."]
    for heading, family in FAMILIES.items():
        lines += ["", f"{heading}:", *(f"  {command.name:<18}{command.summary}" for command in family)]
    lines += [
        "",
        "If you are new to dskv, start with `dskv demo`.\n`dskv COMMAND --help` explains a command's "
        "options, and `dskv --version` gives the version.",
    ]
    return "\n".join(lines)


def value_of(flag: str, words: Sequence[str]) -> str | None:
    """Return the value that a command line gives a flag, for the few that decide how it is parsed."""
    for word, following in zip(words, [*words[1:], None], strict=False):
        if word == flag:
            return following
        if word.startswith(f"{flag}="):
            return word.partition("=")[2]
    return None
