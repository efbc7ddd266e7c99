"""Confidence intervals and paired differences, from the figures of bootstrap draws."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dskv.errors import InputError, require_within

FIGURES = ("eer", "min_dcf", "act_dcf", "cllr")
LEVEL, DRAWS = 0.95, 1000
FEWEST_UNITS, FEWEST_DRAWS, MAX_DRAWS = 5, 100, 100_000
# A condition that loses a whole class in more of the draws than this has too few speakers.
MOST_EMPTY_DRAWS = 0.01
Bounds = tuple[float, float]


@dataclass(frozen=True)
class Bootstrap:
    level: float = LEVEL
    draws: int = DRAWS
    seed: int = 0

    def __post_init__(self) -> None:
        if not 0.5 <= self.level < 1:
            raise InputError(f"the confidence level must be from 0.5 to below 1, as 0.95, not {self.level}")
        require_within("draws", self.draws, FEWEST_DRAWS, MAX_DRAWS)
        require_within("seed", self.seed, 0)

    @classmethod
    def chosen(cls, ci: bool | float | None, draws: int, seed: int) -> "Bootstrap | None":
        return None if ci is None or ci is False else cls(LEVEL if ci is True else ci, draws, seed)

    def bounds(self, values: np.ndarray) -> Bounds | None:
        """The percentile interval, if enough of the draws have the figure."""
        usable = values[np.isfinite(values)]
        if len(usable) < (1 - MOST_EMPTY_DRAWS) * len(values):
            return None
        low, high = np.quantile(usable, [(1 - self.level) / 2, (1 + self.level) / 2]).tolist()
        return low, high


@dataclass(frozen=True)
class Intervals:
    """Each figure's (low, high), or None without the figure or with too few speakers.

    `resampled` says what was drawn, and `samples` holds each figure's value in every draw.
    """

    eer: Bounds | None
    min_dcf: Bounds | None
    act_dcf: Bounds | None
    cllr: Bounds | None
    settings: Bootstrap
    resampled: str
    samples: dict[str, np.ndarray] = field(compare=False, repr=False)

    @classmethod
    def of(cls, figures: np.ndarray, min_dcf: float, settings: Bootstrap, resampled: str) -> "Intervals":
        samples = dict(zip(FIGURES, figures, strict=True))
        bounds = {name: settings.bounds(values) for name, values in samples.items()}
        if found := bounds["min_dcf"]:
            # The lowest point of a noisy curve is too low. The draws fall short of the measured figure by
            # about as much as that falls short of the truth, so the upper end rises twice.
            shortfall = max(0.0, min_dcf - float(np.nanmean(samples["min_dcf"])))
            bounds["min_dcf"] = min(found[0] + shortfall, min_dcf), min(found[1] + 2 * shortfall, 1.0)
        return cls(**bounds, settings=settings, resampled=resampled, samples=samples)

    @property
    def method(self) -> str:
        level, draws = self.settings.level, self.settings.draws
        return f"{100 * level:g}% intervals from {draws:,} bootstrap draws of {self.resampled}"

    def to_dict(self) -> dict[str, Any]:
        bounds = {name: (pair := getattr(self, name)) and list(pair) for name in FIGURES}
        return bounds | vars(self.settings) | {"resampled": self.resampled}


@dataclass(frozen=True)
class Difference:
    """A system's figure minus the baseline's, so below zero is better. `p_value` is two-sided."""

    value: float
    bounds: Bounds | None = None
    p_value: float | None = None

    @property
    def is_significant(self) -> bool:
        return self.bounds is not None and not self.bounds[0] <= 0 <= self.bounds[1]

    @classmethod
    def paired(
        cls, value: float, figure: str, system: Intervals | None, baseline: Intervals | None
    ) -> "Difference":
        """Both systems saw the same draws, so what the speakers do to both cancels."""
        if system is None or baseline is None or not (getattr(system, figure) and getattr(baseline, figure)):
            return cls(value)
        gaps = system.samples[figure] - baseline.samples[figure]
        rarer = min(np.count_nonzero(gaps <= 0), np.count_nonzero(gaps >= 0))
        p_value = 2 * (rarer + 1) / (np.count_nonzero(np.isfinite(gaps)) + 1)
        return cls(value, system.settings.bounds(gaps), min(1.0, float(p_value)))
