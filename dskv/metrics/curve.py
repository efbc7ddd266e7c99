"""The exact ROC, and what depends only on the order of the scores."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from dskv import kernels

Rate = TypeVar("Rate", float, np.ndarray)


@dataclass(frozen=True)
class Points:
    """Operating points. A trial is accepted when its score is at least the threshold.

    Attributes
    ----------
    threshold
        Each point's threshold. Along a curve they rise.
    p_miss
        The share of the targets that each threshold rejects.
    p_fa
        The share of the non-targets that each threshold accepts.
    """

    threshold: np.ndarray
    p_miss: np.ndarray
    p_fa: np.ndarray


@dataclass(frozen=True)
class Curve:
    """The exact ROC. It turns only at target scores, so counts at the distinct ones describe all of it.

    The curve of a very large grid is abridged. Wherever no metric looks, one step stands for a narrow bucket
    of scores. Each of its points is still exact, but the corners within such a step are left out, and
    `complete` gives them.

    Attributes
    ----------
    thresholds
        The distinct target scores, in ascending order. A step that is a bucket has its lowest score here.
    targets_below
        The number of targets below each threshold, and then the number of all targets.
    nontargets_below, nontargets_at_most
        The number of non-targets below each threshold, and the same with those that equal it.
    n_nontarget
        The number of non-target trials.
    ends
        In an abridged curve, the highest score of each step, up to which `nontargets_at_most` counts.
    recount
        In an abridged curve, what counts the trials again for the complete one. It is never saved.

    Examples
    --------
    >>> import dskv
    >>> curve = dskv.evaluate([4, 3, 2, 1], [1, 0, 1, 0]).curve
    >>> curve.thresholds.tolist(), curve.nontargets_below.tolist()
    ([2.0, 4.0], [1, 2])
    >>> curve.miss_at(0.0)
    (0.5, 4.0)
    """

    thresholds: np.ndarray
    targets_below: np.ndarray
    nontargets_below: np.ndarray
    nontargets_at_most: np.ndarray
    n_nontarget: float
    ends: np.ndarray | None = None
    recount: "Callable[[], Curve] | None" = field(default=None, repr=False, metadata={"stored": False})

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"recount": None}

    @property
    def n_target(self) -> float:
        """The number of target trials."""
        return self.targets_below[-1].item()

    def at(self, index: int) -> tuple[float, float, float]:
        """Return the operating point at a target score.

        Parameters
        ----------
        index
            A place in `thresholds`. The place after the last rejects every trial.

        Returns
        -------
        threshold, p_miss, p_fa : float
            The threshold and its error rates.
        """
        if index == len(self.thresholds):
            return np.inf, 1.0, 0.0
        p_miss = self.targets_below[index] / self.n_target
        p_fa = self._p_fa(self.nontargets_below[index])
        return float(self.thresholds[index]), float(p_miss), float(p_fa)

    def eer(self) -> tuple[float, float]:
        """Return the equal error rate.

        Returns
        -------
        eer : float
            The rate at which the line between neighbouring ROC points meets Pmiss = Pfa.
        threshold : float
            The target score at which that happens.
        """

        def has_crossed(index: int) -> bool:
            _, p_miss, p_fa = self.at(index)
            return p_miss >= p_fa

        after = bisect_left(range(len(self.thresholds) + 1), True, key=has_crossed)
        threshold, p_miss, _ = self.at(after)
        if after == 0:
            return 0.0, threshold
        # From the previous target score, the curve runs through its ties and then level to this one.
        previous, miss_before, fa_before = self.at(after - 1)
        fa_past_ties = float(self._p_fa(self.nontargets_at_most[after - 1]))
        if fa_past_ties >= p_miss:
            return p_miss, threshold
        return _crossing(miss_before, fa_before, p_miss, fa_past_ties), previous

    def miss_at(self, p_fa: float) -> tuple[float, float]:
        """Return the lowest miss rate that a limit on false alarms allows.

        Parameters
        ----------
        p_fa
            The highest false-alarm rate, as a fraction.

        Returns
        -------
        p_miss, threshold : float
            The miss rate and the threshold that gives it.
        """

        def is_allowed(index: int) -> bool:
            _, _, own_p_fa = self.at(index)
            return own_p_fa <= p_fa

        threshold, p_miss, _ = self.at(bisect_left(range(len(self.thresholds) + 1), True, key=is_allowed))
        return p_miss, threshold

    def complete(self) -> "Curve":
        """Return the curve with a step for every distinct target score.

        For an abridged curve this scores the trials again, once, in memory that grows with the targets.

        Returns
        -------
        Curve
            The complete curve. One that was abridged and then saved has lost its scores, and stays as it is.
        """
        return self if self.recount is None else self.recount()

    def points(self) -> Points:
        """Return the whole curve, as far as it is known.

        Returns
        -------
        Points
            Every corner, from accepting every trial to rejecting every trial.
        """

        def interleave(first: float, at: np.ndarray, past: np.ndarray, last: float) -> np.ndarray:
            return np.concatenate([[first], np.stack([at, past], axis=1).ravel(), [last]])

        # Each target score gives a point at it and a point just past it.
        ends = self.thresholds if self.ends is None else self.ends
        threshold = interleave(-np.inf, self.thresholds, np.nextafter(ends, np.inf), np.inf)
        misses = interleave(0, self.targets_below[:-1], self.targets_below[1:], self.n_target)
        rejected = interleave(0, self.nontargets_below, self.nontargets_at_most, self.n_nontarget)
        is_distinct = np.append((np.diff(misses) != 0) | (np.diff(rejected) != 0), True)
        threshold, misses, rejected = threshold[is_distinct], misses[is_distinct], rejected[is_distinct]
        is_straight = (misses[:-2] == misses[2:]) | (rejected[:-2] == rejected[2:])
        is_corner = np.concatenate([[True], ~is_straight, [True]])
        return Points(
            threshold[is_corner], misses[is_corner] / self.n_target, self._p_fa(rejected[is_corner])
        )

    def hull(self) -> Points:
        """Return the convex hull of the ROC, which includes the best point for any detection cost.

        Returns
        -------
        Points
            Its vertices, which bound the blocks of a pool-adjacent-violators fit.
        """
        below = self.nontargets_below
        # A threshold that rejects no more non-targets than the one before it cannot be a vertex.
        candidates = np.append(0, np.flatnonzero(below[1:] > below[:-1]) + 1)
        misses = np.concatenate([[0.0], self.targets_below[candidates], [self.n_target]])
        rejected = np.concatenate([[0.0], below[candidates], [self.n_nontarget]])
        start = 0 if below[0] else 1  # The lowest target score may accept every trial already.
        # The compiled code is quicker, but only an abridged curve has surely loaded it.
        find_vertices = _convex_vertices if self.ends is None else kernels.convex_vertices
        vertices = start + find_vertices(misses[start:], rejected[start:])
        inner = self.thresholds[candidates[np.clip(vertices - 1, 0, len(candidates) - 1)]]
        threshold = np.where(vertices == 0, -np.inf, np.where(vertices > len(candidates), np.inf, inner))
        return Points(threshold, misses[vertices] / self.n_target, self._p_fa(rejected[vertices]))

    def at_best(self) -> "Curve":
        """Return the best that the complete curve could be.

        Returns
        -------
        Curve
            The curve if, within each bucket, every target scored higher than every non-target.
        """
        if self.ends is None:
            return self
        below = np.where(self.ends > self.thresholds, self.nontargets_at_most, self.nontargets_below)
        return replace(self, nontargets_below=below, recount=None)

    def _p_fa(self, rejected: np.ndarray) -> np.ndarray:
        return (self.n_nontarget - rejected) / self.n_nontarget


def interpolated_eer(points: Points) -> np.ndarray:
    """Where the line through the points meets Pmiss = Pfa. The thresholds run along the last axis."""
    after = np.argmax(points.p_miss >= points.p_fa, axis=-1, keepdims=True)

    def rates_at(places: np.ndarray) -> list[np.ndarray]:
        return [np.take_along_axis(rates, places, axis=-1)[..., 0] for rates in (points.p_miss, points.p_fa)]

    return _crossing(*rates_at(after - 1), *rates_at(after))


def hull_eer(hull: Points) -> float:
    """The equal error rate of the ROC's convex hull."""
    return float(interpolated_eer(hull))


def min_cllr(hull: Points) -> float:
    """Cllr after the best monotonic calibration, in bits.

    A segment of the hull that holds a share t of the targets and n of the non-targets gets the likelihood
    ratio t / n. It then adds t log(1 + n / t) + n log(1 + t / n), which is zero if it lacks a class.
    """
    targets = np.diff(hull.p_miss)
    nontargets = -np.diff(hull.p_fa)
    mixed = (targets > 0) & (nontargets > 0)
    targets, nontargets = targets[mixed], nontargets[mixed]
    nats = targets @ np.log1p(nontargets / targets) + nontargets @ np.log1p(targets / nontargets)
    return float(nats / (2 * np.log(2)))


def _crossing(miss: Rate, fa: Rate, next_miss: Rate, next_fa: Rate) -> Rate:
    """Where the line between two operating points meets Pmiss = Pfa."""
    return miss + (next_miss - miss) * (fa - miss) / ((next_miss - miss) + (fa - next_fa))


def _convex_vertices(misses: np.ndarray, rejected: np.ndarray) -> np.ndarray:
    """Quickhull. A chord's farthest point is a vertex, and only points beyond the chord remain."""
    vertices = [0, len(misses) - 1]
    chords = [(0, len(misses) - 1, np.arange(1, len(misses) - 1))]
    while chords:
        first, last, inner = chords.pop()
        if not len(inner):
            continue
        gain = (rejected[inner] - rejected[first]) * (misses[last] - misses[first])
        gain -= (misses[inner] - misses[first]) * (rejected[last] - rejected[first])
        best = int(np.argmax(gain))
        if gain[best] > 0:
            vertex = int(inner[best])
            beyond = gain > 0
            vertices.append(vertex)
            chords.append((first, vertex, inner[:best][beyond[:best]]))
            chords.append((vertex, last, inner[best + 1 :][beyond[best + 1 :]]))
    return np.sort(vertices)
