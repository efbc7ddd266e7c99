"""The outputs that several commands share: stores, scores, and what they print."""

import json
import logging
from dataclasses import dataclass
from typing import Annotated, Any, Protocol

from dskv.inputs.types import OutputPath
from dskv.io.locations import PathLike
from dskv.options import Option, Options
from dskv.scoring import saving
from dskv.scoring.scores import Scores

logger = logging.getLogger("dskv")


class Saveable(Protocol):
    """A model, or a set of features."""

    def save(self, path: PathLike, *, overwrite: bool = False) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Overwriting(Options):
    """The output.

    Parameters
    ----------
    overwrite
        Replace an existing output.
    """

    overwrite: bool = False


@dataclass(frozen=True, kw_only=True)
class StoreOutput(Overwriting):
    """The output.

    Parameters
    ----------
    output
        Where to write the result, with a name that ends in .zarr.
    """

    output: Annotated[OutputPath, Option(flags=("-o", "--output"))]

    def save(self, made: Saveable) -> None:
        """Write a model or a set of features, and say what it is."""
        made.save(self.output, overwrite=self.overwrite)
        logger.info("wrote %s: %s", self.output, made)


@dataclass(frozen=True, kw_only=True)
class ScoreOutput(Overwriting):
    """The output.

    Parameters
    ----------
    output
        Where to write the scores: .zarr, .parquet, .csv, .tsv, .h5, or else Kaldi-style text.
    output_format
        The layout of the scores, such as kaldi, voxceleb, wespeaker or nist. By default the suffix decides.
    """

    output: Annotated[OutputPath, Option(flags=("-o", "--output"))]
    output_format: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        saving.check_score_output(self.output, self.output_format)

    def save(self, scores: Scores) -> None:
        """Write scores, and say how many."""
        scores.save(self.output, format=self.output_format, overwrite=self.overwrite)
        logger.info("wrote %s scores to %s", f"{len(scores):,}", self.output)


class Printable(Protocol):
    """A result that has a form for programs as well as one for people."""

    def to_dict(self) -> dict[str, Any]: ...


@dataclass(frozen=True, kw_only=True)
class Printing(Options):
    """The output.

    Parameters
    ----------
    json
        Print one JSON object, in which rates are fractions.
    """

    json: bool = False

    def show(self, result: Printable) -> None:
        """Print a result as text or as JSON."""
        if self.json:
            print_json(result.to_dict())
        else:
            print(result)


def print_json(value: dict[str, Any]) -> None:
    """Print one JSON object."""
    print(json.dumps(value, indent=2, allow_nan=False))
