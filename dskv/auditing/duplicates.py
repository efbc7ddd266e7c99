"""Recordings that are in a set twice.

Adaptation merges whatever could be a copy, since a needless merge does no harm there. Here a person is told
that two files are one, so only pairs far beyond the set's usual neighbours count.
"""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from dskv.adaptation.clustering import components, nearest_others
from dskv.auditing.findings import findings_table
from dskv.auditing.labelled import NEAREST, LabelledSet
from dskv.auditing.suspicion import Usual, fisher
from dskv.backend.prepared import Prepared

# A duplicate lies so many standard deviations beyond the usual nearest neighbour, within these limits.
DEVIATIONS = 4
LOWEST_COSINE = 0.95
SURE_COSINE = 0.999
# What is usual is measured without neighbours as near as this, since most segments may have a copy.
LIKELY_COSINE = 0.98


@dataclass(frozen=True)
class Duplicates:
    """The `rows` that repeat an earlier one, each with its nearest earlier row and their cosine.

    `groups` numbers each row's group of copies, and `usual_cosine` is that of a nearest neighbour.
    """

    rows: np.ndarray
    originals: np.ndarray
    cosines: np.ndarray
    groups: np.ndarray
    usual_cosine: float

    @classmethod
    def among(cls, points: np.ndarray) -> "Duplicates":
        """Find the duplicates among some unit vectors, in one pass over all pairs."""
        nearest = nearest_others(Prepared(points), NEAREST)
        ordinary = np.where(nearest.scores < LIKELY_COSINE, nearest.scores, nearest.scores[:, -1:])
        usual = Usual.of(fisher(ordinary.max(axis=1)))
        threshold = np.clip(math.tanh(usual.level + DEVIATIONS * usual.spread), LOWEST_COSINE, SURE_COSINE)
        is_copy = nearest.scores >= threshold
        groups = components(len(points), np.nonzero(is_copy)[0], nearest.rows[is_copy])
        is_original = is_copy & (nearest.rows < np.arange(len(points))[:, None])
        rows = np.flatnonzero(is_original.any(axis=1))
        places = rows, is_original[rows].argmax(axis=1)
        return cls(rows, nearest.rows[places], nearest.scores[places], groups, math.tanh(usual.level))

    def findings(self, labelled: LabelledSet) -> pl.DataFrame:
        """Return them as rows of the audit's table."""
        return findings_table(
            "duplicate",
            segment=labelled.ids.gather(self.rows),
            speaker=labelled.names.gather(labelled.speakers[self.rows]),
            other_segment=labelled.ids.gather(self.originals),
            other_speaker=labelled.names.gather(labelled.speakers[self.originals]),
            cosine=self.cosines,
            usual_cosine=np.full(len(self.rows), self.usual_cosine),
        )
