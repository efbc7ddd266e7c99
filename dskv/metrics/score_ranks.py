"""How many scores of a non-target class lie below, and how many at most, each of some target scores.

Few enough scores are simply sorted. The rest stream through a sieve, which is a histogram by condition. Most
non-targets fall into a bucket that holds no threshold, and are only counted there. Those that share a bucket
with a threshold are set aside, and placed exactly a batch at a time.

With several conditions, each of those belongs among two sets of thresholds, its own condition's and all of
them, and is looked up in both.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dskv import kernels
from dskv.data.arrays import spans
from dskv.engine import parallel
from dskv.metrics.buckets import Buckets
from dskv.metrics.indexed_scores import CONDITION_TYPE

# Up to this many thresholds, NumPy ranks them in less time than numba takes to load.
FEW_THRESHOLDS = 1 << 20
# The limits on the buckets that speed up a search among thresholds.
MOST_ENTRIES, BUCKETS_FOR_EACH_THRESHOLD = 1 << 20, 4
# Scores are sifted this many at a time, and those set aside are placed once they are as many.
BATCH = 1 << 20


class Ranks(NamedTuple):
    """The number of scores below each threshold, at most each threshold, and in all."""

    below: np.ndarray
    at_most: np.ndarray
    total: float


def rank_sorted(ascending: np.ndarray, thresholds: np.ndarray) -> Ranks:
    """The ranks of ascending thresholds among sorted scores."""
    if len(thresholds) <= FEW_THRESHOLDS:
        below = np.searchsorted(ascending, thresholds)
        return Ranks(below, np.searchsorted(ascending, thresholds, "right"), len(ascending))

    below, at_most = np.empty((2, len(thresholds)), np.int64)

    def rank(part: slice) -> None:
        below[part] = at_most[part] = first = np.searchsorted(ascending, thresholds[part.start])
        kernels.add_ranks(ascending[first:], thresholds[part], below[part], at_most[part])

    parallel.map(rank, spans(len(thresholds), FEW_THRESHOLDS), label="rank", here=True)
    return Ranks(below, at_most, len(ascending))


@dataclass(frozen=True)
class Tally:
    """How often each of `size` places occurs, or its total weight. Those of two tasks add.

    It lists the `places`, with their `weights` if they have any, until `totals` for every place take less
    room. So a short task's result is small, however many places there are.
    """

    size: int
    places: tuple[np.ndarray, ...] = ()
    weights: tuple[np.ndarray, ...] = ()
    totals: np.ndarray | None = None

    def __add__(self, other: "Tally") -> "Tally":
        totals = self.totals if other.totals is None else other.totals
        if self.totals is not None and other.totals is not None:
            totals = self.totals + other.totals
        both = Tally(self.size, self.places + other.places, self.weights + other.weights, totals)
        return both if sum(map(len, both.places)) < self.size else Tally(self.size, totals=both.array())

    def including(self, places: np.ndarray, weights: np.ndarray | None = None) -> "Tally":
        """Return the tally with these places too."""
        return self + Tally(self.size, (places,), () if weights is None else (weights,))

    def array(self) -> np.ndarray:
        """Return the total at each place."""
        if self.totals is None:
            totals = np.zeros(self.size, np.float64 if self.weights else np.int64)
        else:
            totals = self.totals.copy()
        for part, places in enumerate(self.places):
            weights = kernels.uniform(self.weights[part]) if self.weights else None
            kernels.add_at(totals, kernels.uniform(places), weights)
        return totals

    def occurring(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the places that occur, in ascending order, and how often. They must have no weights."""
        if self.totals is None:
            places, counts = np.unique(
                np.concatenate([np.empty(0, np.uint32), *self.places]), return_counts=True
            )
            return places.astype(np.int64), counts
        totals = self.array()
        places = np.flatnonzero(totals)
        return places, totals[places]


@dataclass(frozen=True)
class _Lookup:
    """Runs of thresholds, end to end, each closed by a NaN so that the scores above it have a gap too.

    `starts[run, bucket]` is the place of the run's first threshold that is in no earlier bucket.
    """

    thresholds: np.ndarray
    buckets: Buckets
    starts: np.ndarray

    @classmethod
    def of(cls, runs: list[np.ndarray], pooled: np.ndarray) -> "_Lookup":
        wanted = min(MOST_ENTRIES // len(runs), BUCKETS_FOR_EACH_THRESHOLD * max(map(len, runs)))
        buckets = Buckets.around(pooled, wanted)
        starts = np.zeros((len(runs), buckets.count + 1), np.uint32)
        offset = 0
        for run, run_starts in zip(runs, starts, strict=True):
            run_starts[0] = offset
            kernels.add_at(run_starts[1:], kernels.uniform(buckets.find(run)), None)
            np.cumsum(run_starts, out=run_starts)
            offset += len(run) + 1
        return cls(np.concatenate([np.append(run, run.dtype.type("nan")) for run in runs]), buckets, starts)

    def gaps(self, scores: np.ndarray, runs: np.ndarray | None) -> np.ndarray:
        gaps = self.buckets.find(scores)
        kernels.find_gaps(scores, runs, kernels.uniform(self.thresholds), kernels.uniform(self.starts), gaps)
        return gaps


@dataclass(frozen=True)
class Sieve:
    """The buckets and the thresholds of a pass. All of its tasks share one.

    `marks` is 1 for each bucket that holds a threshold. `pooled` finds a score's place among all the
    thresholds. With several conditions, `own` finds that among its condition's.
    """

    buckets: Buckets
    marks: np.ndarray
    n_conditions: int
    pooled: _Lookup
    own: _Lookup | None

    @classmethod
    def of(cls, buckets: Buckets, thresholds: np.ndarray, by_condition: list[np.ndarray]) -> "Sieve":
        """The sieve for some distinct target scores, and for those of them that each condition has."""
        marks = np.zeros(buckets.count, np.uint8)
        marks[buckets.find(thresholds)] = 1
        own = _Lookup.of(by_condition, thresholds) if len(by_condition) > 1 else None
        pooled = _Lookup.of([thresholds], thresholds)
        return cls(buckets, marks, len(by_condition), pooled, own)

    def gaps_by_pool(self, tallies: tuple[Tally, ...]) -> list[np.ndarray]:
        """The counts of the scores that were set aside, from the total of the rankers' tallies.

        They are those of all trials and then, if there are several conditions, those of the equalised pool
        and of each condition. Gap 2i is just below a pool's threshold i, and gap 2i + 1 is on it.
        """
        gaps = [tally.array() for tally in tallies]
        if self.own is not None:
            gaps += np.split(gaps.pop(), 2 * self.own.starts[1:, 0])
        return gaps


class Ranker:
    """One task's counts of one class. `weights` has the weight of each condition's trials when equalised."""

    def __init__(self, sieve: Sieve, weights: np.ndarray) -> None:
        self.sieve = sieve
        self.weights = weights
        self.table = np.tile(sieve.marks, (sieve.n_conditions, 1))
        self.carries = np.zeros(self.table.shape, np.uint32)
        self.kept = np.empty(2 * BATCH, sieve.pooled.thresholds.dtype)
        self.kept_conditions = np.empty(0 if sieve.own is None else len(self.kept), CONDITION_TYPE)
        self.n_kept = 0
        lookups = [sieve.pooled] if sieve.own is None else [sieve.pooled, sieve.pooled, sieve.own]
        self.tallies = [Tally(2 * len(lookup.thresholds)) for lookup in lookups]

    def add(self, scores: np.ndarray, conditions: np.ndarray | None) -> None:
        """Count some scores. A NaN is no trial. `conditions` is None if there is only one."""
        buckets = self.sieve.buckets
        fixed = *map(kernels.uniform, (buckets.lines, buckets.stretches)), self.table, self.carries
        for part in spans(len(scores), BATCH):
            own = None if conditions is None else conditions[part]
            room = self.kept[self.n_kept :], self.kept_conditions[self.n_kept :]
            self.n_kept += kernels.sift(scores[part], own, *fixed, *room)
            if self.n_kept >= BATCH:
                self._place_kept()

    def finish(self) -> tuple[np.ndarray, tuple[Tally, ...]]:
        """The histogram by (condition, bucket), and the tallies for `Sieve.gaps_by_pool`."""
        self._place_kept()
        histogram = self.carries  # A task has at most 2**30 trials, so its counts fit.
        histogram <<= 7
        histogram += self.table >> 1
        histogram[:, : kernels.NAN_BUCKETS] = 0
        return histogram, tuple(self.tallies)

    def _place_kept(self) -> None:
        sieve, scores = self.sieve, self.kept[: self.n_kept]
        found: list[tuple[np.ndarray, np.ndarray | None]]
        if sieve.own is None:
            scores.sort()  # The thresholds are then read in order, however many they are.
            found = [(sieve.pooled.gaps(scores, None), None)]
        else:
            conditions, pooled = self.kept_conditions[: self.n_kept], sieve.pooled.gaps(scores, None)
            own = sieve.own.gaps(scores, conditions)
            found = [(pooled, None), (pooled, self.weights.take(conditions)), (own, None)]
        self.tallies = [tally.including(*new) for tally, new in zip(self.tallies, found, strict=True)]
        self.n_kept = 0
