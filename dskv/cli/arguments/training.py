"""Arguments of the commands that make models."""

from dskv.cli.arguments import options
from dskv.cli.arguments.options import EMBEDDINGS, NewCommand


def add_commands(command: NewCommand) -> None:
    train = command("train", "training:train", "fit transforms and a scorer")
    train.add_argument("train", metavar="embeddings", help=EMBEDDINGS)
    options.output(train, "the model's .zarr store")
    options.labels(train, "cohort")
    options.training(train)
    options.model_settings(train)

    kaldi = command("import-kaldi", "training:import_kaldi", "make a model of Kaldi's files", computes=False)
    kaldi.add_argument("--mean", metavar="FILE", help="mean.vec, or none if the vectors are already centred")
    kaldi.add_argument("--transform", metavar="FILE", help="transform.mat, or VBx's transform.h5")
    kaldi.add_argument(
        "--dim",
        type=int,
        help="with --mean none: the vectors' dimension, to tell if the transform has an offset",
    )
    kaldi.add_argument("--plda", metavar="FILE", help="without it, the model scores by cosine")
    kaldi.add_argument("--plda-norm", default="kaldi", metavar="MODE", help="kaldi (default), simple or none")
    kaldi.add_argument(
        "--no-length-norm", action="store_true", help="the recipe has no ivector-normalize-length"
    )
    options.output(kaldi, "the model's .zarr store")

    wespeaker = command(
        "import-wespeaker", "training:import_wespeaker", "make a model of WeSpeaker's PLDA file"
    )
    wespeaker.add_argument("plda")
    wespeaker.add_argument("--mean", metavar="FILE", help="a .vec file, in-domain embeddings, or none")
    options.output(wespeaker, "the model's .zarr store")

    export = command(
        "export-kaldi", "training:export_kaldi", "write a PLDA model as Kaldi's files", computes=False
    )
    export.add_argument("model")
    for name in ("mean", "transform", "plda"):
        export.add_argument(f"--{name}", required=True, metavar="FILE", help="file to write")
    export.add_argument("--text", action="store_true", help="Kaldi's text form")
    options.written(export, "mean", "transform", "plda")
