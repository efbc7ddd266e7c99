"""Commands that fuse and calibrate."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from dskv.cli.common import Overwriting, ScoreOutput, StoreOutput, logger, print_json
from dskv.cli.signatures import Keywords, KeywordsOf
from dskv.combining import fusion
from dskv.combining.concatenation import joined_streams
from dskv.combining.fusion import TRAINING_OPTIONS, Fusion
from dskv.combining.model_calibration import calibrate_model
from dskv.combining.quality import QualitySources
from dskv.combining.spoofing import SpoofFusionOptions, both_systems
from dskv.errors import InputError
from dskv.inputs.conversion import as_trials
from dskv.inputs.reading import save_embeddings
from dskv.inputs.types import OutputPath
from dskv.io.locations import PathLike
from dskv.io.output.atomic import together
from dskv.io.stores.store import names_store
from dskv.options import Option, parameters_of
from dskv.scoring.systems import Systems, open_systems

ONLY_FOR_SCORES = (
    *TRAINING_OPTIONS,
    *parameters_of(SpoofFusionOptions),
    "new_scores",
    "json",
    "format",
    "columns",
    "negate",
    "negate_only",
)


@dataclass(frozen=True, kw_only=True)
class FusionOutput(Overwriting):
    """The output.

    Parameters
    ----------
    output
        The .zarr store for the model, which dskv apply takes.
    new_scores
        Where to write the calibrated or fused scores: .zarr, .parquet, .csv, .tsv, .h5, or else Kaldi-style
        text.
    output_format
        The layout of those scores, such as kaldi, voxceleb, wespeaker or nist. By default the suffix decides.
    json
        Print the model as one JSON object.
    """

    output: Annotated[OutputPath | None, Option(flags=("-o", "--output"))] = None
    new_scores: Annotated[OutputPath | None, Option(flags=("--scores",))] = None
    output_format: Annotated[str | None, Option(needs=("new_scores",))] = None
    json: bool = False


def calibrate(
    system: Annotated[PathLike | None, Option(reads="scores")] = None,
    *,
    training: Annotated[Keywords, KeywordsOf(calibrate_model, without=("model", "scores", "weights"))],
    model: Annotated[
        PathLike | None, Option(reads="model", excludes=("new_scores",), may_be_empty=True)
    ] = None,
    destination: FusionOutput,
) -> None:
    """Run `dskv calibrate`.

    Parameters
    ----------
    system
        The system's scores: a store, a table or a text file. Leave them out to give `model` a `threshold`
        without calibrating it.
    model
        The back end that made the scores. The output is then that model with the calibration in it, for dskv
        score.
    """
    if model is None:
        if system is None:
            raise InputError("give the scores to calibrate on, or --model with --threshold")
        if "threshold" in training:
            raise InputError(
                "--threshold needs --model, the back end that made the scores. If they are plain cosines, "
                "make that model with: dskv train EMBEDDINGS -o cosine.zarr"
            )
        _fuse_scores([system], training, destination)
        return
    if destination.output is None or not names_store(destination.output):
        raise InputError("--model needs -o, with the name of a .zarr store for the new model")
    calibrated = calibrate_model(model, system, **training)
    StoreOutput(output=destination.output, overwrite=destination.overwrite).save(calibrated)
    if destination.json:
        print_json(calibrated.facts())


def fuse(
    systems: Annotated[Sequence[PathLike], Option(reads="data")],
    training: Annotated[Keywords, KeywordsOf(fusion.fuse, without=("systems",))],
    *,
    vectors: Annotated[bool, Option(excludes=ONLY_FOR_SCORES)] = False,
    length_norm: Annotated[bool, Option(needs=("vectors",))] = False,
    destination: FusionOutput,
) -> None:
    """Run `dskv fuse`.

    Parameters
    ----------
    systems
        Each system's scores: a store, a table or a text file. With `vectors`, each stream's embeddings.
        One table with asv-score and cm-score columns is two systems.
    vectors
        Concatenate embeddings, scaled by any `weights`, and write them to `output`.
    length_norm
        Scale each stream's vectors to unit length before they are concatenated.
    """
    if not vectors:
        _fuse_scores(both_systems(systems), training, destination)
        return
    if destination.output is None:
        raise InputError("--vectors needs -o, for the concatenated embeddings")
    joined = joined_streams(systems, training.get("weights"), length_norm)
    save_embeddings(joined, destination.output, overwrite=destination.overwrite)
    logger.info("wrote %s vectors of %d dimensions to %s", f"{len(joined):,}", joined.dim, destination.output)


def apply(
    model: Annotated[PathLike, Option(reads="model")],
    systems: Annotated[Sequence[PathLike], Option(reads="scores")],
    options: Annotated[Keywords, KeywordsOf(Fusion.apply, without=("systems",))],
    *,
    destination: ScoreOutput,
) -> None:
    """Run `dskv apply`.

    Parameters
    ----------
    model
        A store from dskv calibrate or dskv fuse.
    systems
        Each system's scores, in the order of training: a store, a table or a text file.
    """
    destination.save(Fusion.load(model).apply(systems, **options))


def _fuse_scores(paths: Systems, training: Keywords, destination: FusionOutput) -> None:
    output, overwrite = destination.output, destination.overwrite
    if not (names_store(output) if output else destination.new_scores):
        raise InputError(
            "-o names the model, a .zarr store for dskv apply. To write the new scores, use --scores"
        )
    score_output = None
    if destination.new_scores:
        score_output = ScoreOutput(
            output=destination.new_scores, output_format=destination.output_format, overwrite=overwrite
        )
    # The files are read once, for training and for the new scores.
    key = as_trials(training["key"]) if "key" in training else None
    systems = open_systems(paths, trials=key)
    model = fusion.fuse(systems, **training | {"key": key})
    with together():
        if score_output is not None:
            sources = {name: training.get(name) for name in parameters_of(QualitySources) if model.quality}
            try:
                scores = model.apply(systems, **sources)
            except InputError as error:
                raise InputError(
                    "--scores writes a score for every trial, even those that the key leaves out, but "
                    f"{error}"
                ) from None
            score_output.save(scores)
        if output:
            model.save(output, overwrite=overwrite)
    if output:
        logger.info("wrote %s", output)
    if destination.json:
        print_json(model.facts())
    else:
        print(model)
