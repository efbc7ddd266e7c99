"""From the thresholds that a user asks for to their operating points.

The exact ROC gives each threshold. One more pass then counts the errors that it makes in every condition.
"""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from dskv.data.key import CLASS_NAMES, NONTARGET, TARGET
from dskv.data.trial_metadata import TrialMetadata
from dskv.data.trials import Trials
from dskv.engine.tiles import group_by, scattered
from dskv.errors import InputError, option
from dskv.metrics.counting import CountTable
from dskv.metrics.curve import Curve
from dskv.metrics.decisions import MOST_TRACED, ClassDecisions, DecisionPlan, errors_among, few_speakers
from dskv.metrics.indexed_scores import IndexedScores
from dskv.metrics.intervals import Bootstrap
from dskv.metrics.rate_intervals import DrawnErrors, is_surely_worse, rate_bounds, ratio_bounds
from dskv.metrics.resampling import PairPlan, Units, resample_errors
from dskv.metrics.speakers import SpeakerCodes
from dskv.metrics.thresholds import ThresholdRule
from dskv.reports.operating_points import FALSE_ALARM, MISS, ErrorRate, OperatingPoint
from dskv.reports.resolution import nontargets_needed
from dskv.reports.result import Result

logger = logging.getLogger("dskv")

# What a threshold does to every trial, by its miss and false-alarm rates.
ONLY_DECISIONS: dict[tuple[float | None, float | None], str] = {(1, 0): "rejects", (0, 1): "accepts"}


@dataclass(frozen=True)
class NamedSpeakers:
    """The speakers of some trials, with the ids and labels that name them."""

    codes: SpeakerCodes
    trials: Trials
    metadata: TrialMetadata

    def name(self, code: int) -> str:
        """Return a speaker's label, or else a phrase with the id of one of its models or tests."""
        side = 0 if code in self.codes.models else 1
        place = int(np.argmax((self.codes.models, self.codes.tests)[side] == code))
        labels = None if self.codes.is_from_key else self.metadata.speakers[side]
        if labels is not None and labels[place] is not None:
            return str(labels[place])
        return f"that of {(self.trials.models, self.trials.segments)[side][place]}"


class ThresholdMeasurer:
    """Chooses the thresholds, plans the pass that counts their errors, and reads what that finds.

    Parameters
    ----------
    rules
        The thresholds that were asked for.
    result, table
        What is already known of the scores.
    speakers
        The speakers, if they are known, to which the errors are traced.
    units, bootstrap
        What to resample and how, if there are to be intervals.
    """

    def __init__(
        self,
        rules: Sequence[ThresholdRule],
        result: Result,
        table: CountTable,
        speakers: NamedSpeakers | None = None,
        units: Units | None = None,
        bootstrap: Bootstrap | None = None,
    ) -> None:
        if not result.actual_rates and any(rule.kind == "bayes" for rule in rules):
            raise InputError(
                f"{option('threshold', 'bayes')} needs log likelihood ratios, and these scores are not: "
                "calibrate them, or give another threshold"
            )
        self.rules = rules
        self.sizes = table.sizes
        self.speakers = speakers
        self.bootstrap = bootstrap
        self.thresholds = [rule.choose(result.curve, result.cost) for rule in rules]
        grid = np.unique(self.thresholds)
        curves = {code: counts.curve for code, counts in table.overall.items()}
        curves = {TARGET: result.curve} | curves
        n_conditions = table.sizes.shape[1]
        self.plan = DecisionPlan(
            grid,
            tuple(curves),
            n_conditions,
            _traced_thresholds(curves, grid) if speakers else {},
            PairPlan(units, n_conditions, grid, ()) if units else None,
        )

    def points(self, found: Mapping[int, ClassDecisions], names: Sequence[str] = ()) -> list[OperatingPoint]:
        """Return the operating points in the order asked. `names` are the conditions', if any are wanted."""
        rates = {_error_kind(code): self._rates(code, found[code], bool(names)) for code in self.plan.classes}
        points = []
        for rule, threshold in zip(self.rules, self.thresholds, strict=True):
            place = int(np.searchsorted(self.plan.thresholds, threshold))
            make = partial(OperatingPoint, str(rule), threshold, rule.chooses, chosen_on=rule.chosen_on)
            pooled, *parts = (
                make(dict(zip(rates, errors, strict=True)))
                for errors in zip(*(by_threshold[place] for by_threshold in rates.values()), strict=True)
            )
            conditions = {
                name: part
                for name, part in zip(names, parts, strict=True)
                if any(each.n_trials for each in part.errors.values())
            }
            points.append(replace(pooled, conditions=conditions))
        return points

    def _rates(self, code: int, found: ClassDecisions, with_conditions: bool) -> list[list[ErrorRate]]:
        """One class's error rates by threshold: on all of the trials, and then in each condition."""
        sizes = self.sizes[code].tolist()
        resampled = None
        if self.bootstrap and self.plan.pair_plan and found.pairs:
            resampled = resample_errors(self.plan.pair_plan, found.pairs, code, self.bootstrap)
        by_threshold = []
        for place, counts in enumerate(found.errors.tolist()):
            pooled = ErrorRate(sum(counts), sum(sizes))
            rates = [pooled]
            if with_conditions:
                rates += [_beside(ErrorRate(*own), pooled) for own in zip(counts, sizes, strict=True)]
            if resampled and self.bootstrap:
                parts = [np.array([counts, sizes]), *(each[[place, -1]] for each in resampled)]
                rates = _with_bounds(rates, parts, self.bootstrap.level)
            by_threshold.append(self._with_speakers(rates, code, found, self.plan.thresholds[place]))
        return by_threshold

    def _with_speakers(
        self, rates: list[ErrorRate], code: int, found: ClassDecisions, threshold: float
    ) -> list[ErrorRate]:
        if self.speakers is None or not found.traced:
            return rates
        errors = errors_among(IndexedScores.join(found.traced), code, threshold)
        if len(errors.scores) < rates[0].n_errors:  # This threshold makes too many errors to trace.
            return rates
        describe = partial(
            few_speakers, class_code=code, speakers=self.speakers.codes, name_of=cache(self.speakers.name)
        )
        phrases = [describe(errors)]
        if len(rates) > 1:
            places, groups = group_by(errors.conditions, self.plan.n_conditions)
            order = scattered(np.arange(len(places)), places)
            phrases += [describe(errors.take(order[group])) for group in groups]
        return [replace(rate, few_speakers=phrase) for rate, phrase in zip(rates, phrases, strict=True)]


def with_operating_points(
    result: Result, rules: Sequence[ThresholdRule], points: Sequence[OperatingPoint]
) -> Result:
    """Return the result with the points, also in its conditions, and with warnings of impossible requests."""
    conditions = {}
    for name, condition in result.conditions.items():
        own = tuple(point.conditions[name] for point in points)
        own_result = replace(condition.result, operating_points=own) if condition.result else None
        conditions[name] = replace(condition, result=own_result, operating_points=own)
    warnings = list(dict.fromkeys(filter(None, map(_warning, rules, points))))
    for warning in warnings:
        logger.warning("%s", warning)
    return replace(
        result, operating_points=tuple(points), conditions=conditions, warnings=(*result.warnings, *warnings)
    )


def _warning(rule: ThresholdRule, point: OperatingPoint) -> str | None:
    asked = option("threshold", str(rule))
    outcome = ONLY_DECISIONS.get((point.p_miss, point.p_fa))
    if not rule.chooses:
        if outcome is None or rule.kind == "bayes":
            return None
        return (
            f"{asked} {outcome} every target and non-target trial. A threshold applies to the final scores, "
            "after any negation, normalisation or calibration."
        )
    if math.isinf(point.threshold):
        return f"On these trials, {asked} gives a threshold that {outcome} every trial."
    if rule.kind in (MISS, FALSE_ALARM) and rule.value:
        needed, n_trials = nontargets_needed(rule.value), point.errors[rule.kind].n_trials
        if n_trials < needed:
            kind = "target" if rule.kind == MISS else "non-target"
            return (
                f"{asked} needs at least {needed:,} {kind} trials, and there are {n_trials:,}. The "
                "threshold meets the limit on these trials, but on other trials the rate may be much "
                "higher."
            )
    return None


def _error_kind(class_code: int) -> str:
    return {TARGET: MISS, NONTARGET: FALSE_ALARM}.get(class_code, f"{FALSE_ALARM}_{CLASS_NAMES[class_code]}")


def _traced_thresholds(curves: Mapping[int, Curve], thresholds: np.ndarray) -> dict[int, float]:
    """For each class, the threshold with the most errors among those that surely have few enough to keep."""
    traced = {}
    for code, curve in curves.items():
        if code == TARGET:
            most = curve.targets_below[np.searchsorted(curve.thresholds, thresholds)]
        else:
            # The curve knows the false alarms only at target scores, so take the nearest one below.
            rejected = np.append(0, curve.nontargets_below)
            most = curve.n_nontarget - rejected[np.searchsorted(curve.thresholds, thresholds, "right")]
        if len(allowed := thresholds[most <= MOST_TRACED]):
            traced[code] = float(allowed[-1] if code == TARGET else allowed[0])
    return traced


def _beside(own: ErrorRate, pooled: ErrorRate) -> ErrorRate:
    return replace(own, ratio=own.rate / pooled.rate) if own.rate is not None and pooled.rate else own


def _with_bounds(rates: list[ErrorRate], parts: list[np.ndarray], level: float) -> list[ErrorRate]:
    """Add intervals. `parts` are the attributes of `DrawnErrors`, with a second axis of conditions."""
    pooled = DrawnErrors(*(part.sum(axis=1) for part in parts))
    bounded = [replace(rates[0], bounds=rate_bounds(pooled, level))]
    n_groups = sum(rate.n_trials > 0 for rate in rates[1:])
    for condition, rate in enumerate(rates[1:]):
        own = DrawnErrors(*(part[:, condition] for part in parts))
        ratios = ratio_bounds(own, pooled, level)
        is_worse = ratios is not None and ratios[0] > 1 and is_surely_worse(own, pooled, level, n_groups)
        bounded.append(
            replace(rate, bounds=rate_bounds(own, level), ratio_bounds=ratios, is_surely_worse=is_worse)
        )
    return bounded
