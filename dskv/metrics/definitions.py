"""The definitions of the metrics. Results, intervals, comparisons and tables take their list from here."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Annotated, ClassVar, cast

import numpy as np

from dskv.errors import InputError
from dskv.metrics.abridging import ExactPoints
from dskv.metrics.costs import Cost
from dskv.metrics.counts import Counts, DrawnCounts
from dskv.metrics.curve import Points, hull_eer, min_cllr
from dskv.metrics.thresholds import ThresholdRule
from dskv.options import Option, Options, method_from_text
from dskv.registry import Registry

FALSE_ALARM_RATES = (0.1, 0.01, 0.001, 0.0001)


@dataclass(frozen=True)
class Metric(Options):
    """The base class of metrics. A metric is a function of the errors on a set of trials.

    Extend it and write `measure`. A metric with options is a frozen dataclass, with a field for each. dskv
    gives the metric for each condition, with intervals, and in comparisons. Ask for it with `metrics=`, as an
    instance, or by name if it has an entry point in the group `dskv.metrics` or went through `dskv.register`.

    Attributes
    ----------
    name
        What users ask for, and the metric's key in JSON.
    heading
        What tables call it. It may hold fields in braces, as in "Miss at FA {p_fa:g}".
    definition
        A phrase that defines it, for JSON and the report.
    is_rate
        Whether it is a fraction, which tables show in percent.
    needs_llr
        Whether it means something only for log likelihood ratios. For other scores it is None.
    needs_spoofs
        Whether it needs a key with three classes, and so reads `counts.spoofed`. For other keys it is None.
    best, worst
        The ends of its range. `best` must be finite, and is above `worst` if higher values are better.
    is_dcf
        Whether it is a normalised detection cost, and so the mean of its values at the cost's priors.
    is_optimised
        Whether it is the best value over some choice, as minDCF is over thresholds. Such a value flatters
        the system, and its interval allows for that.
    is_vectorised
        Whether `measure` also takes a `DrawnCounts`, and then returns a value for each bootstrap draw. That
        only makes the intervals quicker.

    Examples
    --------
    >>> import dskv
    >>> class BestAccuracy(dskv.Metric):
    ...     name = "best_accuracy"
    ...     heading = "Accuracy"
    ...     definition = "the best mean of the two classes' accuracies"
    ...     is_rate = is_optimised = True
    ...     best, worst = 1.0, 0.5
    ...
    ...     def measure(self, counts, cost):
    ...         return 1 - (counts.hull.p_miss + counts.hull.p_fa).min() / 2
    >>> dskv.evaluate([3, 1, 2, 0], [1, 1, 0, 0], metrics=[BestAccuracy()]).metrics["best_accuracy"]
    0.75
    """

    name: ClassVar[str]
    heading: ClassVar[str]
    definition: ClassVar[str] = ""
    is_rate: ClassVar[bool] = False
    needs_llr: ClassVar[bool] = False
    needs_spoofs: ClassVar[bool] = False
    best: ClassVar[float] = 0.0
    worst: ClassVar[float] = math.inf
    is_dcf: ClassVar[bool] = False
    is_optimised: ClassVar[bool] = False
    is_vectorised: ClassVar[bool] = False

    def measure(self, counts: Counts, cost: Cost) -> float | np.ndarray:
        """Return the metric's value, or NaN if it has none.

        Parameters
        ----------
        counts
            The errors on all of the trials, in one condition, in the equalised conditions, or in one
            bootstrap draw. A draw's ROC is known on a grid of thresholds, and every other is exact.
        cost
            The detection cost that the user chose.
        """
        raise NotImplementedError(f"{type(self).__name__} must have a method `measure`")

    def highest_fa(self) -> float:
        """Return the highest false-alarm rate that the metric looks at, which by default is 1.

        With a lower limit, the metric is marked as rough when few false alarms lie under it. The intervals of
        a large set are also quicker, because most non-targets lie at high rates.
        """
        return 1.0


class WeighsErrors:
    """A metric that has its own price for each kind of error, whatever the user's cost is."""

    def error_weights(self) -> tuple[float, float, float]:
        """Return what the metric gains from a rate of 1 of misses, of false alarms and of accepted spoofs."""
        raise NotImplementedError


class Eer(Metric):
    """The equal error rate, as NIST's and VoxSRC's scorers compute it."""

    name = "eer"
    heading = "EER"
    definition = "where the line between neighbouring ROC points meets Pmiss = Pfa"
    is_rate = True
    worst = 1.0
    is_vectorised = True

    def measure(self, counts: Counts | DrawnCounts, cost: Cost) -> float | np.ndarray:
        return counts.eer()


class HullEer(Metric):
    """The equal error rate of the ROC's convex hull, as BOSARIS computes it."""

    name = "eer_rocch"
    heading = "EER (ROCCH)"
    definition = "the EER on the ROC's convex hull"
    is_rate = True
    worst = 1.0
    is_optimised = True

    def measure(self, counts: Counts, cost: Cost) -> float:
        return hull_eer(counts.hull) - counts.hull_errors[0]


class MinDcf(Metric):
    """The detection cost at the best threshold."""

    name = "min_dcf"
    heading = "minDCF"
    definition = "lowest (Cmiss P Pmiss + Cfa (1-P) Pfa) / min(Cmiss P, Cfa (1-P)); mean over the priors"
    worst = 1.0
    is_dcf = True
    is_optimised = True
    is_vectorised = True

    def measure(self, counts: Counts | DrawnCounts, cost: Cost) -> np.ndarray:
        return np.mean(self.at_each_prior(counts, cost), axis=0)

    @staticmethod
    def at_each_prior(counts: Counts | DrawnCounts, cost: Cost) -> list[np.ndarray]:
        """Return the lowest cost at each of the priors."""
        points = counts.points
        return [cost.dcf(prior, points.p_miss, points.p_fa).min(axis=-1) for prior in cost.p_targets]

    @staticmethod
    def thresholds(hull: Points, cost: Cost) -> list[float]:
        """Return the best threshold at each of the priors."""
        best = [cost.dcf(prior, hull.p_miss, hull.p_fa).argmin() for prior in cost.p_targets]
        return hull.threshold[best].tolist()


class ActDcf(Metric):
    """The detection cost of the decisions that Bayes' rule makes from the scores."""

    name = "act_dcf"
    heading = "actDCF"
    definition = "that cost at the Bayes threshold log(Cfa (1-P) / (Cmiss P))"
    needs_llr = True
    is_dcf = True
    is_vectorised = True

    def measure(self, counts: Counts | DrawnCounts, cost: Cost) -> np.ndarray:
        return np.mean(self.at_each_prior(counts, cost), axis=0)

    @staticmethod
    def at_each_prior(counts: Counts | DrawnCounts, cost: Cost) -> list[np.ndarray]:
        """Return the actual cost at each of the priors."""
        points = counts.bayes_points
        assert points is not None
        return [
            cost.dcf(prior, points.p_miss[..., place], points.p_fa[..., place])
            for place, prior in enumerate(cost.p_targets)
        ]


class Cllr(Metric):
    """The logarithmic cost of likelihood ratios (Brümmer and du Preez, 2006)."""

    name = "cllr"
    heading = "Cllr"
    definition = "in bits, classes weighted equally"
    needs_llr = True
    is_vectorised = True

    def measure(self, counts: Counts | DrawnCounts, cost: Cost) -> float | np.ndarray:
        assert counts.mean_losses is not None
        target_loss, nontarget_loss = counts.mean_losses
        return (target_loss + nontarget_loss) / (2 * math.log(2))


class MinCllr(Metric):
    """The part of Cllr that no calibration can remove."""

    name = "min_cllr"
    heading = "minCllr"
    definition = "Cllr after the best monotonic calibration"
    worst = 1.0
    is_optimised = True

    def measure(self, counts: Counts, cost: Cost) -> float:
        return min_cllr(counts.hull) - counts.hull_errors[1]


@dataclass(frozen=True)
class MissAtFa(Metric):
    """The miss rate at a false-alarm rate.

    Parameters
    ----------
    p_fa
        The false-alarm rate, as a fraction.
    """

    name = "miss_at_fa"
    heading = "Miss at FA {p_fa:g}"
    definition = "lowest miss rate whose false-alarm rate is at most the given one"
    is_rate = True
    worst = 1.0

    p_fa: Annotated[float, Option(least=0, most=1)]

    def measure(self, counts: Counts, cost: Cost) -> float:
        return counts.curve.miss_at(self.p_fa)[0]

    def highest_fa(self) -> float:
        return self.p_fa


# The classes of the metrics that a key with spoofs brings, by name. Their module loads only for such a key.
SPOOFING = {
    "sv_eer": "SvEer",
    "spf_eer": "SpfEer",
    "sasv_eer": "SasvEer",
    "min_a_dcf": "MinADcf",
    "min_t_dcf": "MinTDcf",
    "min_t_dcf_2019": "MinTDcf2019",
}
METRICS: Registry[Metric] = Registry(
    "metric",
    "dskv.metrics",
    Metric,
    {
        metric.name: f"{__name__}:{metric.__name__}"
        for metric in (Eer, HullEer, MinDcf, ActDcf, Cllr, MinCllr, MissAtFa)
    }
    | {name: f"dskv.metrics.spoofing:{each}" for name, each in SPOOFING.items()},
)
# Every result has these.
STANDARD: dict[str, Metric] = {
    metric.name: metric for metric in (Eer(), HullEer(), MinDcf(), ActDcf(), Cllr(), MinCllr())
}
# Of those, these get intervals and verdicts without being asked for.
RESAMPLED = (Eer.name, MinDcf.name, ActDcf.name, Cllr.name)


@dataclass(frozen=True)
class MetricInfo:
    """What a result keeps of a `Metric`. It is plain data, so a saved result needs no other package.

    The attributes are those of `Metric`, with the fields filled in. A DCF at just one of a cost's several
    priors also has that `prior`.
    """

    heading: str
    definition: str
    is_rate: bool = False
    needs_llr: bool = False
    best: float = 0.0
    worst: float = math.inf
    is_dcf: bool = False
    is_optimised: bool = False
    highest_fa: float = 1.0
    prior: float | None = None

    @classmethod
    def of(cls, metric: Metric) -> "MetricInfo":
        """Describe a metric."""
        attributes = {each.name: getattr(metric, each.name) for each in fields(cls) if each.name != "prior"}
        attributes["heading"] = metric.heading.format(**vars(metric))
        attributes["highest_fa"] = metric.highest_fa()
        return cls(**attributes)

    def priors(self, cost: Cost) -> tuple[float, ...]:
        """Return the priors over which a DCF is the mean."""
        return cost.p_targets if self.prior is None else (self.prior,)

    @property
    def sign(self) -> int:
        """The factor that makes lower values better: 1 for an error or a cost, and otherwise -1."""
        return 1 if self.best < self.worst else -1


# NIST's primary cost is no `Metric`, because it is a function of several sets of trials.
PRIMARY_COST = "primary_cost"
STANDARD_INFO = {name: MetricInfo.of(metric) for name, metric in STANDARD.items()} | {
    PRIMARY_COST: MetricInfo(
        "Primary cost",
        "with a NIST preset and NIST's key, the mean act_dcf of the evaluation's tracks",
        needs_llr=True,
    )
}
# These have a column in tables without being asked for.
TABLED = tuple(key for key in STANDARD_INFO if key != HullEer.name)
# A metric's key stands beside these in JSON and in the columns of a table.
OTHER_KEYS = {
    "c_fa", "c_miss", "condition", "conditions", "cost", "costs", "definitions", "draws", "equalised",
    "intervals", "is_llr", "level", "miss_at_fa", "n_nontarget", "n_repeated", "n_target", "neighbors",
    "note", "notes", "p_target", "primary_cost", "primary_note", "resampled", "rough", "seed", "system",
    "threshold", "thresholds", "tracks", "unresolved_fa_rates", "warnings", "why_not_llr",
    "operating_points", "n_spoof", "is_countermeasure", "asv", "error_bounds",
}  # fmt: skip


def prior_infos(cost: Cost) -> dict[str, MetricInfo]:
    """Describe the minDCF and the actDCF at each prior, by key, if the cost has several priors.

    >>> list(prior_infos(Cost((0.01, 0.05))))
    ['min_dcf@0.01', 'min_dcf@0.05', 'act_dcf@0.01', 'act_dcf@0.05']
    """
    if len(cost.p_targets) == 1:
        return {}
    return {
        f"{name}@{prior}": replace(
            STANDARD_INFO[name],
            heading=f"{STANDARD_INFO[name].heading}({prior})",
            definition=f"{name} at the prior {prior} alone",
            prior=prior,
        )
        for name in (MinDcf.name, ActDcf.name)
        for prior in cost.p_targets
    }


def _at_each_prior(counts: Counts | DrawnCounts, cost: Cost) -> dict[str, np.ndarray]:
    """The values of those `prior_infos` that these counts have, by key."""
    if len(cost.p_targets) == 1:
        return {}
    return {
        f"{metric.name}@{prior}": value
        for metric in (MinDcf(), ActDcf())
        if counts.bayes_thresholds or not metric.needs_llr
        for prior, value in zip(cost.p_targets, metric.at_each_prior(counts, cost), strict=True)
    }


def keyed_metric(metric: str | Metric) -> tuple[str, Metric]:
    """Return a metric's key in results, and the metric. The key of a text is that text.

    >>> keyed_metric("miss_at_fa:0.01") == keyed_metric(MissAtFa(0.01))
    True
    """
    if isinstance(metric, str):
        key = metric.strip().lower()
        metric = method_from_text(METRICS, metric)
    elif isinstance(metric, Metric):
        if not all(hasattr(metric, attribute) for attribute in ("name", "heading")):
            raise InputError(f"the metric {type(metric).__name__} must have a `name` and a `heading`")
        key = _text_of(metric)
    else:
        raise InputError(f"a metric must be a name or an instance of dskv.Metric, not {metric!r}")
    is_at_a_prior = key.startswith((f"{MinDcf.name}@", f"{ActDcf.name}@"))
    if key in OTHER_KEYS or is_at_a_prior or STANDARD.get(key, metric) != metric:
        raise InputError(f"a result already has a key {key!r}: give {type(metric).__name__} another name")
    return key, metric


def _applies(metric: Metric, counts: Counts | DrawnCounts) -> bool:
    if metric.needs_spoofs and counts.spoofed is None:
        return False
    return bool(counts.bayes_thresholds) or not metric.needs_llr


def _text_of(metric: Metric) -> str:
    """The metric's name, followed by its options unless they all have their defaults."""
    values = [getattr(metric, each.name) for each in fields(metric)]
    if values == [each.default for each in fields(metric)]:
        return metric.name
    return ":".join([metric.name, *map(str, values)])


@dataclass(frozen=True)
class MetricSettings:
    """What to measure.

    Attributes
    ----------
    cost
        The detection cost.
    fa_rates
        The false-alarm rates at which to give the miss rate.
    added
        The metrics that the user asked for beside the standard ones, by their keys.
    thresholds
        The thresholds at which to count the errors.
    countermeasure_cost
        What takes the place of `cost` if the key is a countermeasure's. It differs only by its default.
    is_countermeasure
        Whether the targets are bona fide trials, and the non-targets are spoofs.
    asv
        For the t-DCF, the speaker verifier's `threshold`, `p_miss`, `p_fa` and `p_fa_spoof`.
    """

    cost: Cost = field(default_factory=Cost)
    fa_rates: tuple[float, ...] = FALSE_ALARM_RATES
    added: Mapping[str, Metric] = field(default_factory=dict)
    thresholds: tuple[ThresholdRule, ...] = ()
    countermeasure_cost: Cost | None = None
    is_countermeasure: bool = False
    asv: dict[str, float] | None = None

    @property
    def resampled(self) -> dict[str, MetricInfo]:
        """The metrics that get intervals, by their keys."""
        infos = {key: MetricInfo.of(metric) for key, metric in self._resampled_metrics.items()}
        return infos | prior_infos(self.cost)

    @property
    def _resampled_metrics(self) -> dict[str, Metric]:
        return {name: STANDARD[name] for name in RESAMPLED} | dict(self.added)

    @property
    def highest_fa(self) -> float:
        """The false-alarm rate up to which the added metrics need the curves of bootstrap draws."""
        # A draw with easier non-targets reaches the same rate at a lower threshold, so leave a margin.
        return 3 * max((metric.highest_fa() for metric in self.added.values()), default=0.0)

    def exact_points(self) -> ExactPoints | None:
        """Return the points of the ROC that these metrics and thresholds read, or None if any may be read."""
        if any(type(metric) not in (HullEer, MinCllr, MissAtFa) for metric in self.added.values()):
            return None
        fa_rates = [
            *self.fa_rates,
            *(each.p_fa for each in self.added.values() if isinstance(each, MissAtFa)),
        ]
        limits = {
            kind: [rule.value for rule in self.thresholds if rule.kind == kind and rule.value is not None]
            for kind in ("fa", "miss")
        }
        cost = self.cost
        costs = [(cost.dcf(prior, 1.0, 0.0), cost.dcf(prior, 0.0, 1.0)) for prior in cost.p_targets]
        if any(rule.kind == "dcf" for rule in self.thresholds):
            costs.append(tuple(np.sum(costs, axis=0)))
        return ExactPoints((*fa_rates, *limits["fa"]), tuple(limits["miss"]), tuple(costs))

    def measure(self, counts: Counts) -> dict[str, float | None]:
        """Return each metric's value, or None if it has none for these scores."""
        values: dict[str, float | None] = {}
        for key, metric in (STANDARD | dict(self.added)).items():
            value = float(metric.measure(counts, self.cost)) if _applies(metric, counts) else math.nan
            values[key] = None if math.isnan(value) else value
        values |= dict.fromkeys(prior_infos(self.cost))
        values |= {key: float(value) for key, value in _at_each_prior(counts, self.cost).items()}
        return values

    def measure_draws(self, draws: DrawnCounts) -> np.ndarray:
        """Return the values of the `resampled` metrics, by metric and draw. NaN stands for no value."""
        keys = list(self.resampled)
        values = np.full((len(keys), len(draws.n_target)), np.nan)
        for key, own in _at_each_prior(draws, self.cost).items():
            values[keys.index(key)] = own
        for place, metric in enumerate(self._resampled_metrics.values()):
            if not _applies(metric, draws):
                continue
            if metric.is_vectorised:
                values[place] = metric.measure(cast(Counts, draws), self.cost)
            else:
                values[place] = [
                    metric.measure(each, self.cost) if each and _applies(metric, each) else np.nan
                    for each in draws.each()
                ]
        return values

    def one_error(
        self, target_shares: np.ndarray, nontarget_shares: np.ndarray, spoof_shares: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the most that one more wrong decision adds, by pool and `resampled` metric.

        The arguments hold the share of its class's weight that each pool's heaviest trial has.
        """
        cost = self.cost
        rate_steps = np.maximum(target_shares, nontarget_shares)
        zeros = np.zeros_like(rate_steps)
        dcf_steps = {
            prior: np.maximum(cost.dcf(prior, target_shares, zeros), cost.dcf(prior, zeros, nontarget_shares))
            for prior in cost.p_targets
        }
        steps = np.zeros((len(rate_steps), len(self.resampled)))
        shares = np.array([target_shares, nontarget_shares, zeros if spoof_shares is None else spoof_shares])
        for place, (key, metric) in enumerate(self.resampled.items()):
            if isinstance(added := self.added.get(key), WeighsErrors):
                steps[:, place] = (shares.T * added.error_weights()).max(axis=1)
            elif metric.is_dcf:
                steps[:, place] = np.mean([dcf_steps[prior] for prior in metric.priors(cost)], axis=0)
            elif metric.is_rate:
                steps[:, place] = rate_steps
        return steps
