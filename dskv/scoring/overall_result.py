"""From scores with a key to a `Result`."""

from dataclasses import replace

import numpy as np

from dskv.data.key import NONTARGET, SPOOF
from dskv.errors import InputError
from dskv.metrics.counting import count_table
from dskv.metrics.counts import Counts
from dskv.metrics.definitions import HullEer, MetricInfo, MetricSettings, MinCllr, MinDcf
from dskv.metrics.streams import KeyedArrays, KeyedScores
from dskv.reports.result import Result, one_or_list


def measure(scores: KeyedScores, settings: MetricSettings, is_llr: bool = True) -> Result:
    """Count the errors of some scores, and compute the metrics. `is_llr` is False to skip actDCF and Cllr."""
    scores, settings = for_spoofs(scores, settings)
    bayes_thresholds = tuple(settings.cost.bayes_thresholds) if is_llr else ()
    table = count_table(scores, bayes_thresholds, wanted=settings.exact_points())
    result = summarise(table.overall[NONTARGET], settings)
    if not settings.thresholds:
        return result
    from dskv.scoring.operating_points import ThresholdMeasurer, with_operating_points

    measurer = ThresholdMeasurer(settings.thresholds, result, table)
    points = measurer.points(scores.run(measurer.plan, "count decisions"))
    return with_operating_points(result, settings.thresholds, points)


def for_spoofs(scores: KeyedScores, settings: MetricSettings) -> tuple[KeyedScores, MetricSettings]:
    """Return the scores and the settings that a key with spoofs calls for. Any others are unchanged.

    Three classes get the metrics of spoofing. A countermeasure has two, bona fide and spoofed, which become
    the targets and the non-targets.
    """
    if settings.is_countermeasure:
        return scores, settings
    is_countermeasure = settings.asv is not None
    if isinstance(scores, KeyedArrays) and scores.has_spoofs():
        from dskv.metrics.spoofing import MinTDcf, three_class_metrics

        classes = np.asarray(scores.classes)
        has_t_dcf = any(isinstance(metric, MinTDcf) for metric in settings.added.values())
        if not has_t_dcf and classes.min() == NONTARGET:
            return scores, replace(settings, added=three_class_metrics() | dict(settings.added))
        is_countermeasure = True
        scores = replace(scores, classes=classes != SPOOF)
        if classes.min() == SPOOF:
            raise InputError(f"{scores.origin} has only spoofed trials; error rates need bona fide ones too")
    if not is_countermeasure:
        return scores, settings
    cost = settings.countermeasure_cost or settings.cost
    return scores, replace(settings, cost=cost, is_countermeasure=True)


def summarise(counts: Counts, settings: MetricSettings) -> Result:
    """Compute the metrics, and find their thresholds, from counts of errors."""
    cost, curve, actual = settings.cost, counts.curve, counts.bayes_points
    misses = {rate: curve.miss_at(rate) for rate in settings.fa_rates}
    spoofs = counts.spoofed.curve if counts.spoofed else None
    hull_errors = zip((HullEer.name, MinCllr.name), counts.hull_errors, strict=True)
    spoofing_thresholds = {}
    if settings.added:
        from dskv.metrics.spoofing import own_thresholds

        spoofing_thresholds = own_thresholds(counts, settings.added)
    return Result(
        n_target=round(counts.n_target),
        n_nontarget=round(counts.n_nontarget),
        metrics=settings.measure(counts),
        miss_at_fa={rate: p_miss for rate, (p_miss, _) in misses.items()},
        thresholds={
            "eer": curve.eer()[1],
            "min_dcf": one_or_list(MinDcf.thresholds(counts.hull, cost)),
            "act_dcf": one_or_list(cost.bayes_thresholds) if actual else None,
            "miss_at_fa": {rate: threshold for rate, (_, threshold) in misses.items()},
        },
        cost=cost,
        n_spoof=round(spoofs.n_nontarget) if spoofs else 0,
        spoof_curve=spoofs,
        spoofing_thresholds=spoofing_thresholds,
        is_countermeasure=settings.is_countermeasure,
        asv=settings.asv,
        curve=curve,
        error_bounds={key: error for key, error in hull_errors if error},
        min_dcfs=tuple(map(float, MinDcf.at_each_prior(counts, cost))),
        actual_rates=tuple(zip(actual.p_miss.tolist(), actual.p_fa.tolist(), strict=True)) if actual else (),
        added={key: MetricInfo.of(metric) for key, metric in settings.added.items()},
    )
