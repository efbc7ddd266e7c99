"""The result of `find_speakers`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from dskv.io.files import suffix
from dskv.io.labels import write_pairs
from dskv.io.locations import PathLike
from dskv.io.tables.writing import write_table
from dskv.reports.tabular import Tabular

TABLE_SUFFIXES = (".tsv", ".csv", ".parquet")


@dataclass(frozen=True, eq=False, repr=False)
class FoundSpeakers(Tabular):
    """A speaker for each segment, as `dskv.find_speakers` finds them.

    Attributes
    ----------
    segments
        The ids of the vectors, in their order.
    labels
        Each segment's speaker, numbered from 0 by first appearance.
    confidence
        For each segment, from 0 to 1: the estimated chance that it belongs where it is, and not with another
        speaker or alone. It does not say whether two of the speakers are one person.
    accuracy
        If true speakers were given: `pairwise_f` and `bcubed_f`, the precision and recall of each, and the
        numbers `n_true_speakers` and `n_labelled`. Otherwise None.

    Examples
    --------
    >>> import dskv
    >>> found = dskv.find_speakers(dskv.simulate(20, 5, 60, separation=40))
    >>> found
    <dskv.FoundSpeakers: 20 speakers in 100 segments>
    >>> found.to_polars().columns
    ['segment', 'speaker', 'confidence']
    """

    segments: pl.Series
    labels: np.ndarray
    confidence: np.ndarray
    accuracy: dict[str, float] | None = None

    @property
    def n_speakers(self) -> int:
        """The number of speakers that were found."""
        return int(self.labels.max()) + 1

    @property
    def speakers(self) -> pl.Series:
        """Each segment's speaker by name, such as spk007."""
        numbers = pl.Series(self.labels + 1).cast(pl.String).str.zfill(len(str(self.n_speakers)))
        return ("spk" + numbers).rename("speaker")

    def __repr__(self) -> str:
        return f"<dskv.FoundSpeakers: {self._counts()}>"

    def _counts(self) -> str:
        counts = (self.n_speakers, "speaker"), (len(self.labels), "segment")
        return " in ".join(
            f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s" for count, noun in counts
        )

    def __str__(self) -> str:
        sizes = np.bincount(self.labels)
        lines = [
            f"Found {self._counts()}.",
            f"Segments for each speaker: median {np.median(sizes):,g}, most {sizes.max():,}.",
            f"Speakers with only one segment: {np.count_nonzero(sizes == 1):,}.",
            f"Segments with a confidence under 0.9: {np.count_nonzero(self.confidence < 0.9):,}.",
        ]
        if (accuracy := self.accuracy) is not None:
            lines.append(
                f"Against the true speakers ({accuracy['n_true_speakers']:,}, "
                f"with {accuracy['n_labelled']:,} labelled segments):"
            )
            for title, name in (("Pairwise", "pairwise"), ("BCubed", "bcubed")):
                f, precision, recall = (accuracy[f"{name}_{part}"] for part in ("f", "precision", "recall"))
                lines.append(f"  {title:<9}F {f:.3f}, precision {precision:.3f}, recall {recall:.3f}")
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        """Give the summary that the command prints as JSON.

        Returns
        -------
        `n_segments`, `n_speakers`, `n_singletons` and `mean_confidence`, and any entries of `accuracy`.
        """
        return {
            "n_segments": len(self.labels),
            "n_speakers": self.n_speakers,
            "n_singletons": int(np.count_nonzero(np.bincount(self.labels) == 1)),
            "mean_confidence": float(self.confidence.mean()),
            **(self.accuracy or {}),
        }

    def to_polars(self) -> pl.DataFrame:
        """Give the labels as a table, which any function takes as its `metadata`.

        Returns
        -------
        polars.DataFrame
            A row for each segment: `segment`, `speaker` and `confidence`.
        """
        return pl.DataFrame(
            {"segment": self.segments, "speaker": self.speakers, "confidence": self.confidence}
        )

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the labels.

        Parameters
        ----------
        path
            A .tsv, .csv or .parquet file gets the table of `to_polars`. Any other name gives Kaldi's utt2spk.
        overwrite
            Replace an existing output.
        """
        self._write(self.speakers, path, overwrite)

    def save_confidence(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the confidences.

        Parameters
        ----------
        path
            A .tsv, .csv or .parquet file gets the table of `to_polars`. Any other name gives a line for each
            segment, with its id and its confidence.
        overwrite
            Replace an existing output.
        """
        self._write(pl.Series("confidence", self.confidence).cast(pl.String), path, overwrite)

    def _write(self, values: pl.Series, path: PathLike, overwrite: bool) -> None:
        if suffix(path) in TABLE_SUFFIXES:
            write_table(self.to_polars(), path, overwrite)
        else:
            write_pairs(self.segments, values, path, overwrite=overwrite)
