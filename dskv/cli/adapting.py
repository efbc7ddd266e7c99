"""Commands that train discriminatively, adapt and find speakers."""

from typing import Annotated

from dskv.adaptation import adapting, comparing, finding
from dskv.cli.common import Overwriting, Printing, StoreOutput, logger
from dskv.cli.signatures import Keywords, KeywordsOf
from dskv.inputs.types import EmbeddingsLike, OutputPath
from dskv.io.output.atomic import together
from dskv.options import Option


def adapt(
    embeddings: EmbeddingsLike,
    options: Annotated[Keywords, KeywordsOf(adapting.adapt, without=("embeddings",))],
    *,
    destination: StoreOutput,
) -> None:
    """Run `dskv adapt`.

    Run the same command with the same `work_dir` to resume discriminative training.

    Parameters
    ----------
    embeddings
        The in-domain vectors.
    """
    destination.save(adapting.adapt(embeddings=embeddings, **options))


def find_speakers(
    options: Annotated[Keywords, KeywordsOf(finding.find_speakers, positional=("embeddings",))],
    *,
    output: Annotated[OutputPath | None, Option(flags=("-o", "--output"))] = None,
    confidence: Annotated[OutputPath | None, Option(metavar="FILE")] = None,
    overwriting: Overwriting,
    printing: Printing,
) -> None:
    """Run `dskv find-speakers`.

    Parameters
    ----------
    output
        Where to write the labels, as Kaldi's utt2spk. A .tsv, .csv or .parquet file gets a table that has the
        confidences too.
    confidence
        Where to write each segment's confidence, from 0 to 1, in the layout of an utt2spk.
    """
    found = finding.find_speakers(**options)
    with together():
        if output is not None:
            found.save(output, overwrite=overwriting.overwrite)
        if confidence is not None:
            found.save_confidence(confidence, overwrite=overwriting.overwrite)
    for name, path in (("speakers", output), ("confidences", confidence)):
        if path is not None:
            logger.info("wrote the %s to %s", name, path)
    printing.show(found)


def train_dt(
    options: Annotated[Keywords, KeywordsOf(adapting.train_dt, positional=("embeddings",))],
    *,
    destination: StoreOutput,
) -> None:
    """Run `dskv train-dt`.

    The cost is sre08 unless another is given. Run the same command with the same `work_dir` to resume.
    """
    destination.save(adapting.train_dt(**options))


def interpolate(
    models: Annotated[Keywords, KeywordsOf(adapting.interpolate, positional=("first", "second"))],
    *,
    destination: StoreOutput,
) -> None:
    """Run `dskv interpolate`."""
    destination.save(adapting.interpolate(**models))


def table(
    options: Annotated[Keywords, KeywordsOf(comparing.adaptation_table, positional=("in_domain", "test"))],
    *,
    printing: Printing,
) -> None:
    """Run `dskv adapt-table`.

    The cost is sre08 unless another is given.
    """
    printing.show(comparing.adaptation_table(**options))
