"""Score normalisation against a cohort, over any scorer.

With z a score standardised by the model's scores against the cohort, and t the same for the test:

    z, t      z, or t
    zt        z, standardised by the test's Z-normalised cohort scores
    s         (z + t) / 2
    as        the same, with each side's statistics over its own highest cohort scores
    as-cross  the same, with each side's statistics over the other side's best cohort members

A vector's cohort statistics are found once, when it is prepared, from a strip of scores that stays in cache.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, get_args

import numpy as np

from dskv import kernels
from dskv.backend.prepared import PairKernel, Prepared
from dskv.backend.scorers.base import ReferenceSet
from dskv.data.arrays import spans
from dskv.engine.stopping import check_cancelled
from dskv.errors import InputError, VectorFault, option, require_choice
from dskv.scoring.screening import ProductForm

NormName = Literal["z", "t", "zt", "s", "as", "as-cross"]
ADAPTIVE = ("as", "as-cross")
DEFAULT_TOP = 300
# A strip has about this many cohort scores, but never fewer rows than the smallest.
STRIP_SCORES = 1 << 20
SMALLEST_STRIP = 48
FLAT_COHORT = "has the same score against all of its cohort, so its scores cannot be normalised"


@dataclass(frozen=True)
class Normalisation:
    """A method with its cohort. `top` is the number of cohort scores that an adaptive method keeps."""

    kind: ClassVar[str] = "normalisation"
    method: NormName
    cohort: ReferenceSet
    top: int | None = None

    def __post_init__(self) -> None:
        require_choice(self.method, get_args(NormName), "normalisation")
        if (self.top is None) == (self.method in ADAPTIVE):
            raise InputError(
                f"{option('top')} goes with {option('norm', 'as')} or as-cross, not {self.method}"
            )
        if len(self.cohort) < 2:
            raise InputError("a cohort needs at least two vectors")
        if self.top is not None and not 2 <= self.top <= len(self.cohort):
            raise InputError(
                f"{option('top', self.top)} is not between 2 and the cohort's size, {len(self.cohort):,}"
            )

    @property
    def is_symmetric(self) -> bool:
        """Whether a trial keeps its score when its two sides are swapped."""
        return self.method in ("s", *ADAPTIVE)

    def needs(self, is_model: bool) -> bool:
        """Whether this side of a trial is scored against the cohort."""
        return self.method != ("t" if is_model else "z")

    def statistics(
        self, kernel: PairKernel, side: Prepared, cohort: Prepared, own_rows: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return the `cohort_statistics` of each vector of `side`.

        Cohort row `own_rows[i]` is vector i itself, which does not count; -1 means that there is none.
        """
        strips = _cohort_scores(kernel, side, cohort, own_rows)
        if self.method == "as-cross":
            places = [kernels.top_places(scores, int(self.top or 0)) for _, scores in strips]
            return {"places": np.concatenate(places), "own": own_rows}
        sizes = np.minimum(self.top or len(cohort), len(cohort) - (own_rows >= 0))
        moments = [kernels.top_moments(scores, sizes[strip]) for strip, scores in strips]
        means, deviations = map(np.concatenate, zip(*moments, strict=True))
        if not deviations.all():
            raise VectorFault(int(np.argmin(deviations)), FLAT_COHORT)
        return {"mean": means.astype(np.float32), "weight": (1 / deviations).astype(np.float32)}

    def __str__(self) -> str:
        top = f"top {self.top:,} of " if self.top else ""
        return f"{self.method}-norm ({top}{len(self.cohort):,} cohort vectors)"


def _cohort_scores(
    kernel: PairKernel, side: Prepared, cohort: Prepared, own_rows: np.ndarray
) -> Iterator[tuple[slice, np.ndarray]]:
    """Strips of vectors, with their scores against the cohort. A vector's own score is made the lowest."""
    # In ZT-norm the cohort has statistics of its own, which normalise these scores first.
    scoring = NormalisedKernel(kernel, "t") if "mean" in cohort.cohort_statistics else kernel
    for strip in _strips(len(side), len(cohort)):
        scores = scoring.dense(side[strip], cohort)
        members = np.flatnonzero(own_rows[strip] >= 0)
        scores[members, own_rows[strip][members]] = scores[members].min(axis=1) - 1
        yield strip, scores


@dataclass(frozen=True)
class NormalisedKernel:
    """Standardises the scores of a `base` kernel by the cohort statistics of their two vectors."""

    base: PairKernel
    method: NormName

    @property
    def pair_cost(self) -> float:
        """How many trials of a tile take as long as one trial of a list."""
        return self.base.pair_cost

    def dense(self, rows: Prepared, columns: Prepared) -> np.ndarray:
        """Score every row against every column."""
        scores = self.base.dense(rows, columns)
        kernels.standardise_tile(scores, self._rule(), _means_and_weights(rows), _means_and_weights(columns))
        return scores

    def pairs(
        self, rows: Prepared, columns: Prepared, row_index: np.ndarray, column_index: np.ndarray
    ) -> np.ndarray:
        """Score row `row_index[k]` against column `column_index[k]`, for each k."""
        row_index = kernels.uniform(row_index, np.intp)
        column_index = kernels.uniform(column_index, np.intp)
        scores = self.base.pairs(rows, columns, row_index, column_index)
        kernels.standardise_list(
            scores,
            self._rule(),
            _means_and_weights(rows),
            _means_and_weights(columns),
            row_index,
            column_index,
        )
        return scores

    def product_form(self, side: Prepared, is_model: bool) -> ProductForm | None:
        """Say how the scores rise with the dot product, if those of the base do."""
        form = self.base.product_form(side, is_model)
        if form is None:
            return None
        means, weights = _means_and_weights(side)
        if self.method == "zt" and not is_model:
            return replace(form, gains=0.0).then(weights, -means.astype(np.float64) * weights)
        gains = weights / 2 if self._rule() == kernels.AVERAGED else weights
        return replace(form, gains=gains, offsets=-means * gains)

    def _rule(self) -> int:
        rules = {"z": kernels.BY_MODEL, "t": kernels.BY_TEST, "zt": kernels.IN_TURN}
        return rules.get(self.method, kernels.AVERAGED)


def _means_and_weights(side: Prepared) -> tuple[np.ndarray, np.ndarray]:
    """Each vector's mean cohort score, and one over their standard deviation."""
    statistics = side.cohort_statistics
    if "mean" not in statistics:  # The method does not look at this side.
        unused = kernels.uniform(np.zeros(len(side), np.float32))
        return unused, unused
    return kernels.uniform(statistics["mean"]), kernels.uniform(statistics["weight"])


@dataclass(frozen=True)
class CrossNormalisedKernel:
    """The kernel of as-cross.

    Its statistics belong to the trial, not to a vector, so cohort scores are made again for each tile.
    """

    base: PairKernel
    cohort_as_models: Prepared
    cohort_as_tests: Prepared

    @property
    def pair_cost(self) -> float:
        """Zero, because the statistics make a tile's trials cost as much as a list's."""
        return 0.0

    def dense(self, rows: Prepared, columns: Prepared) -> np.ndarray:
        """Score every row against every column."""
        row_index, column_index = np.divmod(np.arange(len(rows) * len(columns)), len(columns))
        scores = self.base.dense(rows, columns).ravel()
        return self._normalised(scores, rows, columns, row_index, column_index).reshape(len(rows), -1)

    def pairs(
        self, rows: Prepared, columns: Prepared, row_index: np.ndarray, column_index: np.ndarray
    ) -> np.ndarray:
        """Score row `row_index[k]` against column `column_index[k]`, for each k."""
        scores = self.base.pairs(rows, columns, row_index, column_index)
        return self._normalised(scores, rows, columns, row_index, column_index)

    def _normalised(
        self,
        scores: np.ndarray,
        rows: Prepared,
        columns: Prepared,
        row_index: np.ndarray,
        column_index: np.ndarray,
    ) -> np.ndarray:
        by_model = self._one_side(scores, rows, row_index, self.cohort_as_tests, columns, column_index)
        by_test = self._one_side(scores, columns, column_index, self.cohort_as_models, rows, row_index)
        return (0.5 * (by_model + by_test)).astype(np.float32)

    def _one_side(
        self,
        scores: np.ndarray,
        side: Prepared,
        index: np.ndarray,
        cohort: Prepared,
        other: Prepared,
        other_index: np.ndarray,
    ) -> np.ndarray:
        """The scores, standardised by `side`'s scores against the `other` side's best cohort members."""
        order = np.argsort(index, kind="stable")
        used, starts, rank = np.unique(index[order], return_index=True, return_inverse=True)
        starts = np.append(starts, len(order))
        places = other.cohort_statistics["places"]
        result = np.empty(len(scores))
        for strip in _strips(len(used), len(cohort)):
            part = side[used[strip]]
            chosen = slice(starts[strip.start], starts[strip.stop])
            trials = order[chosen]
            rows = rank[chosen] - strip.start
            others = other_index[trials].astype(np.intp)
            if len(trials) * places.shape[1] * self.base.pair_cost < len(part) * len(cohort):
                against = self._only_at(part, cohort, rows.repeat(places.shape[1]), places[others].ravel())
            else:
                against = self.base.dense(part, cohort)
            means, deviations = kernels.moments_at(
                against, rows, places, others, part.cohort_statistics["own"]
            )
            if not deviations.all():
                raise InputError(f"one side of a trial {FLAT_COHORT}; raise {option('top')}")
            result[trials] = (scores[trials] - means) / deviations
        return result

    def _only_at(self, side: Prepared, cohort: Prepared, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The scores against the cohort, of which only those in these `rows` and `columns` are filled in."""
        listed = self.base.pairs(side, cohort, rows, columns)
        scores = np.empty((len(side), len(cohort)), listed.dtype)
        scores[rows, columns] = listed
        return scores


def _strips(count: int, cohort_size: int) -> Iterator[slice]:
    for strip in spans(count, max(SMALLEST_STRIP, STRIP_SCORES // cohort_size)):
        check_cancelled()
        yield strip
