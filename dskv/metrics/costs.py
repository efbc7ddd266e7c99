"""Detection costs, and the presets of the public evaluations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, TypeVar

import numpy as np

from dskv.errors import InputError, option, require_choice
from dskv.options import Option, Options

Rates = TypeVar("Rates", float, np.ndarray)


def as_numbers(values: float | Sequence[float], what: str) -> tuple[float, ...]:
    """Return one number, or any sequence of them, as a tuple. `what` is the name of their option."""
    try:
        return tuple(map(float, np.ravel(values)))
    except (TypeError, ValueError):
        raise InputError(
            f"{option(what)} must be a number or a sequence of numbers, not {values!r}"
        ) from None


@dataclass(frozen=True)
class Cost:
    """The parameters of a detection cost function (DCF).

    Parameters
    ----------
    p_targets
        The prior of a target, or a tuple of priors. With several, a DCF is the mean of its values at each.
    c_miss, c_fa
        The costs of a miss and of a false alarm.
    name
        The name of the preset, if it is one.

    Examples
    --------
    >>> cost = Cost((0.01,), c_miss=10)
    >>> round(cost.threshold, 3), round(cost.dcf(0.01, p_miss=0.2, p_fa=0.01), 3)
    (2.293, 0.299)
    """

    p_targets: tuple[float, ...] = (0.01,)
    c_miss: float = 1.0
    c_fa: float = 1.0
    name: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "p_targets", as_numbers(self.p_targets, "p_target"))
        if not self.p_targets or not all(0 < prior < 1 for prior in self.p_targets):
            raise InputError(
                f"{option('p_target')} must lie strictly between 0 and 1, not {list(self.p_targets)}"
            )
        if not (0 < self.c_miss < math.inf and 0 < self.c_fa < math.inf):
            raise InputError(
                f"{option('c_miss')} and {option('c_fa')} must be positive, not {self.c_miss} and {self.c_fa}"
            )

    @property
    def bayes_thresholds(self) -> list[float]:
        """For each prior, the log likelihood ratio from which accepting a trial is the cheaper decision."""
        return [math.log(self.c_fa * (1 - prior) / (self.c_miss * prior)) for prior in self.p_targets]

    @property
    def threshold(self) -> float:
        """The one operating point that training aims at: the mean of the Bayes thresholds."""
        return sum(self.bayes_thresholds) / len(self.p_targets)

    def dcf(self, prior: float, p_miss: Rates, p_fa: Rates) -> Rates:
        """Return the cost at one prior, as a share of the better of accepting and rejecting everything.

        Parameters
        ----------
        prior
            The prior of a target.
        p_miss, p_fa
            The error rates, as numbers or as arrays.
        """
        miss_weight, fa_weight = self.c_miss * prior, self.c_fa * (1 - prior)
        return (miss_weight * p_miss + fa_weight * p_fa) / min(miss_weight, fa_weight)

    def __str__(self) -> str:
        priors = " and ".join(f"{prior:g}" for prior in self.p_targets)
        text = f"P_target {priors}, C_miss {self.c_miss:g}, C_fa {self.c_fa:g}"
        return f"{self.name}: {text}" if self.name else text


PRESETS = {
    cost.name: cost
    for cost in (
        Cost((0.01,), c_miss=10.0, name="sre08"),
        Cost((0.001,), name="sre10"),
        Cost((1 / 101,), name="ivector2014"),
        *(Cost((0.01, 0.005), name=name) for name in ("sre16", "sre18", "sre19", "sre24")),
        Cost((0.01, 0.05), name="sre21"),
        Cost((0.01,), name="voxceleb"),
        Cost((0.05,), name="voxsrc"),
        Cost((0.95,), c_fa=10.0, name="asvspoof5"),
    )
    if cost.name
}
COUNTERMEASURE_COST = PRESETS["asvspoof5"]


@dataclass(frozen=True, kw_only=True)
class CostOptions(Options):
    """The detection cost.

    Parameters
    ----------
    cost
        The detection cost of a known evaluation: sre08, sre10, sre16, sre18, sre19, sre21, sre24,
        ivector2014, voxceleb, voxsrc or asvspoof5. A key of bona fide and spoofed speech gets asvspoof5 by
        default.

        A `dskv.Cost` also serves.
    p_target
        The prior probability of a target trial in the detection cost function (DCF). With several priors, the
        DCF is given at each, and as their mean. It is 0.01 unless `cost` names a preset.
    c_miss
        The cost of a miss. By default it is 1.
    c_fa
        The cost of a false alarm. By default it is 1.
    """

    cost: Annotated[str | Cost | None, Option(excludes=("p_target", "c_miss", "c_fa"), metavar="NAME")] = None
    p_target: Annotated[float | Sequence[float] | None, Option(metavar="P,...")] = None
    c_miss: float | None = None
    c_fa: float | None = None

    def chosen(self, default: Cost | None = None) -> Cost:
        """Return the cost that these options describe, or `default` if none of them is given.

        >>> print(CostOptions(cost="sre08").chosen())
        sre08: P_target 0.01, C_miss 10, C_fa 1
        """
        if default is not None and all(value is None for value in vars(self).values()):
            return default
        if isinstance(self.cost, Cost):
            return self.cost
        if self.cost is not None:
            return PRESETS[require_choice(str(self.cost).lower(), PRESETS, "cost")]
        priors = Cost.p_targets if self.p_target is None else as_numbers(self.p_target, "p_target")
        return Cost(
            tuple(dict.fromkeys(priors)),  # A prior that is given twice must not weigh double.
            1.0 if self.c_miss is None else self.c_miss,
            1.0 if self.c_fa is None else self.c_fa,
        )
