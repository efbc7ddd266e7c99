"""Commands that start from audio."""

from typing import Annotated

from dskv.cli.common import ScoreOutput, StoreOutput, logger
from dskv.cli.signatures import Keywords, KeywordsOf
from dskv.combining.switching import SwitchedScores
from dskv.errors import InputError
from dskv.frontend import gmm_scoring, ivectors
from dskv.inputs.reading import save_embeddings
from dskv.inputs.types import OutputPath
from dskv.io.output.atomic import together
from dskv.io.stores.store import names_store
from dskv.io.tables.writing import write_table
from dskv.options import Option


def features(
    options: Annotated[Keywords, KeywordsOf(ivectors.compute_features, positional=("audio",))],
    *,
    destination: StoreOutput,
) -> None:
    """Run `dskv features`."""
    destination.save(ivectors.compute_features(**options))


def train_ubm(
    options: Annotated[Keywords, KeywordsOf(ivectors.train_ubm, positional=("audio",))],
    *,
    destination: StoreOutput,
) -> None:
    """Run `dskv train-ubm`."""
    destination.save(ivectors.train_ubm(**options))


def train_extractor(
    options: Annotated[Keywords, KeywordsOf(ivectors.train_extractor, positional=("audio",))],
    *,
    destination: StoreOutput,
) -> None:
    """Run `dskv train-extractor`."""
    destination.save(ivectors.train_extractor(**options))


def extract(
    options: Annotated[Keywords, KeywordsOf(ivectors.extract, positional=("audio",))],
    *,
    output: Annotated[OutputPath, Option(flags=("-o", "--output"))],
    overwrite: bool = False,
) -> None:
    """Run `dskv extract`.

    Parameters
    ----------
    output
        Where to write the i-vectors: a .zarr store, or a file such as .scp, .ark, .npy or a table.
    overwrite
        Replace an existing output.
    """
    from dskv.io.embeddings.files import SUFFIXES
    from dskv.io.files import suffix

    if not names_store(output) and suffix(output) not in SUFFIXES:
        raise InputError(f"{output}: end the name in .zarr or one of {', '.join(SUFFIXES)}")
    vectors = ivectors.extract(**options)
    save_embeddings(vectors, output, overwrite=overwrite)
    logger.info("wrote %s i-vectors to %s", f"{vectors.sizes['segment']:,}", output)


def score_gmm(
    options: Annotated[Keywords, KeywordsOf(gmm_scoring.score_gmm, positional=("enroll", "test"))],
    *,
    destination: ScoreOutput,
    choices: OutputPath | None = None,
) -> None:
    """Run `dskv score-gmm`.

    Parameters
    ----------
    choices
        When switching, write each model's measures and its choice to this table.
    """
    if choices and len(options["model"]) == 1:
        raise InputError(
            "--choices is for switching between feature streams: give --model once for each stream"
        )
    scores = gmm_scoring.score_gmm(**options)
    with together():
        if choices and isinstance(scores, SwitchedScores):
            write_table(scores.choices, choices, destination.overwrite)
        destination.save(scores)
