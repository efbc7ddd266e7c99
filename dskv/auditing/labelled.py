"""A labelled set as the audit sees it: unit vectors by speaker, and how well each label hangs together."""

import itertools
from dataclasses import dataclass

import numpy as np
import polars as pl

from dskv.backend.transforms import squared_lengths
from dskv.caching import cached_property
from dskv.engine import parallel
from dskv.engine.vectors import REDUCTION_ROWS, GroupSums, map_rows

# Each segment and each speaker is compared with so many of its nearest neighbours.
NEAREST = 4
# Steps of the power method towards a label's widest direction, and of 2-means from the halves that it gives.
POWER_STEPS = 4
MEANS_STEPS = 2
# A smaller share of a label's segments is too little to judge the others by, or to count as a second person.
LEAST_SHARE = 0.2


@dataclass(frozen=True)
class LabelledSet:
    """Unit vectors with their labels, and the comparisons that stay within one label.

    Attributes
    ----------
    ids, points
        Each segment's id and vector.
    names, speakers
        The distinct labels, and each segment's place among them, in rising order.
    sessions
        Each segment's session, as a number that no other speaker has.
    sums
        The sum of each speaker's vectors.
    own_cosines, own_sessions
        Each segment's cosine with the mean of its speaker's other sessions, and the number of those. If one
        session is nearly all of a speaker, its segments are compared with all of the speaker's others.
    in_second_half, half_cosines
        The two groups that each label most nearly falls into, and the cosine between their means.
    """

    ids: pl.Series
    points: np.ndarray
    names: pl.Series
    speakers: np.ndarray
    sessions: np.ndarray
    sums: np.ndarray
    own_cosines: np.ndarray
    own_sessions: np.ndarray
    in_second_half: np.ndarray
    half_cosines: np.ndarray

    @classmethod
    def of(
        cls,
        ids: pl.Series,
        points: np.ndarray,
        names: pl.Series,
        speakers: np.ndarray,
        sessions: np.ndarray,
        copies: np.ndarray,
    ) -> "LabelledSet":
        """Make the comparisons. `copies` numbers the groups of copies, each within one session."""
        starts = np.unique(np.searchsorted(speakers, speakers[::REDUCTION_ROWS]))
        runs = [slice(*pair) for pair in itertools.pairwise([*starts.tolist(), len(speakers)])]
        labels = parallel.hold((speakers, sessions, copies))
        parts = map_rows(_compare_within, points, runs, (labels,), label="examine labels")
        return cls(ids, points, names, speakers, sessions, *map(np.concatenate, zip(*parts, strict=True)))

    @cached_property
    def session_counts(self) -> np.ndarray:
        """The number of each speaker's sessions."""
        return count_distinct(self.sessions, self.speakers, len(self.names))

    def typical_ids(self, speakers: np.ndarray, among: np.ndarray | bool = True) -> pl.Series:
        """Return the segment of each of these speakers, `among` some, that is most like the others."""
        return self.ids.gather(_highest(np.where(among, self.own_cosines, -np.inf), self.speakers)[speakers])


def directions(sums: np.ndarray) -> np.ndarray:
    """Return some sums of vectors at unit length. One that is zero stays so."""
    sizes = np.sqrt(squared_lengths(sums))
    return (sums / np.where(sizes > 0, sizes, 1)[:, None]).astype(np.float32)


def dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the dot product of each row with the same row of another matrix."""
    return np.einsum("ij,ij->i", first, second)


def count_distinct(values: np.ndarray, groups: np.ndarray, n_groups: int) -> np.ndarray:
    """Return the number of different values in each group."""
    pairs = pl.DataFrame({"group": groups, "value": values}).unique()
    return np.bincount(pairs["group"].to_numpy(), minlength=n_groups)


def _compare_within(
    points: np.ndarray, run: slice, labels: tuple[np.ndarray, np.ndarray, np.ndarray]
) -> tuple[np.ndarray, ...]:
    """The last five attributes of `LabelledSet`, for a run of whole speakers."""
    speakers, sessions, copies = (each[run] for each in labels)
    speakers = speakers - speakers[0]
    sums = GroupSums.of(points, speakers).sums
    _, sessions, sizes = np.unique(sessions, return_inverse=True, return_counts=True)
    has_witnesses = sizes[sessions] <= (1 - LEAST_SHARE) * np.bincount(speakers)[speakers]
    left_out = np.unique(np.where(has_witnesses, sessions, -1 - copies), return_inverse=True)[1]
    others = directions(sums[speakers] - GroupSums.of(points, left_out).sums[left_out])
    n_others = count_distinct(left_out, speakers, len(sums))[speakers] - 1
    return sums, dots(points, others), n_others, *_halves(points, speakers, sums)


def _halves(points: np.ndarray, speakers: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut each label across its widest direction, and let 2-means improve the cut."""
    deviations = points - (sums / np.bincount(speakers)[:, None]).astype(np.float32)[speakers]
    widest = deviations[_highest(squared_lengths(deviations), speakers)]
    for _ in range(POWER_STEPS):
        along = dots(deviations, widest[speakers])
        widest = directions(GroupSums.of(deviations * along[:, None], speakers).sums)
    for _ in range(MEANS_STEPS + 1):
        in_second = dots(deviations, widest[speakers]) > 0
        second = GroupSums.of(points * in_second[:, None], speakers).sums
        first, second = directions(sums - second), directions(second)
        deviations, widest = points, second - first
    return in_second, dots(first, second)


def _highest(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The place of each group's highest value. The groups are in rising order."""
    return np.lexsort((-values, groups))[np.searchsorted(groups, np.arange(groups[-1] + 1))]
