"""A bootstrap over speakers, from counts for each pair of speakers on a grid of thresholds.

In a draw, a speaker occurs w times. A target trial then weighs w, and a non-target trial w_a w_b. A spoof
weighs as the speaker that it imitates. One pass makes the counts, and the draws touch only those. The
jackknife is the same with weights of 0 and 1.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dskv import kernels
from dskv.data.arrays import spans
from dskv.data.key import NONTARGET, TARGET
from dskv.engine import parallel
from dskv.errors import InputError, option
from dskv.metrics.counts import DrawnCounts
from dskv.metrics.curve import Curve, Points
from dskv.metrics.definitions import MetricSettings, MinDcf
from dskv.metrics.indexed_scores import IndexedScores
from dskv.metrics.intervals import Bootstrap, Resampled
from dskv.metrics.score_ranks import Tally
from dskv.metrics.speakers import SpeakerCodes
from dskv.metrics.sums import log_losses

MAX_UNITS, FEWEST_GROUPS, MAX_CONDITIONS = 2048, 100, 64
# Past this many trials, counts on the grid could fill the memory, so speakers are pooled further.
MANY_TRIALS, UNITS_FOR_MANY_TRIALS = 1 << 27, 256
GRID_STEPS, FEWEST_STEPS = 256, 24
# With fewer non-targets than this, the grid spans all target scores.
FEW_NONTARGETS = 1 << 20
DRAWS_A_TASK = 128
# Past this many speakers, the jackknife leaves them out in this many groups.
JACKKNIFE_GROUPS = 128
NO_UNITS = np.empty(0, np.int32)


@dataclass(frozen=True)
class Units:
    """What is resampled: speakers, or random groups of them when they are too many.

    `rows` and `columns` have the unit of each model and of each test, and `described` is for messages.
    """

    rows: np.ndarray
    columns: np.ndarray
    count: int
    described: str

    @classmethod
    def of(cls, speakers: SpeakerCodes, n_trials: int, n_conditions: int, seed: int) -> "Units":
        """The speakers themselves, or as many groups of them as keep the counts by pair small."""
        if n_conditions > MAX_CONDITIONS:
            raise InputError(
                f"intervals are limited to {MAX_CONDITIONS} conditions, and {option('by')} gives "
                f"{n_conditions:,}: use fewer, or leave out the intervals"
            )
        most = MAX_UNITS if n_trials <= MANY_TRIALS else UNITS_FOR_MANY_TRIALS
        most = max(FEWEST_GROUPS, int(most / math.sqrt(n_conditions)))
        if speakers.count <= most:
            return cls(speakers.models, speakers.tests, speakers.count, str(speakers))
        groups = np.random.default_rng([seed, 0]).permutation(speakers.count).astype(np.int32) % most
        described = f"{speakers} in {most:,} random groups"
        return cls(groups[speakers.models], groups[speakers.tests], most, described)


def threshold_grid(
    curves: list[Curve], settings: MetricSettings, bayes_thresholds: tuple[float, ...]
) -> np.ndarray:
    """Thresholds at which draws are measured. The first curve gets the most; the others share as many."""
    first, *others = curves
    steps_each = max(FEWEST_STEPS, GRID_STEPS // max(1, len(others)))
    parts = [_steps(first, settings, GRID_STEPS), *(_steps(curve, settings, steps_each) for curve in others)]
    return np.unique(np.concatenate([*parts, bayes_thresholds], dtype=np.float64))


def _steps(curve: Curve, settings: MetricSettings, n_steps: int) -> np.ndarray:
    """Target scores between which the error rates and the costs change about equally."""
    p_miss = curve.targets_below[:-1] / curve.n_target
    p_fa = 1 - curve.nontargets_below / curve.n_nontarget
    best_thresholds = MinDcf.thresholds(curve.hull(), settings.cost)
    best = np.searchsorted(curve.thresholds, best_thresholds).clip(max=len(p_fa) - 1)
    highest_fa = 1.0
    if curve.n_nontarget >= FEW_NONTARGETS:
        # Far below the EER and the best thresholds no draw has its own, and most non-targets lie there.
        highest_fa = max(3 * max(curve.eer()[0], p_fa[best].max()) + 0.01, settings.highest_fa)
    first = max(0, int(np.count_nonzero(p_fa > highest_fa)) - 1)
    chosen = np.arange(first, len(p_fa))
    has_all = len(chosen) <= n_steps
    if not has_all:
        # The standard error of a small rate grows as its root, so equal steps in the roots resolve equally.
        p_miss, p_fa = p_miss[first:], p_fa[first:].clip(0)
        odds = np.exp(np.max(settings.cost.bayes_thresholds))
        travelled = 2 * np.sqrt(p_miss) - np.sqrt(p_fa) - np.sqrt(np.minimum(odds * p_fa, 1))
        marks = np.searchsorted(travelled, np.linspace(travelled[0], travelled[-1], n_steps))
        chosen = np.append(first + marks.clip(max=len(travelled) - 1), best)
    # The curve also turns just past a score, which matters where many trials share it.
    is_tied = curve.nontargets_at_most[chosen] - curve.nontargets_below[chosen] > curve.n_nontarget / 1000
    ends = (curve.thresholds if curve.ends is None else curve.ends)[chosen[is_tied | has_all]]
    return np.append(curve.thresholds[chosen], np.nextafter(ends.astype(np.float64), np.inf))


@dataclass(frozen=True)
class PairPlan:
    """How the trials are counted for the bootstrap.

    A cell is a condition with a pair of units, or for targets with one unit. Each cell's trials are counted
    at the thresholds of `grid`, and their log loss is summed if there are `bayes_thresholds`.
    """

    units: Units
    n_conditions: int
    grid: np.ndarray
    bayes_thresholds: tuple[float, ...]
    has_spoofs: bool = False


@dataclass(frozen=True)
class PairCounts:
    """One class's counts by cell. Those of two tasks add.

    `totals` has each cell's number of trials and, if it is wanted, its log loss. `codes` tallies each trial
    that reaches the grid, by `cell * len(grid)` plus the place of the highest threshold that accepts it.
    """

    totals: np.ndarray
    codes: Tally

    def __add__(self, other: "PairCounts") -> "PairCounts":
        return PairCounts(self.totals + other.totals, self.codes + other.codes)

    def for_draws(self) -> "_Ordered":
        """The counts in the form that is weighed. Few cells have trials at any one threshold."""
        return _Ordered(self.totals, *self.codes.occurring())


class _Ordered(NamedTuple):
    """The totals of `PairCounts`, the codes that occur in ascending order, and the count of each."""

    totals: np.ndarray
    codes: np.ndarray
    counts: np.ndarray


class PairCounter:
    """One task's running counts of one class."""

    def __init__(self, plan: PairPlan, class_code: int) -> None:
        self.plan = plan
        self.class_code = class_code
        n_units = plan.units.count
        n_pairs = n_units if class_code == TARGET else n_units * (n_units + 1) // 2
        self.totals = np.zeros((n_pairs * plan.n_conditions, 2 if plan.bayes_thresholds else 1))
        self.codes = Tally(len(self.totals) * len(plan.grid))

    def add(self, trials: IndexedScores) -> None:
        """Count the class's trials of one piece."""
        plan, scores = self.plan, trials.scores
        places = trials.rows, trials.columns, trials.conditions
        units = plan.units.rows, NO_UNITS if self.class_code == TARGET else plan.units.columns
        codes = np.empty(len(scores) + 1, np.int64)
        n_codes = kernels.count_pairs(
            scores, self._losses(scores), places, units, plan.n_conditions, plan.grid, self.totals, codes
        )
        self._keep(codes[:n_codes])

    def add_tile(self, scores: np.ndarray, rows: slice, columns: slice) -> None:
        """Count the non-targets of a flattened tile with one condition. It is several times quicker."""
        plan = self.plan
        units = kernels.uniform(plan.units.rows[rows]), kernels.uniform(plan.units.columns[columns])
        codes = np.empty(len(scores), np.int64)
        n_codes = kernels.count_tile_pairs(scores, self._losses(scores), units, plan.grid, self.totals, codes)
        self._keep(codes[:n_codes])

    def finish(self) -> PairCounts:
        """The counts of all the pieces."""
        return PairCounts(self.totals, self.codes)

    def _losses(self, scores: np.ndarray) -> np.ndarray:
        return log_losses(scores, self.class_code) if self.plan.bayes_thresholds else scores[:0]

    def _keep(self, codes: np.ndarray) -> None:
        narrow = np.uint32 if self.codes.size <= 1 << 32 else np.int64
        self.codes = self.codes.including(codes.astype(narrow))


def resample(
    plan: PairPlan,
    targets: PairCounts,
    nontargets: PairCounts,
    settings: MetricSettings,
    bootstrap: Bootstrap,
    spoofs: PairCounts | None = None,
) -> list[dict[str, Resampled]]:
    """The resampled metrics of all trials, of the equalised pool and of each condition."""
    by_class = [counts.for_draws() for counts in (targets, nontargets, spoofs) if counts]

    def measure(weights: np.ndarray) -> np.ndarray:
        """The values by (pool, metric, draw)."""
        pools = _weigh(plan, by_class[0], by_class[1], weights)
        if spoofs is not None:
            against_spoofs = _weigh(plan, by_class[0], by_class[2], weights)
            pools = [replace(pool, spoofed=own) for pool, own in zip(pools, against_spoofs, strict=True)]
        return np.array([settings.measure_draws(pool) for pool in pools])

    drawn, left_out = _over_draws(measure, plan.units.count, bootstrap)
    shares = (_heaviest_trials(counts, plan.n_conditions) for counts in by_class)
    one_error = settings.one_error(*shares).tolist()
    return [
        dict(zip(settings.resampled, map(Resampled, *pool), strict=True))
        for pool in zip(drawn, left_out, one_error, strict=True)
    ]


def resample_errors(
    plan: PairPlan, counts: PairCounts, class_code: int, bootstrap: Bootstrap
) -> tuple[np.ndarray, np.ndarray]:
    """One class's weighted counts in the bootstrap and in the jackknife, by (row, condition, draw).

    A row has the errors at one threshold of the grid. One more row, the last, has all of the trials.
    """
    ordered = counts.for_draws()

    def measure(weights: np.ndarray) -> np.ndarray:
        sizes, _, shares = _weigh_class(plan, ordered, class_code, np.ascontiguousarray(weights, np.float64))
        sizes, shares = sizes[2:], shares[2:, 1:-1].swapaxes(0, 1)
        accepted = np.rint(np.nan_to_num(shares) * sizes)
        return np.concatenate([sizes - accepted if class_code == TARGET else accepted, [sizes]])

    return _over_draws(measure, plan.units.count, bootstrap)


def _over_draws(
    measure: Callable[[np.ndarray], np.ndarray], n_units: int, bootstrap: Bootstrap
) -> tuple[np.ndarray, np.ndarray]:
    """What `measure` makes of weights by (unit, draw), in the bootstrap and in the jackknife."""

    def in_batch(draws: slice | None) -> np.ndarray:
        return measure(
            _leaving_out(n_units) if draws is None else multiplicities(n_units, bootstrap.seed, draws)
        )

    batches = [*spans(bootstrap.draws, DRAWS_A_TASK), None]
    *drawn, left_out = parallel.map(in_batch, batches, label="resample", here=True)
    return np.concatenate(drawn, axis=-1), left_out


def _heaviest_trials(counts: _Ordered, n_conditions: int) -> np.ndarray:
    """The largest share of its class that one trial has, in each pool."""
    sizes = counts.totals[:, 0].reshape(-1, n_conditions).sum(axis=0)
    present = sizes[sizes > 0]
    return 1 / np.concatenate([[sizes.sum(), len(present) * present.min()], sizes.clip(1)])


def multiplicities(n_units: int, seed: int, draws: slice) -> np.ndarray:
    """How often each unit occurs in each of the draws."""
    random = np.random.default_rng([seed, 1, draws.start])
    return random.multinomial(n_units, np.full(n_units, 1 / n_units), draws.stop - draws.start).T


def _leaving_out(n_units: int) -> np.ndarray:
    """Whether each unit is kept in each step of the jackknife."""
    groups = np.arange(n_units) % JACKKNIFE_GROUPS
    return groups[:, None] != np.unique(groups)


def _weigh(plan: PairPlan, targets: _Ordered, nontargets: _Ordered, weights: np.ndarray) -> list[DrawnCounts]:
    """The draws of all trials, of the equalised pool and of each condition. `weights` is (unit, draw)."""
    weights = np.ascontiguousarray(weights, np.float64)
    n_target, target_losses, p_hit = _weigh_class(plan, targets, TARGET, weights)
    n_nontarget, nontarget_losses, p_fa = _weigh_class(plan, nontargets, NONTARGET, weights)
    thresholds = np.concatenate([[-np.inf], plan.grid, [np.inf]])
    return [
        DrawnCounts(
            n_target[pool],
            n_nontarget[pool],
            Points(thresholds, 1 - p_hit[pool].T, p_fa[pool].T),
            (target_losses[pool], nontarget_losses[pool]) if plan.bayes_thresholds else None,
            plan.bayes_thresholds,
        )
        for pool in range(len(n_target))
    ]


def _weigh_class(
    plan: PairPlan, counts: _Ordered, class_code: int, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One class's size and mean loss by (pool, draw), and its share accepted by (pool, threshold, draw)."""
    n_draws = weights.shape[1]
    totals = np.zeros((plan.n_conditions, counts.totals.shape[1], n_draws))
    steps = np.zeros((plan.n_conditions, len(plan.grid), n_draws))
    paired = class_code != TARGET
    kernels.weigh_pairs(weights, paired, *counts, totals, steps)
    sizes, losses = totals[:, :1], totals[:, -1:]
    accepted = np.cumsum(steps[:, ::-1], axis=1)[:, ::-1]
    # Minus infinity accepts every trial, and infinity none.
    sums = np.concatenate([losses, sizes, accepted, np.zeros_like(sizes)], axis=1)
    size = sizes.sum(axis=0)
    with np.errstate(invalid="ignore"):
        by_condition = sums / sizes
        overall = sums.sum(axis=0) / size
        equalised = np.where(sizes > 0, by_condition, 0).sum(axis=0) / np.count_nonzero(sizes, axis=0)
    means = np.concatenate([[overall, equalised], by_condition])
    return np.concatenate([size, size, sizes[:, 0]]), means[:, 0], means[:, 1:]
