"""An evaluation with conditions, intervals and a report's details, in at most one more pass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from dskv.data.trials import Trials
from dskv.metrics.conditions import By, Sides, partition
from dskv.metrics.costs import Cost
from dskv.metrics.intervals import Bootstrap, Intervals
from dskv.metrics.placed import Layout, Plan, tally
from dskv.metrics.result import Condition, Result, measure, require_rates, summarise
from dskv.metrics.streams import KeyedScores

if TYPE_CHECKING:
    from dskv.metrics.details import Details


@dataclass(frozen=True)
class Analysis:
    result: Result
    details: "Details | None" = None


def analyse(
    scores: KeyedScores,
    trials: Trials,
    sides: Sides,
    cost: Cost,
    is_llr: bool,
    fa_rates: Sequence[float],
    by: By = None,
    bootstrap: Bootstrap | None = None,
    with_details: bool = False,
) -> Analysis:
    if not (by or bootstrap or with_details):
        return Analysis(measure(scores, cost, is_llr, fa_rates))
    from dskv.metrics.details import SAMPLED, Gather
    from dskv.metrics.resampling import CountPairs, Units, draw_figures, threshold_grid

    require_rates(fa_rates)
    names, layout = partition(trials, sides, by)
    units = bootstrap and Units.of(trials, sides, len(names), bootstrap.seed)
    bayes_thresholds = tuple(cost.bayes_thresholds) if is_llr else ()
    if by:
        result = _by_condition(scores, names, layout, cost, bayes_thresholds, fa_rates)
    else:
        result = measure(scores, cost, is_llr, fa_rates)

    plans: dict[str, Plan] = {}
    if units:
        curves = [result.curve, *(part.result.curve for part in result.parts().values() if part.result)]
        counting = CountPairs(True, units, len(names), threshold_grid(curves, cost, bayes_thresholds), is_llr)
        plans |= {"targets": counting, "nontargets": replace(counting, is_target=False)}
    if with_details:
        shape = len(trials.models), len(trials.segments)
        plans["details"] = Gather(shape, result.thresholds["eer"], SAMPLED / result.n_nontarget)
    found = tally(scores, layout, plans, "summarise")

    if units and bootstrap:
        figures = draw_figures(counting, found["targets"], found["nontargets"], cost, bootstrap)
        result = _with_intervals(result, names, figures, bootstrap, units.described)
    return Analysis(result, found["details"].named(trials, sides) if with_details else None)


def _with_intervals(
    result: Result, names: list[str], figures: np.ndarray, bootstrap: Bootstrap, resampled: str
) -> Result:
    def bounded(pool: Result, draws: np.ndarray) -> Result:
        return replace(pool, intervals=Intervals.of(draws, pool.min_dcf, bootstrap, resampled))

    own = dict(zip(names, figures[2:], strict=True))
    conditions = {
        name: replace(part, result=part.result and bounded(part.result, own[name]))
        for name, part in result.conditions.items()
    }
    equalised = result.equalised and bounded(result.equalised, figures[1])
    return replace(bounded(result, figures[0]), equalised=equalised, conditions=conditions)


def _by_condition(
    scores: KeyedScores,
    names: list[str],
    layout: Layout,
    cost: Cost,
    bayes_thresholds: tuple[float, ...],
    fa_rates: Sequence[float],
) -> Result:
    from dskv.metrics.partitioned import count_by_condition

    counts = count_by_condition(scores, layout, len(names), bayes_thresholds)
    conditions = {
        name: Condition(sizes[0], sizes[1], summarise(each, cost, fa_rates) if each else None)
        for name, sizes, each in zip(names, counts.sizes.T.tolist(), counts.conditions, strict=True)
        if any(sizes)
    }
    overall, equalised = (summarise(pool, cost, fa_rates) for pool in (counts.overall, counts.equalised))
    return replace(overall, conditions=conditions, equalised=equalised)
