"""How strongly a cosine speaks for a fault in the labels, judged by what is usual in the set itself.

Cosines are compared after Fisher's transform, which makes their spread about the same at every level. Those
of one person and those of two people are taken to be normal with one variance, so the log likelihood ratio
is linear. Levels and spreads come from medians, which the faults themselves hardly move.
"""

import math
from dataclasses import dataclass

import numpy as np

from dskv.data.arrays import robust_deviation

# Before any evidence, a label has each kind of fault with this chance.
PRIOR_LOG_ODDS = math.log(0.01)
# Vectors that hardly vary would otherwise turn every small difference into proof.
LEAST_SPREAD = 0.05
HIGHEST_COSINE = 0.9999
# Sessions are never wholly independent, so a mean of more than these is taken to be no more exact.
MOST_SESSIONS = 10
# The gap between the two levels is held within so many standard deviations. Where the levels are close or
# crossed, a higher cosine must still speak for one person. Where they are far apart, a cosine that two people
# never reach must do so too, since one person's recordings can differ more than is usual.
LEAST_GAP, MOST_GAP = 1, 7


def fisher(cosines: np.ndarray) -> np.ndarray:
    """Return Fisher's transform of some cosines."""
    return np.arctanh(np.clip(cosines, -HIGHEST_COSINE, HIGHEST_COSINE), dtype=np.float64)


@dataclass(frozen=True)
class Usual:
    """The `level` and the `spread` of most of some transformed cosines."""

    level: float
    spread: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Usual":
        """Estimate both in a way that outliers do not disturb."""
        return cls(float(np.median(values)), max(robust_deviation(values), LEAST_SPREAD))


@dataclass(frozen=True)
class OnePerson:
    """What the cosine between two means of one person's vectors is like.

    Attributes
    ----------
    correlation
        The usual cosine between two segments of one person, from different sessions.
    spread
        The standard deviation of a transformed cosine about its level.
    """

    correlation: float
    spread: float

    @classmethod
    def fit(cls, cosines: np.ndarray, sessions: np.ndarray) -> "OnePerson":
        """Fit the `cosines` of segments to their speakers' means, each of so many other `sessions`."""
        from scipy.optimize import brentq

        def residuals(correlation: float) -> Usual:
            return Usual.of(fisher(cosines) - cls(correlation, 0).level(1, sessions))

        lowest, highest = 1 - HIGHEST_COSINE, HIGHEST_COSINE
        if residuals(lowest).level <= 0:
            correlation = lowest
        elif residuals(highest).level >= 0:
            correlation = highest
        else:
            correlation = brentq(lambda value: residuals(value).level, lowest, highest, xtol=1e-4)
        return cls(correlation, residuals(correlation).spread)

    def level(self, sessions: np.ndarray | int, other_sessions: np.ndarray | int) -> np.ndarray:
        """Return the usual transformed cosine between one person's means of so many sessions."""
        return fisher(np.sqrt(self._reliability(sessions) * self._reliability(other_sessions)))

    def log_ratio(self, values: np.ndarray, level: np.ndarray, two_people: Usual) -> np.ndarray:
        """Return the log likelihood ratio of transformed cosines, for one person at `level` against two."""
        variance = (self.spread**2 + two_people.spread**2) / 2
        spread = math.sqrt(variance)
        gap = np.clip(level - two_people.level, LEAST_GAP * spread, MOST_GAP * spread)
        return gap * (values - two_people.level - gap / 2) / variance

    def _reliability(self, sessions: np.ndarray | int) -> np.ndarray:
        """The speaker's share of a mean's variance, by the Spearman-Brown formula."""
        count = np.minimum(sessions, MOST_SESSIONS)
        return count * self.correlation / (1 + (count - 1) * self.correlation)
