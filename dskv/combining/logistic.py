"""Prior-weighted logistic regression on trials that are streamed, for fusion and calibration.

With P the prior, tau = log((1 - P) / P) and s = w . x + b, it minimises

    P mean over targets of softplus(tau - s) + (1 - P) mean over non-targets of softplus(s - tau)

by Newton's method, one pass a step. A first pass draws a sample, whose solution starts the search so
close that a few more passes end it.

A trial with a wild score, such as -1e30 for a failed extraction, adds nothing to the sums. Otherwise that
one trial would decide the weights.

Where the classes do not overlap, the minimum lies at infinite weights. Each label of a class of n trials is
then taken to be wrong with the chance 1 / (n + 2), as Platt (1999) proposed.
"""

import functools
import itertools
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeAlias, TypeVar

import numpy as np

from dskv.backend.optimisers import l2_regularised, newton
from dskv.combining.fused import FusedKernel, FusedScores
from dskv.data.arrays import Rows, spans
from dskv.data.key import NONTARGET, TARGET, GridKey
from dskv.data.trials import TrialGrid, TrialList
from dskv.engine import parallel
from dskv.engine.parallel import Reduction
from dskv.errors import InputError
from dskv.metrics.streams import KeyedMatrix, TilePiece
from dskv.scoring.resolved_trials import ResolvedTrials

# The number of trials of each class in the sample, in one task, and in one strip that fits the cache.
SAMPLE_OF_A_CLASS = 1 << 16
TASK_TRIALS = 1 << 20
STRIP = 1 << 15
# A trial's derivatives take a few times as long as its scores.
TRIAL_COST = 3
# The L2 regularisation of the standardised weights is too weak to show. It settles what the data cannot, such
# as systems that repeat each other.
L2 = 1e-9
SAMPLE_L2 = 1e-6
TOLERANCE = 1e-7
MAX_STEPS = 200
# Under this loss, the classes are taken not to overlap.
SEPARATED_LOSS = 1e-4
# A feature that spreads over fewer rounding steps than this is constant.
CONSTANT_STEPS = 4
# Measured in spreads from the median, a value is wild if it is this many times the square of the last one.
WILD_GAP = 10
logger = logging.getLogger("dskv")

Result = TypeVar("Result")
# Some trials of one class: whether they are targets, and each feature's values.
Batch: TypeAlias = tuple[bool, Sequence[np.ndarray]]
# The loss, its gradient, its Hessian, and each feature's number of wild values.
Sums: TypeAlias = tuple[float, np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Fit:
    """The result of training. `loss` is a share of the loss of knowing only the prior, as Cllr is for 0.5."""

    weights: np.ndarray
    offset: float
    loss: float
    n_target: int
    n_nontarget: int


def fit_logistic(fused: FusedScores, resolved: ResolvedTrials, prior: float, names: Sequence[str]) -> Fit:
    """Fit the weights of `fused`'s features, which messages call by `names`. A list must have labels."""
    trials = resolved.trials
    batches: _Batches
    if isinstance(trials, TrialGrid):
        batches = _TileBatches(fused, resolved.grid_key)
    else:
        batches = _ListBatches(fused, trials)
    n_nontarget, n_target = batches.sizes
    if not (n_target and n_nontarget):
        raise InputError(
            f"{fused.info.origin}: {trials.origin} has {n_target:,} target and "
            f"{n_nontarget:,} non-target trials; training needs both kinds"
        )
    steps = [max(1, size // SAMPLE_OF_A_CLASS) for size in batches.sizes]
    sample = [np.hstack(parts) for parts in batches.reduce(_Sample(steps))]
    centre, spread, varies = _centres_and_spreads(sample)
    for place in np.flatnonzero(~varies).tolist():
        logger.warning("%s is the same for every trial, so it gets no weight", names[place])
    problem = _Problem(prior, centre, 1 / spread, _wild_distances(np.hstack(sample), centre, spread))

    start, _, _ = problem.solve(_SampleBatches(sample), problem.no_scores, SAMPLE_L2)
    point, loss, wild = problem.solve(batches, start, L2)
    if wild.any():
        _warn_of_wild_values(fused, trials, names, wild, centre, problem.limits)
    if loss < SEPARATED_LOSS:
        logger.warning("the training trials have no errors, so the weights are rough: use more trials")
        point, _, _ = problem.solve(batches, problem.no_scores, L2, soften_labels=True)
    weights = point[:-1] * problem.scale
    return Fit(weights, float(point[-1] + problem.tau - weights @ centre), loss, n_target, n_nontarget)


class _Batches(Protocol):
    """Trials that a pass can run over. `sizes` has the numbers of non-targets and of targets."""

    sizes: tuple[int, int]

    def reduce(self, reduction: Reduction[Batch, Result]) -> Result: ...


@dataclass(frozen=True)
class _Problem:
    """The regression on features that `centre` and `scale` standardise.

    A point holds their weights, and then the offset less tau. A value is wild if it lies further than its
    feature's limit from the centre.
    """

    prior: float
    centre: np.ndarray
    scale: np.ndarray
    limits: np.ndarray

    @property
    def tau(self) -> float:
        return math.log((1 - self.prior) / self.prior)

    @property
    def no_scores(self) -> np.ndarray:
        """The point that ignores the features, whose loss is 1."""
        return np.append(np.zeros(len(self.centre)), -self.tau)

    def solve(
        self, batches: _Batches, start: np.ndarray, l2: float, soften_labels: bool = False
    ) -> tuple[np.ndarray, float, np.ndarray]:
        """Return the best point, its loss, and each feature's number of wild values."""
        prior = self.prior
        n_nontarget, n_target = batches.sizes
        entropy = -prior * math.log(prior) - (1 - prior) * math.log1p(-prior)
        trial_weights = (1 - prior) / n_nontarget / entropy, prior / n_target / entropy
        wrong_labels = (1 / (n_nontarget + 2), 1 / (n_target + 2)) if soften_labels else (0.0, 0.0)

        @functools.cache
        def sums_at(*point: float) -> Sums:
            return batches.reduce(_Derivatives(self, np.array(point), trial_weights, wrong_labels))

        start_loss, _, _, wild = sums_at(*start)
        # A large error can make the start worse than no scores.
        first = start if start_loss < 1 else self.no_scores
        point, loss = _minimum(lambda point: sums_at(*point)[:3], first, l2)
        return point, loss, wild


def _centres_and_spreads(sample: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each feature's median, its typical distance from that, and whether that exceeds rounding.

    `sample` holds each class's values by feature and trial. The distance is that of the class that lies
    further out, so that neither a few wild values nor one tight class sets it. It is infinite for a
    constant feature, which then has no scale and no wild values.
    """
    pooled = np.hstack(sample)
    centre = np.median(pooled, axis=1)
    spread = np.max([np.median(np.abs(values - centre[:, None]), axis=1) for values in sample], axis=0)
    for place in np.flatnonzero(spread == 0):
        distances = np.abs(pooled[place] - centre[place])
        spread[place] = np.median(distances[distances > 0]) if distances.any() else 0.0
    with np.errstate(over="ignore"):
        is_float32 = (pooled == pooled.astype(np.float32)).all(axis=1)
    step = np.where(is_float32, np.finfo(np.float32).eps, np.finfo(np.float64).eps) * np.abs(centre)
    varies = spread > CONSTANT_STEPS * step
    return centre, np.where(varies, spread, np.inf), varies


def _wild_distances(sample: np.ndarray, centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Return, for each feature of the sample, the distance from its centre beyond which a value is wild.

    A sound tail thins out gradually, however heavy it is, while wild values stand apart. So the limit lies
    in the first wide gap between distances. The longer the tail before a gap, the wider the gap must be.
    """
    distances = np.sort(np.abs(sample - centre[:, None]) / spread[:, None], axis=1)
    reaches = WILD_GAP * np.maximum(distances, 1) ** 2
    following = np.column_stack([distances[:, 1:], np.full(len(sample), np.inf)])
    return spread * np.where(following > reaches, reaches, np.inf).min(axis=1)


def _warn_of_wild_values(
    fused: FusedScores,
    trials: TrialGrid | TrialList,
    names: Sequence[str],
    counts: np.ndarray,
    centre: np.ndarray,
    limits: np.ndarray,
) -> None:
    examples = [""] * len(counts)
    if isinstance(trials, TrialList):
        for place, values in enumerate(fused.features_at(trials)):
            first = int(np.argmax(np.abs(values - centre[place]) > limits[place]))
            examples[place] = f", such as {values[first]:g} for {trials.describe(first)}"
    for place in np.flatnonzero(counts).tolist():
        logger.warning(
            "%s: training left out %s with a value far outside the rest%s",
            names[place],
            "1 trial" if counts[place] == 1 else f"{counts[place]:,} trials",
            examples[place],
        )


def _minimum(objective: Callable[..., tuple], start: np.ndarray, l2: float) -> tuple[np.ndarray, float]:
    """Return the point, and the loss there without the regulariser, which leaves the offset free."""
    l2_weights = np.append(np.full(len(start) - 1, l2), 0.0)
    steps = itertools.count(1)

    def watch(*_: object) -> None:
        if next(steps) == MAX_STEPS:
            raise InputError(
                f"the weights did not converge in {MAX_STEPS} steps: look for scores that lie far outside "
                "the rest"
            )

    point, value, _ = newton(
        l2_regularised(objective, 0 * start, l2_weights), start, MAX_STEPS, watch, TOLERANCE
    )
    return point, float(value - l2_weights @ point**2 / 2)


@dataclass(frozen=True)
class _Sample:
    """Evenly spaced trials of each class."""

    steps: list[int]
    merge = staticmethod(parallel.added)

    def map(self, batches: Iterator[Batch]) -> tuple[list[np.ndarray], ...]:
        sample: tuple[list[np.ndarray], ...] = [], []
        for is_target, features in batches:
            sample[is_target].append(np.array([each[:: self.steps[is_target]] for each in features], float))
        return sample


@dataclass(frozen=True)
class _Derivatives:
    """The loss, gradient and Hessian at `point`. Trials with a wild value are left out, and counted.

    `trial_weights` and `wrong_labels` have, for non-targets and then for targets, the weight of a trial and
    the chance that its label is wrong.
    """

    problem: _Problem
    point: np.ndarray
    trial_weights: tuple[float, float]
    wrong_labels: tuple[float, float]
    merge = staticmethod(parallel.added)

    def map(self, batches: Iterator[Batch]) -> Sums:
        size = len(self.point)
        scale = np.append(self.problem.scale, 1.0)
        limits = self.problem.limits
        loss, gradient, hessian = 0.0, np.zeros(size), np.zeros((size, size))
        buffer = np.ones((size, STRIP))  # Its last row stays, as the offset's feature.
        wild = np.zeros(size - 1, np.int64)
        room = np.empty((size + 3, STRIP))
        for is_target, features in batches:
            sign = -1.0 if is_target else 1.0
            share = self.trial_weights[is_target]
            for strip in spans(len(features[0]), STRIP):
                values = buffer[:, : strip.stop - strip.start]
                for row, feature, centre in zip(values, features, self.problem.centre, strict=False):
                    np.subtract(feature[strip], centre, out=row)
                if (np.maximum(values[:-1].max(axis=1), -values[:-1].min(axis=1)) > limits).any():
                    is_wild = np.abs(values[:-1]) > limits[:, None]
                    wild += is_wild.sum(axis=1)
                    values = values[:, ~is_wild.any(axis=0)]
                # Arrays are reused, and small products use `dot`, because `@` would hold the GIL for them.
                logit, wrong, right = room[:3, : values.shape[1]]
                weighted = room[3:, : values.shape[1]]
                np.matmul(sign * scale * self.point, values, out=logit)
                odds = np.exp(logit.clip(-200.0, 200.0, out=wrong), out=wrong)
                loss += share * np.maximum(np.log1p(odds, out=right), logit, out=right).sum()
                np.reciprocal(np.add(odds, 1, out=right), out=right)
                wrong *= right
                gradient += share * sign * np.dot(values, wrong)
                if flip := self.wrong_labels[is_target]:
                    loss -= share * flip * logit.sum()
                    gradient -= share * flip * sign * values.sum(axis=1)
                right *= wrong
                hessian += share * np.dot(np.multiply(values, right, out=weighted), values.T)
        return loss, gradient * scale, hessian * np.outer(scale, scale), wild


class _SampleBatches:
    """The sample, which is small enough to reduce here."""

    def __init__(self, sample: list[np.ndarray]) -> None:
        self.nontargets, self.targets = sample
        self.sizes = self.nontargets.shape[1], self.targets.shape[1]

    def reduce(self, reduction: Reduction[Batch, Result]) -> Result:
        return reduction.map(iter([(False, list(self.nontargets)), (True, list(self.targets))]))


class _TileBatches:
    """The trials of a grid, whose features are computed again in each pass."""

    def __init__(self, fused: FusedScores, key: GridKey) -> None:
        self.keyed = KeyedMatrix(fused.matrix(), key, cost=TRIAL_COST)
        sizes = key.class_sizes()
        self.sizes = sizes[NONTARGET], sizes[TARGET]

    def reduce(self, reduction: Reduction[Batch, Result]) -> Result:
        return self.keyed.run(_OverTiles(reduction), "fit weights")


@dataclass(frozen=True)
class _OverTiles(Generic[Result]):
    """A reduction of batches, as one of tiles."""

    reduction: Reduction[Batch, Result]

    def map(self, pieces: Iterator[TilePiece]) -> Result:
        return self.reduction.map(batch for piece in pieces for batch in _tile_batches(piece))

    @property
    def merge(self) -> Callable[[list[Result]], Result]:
        return self.reduction.merge


def _tile_batches(piece: TilePiece) -> Iterator[Batch]:
    tile = piece.tile
    assert isinstance(tile.kernel, FusedKernel)
    features = list(tile.kernel.features(tile.row_block, tile.column_block))
    yield True, [each[piece.targets] for each in features]
    outside = tile.outside()
    others = np.ones(tile.shape, bool) if outside is None else ~outside
    others[piece.same_speaker] = False
    yield False, [each.ravel() if others.all() else each[others] for each in features]


class _ListBatches:
    """The trials of a list, whose features are computed once and held by class."""

    def __init__(self, fused: FusedScores, trials: TrialList) -> None:
        assert trials.classes is not None
        masks = trials.classes == NONTARGET, trials.classes == TARGET
        self.features: tuple[list[Rows], list[Rows]] = [], []
        for feature in fused.features_at(trials):
            for of_class, mask in zip(self.features, masks, strict=True):
                of_class.append(parallel.share(feature[mask]))
        self.sizes = int(masks[0].sum()), int(masks[1].sum())

    def reduce(self, reduction: Reduction[Batch, Result]) -> Result:
        runs = [
            (is_target, run)
            for is_target in (False, True)
            for run in spans(self.sizes[is_target], TASK_TRIALS)
        ]
        return parallel.reduce(reduction, runs, read=_list_batch, shared=self.features, label="fit weights")


def _list_batch(run: tuple[bool, slice], nontargets: list[Rows], targets: list[Rows]) -> Iterator[Batch]:
    is_target, rows = run
    yield is_target, [feature[rows] for feature in (targets if is_target else nontargets)]
