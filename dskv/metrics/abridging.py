"""Which parts of a very large grid's ROC need every corner, and how fine a histogram the rest needs.

The EER and the miss rates are read where a monotonic function crosses a level, and a detection cost at its
lowest point. A random sample of the trials says roughly where those places are. Once the trials are counted,
the counts themselves show whether any bucket could still hide one, so a misleading sample costs only time.

minCllr and the EER of the convex hull depend on the whole hull. The true hull lies between that of the
counted points and that of `Curve.at_best`, and both metrics are monotonic in the hull, which bounds them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dskv import kernels
from dskv.metrics.buckets import Buckets, shares_between, shares_by_rank
from dskv.metrics.curve import Curve, hull_eer, min_cllr

# The most by which minCllr and the hull's EER may be off, where they need not be exact.
TOLERANCE = 1e-6
# A sample's estimate is trusted to this many standard errors.
DEVIATIONS = 4.5
# The bound on minCllr, times the buckets, over the square of the overlap. Normal scores give about 0.12.
BOUND_FACTOR = 0.18
# Besides those that the overlap calls for, each class gets this many buckets with equal shares of it.
EVEN_BUCKETS = 4096
# The overlap is measured between thresholds at which log(Pmiss / Pfa) differs by this much.
LOG_RATIO_STEP = 0.25
# A score that a sample has this often in both classes is a heavy tie, which no bucket's width can resolve.
TIED = 3
# Costs that differ by less than this may differ only by rounding.
ROUNDING = 1e-12

# The lowest and the highest score of each of some intervals.
Intervals = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class ExactPoints:
    """The operating points that must be exact, besides that of the EER.

    Attributes
    ----------
    fa_rates, miss_rates
        The limits on one error rate, under which the other is to be lowest.
    costs
        The weights of Pmiss and of Pfa in each cost whose lowest value is wanted.
    """

    fa_rates: tuple[float, ...]
    miss_rates: tuple[float, ...]
    costs: tuple[tuple[float, float], ...]


@dataclass(frozen=True)
class Estimate:
    """The curve of a sample, and the share of its class that the heaviest sampled trial has.

    That share is 0 for a class that the sample holds whole.
    """

    curve: Curve
    target_step: float
    nontarget_step: float

    def likely_intervals(self, wanted: ExactPoints) -> Intervals:
        """Return the scores among which the wanted points of all the trials very probably lie."""
        curve = self.curve
        p_miss, p_fa = _rates(curve)
        eer = curve.eer()[0]
        levels = [
            (p_miss - p_fa, np.hypot(_margin(eer, self.target_step), _margin(eer, self.nontarget_step)))
        ]
        levels += [(rate - p_fa, _margin(rate, self.nontarget_step)) for rate in wanted.fa_rates]
        levels += [(p_miss - rate, _margin(rate, self.target_step)) for rate in wanted.miss_rates]
        is_likely = np.zeros(len(p_miss), bool)
        for rising, slack in levels:
            is_likely[_around(rising, slack)] = True
        for miss_weight, fa_weight in wanted.costs:
            costs = miss_weight * p_miss + fa_weight * p_fa
            best = costs.argmin()
            # Only the trials between two thresholds add noise to the difference of their costs.
            slack = np.hypot(
                miss_weight * _margin(np.abs(p_miss - p_miss[best]), self.target_step),
                fa_weight * _margin(np.abs(p_fa - p_fa[best]), self.nontarget_step),
            )
            # The curve may skip targets, so the lowest cost may lie anywhere before the next threshold.
            least = costs + fa_weight * np.diff(p_fa, append=0)
            is_likely |= least <= costs[best] + slack
        edges = np.concatenate([[-np.inf], curve.thresholds, [np.inf] * 2], dtype=curve.thresholds.dtype)
        first, last = _runs(is_likely)
        # Each interval reaches to the sampled targets on either side.
        lows, highs = edges[first], edges[last + 2]
        n_tied = np.minimum(np.diff(curve.targets_below), curve.nontargets_at_most - curve.nontargets_below)
        ties = curve.thresholds[n_tied >= TIED]
        return np.append(lows, ties), np.append(highs, ties)


def planned_shares(curves: Sequence[Curve], samples: Sequence[np.ndarray]) -> np.ndarray:
    """Return the buckets that each range needs to bound the minCllr of all these curves.

    A bucket's corner moves the hull by the bucket's share of a class, so the bound is about the sum over the
    buckets of h dL^2, where h is the lesser error rate and L is log(Pmiss / Pfa). It takes the fewest buckets
    if their density in L is proportional to the root of h. `samples` has each class's sorted scores.
    """
    shares = [np.zeros_like(shares_by_rank(samples[0]))]
    for curve in curves:
        p_miss, p_fa = (rates[:-1] for rates in _rates(curve))
        log_ratios = np.log((p_miss + 1 / curve.n_target) / (p_fa + 1 / curve.n_nontarget))
        levels = np.arange(log_ratios[0], log_ratios[-1] + LOG_RATIO_STEP, LOG_RATIO_STEP)
        knots = np.unique(np.searchsorted(log_ratios, levels).clip(max=len(log_ratios) - 1))
        most = np.minimum(p_miss[knots[1:]], p_fa[knots[:-1]])
        overlap = np.append(0, np.cumsum(np.sqrt(most) * np.diff(log_ratios[knots])))
        totals = overlap * overlap[-1] * BOUND_FACTOR / TOLERANCE
        shares.append(shares_between(curve.thresholds[knots], totals))
    return np.max(shares, axis=0) + EVEN_BUCKETS * sum(map(shares_by_rank, samples))


def hull_errors(curve: Curve) -> tuple[float, float]:
    """Return half the width of the range in which the hull's true EER lies, and the same for minCllr.

    Each range ends at the value that the curve's own hull gives.
    """
    known, best = curve.hull(), curve.at_best().hull()
    if np.array_equal(known.p_miss, best.p_miss) and np.array_equal(known.p_fa, best.p_fa):
        return 0.0, 0.0
    eer_error, cllr_error = (max(0.0, metric(known) - metric(best)) / 2 for metric in (hull_eer, min_cllr))
    return eer_error, cllr_error


def unsettled_intervals(curve: Curve, wanted: ExactPoints, with_hull: bool) -> Intervals:
    """Return the buckets of an abridged curve that may hide a wanted point, or a vertex of the hull."""
    assert curve.ends is not None
    p_miss, p_fa = _rates(curve)
    is_bucket = np.append(curve.ends > curve.thresholds, False)
    is_needed = np.zeros(len(p_miss), bool)
    crossings = [np.searchsorted(p_miss >= p_fa, True)]
    crossings += [np.searchsorted(p_fa <= rate, True) for rate in wanted.fa_rates]
    crossings += [np.searchsorted(p_miss > rate, True) for rate in wanted.miss_rates]
    for after in crossings:
        # The point lies in one of two steps. Opening those may move it into the step before.
        if is_bucket[max(after - 1, 0) : after + 1].any():
            is_needed[max(after - 2, 0) : after + 1] = True
    least_fa = np.append(1 - curve.nontargets_at_most / curve.n_nontarget, 0)
    for miss_weight, fa_weight in wanted.costs:
        lowest = (miss_weight * p_miss + fa_weight * p_fa).min()
        is_needed |= miss_weight * p_miss + fa_weight * least_fa <= lowest + ROUNDING * (
            miss_weight + fa_weight
        )
    if with_hull:
        hull = curve.hull()
        is_mixed = np.append(curve.nontargets_at_most > curve.nontargets_below, False)
        is_needed |= is_mixed & (least_fa <= np.interp(p_miss, hull.p_miss, hull.p_fa) + ROUNDING)
    steps = np.flatnonzero(is_needed & is_bucket)
    return curve.thresholds[steps], curve.ends[steps]


def refined(buckets: Buckets, is_crowded: np.ndarray, targets: np.ndarray, most: int) -> Buckets:
    """Return at most about `most` buckets, of which half go where the crowded ones have their `targets`."""
    keys = buckets.first_keys()
    totals = np.append(0, np.cumsum(targets * is_crowded))
    edges = np.arange(len(buckets.shares) + 1) << kernels.RANGE_BITS
    added = np.diff(np.interp(edges, keys, totals)) / totals[-1]
    return Buckets.of(buckets.shares * min(1, most / 2 / buckets.count) + added * most / 2)


def _rates(curve: Curve) -> tuple[np.ndarray, np.ndarray]:
    """Pmiss and Pfa at each threshold, and then when every trial is rejected, as `Curve.at` gives them."""
    accepted = curve.n_nontarget - np.append(curve.nontargets_below, curve.n_nontarget)
    return curve.targets_below / curve.n_target, accepted / curve.n_nontarget


def _margin(share: np.ndarray | float, step: float) -> np.ndarray:
    """How far a sample's count of a share of its class may be off. The second term is for small counts."""
    return DEVIATIONS * np.sqrt(share * step) + DEVIATIONS**2 / 2 * step


def _around(rising: np.ndarray, slack: np.ndarray | float) -> slice:
    """The places where rising values are within `slack` of 0, and one more on either side."""
    return slice(
        max(int(np.searchsorted(rising, -slack)) - 1, 0), np.searchsorted(rising, slack, "right") + 1
    )


def _runs(flags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first and the last place of each run of set flags."""
    changes = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return changes[::2], changes[1::2] - 1
