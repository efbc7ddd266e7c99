"""What a metric is computed from: the error counts of some trials, or of a batch of bootstrap draws."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from dskv.caching import cached_property
from dskv.metrics.curve import Curve, Points, interpolated_eer


@dataclass(frozen=True)
class Sums:
    """What one class of trials adds to actDCF and Cllr.

    Attributes
    ----------
    errors
        The misses (for targets) or the false alarms (for the rest) at each Bayes threshold. It is empty when
        the scores are not likelihood ratios.
    loss
        The total log loss in nats: log(1 + exp(-score)) for a target, and log(1 + exp(score)) for the rest.
    """

    errors: np.ndarray
    loss: float


@dataclass(frozen=True)
class Counts:
    """The exact error counts of a set of trials, from which every metric is computed.

    In an equalised pool or a bootstrap draw the trials have weights, so the counts need not be whole.

    Attributes
    ----------
    curve
        The ROC, as counts at each distinct target score.
    target_sums, nontarget_sums
        Each class's errors at the Bayes thresholds, and its log loss.
    bayes_thresholds
        The Bayes threshold of each prior of the cost. There is none when the scores are not likelihood
        ratios.
    spoofed
        The counts of the same targets against the spoofs, which stand there as the non-targets. It is None
        unless the trials have all three classes.
    hull_errors
        For an abridged curve, half the most by which its hull overstates the hull's EER, and minCllr.
    """

    curve: Curve
    target_sums: Sums
    nontarget_sums: Sums
    bayes_thresholds: tuple[float, ...] = ()
    spoofed: "Counts | None" = None
    hull_errors: tuple[float, float] = (0.0, 0.0)

    @property
    def n_target(self) -> float:
        """The number of target trials."""
        return self.curve.n_target

    @property
    def n_nontarget(self) -> float:
        """The number of non-target trials."""
        return self.curve.n_nontarget

    @cached_property
    def hull(self) -> Points:
        """The vertices of the ROC's convex hull."""
        return self.curve.hull()

    @property
    def points(self) -> Points:
        """Operating points that include the best one for any detection cost. Here they are the hull."""
        return self.hull

    @property
    def bayes_points(self) -> Points | None:
        """The operating point at each Bayes threshold, or None if the scores are not likelihood ratios."""
        if not self.bayes_thresholds:
            return None
        p_miss = self.target_sums.errors / self.n_target
        p_fa = self.nontarget_sums.errors / self.n_nontarget
        return Points(np.array(self.bayes_thresholds), p_miss, p_fa)

    @property
    def mean_losses(self) -> tuple[float, float] | None:
        """The mean log loss of the targets and of the non-targets, in nats, or None as for `bayes_points`."""
        if not self.bayes_thresholds:
            return None
        return self.target_sums.loss / self.n_target, self.nontarget_sums.loss / self.n_nontarget

    def eer(self) -> float:
        """Return the equal error rate.

        Returns
        -------
        float
            The rate at which the line between neighbouring ROC points meets Pmiss = Pfa.
        """
        return self.curve.eer()[0]


@dataclass(frozen=True)
class DrawnCounts:
    """The error rates of a batch of bootstrap draws, on a grid of thresholds.

    It has the attributes of `Counts` that a metric needs, with a first axis over the draws, so that one
    formula can serve both. A draw that lacks a class has NaN for that class's rates.

    Attributes
    ----------
    n_target, n_nontarget
        The weighted number of trials in each draw.
    points
        The rates by draw and threshold, from minus to plus infinity. The grid is fine near the EER and the
        lowest costs, and may skip the part of the ROC with far more false alarms than those have.
    mean_losses
        The mean log loss in nats of each draw's targets and of its non-targets, or None if the scores are
        not likelihood ratios.
    bayes_thresholds
        The Bayes threshold of each prior of the cost, all of which are on the grid.
    spoofed
        The same draws of the targets against the spoofs, if the key has all three classes.
    """

    n_target: np.ndarray
    n_nontarget: np.ndarray
    points: Points
    mean_losses: tuple[np.ndarray, np.ndarray] | None
    bayes_thresholds: tuple[float, ...]
    spoofed: "DrawnCounts | None" = None

    @property
    def bayes_points(self) -> Points | None:
        """The rates by draw and Bayes threshold, or None if the scores are not likelihood ratios."""
        if not self.bayes_thresholds:
            return None
        grid = self.points
        places = np.searchsorted(grid.threshold, self.bayes_thresholds)
        return Points(grid.threshold[places], grid.p_miss[:, places], grid.p_fa[:, places])

    def eer(self) -> np.ndarray:
        """Return the equal error rates.

        Returns
        -------
        numpy.ndarray
            For each draw, the rate at which the line between points of the grid meets Pmiss = Pfa.
        """
        return interpolated_eer(self.points)

    def each(self) -> Iterator[Counts | None]:
        """Yield the draws one at a time.

        Yields
        ------
        Counts or None
            A draw's counts, whose ROC joins the points of the grid, or None if it lacks a class.
        """
        if self.spoofed is not None:
            for own, spoofed in zip(replace(self, spoofed=None).each(), self.spoofed.each(), strict=True):
                yield replace(own, spoofed=spoofed) if own else None
            return
        bayes_points = self.bayes_points
        for draw, (n_target, n_nontarget) in enumerate(zip(self.n_target, self.n_nontarget, strict=True)):
            if not (n_target and n_nontarget):
                yield None
                continue
            misses = n_target * self.points.p_miss[draw]
            rejected = n_nontarget * (1 - self.points.p_fa[draw])
            curve = Curve(self.points.threshold[:-1], misses, rejected[:-1], rejected[1:], float(n_nontarget))
            if bayes_points is None or self.mean_losses is None:
                yield Counts(curve, Sums(np.empty(0), 0.0), Sums(np.empty(0), 0.0))
                continue
            target_loss, nontarget_loss = (float(losses[draw]) for losses in self.mean_losses)
            targets = Sums(n_target * bayes_points.p_miss[draw], n_target * target_loss)
            nontargets = Sums(n_nontarget * bayes_points.p_fa[draw], n_nontarget * nontarget_loss)
            yield Counts(curve, targets, nontargets, self.bayes_thresholds)
