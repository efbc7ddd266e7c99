"""What an audit found: its table, and the summary for people."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import polars as pl

from dskv.reports.table import printable
from dskv.reports.tabular import Tabular

FindingKind = Literal["mislabelled", "same-person", "two-people", "in-both", "duplicate"]
KINDS: tuple[FindingKind, ...] = get_args(FindingKind)
NAMES = ("segment", "speaker", "other_segment", "other_speaker")
NUMBERS = ("cosine", "usual_cosine", "other_cosine", "suspicion")
HEADINGS = {
    "mislabelled": "Segments that are probably mislabelled",
    "same-person": "Pairs of speakers who are probably one person",
    "two-people": "Labels that probably hold two people",
    "in-both": "Speakers who are probably in both sets",
    "duplicate": "Segments that duplicate another",
}
SHOWN = 3


def findings_table(kind: FindingKind, **columns: pl.Series | np.ndarray) -> pl.DataFrame:
    """Return findings of one kind with all of the table's columns, the most suspect first."""
    absent = {name: None for name in (*NAMES, *NUMBERS) if name not in columns}
    table = pl.DataFrame(columns).with_columns(finding=pl.lit(kind), **absent)
    table = table.select("finding", pl.col(NAMES).cast(pl.String), pl.col(NUMBERS).cast(pl.Float64))
    table = table.sort("suspicion", "cosine", descending=True, maintain_order=True)
    return table.with_columns(pl.col(NUMBERS).round(3))


@dataclass(frozen=True, eq=False, repr=False)
class Audit(Tabular):
    """The findings of `dskv.audit`. Printing it gives a summary.

    Attributes
    ----------
    origin
        The name of the audited set.
    n_segments, n_speakers
        Its size.
    n_unchecked
        The number of segments whose label could not be checked, because their speaker has no other.
    has_sessions
        Whether the metadata gave sessions, so that each segment's own could be left out.
    counts
        The number of findings of each kind that was looked for.
    """

    origin: str
    n_segments: int
    n_speakers: int
    n_unchecked: int
    has_sessions: bool
    _tables: dict[FindingKind, pl.DataFrame]

    @property
    def counts(self) -> dict[str, int]:
        """The number of findings of each kind that was looked for."""
        return {kind: len(self._one_row_each(kind)) for kind in self._tables}

    def to_polars(self) -> pl.DataFrame:
        """Give the findings as a table, by kind and with the most suspect of each kind first.

        Returns
        -------
        polars.DataFrame
            `finding` is "mislabelled", "same-person", "two-people", "in-both" or "duplicate". `segment` and
            `speaker` say whom it concerns, and `other_segment` and `other_speaker` with whom to compare them.
            The evidence is the `cosine`, the `usual_cosine` where nothing is wrong, and the `other_cosine` of
            a mislabelled segment with its likelier speaker. `suspicion` ranks the findings.
        """
        return pl.concat(self._tables.values())

    def to_dict(self) -> dict[str, Any]:
        """Give the audit as plain values, as the command prints it in JSON.

        Returns
        -------
        `n_segments`, `n_speakers`, `n_unchecked`, the `counts`, and the `findings` as a list of rows.
        """
        sizes = {name: getattr(self, name) for name in ("n_segments", "n_speakers", "n_unchecked")}
        return {**sizes, "counts": self.counts, "findings": self.to_polars().to_dicts()}

    def __repr__(self) -> str:
        lines = [f"Audited {self.n_segments:,} segments of {self.n_speakers:,} speakers in {self.origin}."]
        if self.has_sessions:
            lines.append("Each segment was compared with its speaker's other sessions.")
        if self.n_unchecked:
            lines.append(f"Segments that are alone under their label, and so unchecked: {self.n_unchecked:,}")
        lines.append("")
        for kind in self._tables:
            found = self._one_row_each(kind)
            lines.append(f"{HEADINGS[kind]}: {len(found):,}")
            lines += [f"  {_sentence(row)}" for row in found.head(SHOWN).iter_rows(named=True)]
            if len(found) > SHOWN:
                lines.append(f"  and {len(found) - SHOWN:,} more")
        return "\n".join(map(printable, lines))

    def _one_row_each(self, kind: FindingKind) -> pl.DataFrame:
        """The findings of a kind. A label with two people has a row for each segment of the second."""
        table = self._tables[kind]
        return table.unique("speaker", keep="first", maintain_order=True) if kind == "two-people" else table


def _sentence(row: dict[str, Any]) -> str:
    """One finding with its evidence."""
    cosine, usual = f"a cosine of {row['cosine']:.2f}", f"{row['usual_cosine']:.2f}"
    segment, speaker, other = row["segment"], row["speaker"], row["other_speaker"]
    match row["finding"]:
        case "mislabelled":
            fit = f"{segment} has {cosine} with speaker {speaker}"
            if other is None:
                return f"{fit}, where {usual} is usual."
            return f"{fit}, but {row['other_cosine']:.2f} with speaker {other}."
        case "two-people":
            return f"Speaker {speaker} falls into two groups with {cosine}, where {usual} is usual."
        case "duplicate":
            return f"{segment} has {cosine} with {row['other_segment']}."
    other = f"the second set's {other}" if row["finding"] == "in-both" else f"speaker {other}"
    return f"Speaker {speaker} has {cosine} with {other}, where {usual} is usual for the nearest speaker."
